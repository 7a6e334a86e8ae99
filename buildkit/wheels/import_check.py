"""Runs in the target Python (3.7 and later): load each module in a process of its own, and say how it went.

One process would not do. Two builds of one operator library, such as a CPU and a CUDA one, abort when loaded together.
"""

from __future__ import annotations

import sys

if not any(getattr(sys.flags, each, False) for each in ("isolated", "safe_path")):  # an embedded Python is isolated
    sys.path.pop(0)  # buildkit's own folder

import gc
import importlib
import importlib.util
import json
import os
import re
import signal
import site
import subprocess
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any


def tell(**fields: object) -> None:
    """Print one message for buildkit."""
    sys.stdout.flush()
    os.write(1, ("\n@@buildkit " + json.dumps(fields) + "\n").encode())


def load_without_package(name: str, file: str) -> None:
    """Import a compiled module from its file, unless its package has got that far."""
    spec = importlib.util.spec_from_file_location(name, file)
    if spec and spec.loader and name not in sys.modules:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def is_loaded_library(file: str) -> bool:
    """Whatever a module's entry point, its package may use it as a library of operators."""
    return os.path.realpath(file) in getattr(sys.modules["torch"].ops, "loaded_libraries", ())


def try_imports(statements: list[str], seconds: int) -> None:
    """Run each import statement, say how it went, and end the process."""
    del sys.argv[1:]
    for statement in statements:
        if sys.platform != "win32":
            signal.alarm(seconds)
        try:
            exec(statement, {})
            tell(name=statement)
        except BaseException as error:
            traceback.print_exc()
            tell(name=statement, error=f"{type(error).__name__}: {error}".partition(" (/")[0].partition("\n")[0])
    os._exit(0)


def load(module: dict[str, Any]) -> None:
    """Import a module or load a library, say how it went, and end the process."""
    if "statements" in module:
        try_imports(module["statements"], module["seconds"])
    try:
        import torch

        origin = module["file"]
        if not module["library"]:
            try:
                loaded = importlib.import_module(module["name"])
                origin = getattr(loaded, "__file__", None) or next(iter(loaded.__path__))
            except Exception as error:
                if origin and re.search(module["excused"], str(error)):  # as when its package wants a GPU
                    load_without_package(module["name"], origin)
                elif not (origin and isinstance(error, ImportError) and is_loaded_library(origin)):
                    raise
        else:
            try:
                torch.ops.load_library(origin)
            except OSError:  # its package may have to load other libraries first
                with suppress(Exception):
                    importlib.import_module(module["name"].partition(".")[0])
                torch.ops.load_library(origin)
        tell(name=module["name"], origin=origin)
    except BaseException as error:
        traceback.print_exc()
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        tell(name=module["name"], error=f"{type(cause).__name__}: {cause}")
    os._exit(0)


def load_in_forks(modules: list[dict[str, Any]]) -> None:
    """Load each module in a fork: the libraries one after another, and beside them the imports."""
    if sys.platform == "win32":
        raise NotImplementedError
    helper = os.fork()
    for module in modules:
        if bool(module["library"]) == (helper == 0):
            child = os.fork()
            if not child:
                load(module)
            os.waitpid(child, 0)
    if not helper:
        os._exit(0)
    os.waitpid(helper, 0)


class Spy:
    """A finder that finds nothing, and notes what it was asked for."""

    def __init__(self) -> None:
        self.asked: set[str] = set()

    def find_spec(self, name: str, *_: object) -> None:
        self.asked.add(name.partition(".")[0])


def import_torch_early() -> set[str] | None:
    """Import torch, and return the top-level names that it looked for, found or not. None means that it failed."""
    spy = Spy()
    sys.meta_path.insert(0, spy)
    try:
        import torch  # noqa: F401
    except BaseException:
        return None
    finally:
        sys.meta_path.remove(spy)
    return spy.asked


def would_change_torch(folders: list[str], asked: set[str]) -> bool:
    """Whether importing torch would have gone otherwise with these folders on the path."""
    for entry in (entry for folder in map(Path, folders) if folder.is_dir() for entry in folder.iterdir()):
        points = entry / "entry_points.txt"
        if entry.suffix == ".pth" or entry.name.partition(".")[0] in asked:
            return True
        if points.is_file() and b"torch.backends" in points.read_bytes():
            return True
    return False


def main() -> None:
    """Load the modules that the spec lists.

    The arguments are the spec, which is written once a line arrives; then `again`, or the number of one module.
    """
    forks, first_run = sys.platform == "linux", len(sys.argv) == 2
    gc.disable()  # these processes are short, and collecting slows torch's import
    asked = import_torch_early() if forks and first_run else None
    if first_run and not sys.stdin.readline():
        os._exit(1)
    with open(sys.argv[1], encoding="utf-8") as file:
        spec = json.load(file)
    if forks and first_run and (asked is None or would_change_torch(spec["paths"], asked)):
        os.execv(sys.executable, [sys.executable, *sys.argv, "again"])
    before = list(sys.path)
    for folder in spec["paths"]:
        site.addsitedir(folder)
    sys.path[:] = [path for path in sys.path if path not in before] + before
    if forks:
        import torch  # noqa: F401  (once, for all the children)

        load_in_forks(spec["modules"])
    elif first_run:
        for at in range(len(spec["modules"])):
            subprocess.run([sys.executable, *sys.argv, str(at)], check=False)
    else:
        load(spec["modules"][int(sys.argv[2])])
    os._exit(0)


if __name__ == "__main__":
    main()
