"""Listing a folder's ignored files, offering them to a build, and taking along those that it needs."""

import itertools
import math
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from buildkit.model.source import IgnoredFiles

# How many entries of one ignored folder are listed. A data set has millions.
_MOST_LISTED, _MOST_LISTED_OF_CODE = 2_000, 30_000
_COPIED_BYTES = 64 << 20  # in all; a checkpoint is only linked
CODE = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".cuh", ".cu", ".c", ".cc", ".cpp", ".cxx")


def listing(name: str, top: Path, is_left_out: Callable[[Path], bool]) -> list[str]:
    """The names in an ignored folder, level by level. A subfolder that there is no room for stands for itself."""
    room, waiting, found = _MOST_LISTED_OF_CODE if holds_code(top) else _MOST_LISTED, deque([top]), []
    while waiting:
        path, inside = waiting.popleft(), []
        with suppress(OSError):
            if not path.is_symlink():
                with os.scandir(path) as entries:
                    inside = sorted(Path(each.path) for each in itertools.islice(entries, room + 1))
        if 0 < len(inside) <= room:
            room -= len(inside)
            waiting += (each for each in inside if not is_left_out(each))
        else:
            found.append(str(PurePosixPath(name, path.relative_to(top).as_posix())))
    return found


def holds_code(folder: Path, *suffixes: str) -> bool:
    """Whether there are C, C++, CUDA or such files near a folder's top. It never lists a whole data set."""
    level = [str(folder)]
    for _ in range(4):
        inside: list[str] = []
        for each in level[:200]:
            with suppress(OSError), os.scandir(each) as entries:
                inside += (entry.path for entry in itertools.islice(entries, 200))
        if any(path.endswith((*CODE, *suffixes)) for path in inside):
            return True
        level = sorted(inside)
    return False


def offer(ignored: IgnoredFiles, tree: Path) -> tuple[str, ...]:
    """Put them in the scratch copy: code and the smallest as copies, and the rest as links. Returns what is there."""
    room: float = _COPIED_BYTES
    for size, name in sorted((_size_to_copy(ignored.root / name), name) for name in ignored.names):
        source, path = ignored.root / name, tree / name
        target = Path(os.path.realpath(source))
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # it has vanished
            if source.is_symlink() and target.is_relative_to(ignored.root) and os.name != "nt":
                path.symlink_to(os.path.relpath(target, source.parent))
            elif size <= room:
                room -= size
                if source.is_dir():
                    path.mkdir()
                else:
                    shutil.copy2(source, path)
            elif os.name != "nt":  # where a link takes a privilege
                path.symlink_to(source)
    return tuple(name for name in ignored.names if os.path.lexists(tree / name))


def _size_to_copy(path: Path) -> float:
    """What a copy counts for. Only a readable file or an empty folder can have one."""
    with suppress(OSError):
        if path.is_dir():
            with os.scandir(path) as entries:
                return math.inf if next(entries, None) else 0
        if path.is_file() and os.access(path, os.R_OK):
            return 0 if path.name.endswith(CODE) else path.stat().st_size
    return math.inf


def likely_needed(ignored: IgnoredFiles | None) -> list[str]:
    """Where no build has shown what it reads: the C, C++ and CUDA files, and the modules of Python packages."""
    if not ignored:
        return []

    def is_module(name: str) -> bool:
        return name.endswith(".py") and os.path.exists((ignored.root / name).with_name("__init__.py"))

    return [name for name in ignored.names if name.endswith(CODE) or is_module(name)]


def take_along(ignored: IgnoredFiles | None, names: Iterable[str], tree: Path) -> None:
    """Copy these of them into a copy of the source that has to stand alone."""
    for name in names:
        if ignored and os.access(ignored.root / name, os.R_OK) and (ignored.root / name).is_file():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ignored.root / name, tree / name)
