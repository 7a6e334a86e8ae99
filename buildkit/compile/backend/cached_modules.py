"""Letting a machine with no toolchain load the modules that another has compiled at run time.

torch asks for a compiler and a toolkit before it looks whether there is anything to do. So the machine that compiles
leaves a note of what torch asked for and of the user's files, and one that cannot compile checks that note instead.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
from contextlib import suppress
from typing import Any, Callable

_NOTE = "loadable.buildkit"
_BUILDERS = ("_write_ninja_file_and_build_library", "_write_ninja_file_and_build")  # torch's, since and before 1.5


def install(builder: Any, settings: dict[str, Any]) -> None:
    """Wrap the function in which torch compiles a module."""
    for name in (each for each in _BUILDERS if hasattr(builder, each)):
        setattr(builder, name, _wrapped(getattr(builder, name), settings))


def _wrapped(build: Callable[..., None], settings: dict[str, Any]) -> Callable[..., None]:
    @functools.wraps(build)
    def wrapper(*args: Any, **options: Any) -> None:
        folder = options.get("build_directory", "")
        asked = {**options, "verbose": None, "sources": list(map(os.path.abspath, options.get("sources", ())))}
        asked["extra_include_paths"] = list(map(os.path.abspath, options.get("extra_include_paths") or ()))
        flags = [os.environ.get(name) for name in settings["variables"] if name.endswith("FLAGS")]
        key = hashlib.sha256(repr((args, sorted(asked.items()), flags, settings["torch_stamp"])).encode()).hexdigest()
        if settings["lacks"] and _is_noted(folder, key):
            return
        if settings["lacks"] and not settings["cc"]:
            raise RuntimeError(f"{options.get('name')} is not in the cache, or has changed since. {settings['lacks']}")
        build(*args, **options)
        with suppress(OSError, ValueError):
            _note(folder, key, settings)

    return wrapper


def _note(folder: str, key: str, settings: dict[str, Any]) -> None:
    """Of all that the compile read and made, as its stamp file lists it, keep what is not the toolchain's."""
    stamps, note = os.path.join(folder, "build.ninja.buildkit"), os.path.join(folder, _NOTE)
    if os.path.exists(note) and os.path.getmtime(note) > os.path.getmtime(stamps):
        return
    with open(stamps, encoding="utf-8") as file:
        paths = [each for each in json.load(file)[1] if not each.startswith(tuple(settings["stack_folders"]))]
    with open(os.path.join(folder, "build.ninja"), encoding="latin-1") as file:
        if "=native" in file.read():  # it may not run on another processor
            return
    with open(f"{note}.{os.getpid()}", "w", encoding="utf-8") as file:
        json.dump([key, {path: _hash(path) for path in paths}], file)
    os.replace(file.name, note)


def _is_noted(folder: str, key: str) -> bool:
    with suppress(OSError, ValueError), open(os.path.join(folder, _NOTE), encoding="utf-8") as file:
        noted, hashes = json.load(file)
        return bool(noted == key and all(_hash(path) == then for path, then in hashes.items()))
    return False


def _hash(path: str) -> str | None:
    with suppress(OSError), open(path, "rb") as file:
        return hashlib.sha256(file.read()).hexdigest()
    return None
