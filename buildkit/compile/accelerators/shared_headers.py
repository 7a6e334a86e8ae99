"""Analysing a graph's C++ units together, so that those which start alike share a precompiled header.

The functions that take a UnitAnalysis are the steps, which the analysts run. A unit's overlay is at first only
proposed. It is used when the comparison has passed: behind the shared header, or else on its own.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from buildkit.base import files
from buildkit.base.tasks import Tasks
from buildkit.compile.accelerators import pch
from buildkit.compile.accelerators.analysts import Analysts
from buildkit.compile.accelerators.overlay import HeaderNeeds
from buildkit.compile.accelerators.slim import SlimChoice
from buildkit.compile.accelerators.unit_analysis import AnalysedUnit, UnitAnalysis
from buildkit.compile.analysis.preprocess import macros_after
from buildkit.compile.analysis.scanner import Scans
from buildkit.compile.analysis.units import Unit
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext

T = TypeVar("T")


@dataclass(frozen=True)
class SharedHeader:
    """A header to precompile."""

    unit: Unit
    name: str  # its last #include, for people
    identity: str
    hashes: frozenset[str]  # of the files in it


@dataclass(frozen=True)
class Sharing:
    """A unit, and the header and flags with which it is shown to mean the same, if it has them."""

    analysed: AnalysedUnit
    header: SharedHeader | None = None
    flags: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class _Candidate:
    analysed: AnalysedUnit
    proposal: SlimChoice | None = None
    starts: tuple[pch.SharedStart, ...] = ()
    is_settled: bool = False  # whether `analysed` has the edits with which it compiles on its own

    @property
    def parts(self) -> frozenset[str]:
        return self.proposal.needs.parts if self.proposal else frozenset()


class HeaderSharing:
    """For one graph. Its steps go before those of the other units, as a precompiled header heads the longest chain."""

    def __init__(self, context: CompileContext, analysts: Analysts) -> None:
        self._context, self._analysts = context, analysts

    def analyse(self, commands: dict[int, ObservedCommand]) -> list[Sharing]:
        """An answer for each command, by its unit's number. Twins get the edits of the first of them."""
        read = self._each(propose, [(os.path.basename(each.source or ""), at, each) for at, each in commands.items()])
        candidates: dict[str, _Candidate] = {}
        for each in read:
            candidates.setdefault(each.analysed.identity, each)
        while True:
            found = self._shared(candidates)
            alone = [each for key, each in candidates.items() if key not in found and not each.is_settled]
            settled = self._each(settle, [(each.analysed.unit.name, each.analysed) for each in alone])
            candidates |= {each.analysed.identity: each for each in settled}
            if all(before.parts >= now.parts for before, now in zip(alone, settled, strict=True)):
                break  # otherwise the units with fuller overlays may share a header of their own
        firsts = {key: found.get(key) or Sharing(each.analysed) for key, each in candidates.items()}
        return [_as_twin(firsts[each.analysed.identity], each.analysed) for each in read]

    def _shared(self, candidates: dict[str, _Candidate]) -> dict[str, Sharing]:
        """A unit that misses a header only because it needs fewer of torch's parts is given those parts too."""
        chosen = pch.choose_headers({key: each.starts for key, each in candidates.items()})
        wider = {
            key: (each.analysed.unit.name, each.analysed, candidates[other].parts)
            for key, each in candidates.items()
            for other, start in chosen.items()
            if key not in chosen and each.proposal and each.parts < candidates[other].parts
            if start.opening.includes in each.proposal.kept.first_includes
        }
        candidates = candidates | dict(zip(wider, self._each(widen, wider.values()), strict=True))
        groups: dict[pch.SharedStart, list[_Candidate]] = {}
        for key, start in pch.choose_headers({key: each.starts for key, each in candidates.items()}).items():
            groups.setdefault(start, []).append(candidates[key])
        found = (each for start, group in self._merged(groups) for each in self._verified(start, group))
        return {each.analysed.identity: each for each in found}

    def _merged(
        self, groups: dict[pch.SharedStart, list[_Candidate]]
    ) -> Iterable[tuple[pch.SharedStart, list[_Candidate]]]:
        """One group for those whose other include folders leave the header's text, files and macros the same."""
        merged: dict[object, tuple[pch.SharedStart, list[_Candidate]]] = {}
        for start, group in groups.items():
            header, opening = None, start.opening
            if sum(each.opening.digest == opening.digest for each in groups) > 1:
                header = self._header(start, group[0], files.digest(opening.digest, opening.includes))
            merged.setdefault((header.identity, start.variables) if header else start, (start, []))[1].extend(group)
        return merged.values()

    def _header(self, start: pch.SharedStart, first: _Candidate, name: str) -> SharedHeader | None:
        return self._each(examine, [(start.opening.includes[-1], start, first.analysed.unit, first.parts, name)])[0]

    def _verified(self, start: pch.SharedStart, group: list[_Candidate]) -> list[Sharing]:
        if not (header := self._header(start, group[0], files.digest(start.opening.digest, start.flags)[:8])):
            return []
        steps = [(each.analysed.unit.name, each.analysed, each.proposal, header) for each in group]
        return list(filter(None, self._each(verify, steps)))

    def _each(self, step: Callable[..., T], calls: Iterable[Sequence[object]]) -> list[T]:
        """Each call is a name for the log, and the step's arguments."""

        def call(name: str, *arguments: object) -> T:
            turn = self._context.slots.take()
            try:
                return self._analysts.call(step, name, *arguments, urgency=1)
            finally:
                self._context.slots.leave(turn)

        with Tasks(self._context.spec.plan.jobs) as tasks:
            return [each.result() for each in [tasks.start(call, *arguments) for arguments in calls]]


