"""The GraphPlanner: has each unit analysed, and makes its jobs."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from buildkit.base import files
from buildkit.compile.accelerators import pch
from buildkit.compile.accelerators.analysts import Analysts
from buildkit.compile.accelerators.commands import Commands
from buildkit.compile.accelerators.overlay import HeaderNeeds
from buildkit.compile.accelerators.shared_headers import HeaderSharing, SharedHeader, Sharing
from buildkit.compile.accelerators.unit_analysis import AnalysedUnit, UnitAnalysis
from buildkit.compile.command import CXX_SUFFIXES, ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.run.jobs import Command, Job

_FIRST = 1e6  # seconds, for a job that others wait for
_ROOMY = 12_000_000  # characters of headers. Beyond that the compilers have no memory to spare


@dataclass(frozen=True, eq=False)
class PlannedUnit:
    """A command's job. Twins have jobs with the same entry, which is filled once."""

    analysed: AnalysedUnit
    job: Job
    header: Job | None = None  # that makes its precompiled header
    companion: PlannedUnit | None = None  # the added unit whose object a lean unit is linked with

    @property
    def parts(self) -> tuple[PlannedUnit, ...]:
        return (self, self.companion) if self.companion else (self,)

    @property
    def entries(self) -> tuple[str, ...]:
        """The names in the object cache of its object, and of its companion's."""
        return tuple(each.job.entry.name for each in self.parts)


Step = Callable[[], dict[int, PlannedUnit]]  # plans some of a graph's commands, and returns them by their places


class GraphPlanner:
    """One for a whole build, which may ask for several graphs.

    The choices depend on the sources alone, so that the wheel is the same for any job count or cache.
    """

    def __init__(self, context: CompileContext) -> None:
        self._context, self._tree, self._numbers = context, context.tree, itertools.count()
        self._commands, self._lock = Commands(context), threading.Lock()
        self._companions: dict[ObservedCommand, PlannedUnit] = {}
        self.analysis = UnitAnalysis(context)

    def steps(self, commands: dict[int, ObservedCommand], analysts: Analysts) -> list[Step]:
        """What may run side by side: one step for the C++ units that may share a header, and one for each other."""
        self._companions = {}  # a header may have changed since the last graph
        cxx = {
            at: each for at, each in commands.items() if not each.is_nvcc and str(each.source).endswith(CXX_SUFFIXES)
        }
        if len(cxx) < pch.FEWEST_UNITS or not self._context.is_gcc or self._context.is_piecemeal:
            cxx = {}
        together: list[Step] = [partial(self._together, cxx, analysts)] if cxx else []
        return together + [partial(self._alone, at, each, analysts) for at, each in commands.items() if at not in cxx]

    def variables_for(self, command: ObservedCommand, needs: HeaderNeeds | None) -> dict[str, str]:
        """Write the overlay of a CUDA unit's earlier command, and return the variables to run that with."""
        if needs:
            self.analysis.slimmer.flags(needs)
        return self._commands.huge_pages | command.env

    def _alone(self, at: int, command: ObservedCommand, analysts: Analysts) -> dict[int, PlannedUnit]:
        name = self.analysis.relocator.unit(0, command, ()).name
        analysed = analysts.call(UnitAnalysis.analyse, name, next(self._numbers), command)
        companion = self._companion(analysed.companion, analysts) if analysed.companion else None
        return {at: PlannedUnit(analysed, self._job(analysed), companion=companion)}

    def _companion(self, command: ObservedCommand, analysts: Analysts) -> PlannedUnit:
        with self._lock:
            if command not in self._companions:
                self._companions[command] = self._alone(0, command, analysts)[0]
            return self._companions[command]

    def _together(self, commands: dict[int, ObservedCommand], analysts: Analysts) -> dict[int, PlannedUnit]:
        numbered = {next(self._numbers): each for each in commands.values()}
        firsts: dict[str, PlannedUnit] = {}
        planned = {}
        for at, each in zip(commands, HeaderSharing(self._context, analysts).analyse(numbered), strict=True):
            if each.analysed.identity not in firsts:
                firsts[each.analysed.identity] = self._sharing(each)
            planned[at] = replace(firsts[each.analysed.identity], analysed=each.analysed)
        return planned

    def _sharing(self, unit: Sharing) -> PlannedUnit:
        if not unit.header:
            return PlannedUnit(unit.analysed, self._job(unit.analysed))
        job = self._job(unit.analysed, ["-Winvalid-pch", *unit.flags], unit.header.identity)
        job = replace(job, accelerators=(*job.accelerators, "pch"))
        return PlannedUnit(unit.analysed, job, self._header_job(unit.header))

    def _header_job(self, header: SharedHeader) -> Job:
        entry, link = self._context.store / "headers" / header.identity, self._tree / f"{header.unit.source}.gch"
        if not link.is_symlink():
            link.symlink_to(entry / "0.o")
        fast, memory = self._commands.precompile(header.unit, entry.name), self._context.unit_memory // 2
        return Job(f"precompiled {header.name}", "pch", entry, fast, None, seconds=_FIRST, memory=memory)

    def _job(self, analysed: AnalysedUnit, before: Sequence[str] = (), *variation: object) -> Job:
        """The unit's job, which falls back on the project's own command."""
        unit, choice = analysed.unit, analysed.slim
        before = before or (choice.flags if choice else ())
        accelerators: tuple[str, ...] = ("relocated",) if analysed.is_relocatable else ()
        if choice:
            accelerators = ("slim", "lean") if choice.is_lean else ("slim",)
        output = self._tree.parent / "objects" / f"plain{unit.index}.o"
        plain = Command(unit.observed.with_output(output), unit.observed.cwd, output, unit.observed.env)
        headers = choice.kept.length if choice else analysed.headers_length
        roomy = headers < _ROOMY
        edits = accelerators and self._commands.edits(unit, before, roomy=roomy)
        key = files.digest(analysed.identity, edits, *variation)
        return Job(
            name=unit.name,
            kind="cuda" if unit.is_cuda else "cxx",
            entry=self._context.store / "objects" / key,
            fast=self._commands.compile(unit, before, key, roomy=roomy) if accelerators else None,
            plain=plain,
            accelerators=accelerators,
            seconds=self._guess(analysed, headers) if analysed.read else 30,
            memory=self._context.unit_memory // (1 if unit.is_cuda else 2),
        )

    def _guess(self, analysed: AnalysedUnit, headers_length: int) -> float:
        """Its time beside the others', from its text. A .cu file counts once for each explicit instantiation."""
        reading = 1 + analysed.code_length / 20_000 + headers_length / 400_000
        kernels = len(files.read_or_empty(self._tree / analysed.unit.name)) * max(analysed.instantiations, 1)
        return 2 * reading + kernels / 2_000 if analysed.unit.is_cuda else reading
