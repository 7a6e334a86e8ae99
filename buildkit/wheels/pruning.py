"""The cache's size, and its cap."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from buildkit.base import files, owners
from buildkit.base.cache_entries import PARTS, own_entries
from buildkit.base.errors import InputError
from buildkit.base.home import Home
from buildkit.base.process import Environment

DEFAULT_CAP = "20GB"
_CLOCKS_APART = 3600  # seconds; on some shared file systems each machine writes its own time


@dataclass(frozen=True)
class Usage:
    """A number of cache entries, and their size."""

    entries: int = 0
    bytes: int = 0


def parse_size(text: str) -> int:
    """The bytes in a size such as 500MB or 20GB."""
    found = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*([kmgt]?)(?:i?b)?\s*", text, re.IGNORECASE)
    if not found:
        raise InputError("bad-size", f"'{text}' is not a size.", "Write it as 500MB or 20GB.")
    return int(float(found[1]) * 1024 ** " kmgt".index(found[2].lower() or " "))


def cap(env: Environment) -> int:
    """The most bytes that the cache may hold."""
    return parse_size(env.get("BUILDKIT_CACHE_SIZE") or DEFAULT_CAP)


def usage(home: Home) -> dict[str, Usage]:
    """The size of each part of the cache."""
    listed = {part: own_entries(home.cache, part) for part in PARTS}
    return {part: Usage(len(entries), sum(map(_size, entries))) for part, entries in listed.items()}


def prune(home: Home, limit: int, spare: set[Path] | None = None) -> Usage:
    """Drop our own entries that were used longest ago, but none that a running build may be using."""
    for part in PARTS:
        files.sweep(home.cache / part)
    entries = (entry for part in PARTS for entry in own_entries(home.cache, part))
    found = sorted((_used_at(entry[0]), _size(entry), entry) for entry in entries)
    excess, freed, in_use_from = sum(size for _, size, _ in found) - limit, Usage(), _earliest_start(home)
    for used, size, entry in found:
        if freed.bytes >= excess and limit:
            break
        if used == _used_at(entry[0]) < in_use_from and entry[0] not in (spare or ()):
            with suppress(OSError):
                for path in entry:
                    files.discard(path)
                freed = Usage(freed.entries + 1, freed.bytes + size)
    return freed


def _size(entry: tuple[Path, ...]) -> int:
    return sum(map(files.disk_usage, entry))


def _earliest_start(home: Home) -> float:
    """When the oldest running build began, as its file's time: the clock that dates the entries too."""
    starts = [float("inf")]
    for mark in home.records.glob("*.running"):
        owner = files.read_or_empty(mark)
        if not owners.is_left_over(mark, owner):
            starts.append(_used_at(mark) - (_CLOCKS_APART if owners.status(owner) == "unknown" else 1))
    return min(starts)


def _used_at(path: Path) -> float:
    try:
        return path.lstat().st_mtime
    except OSError:
        return time.time()
