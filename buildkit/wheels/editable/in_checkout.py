"""What editable installs have put into a checkout, and taking that out again.

Each binary there ends with a Mark. So it shows by itself, in any home and after any copy, whose it is.
"""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import IO

from buildkit.base import files
from buildkit.source.products import IN_PLACE_MARK
from buildkit.target.packages import Package
from buildkit.wheels.replacement import Replacement

# Lists in the dist-info, each a JSON object of hashes by the name in the wheel.
MADE = "buildkit-in-place.json"  # the files that are the build's, even those that the checkout had already
PUT = "buildkit-put.json"  # those of them that an install into this target has written
PLACES = "buildkit-places.txt"  # in lines: the path in the checkout of each binary
_MARK = re.compile(rb"\n([\w .-]+)" + re.escape(IN_PLACE_MARK) + rb"\Z")


@dataclass(frozen=True)
class Mark:
    """Whose build a binary is from, and which environments import from its checkout."""

    project: str
    build: str
    users: tuple[str, ...]

    def encode(self) -> bytes:
        return b"\n" + " ".join([self.project, self.build, *self.users]).encode() + IN_PLACE_MARK


def user_of(site: Path) -> str:
    """The name of an environment in a Mark."""
    return files.digest(os.path.realpath(site))[:12]


def mark_of(path: Path) -> Mark | None:
    with suppress(OSError, ValueError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8192))
        if found := _MARK.search(file.read()):
            project, build, *users = found[1].decode().split()
            return Mark(project, build, tuple(users))
    return None


def write_marked(content: IO[bytes], mark: Mark, path: Path, without: Mark | None = None) -> None:
    """Write a binary with a Mark, in place of the one that it has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
        file.seek(file.truncate(file.tell() - len(without.encode() if without else b"")))
        file.write(mark.encode())
    path.chmod(0o755)


def listed_hashes(package: Package | None, listing: str) -> dict[str, str]:
    return dict(re.findall(r'"([^"]+)": "(\w+)"', files.read_or_empty(package.info / listing))) if package else {}


def withdrawals(package: Package, folder: Path, staying: frozenset[Path] = frozenset()) -> list[Replacement]:
    """What takes an install's files out of its checkout, but those `staying`. What another environment uses stays too.

    A binary that stays only loses this user, and is written under `folder`.
    """
    user, found = user_of(package.info.parent), []
    places = map(Path, files.read_or_empty(package.info / PLACES).splitlines())
    marks = {path: mark for path in places if (mark := mark_of(path)) and mark.project == package.name}
    for at, (path, mark) in enumerate(each for each in marks.items() if each[0] not in staying):
        new = {}
        if others := tuple(each for each in mark.users if each != user):
            with path.open("rb") as content:
                write_marked(content, replace(mark, users=others), folder / package.name / str(at), mark)
            new = {path: folder / package.name / str(at)}
        found.append(Replacement(path, package.name, new, ()))
    if any(each != user for mark in marks.values() for each in mark.users):
        return found
    return found + [Replacement(path, package.name, {}, ()) for path in _written_files(package) if path not in staying]


def _written_files(package: Package) -> list[Path]:
    """The generated files that are as this install wrote them. Before 0.5.0, binaries were among these."""
    homes, written = package.code_elsewhere().items(), listed_hashes(package, PUT)
    places = {
        place / PurePosixPath(name).relative_to(top): digest
        for name, digest in written.items()
        for top, place in homes
        if PurePosixPath(name).is_relative_to(top)
    }
    return [path for path, digest in places.items() if path.is_file() and files.sha256(path) == digest]