def _as_twin(first: Sharing, twin: AnalysedUnit) -> Sharing:
    edits = first.analysed
    return replace(first, analysed=replace(twin, slim=edits.slim, is_relocatable=edits.is_relocatable, note=edits.note))


def propose(analysis: UnitAnalysis, index: int, command: ObservedCommand) -> _Candidate:
    """Preprocess a unit, keep its text for the later steps, and propose an overlay."""
    analysed, original = analysis.read(index, command)
    if not original:
        return _Candidate(analysed, is_settled=True)
    if not analysis.slimmer.can_help(analysed.unit, original):
        return _Candidate(analysis.with_edits(analysed, original), is_settled=True)
    files.write(_text_file(analysis, analysed), pickle.dumps(original))
    return _candidate(analysis, analysed, analysis.slimmer.propose(analysed.unit, original))


def widen(analysis: UnitAnalysis, analysed: AnalysedUnit, parts: frozenset[str]) -> _Candidate:
    """Propose an overlay with at least these parts."""
    return _candidate(analysis, analysed, analysis.slimmer.propose(analysed.unit, _text(analysis, analysed), parts))


def settle(analysis: UnitAnalysis, analysed: AnalysedUnit) -> _Candidate:
    """Choose the edits with which a unit compiles on its own."""
    analysed = analysis.with_edits(analysed, _text(analysis, analysed))
    return replace(_candidate(analysis, analysed, analysed.slim), is_settled=True)


def examine(
    analysis: UnitAnalysis, start: pch.SharedStart, first: Unit, parts: frozenset[str], name: str
) -> SharedHeader | None:
    """Write the header, and see whether it can be precompiled."""
    slimmer, tree, opening = analysis.slimmer, analysis.context.tree, start.opening
    overlay = slimmer.flags(HeaderNeeds(parts, slimmer.named_by_torch(opening.paths)))
    source = analysis.generate(f"pch_{name}.h", "".join(f"#include {include}\n" for include in opening.includes))
    (tree / f"{source}.gch").unlink(missing_ok=True)  # an earlier graph's, as the comparison needs the text
    header = replace(first, source=source, flags=(*overlay, *start.flags, "-x", "c++-header"))
    header = replace(header, observed=header.command(tree))
    if macros_after(replace(header, source=os.devnull).command(tree)) - macros_after(header.observed):
        return None  # behind a precompiled header, GCC defines the command's macros that it undefined again
    if not (read := analysis.scanner.scan(header.command(tree, ["-dD"]))):  # with its macros
        return None
    identity, hashes = analysis.identify(header, read)
    return SharedHeader(header, opening.includes[-1], identity, frozenset(hashes.values()))


def verify(
    analysis: UnitAnalysis, analysed: AnalysedUnit, proposal: SlimChoice, header: SharedHeader
) -> Sharing | None:
    """Compare the unit behind the header with the unit as it was issued."""
    unit, original, slimmer = analysed.unit, _text(analysis, analysed), analysis.slimmer
    lines = slimmer.overlays.operator_lines(proposal.needs)
    operators = analysis.generate(f"operators_{files.digest(lines)[:8]}.h", lines)
    flags = (*proposal.flags, "-include", header.unit.source, "-include", operators)
    # Behind a precompiled header, `#pragma once` also skips any file with the content of one of its own.
    own = map(analysis.context.fingerprints.of, analysis.scanner.own_files(unit.observed, original))
    if not header.hashes.isdisjoint(own) or slimmer.objection(unit, original, flags):
        return None
    return Sharing(replace(analysed, slim=proposal, is_relocatable=False, note=""), header, flags)


def _candidate(analysis: UnitAnalysis, analysed: AnalysedUnit, proposal: SlimChoice | None) -> _Candidate:
    openings = proposal.kept.openings if proposal else ()
    return _Candidate(analysed, proposal, pch.starts(analysed.unit, openings, analysis.scanner))


def _text_file(analysis: UnitAnalysis, analysed: AnalysedUnit) -> Path:
    return analysis.context.tree.parent / "texts" / str(analysed.unit.index)


def _text(analysis: UnitAnalysis, analysed: AnalysedUnit) -> Scans:
    original: Scans = pickle.loads(_text_file(analysis, analysed).read_bytes())
    return original
