"""The files outside the source that a build read or looked for, and whether they are still as they were."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from buildkit.base import files
from buildkit.compile.trace.places import Places
from buildkit.model.source import IgnoredFiles

_SHARED_LIBRARY = re.compile(r"\.(so(\.\d+)*|dylib)$")
_LONGEST_LINKER_SCRIPT = 4096


class Fingerprints:
    """Hashes of files, each made again only when the file has been touched."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[tuple[int, ...], str]] = {}

    def of(self, path: str | Path) -> str:
        """Empty when there is no such file. Of a shared library, only the version that it stands for is linked in."""
        with suppress(OSError, ValueError):
            if (
                _SHARED_LIBRARY.search(str(path))
                and os.path.isfile(path)
                and os.path.getsize(path) > _LONGEST_LINKER_SCRIPT
            ):
                return os.path.basename(os.path.realpath(path))
        return self.of_content(path)

    def of_named(self, name: str, places: Places) -> str:
        """The same by a place's name. A library of the source's may go into the wheel, so all of it counts."""
        return self.of_content(places.locate(name)) if name.startswith("{source}") else self.of(places.locate(name))

    def of_content(self, path: str | Path) -> str:
        """A file's SHA-256, whatever its kind."""
        try:
            found = os.stat(path)
            if not stat.S_ISREG(found.st_mode):
                return "present"
            known = self._known.get(str(path))
            if not known or known[0] != files.stamp(found):
                known = self._known[str(path)] = (files.stamp(found), files.sha256(Path(path)))
        except (OSError, ValueError):
            return ""
        return known[1]


def outside_state(
    read: Iterable[str],
    folders: Iterable[str],
    names: Collection[str],
    places: Places,
    fingerprints: Fingerprints,
    ignored: IgnoredFiles | None,
) -> str:
    """A digest of the files read, and of which names each searched folder has: a new header can hide another."""
    by_top: dict[str, list[str]] = {}
    for name in names:
        by_top.setdefault(name.partition("/")[0], []).append(name)
    sought = set(map(os.path.basename, names))
    present = [name for name in (ignored.names if ignored else ()) if os.path.basename(name) in sought]
    for folder in folders:
        here = places.locate(folder)
        tops = (
            by_top.keys() & {".", "..", *os.listdir(here)} if os.access(here, os.R_OK) and os.path.isdir(here) else ()
        )
        present += [f"{folder}/{name}" for top in tops for name in by_top[top] if os.path.isfile(f"{here}/{name}")]
    return files.digest([(name, fingerprints.of_named(name, places)) for name in read], sorted(present))
