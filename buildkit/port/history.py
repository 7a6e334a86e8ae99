"""Which releases of torch and of CUDA have a name. `make history` writes the tables from the real releases.

A name is a header as `<ATen/ATen.h>`, a macro, a C++ name with its scope, or a name that a Python module exports.
"""

import bisect
import itertools
import lzma
import re
from dataclasses import dataclass
from functools import cache, cached_property

from buildkit.base.errors import Notice
from buildkit.base.schema import DATA
from buildkit.base.text import dotted, numbers

_PARTS = {"torch": "torch", "cuda": "CUDA"}
_CAUSES = {
    "torch": ("torch-too-old-for-source", "source-uses-removed-torch-api"),
    "cuda": ("nvcc-below-project-minimum", "source-uses-removed-cuda-api"),
}


@dataclass(frozen=True)
class Span:
    """The series of releases, such as 2.1, that have one name."""

    part: str
    name: str
    having: tuple[str, ...]
    known: tuple[str, ...]  # all that were read
    is_native: bool = False  # made by torch's compiled module, whose list of names may show it a few releases late

    def lacks(self, version: str) -> bool:
        """Whether that release is known not to have it. One that is newer than the table is taken for its newest."""
        series = min(dotted(version), self.known[-1], key=numbers)
        return series in self.known and series not in self.having

    @property
    def is_everywhere(self) -> bool:
        return self.having == self.known

    def __str__(self) -> str:
        """As in: torch 1.0 to 1.7. The oldest CUDA that was read is not the oldest that there is."""
        ranges = []
        for has, group in itertools.groupby(self.known, self.having.__contains__):
            first, *_, last = [*group] * 2
            if has and last == self.known[-1]:
                ranges.append(f"{first} and later")
            elif has and first == self.known[0]:
                ranges.append(f"{last} and older")
            elif has:
                ranges.append(first if first == last else f"{first} to {last}")
        return f"{_PARTS[self.part]} {', and '.join(ranges)}"

    def notice(self, version: str | None, place: str = "") -> Notice | None:
        """Which releases have it, for a stack that lacks it. With no `version`, only a name that came or went tells."""
        if self.is_everywhere or (version and not self.lacks(version)):
            return None
        too_old, removed = _CAUSES[self.part]
        older = [each for each in self.having if not version or numbers(each) < numbers(version)]
        was_removed = bool(older) if version else self.known[-1] not in self.having
        message = f"{place}{self.name.strip('<>')} is in {self}{f', and this is {dotted(version)}' if version else ''}."
        fix = f"For a stack that fits:  buildkit advise --{self.part} {older[-1] if was_removed else self.having[0]}"
        if not version and was_removed and self.known[0] not in self.having:  # either side may be the case
            return Notice("name-in-other-release", message, fix)
        if was_removed and (other := table(self.part).successor(self.name)):
            fix = f"The newest release has {other}, which may be the same under a new name.\n{fix}"
        return Notice(removed if was_removed else too_old, message, fix)

    @property
    def specifiers(self) -> list[str]:
        """Its bounds, as in >=1.7 and <2.6."""
        first, after = self.having[0], self.known[self.known.index(self.having[-1]) + 1 :]
        return [*([f">={first}"] if first != self.known[0] else []), *(f"<{each}" for each in after[:1])]


@dataclass(frozen=True)
class History:
    """One table. It is searched as text, which is quicker than making a dictionary of it."""

    part: str

    @cached_property
    def _text(self) -> str:
        return lzma.decompress((DATA / f"{self.part}-names.xz").read_bytes()).decode()

    @cached_property
    def known(self) -> tuple[str, ...]:
        return tuple(self._text.partition("\n")[0].split())

    @cached_property
    def _lines(self) -> list[str]:
        return self._text.split("\n")[1:-1]

    def _starting(self, start: str) -> dict[str, int]:
        """The rest of each name that starts so, with its bits."""
        at = bisect.bisect_left(self._lines, start)
        found = itertools.takewhile(
            lambda line: line.startswith(start), (self._lines[each] for each in range(at, len(self._lines)))
        )
        return {line[len(start) :].rpartition(" ")[0]: int(line.rpartition(" ")[2], 16) for line in found}

    def _bits(self, name: str, seen: frozenset[str] = frozenset()) -> int:
        """Its own, and those of the scopes that lend their names to any scope around it."""
        bits = self._starting(f"{name} ").get("", 0)
        for mark in re.finditer(r"::|\.", name) if name[0] != "<" and len(seen) < 4 else ():
            scope = name[: mark.start()]
            for other, when in self._starting(f"{scope}=").items():
                if (lent := other + name[mark.start() :]) not in seen and not other.startswith(f"{scope}::{scope}"):
                    bits |= when & self._bits(lent, seen | {name})
        return bits

    @cache  # noqa: B019  (there are two tables, and they last)
    def span(self, name: str) -> Span | None:
        """None for a name that no release has."""
        bits = self._bits(name)
        is_native = "." in name and name[0] != "<" and self._bits(f"torch._C.{name.removeprefix('torch.')}")
        having = tuple(each for at, each in enumerate(self.known) if bits >> at & 1)
        return Span(self.part, name, having, self.known, bool(is_native)) if having else None

    def is_scope(self, name: str) -> bool:
        """Whether it is a Python module or a namespace."""
        return bool(self._starting(f"{name}.") or self._starting(f"{name}::"))

    def successor(self, name: str) -> str | None:
        """A public name in the newest release that ends in the same word, if that word is rare."""
        mark, last = "::" if "::" in name else ".", re.split(r"::|\.", name)[-1].lstrip("_")
        if name[0] == "<" or mark not in name or len(last) < 8:
            return None
        found = re.findall(rf"(?m)^(\w[\w:.]*{re.escape(mark)}_?{last}) (\w+)$", self._text)
        newest = [each for each, bits in found if int(bits, 16) >> (len(self.known) - 1) and "._" not in each]
        return min(newest, key=len) if 0 < len(newest) < 3 else None


@cache
def table(part: str) -> History:
    """That of `torch` or of `cuda`. It is read when it is first asked something."""
    return History(part)
