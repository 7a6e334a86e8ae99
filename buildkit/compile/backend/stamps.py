"""Whether a compile that a program asks for has been done, which the program must learn without starting buildkit."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

_TORCHS = re.compile(r"-DTORCH_EXTENSION_NAME=|torch/csrc/api/include[\s\S]*\nrule compile\n")  # or an executable's


class StampFile(NamedTuple):
    """What shows that one of torch's calls of ninja or of a compiler has been carried out."""

    file: str  # holds the key, and the stamp of each path that the result depends on
    key: str

    def is_current(self) -> bool:
        with suppress(OSError, ValueError), open(self.file, encoding="utf-8") as file:
            key, paths = json.load(file)
            return key == self.key and all(stamp(path) == then for path, then in paths.items())
        return False

    def text(self, stamps: dict[str, list[int] | None]) -> str:
        """What the file holds once the call is done."""
        return json.dumps([self.key, stamps])


def stamp(path: str) -> list[int] | None:
    """What any write changes. It is None where there is no file."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def is_ninja_build(argv: Sequence[str]) -> bool:
    """Whether it asks ninja for everything in its folder's build.ninja."""
    return os.path.basename(argv[0]) == "ninja" and bool(re.fullmatch(r"(-v ?|-j ?\d+ ?)*", " ".join(argv[1:])))


def stamp_file_of(argv: list[str], cwd: str, env: Mapping[str, str], settings: dict[str, Any]) -> StampFile | None:
    """None for a process that is no compile of torch's."""
    text, file = "\0".join(argv), None
    if argv and is_ninja_build(argv):
        with suppress(OSError), open(os.path.join(cwd, "build.ninja"), encoding="latin-1") as commands:
            text, file = commands.read(), "build.ninja"
    elif "-c" in argv and argv[:-1].count("-o") == 1:
        file = argv[argv.index("-o") + 1]
    if not file or not _TORCHS.search(text):
        return None
    decided_by = [settings["stack"], os.path.realpath(cwd), text, [env.get(name) for name in settings["variables"]]]
    if "=native" in str(decided_by):
        import platform

        decided_by.append(platform.node())
    key = hashlib.sha256(json.dumps(decided_by).encode()).hexdigest()
    return StampFile(os.path.join(os.path.realpath(cwd), f"{file}.buildkit"), key)
