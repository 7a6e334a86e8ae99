"""Tell buildkit what the project's build code reads: variables by name, and `unseen` for whatever is not in the key.

A cached wheel is used without running setup.py again only when nothing was unseen. So this lists what is known to be
harmless: the modules that the project may import, and within them the calls that stay inside the scratch copy.
"""

from __future__ import annotations

import builtins
import dis
import functools
import os
import sys
import threading
import types
from typing import Any, Callable, Iterator

from . import messages, observe
from .frames import STANDARD_LIBRARY, TOOLS, Owner, is_for_project, owner
from .ignored import IgnoredFiles

# They reach the machine only through what is watched below.
_MODULES = TOOLS - {"Cython"} | {"__future__", "argparse", "ast", "codecs", "collections", "configparser", "contextlib"}
_MODULES |= {"copy", "dataclasses", "enum", "errno", "fnmatch", "functools", "glob", "io", "itertools", "json", "math"}
_MODULES |= {"logging", "operator", "os", "pathlib", "platform", "re", "runpy", "shlex", "shutil", "stat", "string"}
_MODULES |= {"subprocess", "sys", "sysconfig", "textwrap", "traceback", "types", "typing", "urllib", "warnings"}
# Functions of `os` that take a path first, and those that tell nothing new.
_ON_PATH = {"stat", "lstat", "listdir", "scandir", "access", "readlink", "open", "mkdir", "rmdir", "remove", "unlink"}
_ON_PATH |= {"chdir", "chmod", "utime", "rename", "replace", "link", "listxattr", "getxattr", "setxattr"}
_HARMLESS = {"fspath", "getcwd", "putenv", "unsetenv", "close", "read", "write", "fstat", "sendfile", "strerror"}
_HARMLESS |= {"_exit"}
_ON_THE_WAY = {"stat", "lstat", "readlink", "mkdir", "access"}  # as realpath and makedirs call them on each parent
# Names through which code learns where the target is.
_PLACES = {"prefix", "exec_prefix", "base_prefix", "executable", "modules", "__file__", "__path__", "include_paths"}
_PLACES |= {"library_paths", "get_path", "get_paths", "get_config_var", "get_config_vars", "get_python_lib"}
_LIBRARIES = {"backends", "cudnn", "nccl"}  # which are installed, and upgraded, apart from torch
_QUERIES = {"-V", "--version", "-v", "-dumpversion", "-dumpfullversion", "-p"}
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", STANDARD_LIBRARY)


