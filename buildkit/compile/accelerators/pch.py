"""Choosing precompiled headers: only ever the very headers, in the very order, that a C++ unit starts with.

nvcc 13.0's front ends have options for these too, but crash on using one.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from buildkit.compile.analysis.scan import Scan
from buildkit.compile.analysis.scanner import Scanner
from buildkit.compile.analysis.units import Unit

K = TypeVar("K")
FEWEST_UNITS = 3  # making one costs about as much as two units gain
_SHORTEST = 1_500_000  # characters; anything shorter parses in a second or two


@dataclass(frozen=True)
class Opening:
    """The #include lines before a unit's first line of code, or the first few of them, and what they bring in."""

    includes: tuple[str, ...]
    digest: str
    length: int
    paths: tuple[str, ...] = field(compare=False)


@dataclass(frozen=True)
class SharedStart:
    """An opening, with the flags and variables that its headers can notice."""

    opening: Opening
    flags: tuple[str, ...]  # with only those macros that its headers mention
    variables: tuple[tuple[str, str], ...]


def openings(scan: Scan) -> Iterator[Opening]:
    """Those that are long enough to precompile."""
    digest, length, done = hashlib.sha256(), 0, 0
    for prefix in scan.prefixes:
        for header in scan.headers[done : prefix.headers]:
            digest.update(f"{header.path}\0{header.text}".encode("utf-8", "surrogateescape"))
            length += len(header.text)
        done = prefix.headers
        if length >= _SHORTEST:
            paths = tuple(dict.fromkeys(header.path for header in scan.headers[:done]))
            yield Opening(bracketed(prefix.includes), digest.hexdigest(), length, paths)


def bracketed(includes: tuple[str, ...]) -> tuple[str, ...]:
    """The names in angle brackets. A quoted one was looked for beside the unit first, and found on the include path."""
    return tuple(f"<{name[1:-1]}>" for name in includes)


def starts(unit: Unit, found: Iterable[Opening], scanner: Scanner) -> tuple[SharedStart, ...]:
    """What a unit with these openings could share with others."""
    return tuple(
        SharedStart(
            opening,
            tuple(flag for flag in unit.flags if _is_noticed(flag, opening.paths, scanner)),
            tuple(unit.observed.env.items()),
        )
        for opening in found
        if "-include" not in unit.flags
    )


def choose_headers(offered: Mapping[K, Iterable[SharedStart]]) -> dict[K, SharedStart]:
    """Greedily, the headers that save the most parsing, for each unit that gets one."""
    candidates: dict[SharedStart, list[K]] = defaultdict(list)
    for unit, its_starts in offered.items():
        for start in its_starts:
            candidates[start].append(unit)
    chosen: dict[K, SharedStart] = {}

    def waiting(start: SharedStart) -> list[K]:
        return [unit for unit in candidates[start] if unit not in chosen]

    while worthwhile := [start for start in candidates if len(waiting(start)) >= FEWEST_UNITS]:
        best = max(worthwhile, key=lambda each: ((len(waiting(each)) - 2) * each.opening.length, each.opening.digest))
        chosen |= dict.fromkeys(waiting(best), best)
    return chosen


def _is_noticed(flag: str, paths: tuple[str, ...], scanner: Scanner) -> bool:
    if flag.startswith("-D") and flag != "-D":
        return scanner.mentions(paths, flag[2:].partition("=")[0])
    return True  # include folders too: a header may ask what they hold
