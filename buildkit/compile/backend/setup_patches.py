"""What a setup.py sees around it: torch's idea of CUDA, the GPU and the network."""

from __future__ import annotations

import base64
import functools
import hashlib
import importlib
import os
import re
import subprocess
import sys
import urllib.error
import urllib.request
import zipfile
from email.message import Message
from typing import Any

from . import messages
from .pretend_gpu import pretend_gpu

_UNINSTALL = re.compile(r"[^;&|]*\bpip[\d.]*(\.exe)?( --?[\w-]+( \S+)?)* uninstall [^;&|]*")


def prepare(settings: dict[str, Any]) -> None:
    _refuse_wheel_downloads()
    _skip_uninstalls()
    _allow_dollar_in_prefix()
    _pack_large_files_in_pieces()
    if settings["banner_home"]:
        from torch.utils import cpp_extension

        cpp_extension.CUDA_HOME = settings["banner_home"]
        if settings["system"] == "win32":
            _answer_for_nvcc(settings["banner_home"])
    if settings["claim_cuda"]:
        import torch

        torch.version.cuda = settings["claim_cuda"]
    if settings["pretend_gpu"]:
        pretend_gpu(settings["tree"], settings["archs"], messages.repaired)


def _answer_for_nvcc(home: str) -> None:
    """Windows cannot run the stand-in, which is a shell script, so Python prints its last line instead."""
    original = subprocess.Popen.__init__

    def start(popen: Any, args: Any, *rest: Any, **options: Any) -> None:
        if not isinstance(args, str) and str(args[0]).startswith(home):
            with open(os.path.join(home, "bin", "nvcc"), encoding="utf-8") as script:
                args = [sys.executable, "-c", "print({!r})".format(script.read().split("'")[1])]
        original(popen, args, *rest, **options)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign,assignment]


def _skip_uninstalls() -> None:
    """Some setup.py files have pip remove the installed copy, which must stay until the new one is verified."""
    popen, system = subprocess.Popen.__init__, os.system

    def harmless(command: Any) -> Any:
        is_list = isinstance(command, (list, tuple))
        if not _UNINSTALL.fullmatch(" ".join(map(str, command)) if is_list else str(command)):
            return command
        messages.repaired("uninstall-skipped", "setup.py runs `pip uninstall`, which was skipped.")
        return [sys.executable, "-c", ""] if is_list else "exit 0"

    def start(process: Any, args: Any, *rest: Any, **options: Any) -> None:
        popen(process, harmless(args), *rest, **options)

    def run_in_shell(command: Any) -> int:
        messages.tell("unseen", name="os.system")  # reads.py would take this call for buildkit's own
        return system(harmless(command))

    subprocess.Popen.__init__ = start  # type: ignore[method-assign,assignment]
    run_in_shell.__module__, run_in_shell.__qualname__ = "os", "system"  # so that it can still be pickled
    os.system = run_in_shell


def _allow_dollar_in_prefix() -> None:
    """distutils takes `$name` and `{name}` in the environment's path for variables. A wheel never uses that path."""
    install: Any = importlib.import_module("distutils.command.install")
    original = install.subst_vars

    def substitute(text: str, variables: dict[str, str]) -> str:
        try:
            return str(original(text, variables))
        except (ValueError, KeyError, IndexError):
            return text

    install.subst_vars = substitute


def _pack_large_files_in_pieces() -> None:
    """The wheel package reads each file whole, so a checkpoint among the package data would take its size in memory."""
    original = zipfile.ZipFile.__init__

    def start(archive: Any, *arguments: Any, **options: Any) -> None:
        original(archive, *arguments, **options)
        if type(archive).__module__.endswith("wheel.wheelfile") and hasattr(type(archive), "write_files"):
            archive.write = functools.partial(_write_in_pieces, archive)

    zipfile.ZipFile.__init__ = start  # type: ignore[method-assign,assignment]


def _write_in_pieces(archive: Any, path: str, name: str | None = None, *rest: Any, **options: Any) -> None:
    if os.path.getsize(path) < 32 << 20 or not hasattr(archive, "_file_hashes"):
        type(archive).write(archive, path, name, *rest, **options)
        return
    member, total = zipfile.ZipInfo(name or path), hashlib.sha256()
    member.external_attr, member.file_size = os.stat(path).st_mode << 16, os.path.getsize(path)
    with open(path, "rb") as file, zipfile.ZipFile.open(archive, member, "w") as packed:  # buildkit compresses it later
        for block in iter(lambda: file.read(1 << 20), b""):
            total.update(block)
            packed.write(block)
    archive._file_hashes[member.filename] = ("sha256", base64.urlsafe_b64encode(total.digest()).rstrip(b"=").decode())
    archive._file_sizes[member.filename] = member.file_size


def _refuse_wheel_downloads() -> None:
    """Such a setup.py builds from source when the server says 404."""
    original = urllib.request.OpenerDirector.open

    def open_url(opener: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        url = getattr(request, "full_url", request)
        if not url.partition("?")[0].endswith(".whl"):
            return original(opener, request, *args, **kwargs)
        messages.repaired("release-wheel-download", "setup.py wanted a prebuilt wheel; it builds from source instead.")
        raise urllib.error.HTTPError(url, 404, "buildkit builds from source", Message(), None)

    urllib.request.OpenerDirector.open = open_url  # type: ignore[method-assign,assignment]