class Watcher:
    """The hooks, which stay in place until the process ends."""

    def __init__(self, tree: str, own_folders: list[str], ignored: IgnoredFiles, channel: str | None) -> None:
        self._ignored, self._channel = ignored, channel
        self._tree, self._scratch = tree, os.path.dirname(tree)
        self._own_folders = tuple(own_folders)  # those of the hook's script
        self._told: set[tuple[str, str]] = set()
        self._busy = threading.local()

    def install(self) -> None:
        self._watch_variables()
        # In most Pythons, pathlib keeps the functions of `os` that it found as it was imported.
        is_late = sys.version_info[:2] not in ((3, 11), (3, 12)) and not {"pathlib", "glob"}.isdisjoint(sys.modules)
        if sys.version_info >= (3, 8):
            sys.addaudithook(self._audit_ignored)
        if sys.version_info < (3, 8) or is_late or os.name != "posix":
            self._tell("unseen", "anything, as this Python cannot be watched")
            return
        self._watch_imports()
        self._watch_os()
        sys.addaudithook(self._audit)

    def _tell(self, kind: str, name: str) -> None:
        if (kind, name) not in self._told:
            self._told.add((kind, name))
            messages.tell(kind, name=name)

    def _watch_variables(self) -> None:
        kind: Any = type(os.environ)
        get, whole = kind.__getitem__, ("unseen", "the whole environment")

        def get_one(environ: Any, name: Any) -> Any:
            if whole not in self._told and is_for_project(sys._getframe(1), self._tree):  # a copy asks for them all
                self._tell("variable", os.fsdecode(name))
            return get(environ, name)

        def on_all(original: Callable[..., Any]) -> Callable[..., Any]:
            def method(environ: Any) -> Any:
                if is_for_project(sys._getframe(1), self._tree):
                    self._tell(*whole)
                    self._tell("variable", "@environment")
                return original(environ)

            return method

        kind.__getitem__ = get_one
        for name in ("__iter__", "__len__", "__repr__"):
            setattr(kind, name, on_all(getattr(kind, name)))

    def _watch_imports(self) -> None:
        original = builtins.__import__

        def import_module(name: str, *arguments: Any, **options: Any) -> Any:
            top = name.partition(".")[0]
            relative = options.get("level") or (len(arguments) > 3 and arguments[3])
            try:
                return original(name, *arguments, **options)
            finally:
                if top not in _MODULES and not relative and owner(sys._getframe(1), self._tree) is Owner.PROJECT:
                    file = getattr(sys.modules.get(top), "__file__", None)
                    if not (file and file.endswith(".py") and os.path.abspath(file).startswith(self._tree + os.sep)):
                        self._tell("unseen", f"the module {top}")

        builtins.__import__ = import_module

    def _watch_os(self) -> None:
        def call(name: str, original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            if not getattr(self._busy, "now", False) and is_for_project(sys._getframe(1), self._tree):
                path = arguments[0] if arguments else options.get("path", ".")
                is_known = name in _ON_PATH and self._is_in_key(path, parents=name in _ON_THE_WAY)
                if not is_known or self._ignored.covers(path):  # whose size and time are in no key
                    self._tell("unseen", f"os.{name}")
            return original(*arguments, **options)

        abilities = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids)
        for name, original in list(vars(os).items()):
            if isinstance(original, types.BuiltinFunctionType) and name not in _HARMLESS:
                watched = functools.update_wrapper(_Unbound(call, name, original), original)
                watched.__module__ = "os"
                setattr(os, name, watched)
                for able in (each for each in abilities if original in each):
                    able.add(watched)

    def _audit_ignored(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and self._ignored.is_read_by(arguments[0], arguments[2]):
            self._tell("opened", os.path.realpath(os.fsdecode(arguments[0])))
        self._ignored.guard(event, arguments)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not self._may_open(arguments[0], sys._getframe(1)):
            self._tell("unseen", f"the file {os.path.basename(os.fsdecode(arguments[0]))}")
        elif event == "subprocess.Popen" and not self._may_start(arguments[1], sys._getframe(2)):
            self._tell("unseen", f"what {os.path.basename(os.fsdecode(arguments[0]))} answers")
        elif event == "socket.getaddrinfo" or (event == "socket.connect" and arguments[1] != self._channel):
            self._tell("unseen", "the network")
        elif event == "exec" and isinstance(arguments[0], types.CodeType):
            file = arguments[0].co_filename
            is_projects = file == "<string>" or (file[:1] != "<" and os.path.abspath(file).startswith(self._tree))
            if is_projects and self._is_projects_exec(file):
                attributes = set(_attributes(arguments[0]))
                if attributes & _PLACES:
                    self._tell("variable", "@target")
                if attributes & _LIBRARIES:
                    self._tell("unseen", "the libraries that torch loads")

    def _is_projects_exec(self, file: str) -> bool:
        caller = sys._getframe(2)
        return file != "<string>" or caller.f_code.co_name == "run_setup" or owner(caller, self._tree) is Owner.PROJECT

    def _may_open(self, path: Any, frame: types.FrameType) -> bool:
        if frame.f_code.co_filename.startswith("<frozen importlib") or self._is_in_key(path):
            return True
        if is_for_project(frame, self._tree):
            return False
        file = os.path.abspath(os.fsdecode(path))
        tools = [getattr(sys.modules.get(name), "__path__", [os.devnull])[0] for name in ("setuptools", "wheel")]
        is_metadata = "-info" in file or (
            file.endswith((".py", ".zip")) and file.startswith(tuple(filter(None, sys.path)))
        )
        return is_metadata or file.startswith((*_SYSTEM, *self._own_folders, os.path.dirname(__file__), *tools))

    def _may_start(self, argv: Any, frame: types.FrameType | None) -> bool:
        """Whether buildkit was shown the process, or it only asks a tool of the plan's for its version."""
        if getattr(observe.shown, "now", False):
            return True
        while frame and (
            frame.f_globals.get("__name__") == "subprocess" or "_buildkit" in str(frame.f_globals.get("__name__"))
        ):
            frame = frame.f_back
        program, *words = [os.fsdecode(word) for word in argv]
        if is_for_project(frame, self._tree):
            return (
                program.startswith(self._scratch) and program.endswith("/bin/nvcc") and words in (["-V"], ["--version"])
            )
        if os.path.basename(program) == "ninja":  # whose -v builds
            return words == ["--version"]
        return program == "which" or (bool(words) and _QUERIES.issuperset(words))

    def _is_in_key(self, path: Any, *, parents: bool = False) -> bool:
        """Whether the wheel's key settles what is there: the scratch copy, torch and nvcc."""
        if isinstance(path, int):
            return True
        self._busy.now = True
        try:
            given = os.path.abspath(os.fsdecode(path))
            real = os.path.realpath(given) + os.sep
            torch = [os.path.realpath(each) + os.sep for each in getattr(sys.modules.get("torch"), "__path__", ())]
        except (TypeError, ValueError):
            return False
        finally:
            self._busy.now = False
        if f"{os.sep}.git{os.sep}" in real:  # a commit or a tag changes no file
            return False
        toolkit = [os.path.join(self._scratch, name) for name in ("cuda", "cuda/bin", "cuda/bin/nvcc")]
        inside = real.startswith((self._scratch + os.sep, *torch))
        return inside or (parents and self._scratch.startswith(real)) or given in (os.devnull, *toolkit)


class _Unbound:
    """A function with its first arguments given. Like the built-in that it replaces, it never becomes a method."""

    def __init__(self, function: Callable[..., Any], *first: Any) -> None:
        self._call = functools.partial(function, *first)

    @property
    def __call__(self) -> Callable[..., Any]:  # no frame of its own, so the function sees the real caller
        return self._call

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def _attributes(code: types.CodeType) -> Iterator[str]:
    """The attributes that this code, and the functions in it, read or import."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
            yield instruction.argval
        elif isinstance(instruction.argval, types.CodeType):
            yield from _attributes(instruction.argval)
