"""The port that includes a header which used to come with another. The real headers decide whether it still does."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from buildkit.port.cxx import CxxFile, Guard
from buildkit.port.cxx_ports import CxxPorts, widest_guard
from buildkit.port.table import PortRule

_QUALIFIED = re.compile(r"::(\w+)")


@dataclass(frozen=True)
class _Need:
    """A name that a file uses, and the header that declares it."""

    rule: PortRule
    header: str
    name: str
    proven: bool
    file: CxxFile
    first: int

    @property
    def is_standard(self) -> bool:
        return "/" not in self.header

    @property
    def sign(self) -> str:
        """What preprocessed text holds where the name is there: itself, or else its header's guard."""
        return f"_{self.header.upper()}" if self.header in self.rule.forward_declared else self.name.rpartition("::")[2]

    @property
    def spellings(self) -> tuple[str, ...]:
        """C's names come with C++'s form of the header too."""
        return (self.header,) if "::" in self.name else (self.header, f"c{self.header.removesuffix('.h')}")


class MissingIncludes:
    """Includes what a unit uses and its own includes do not bring."""

    def __init__(self, ports: CxxPorts) -> None:
        self._ports, self._project, self._stack = ports, ports.project, ports.stack
        self._in_order = cache(self._outside_in_order)

    def add(self, rules: list[PortRule], scratch: Path, jobs: int) -> None:
        """A standard name is often declared by an inner header, so for those the preprocessor has the last word."""
        unmet = [(need, unit) for rule in rules for need in self._needs(rule) for unit in self._lacking_units(need)]
        guarded = [(self._before(need, unit), unit) for need, unit in unmet if need.is_standard and not need.proven]
        guarded.sort(key=lambda each: len(each[0]))  # so that the longest run of each unit's includes is the one kept
        asked = {unit: (tuple(before), unit.name.endswith(".cu")) for before, unit in guarded}
        distinct = list(dict.fromkeys(asked.values()))
        with ThreadPoolExecutor(jobs) as pool:
            texts = dict(
                zip(distinct, pool.map(lambda each: self._stack.text_of(scratch, *each), distinct), strict=True)
            )
        for need, unit in unmet:
            if need.is_standard and not need.proven:
                parts, word = texts[asked[unit]], re.compile(rf"{need.sign}\b")
                if parts is None or any(map(word.search, parts[: len(self._before(need, unit)) + 1])):
                    continue
            for use in need.file.uses(need.name, widest_guard(need.proven)):
                self._ports.changes.note(need.rule, need.file.name, use.start())
                for name, at in self._ports.places_for_include(need.file, use.start()):
                    self._ports.changes.include(name, at, need.header)

    def _needs(self, rule: PortRule) -> Iterator[_Need]:
        pattern = re.compile("|".join(f"(?P<h{at}>{names})" for at, names in enumerate(rule.includes.values())))
        headers, proof = list(rule.includes), self._ports.proof
        spaces = set(re.findall(r"(?<![\w:])((?:\w+::)*\w+)::", " ".join(rule.includes.values())))

        @cache
        def header_of(name: str) -> str:
            found = pattern.fullmatch(name)
            header = headers[int(str(found.lastgroup)[1:])] if found else ""
            return header if "/" not in header or self._stack.has_header(header) else ""

        for file in self._ports.files(proven=bool(proof.texts)):
            members = set(_QUALIFIED.findall(file.code))
            qualified = (
                f"{space}::{last}" for space in spaces if space.split(":")[0] in file.words for last in members
            )
            for name in sorted(filter(header_of, (*file.words, *qualified))):
                if rule.after_error and not proof.names(name):
                    continue
                if use := next(file.uses(name, widest_guard(proof.names(name))), None):
                    first = len(file.text) if file.is_in_macro(use.start()) else use.start()
                    yield _Need(rule, header_of(name), name, proof.names(name), file, first)

    def _lacking_units(self, need: _Need) -> Iterator[CxxFile]:
        """The units that are not plainly right without the port."""
        if any(each.name in need.spellings and each.guard is Guard.NONE for each in need.file.includes):
            return
        named, has_text = self._project.named, need.is_standard and not need.proven
        has_text &= need.header not in need.rule.forward_declared
        for unit in self._ports.files(proven=need.proven).get(need.file, ()):
            if need.proven or unit.name in named or not named:
                before = self._before(need, unit)
                is_met = any(self._stack.brings(each, need.spellings) for each in before) and not need.proven
                is_met = is_met or (has_text and any(self._stack.torch_mentions(each, need.name) for each in before))
                if not is_met and not self._ports.defines([unit], need.name):
                    yield unit

    def _before(self, need: _Need, unit: CxxFile) -> list[str]:
        """What a unit has included from outside the project by the first use. A macro may be used at its very end."""
        names, counts = self._in_order(unit)
        later = (count for place, count in counts.get(need.file, ()) if place > need.first)
        return names[: next(later, len(names))]

    def _outside_in_order(self, unit: CxxFile) -> tuple[list[str], dict[CxxFile, list[tuple[int, int]]]]:
        """Those includes, and how many there are before each #include and the end of each file."""
        names: dict[str, None] = {}
        counts: dict[CxxFile, list[tuple[int, int]]] = {}
        for file, each in self._project.in_order(unit):
            counts.setdefault(file, []).append((each.start if each else len(file.text), len(names)))
            if each and (lines := self._ports.changes.supplied.get(each.name)):
                names |= dict.fromkeys(re.findall(r"#include <(.*)>", "\n".join(lines)))
            elif each and not self._project.resolve(file, each):
                is_there = each.guard is Guard.NONE or "." not in each.name or self._stack.has_header(each.name)
                names |= dict.fromkeys([each.name] if is_there else [])
        return list(names), counts
