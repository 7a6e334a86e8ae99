"""The UnitCompiler: turns observed compile commands into objects, through the object cache and one ninja graph."""

import itertools
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from buildkit.base import files, process, schema
from buildkit.base.errors import BuildError
from buildkit.compile.accelerators.overlay import HeaderNeeds
from buildkit.compile.accelerators.planner import Graph, GraphPlanner
from buildkit.compile.analysis.units import Unit
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.run.early import EarlyCompile
from buildkit.compile.run.graph_run import GraphRun
from buildkit.compile.run.jobs import Job
from buildkit.compile.run.last_build import LastBuild, MadeGraph, MadeUnit
from buildkit.compile.run.progress import LONG_SECONDS, GraphProgress, long_build
from buildkit.compile.trace.build_trace import BuildTrace
from buildkit.model.compilation import Compilation, Outcome


@dataclass(frozen=True)
class Costs:
    """The time and memory that each of a project's jobs last took."""

    by_name: dict[str, Outcome]


@dataclass(frozen=True)
class CompiledUnit:
    """A command's object, in the scratch folder."""

    path: Path
    is_slimmed: bool  # whether it was compiled with fewer headers than it includes


class UnitCompiler:
    """One for a whole build."""

    def __init__(self, context: CompileContext, trace: BuildTrace) -> None:
        self._context, self._trace, self._scratch, self._began = context, trace, context.tree.parent, time.time()
        for name in ("objects", "generated"):
            (self._scratch / name).mkdir()
        self.last_build, self._has_announced = LastBuild(context, trace), False
        self._numbers, plan = itertools.count(), context.spec.plan
        self._costs_file = context.store / "costs" / f"{files.digest(plan.name, plan.archs)}.json"

    @cached_property
    def _planner(self) -> GraphPlanner:
        return GraphPlanner(self._context)

    def compile(
        self, commands: list[ObservedCommand], needed: int, *, is_followed: bool
    ) -> tuple[list[CompiledUnit | None] | BuildError, Compilation]:
        """An object in the scratch folder for each command, or why there is none; and how the jobs went.

        Those after the first `needed` are a guess: one that fails has no object, and that is no error.
        What followed commands read goes into the trace. CMake's are not followed: its modules' bytes are compared.
        """
        file = self.last_build.file_of(commands) if is_followed else None
        earlier = schema.read_own(MadeGraph, file) if file else None
        known = self.last_build.unchanged(earlier, commands)
        places = [at for at in range(len(commands)) if at not in known]
        early = self._early(commands[places[0]], earlier.units[places[0]]) if earlier and len(places) == 1 else None
        try:
            graph = self._graph([commands[at] for at in places])
            graph = graph.needing(unit for at, unit in zip(places, graph.units, strict=True) if at < needed)
            error, compilation = self._run(graph, early)
        finally:
            if early:
                early.stop()
        compilation = self._reused(known.values(), graph) + compilation
        if error:
            return error, compilation
        fresh, edited = dict(zip(places, graph.units, strict=True)), self._edited(graph)
        fresh = {at: unit for at, unit in fresh.items() if at < needed or self._is_made(unit, graph)}
        if file:
            for at, unit in known.items():
                self._trace.compiled(commands[at], self.last_build.reads_of(unit))
            made = known | {at: self._follow(unit, graph) for at, unit in fresh.items()}
            self.last_build.note(file, [made.get(at) for at in range(len(commands))])
        entries = {at: unit.entries for at, unit in known.items()} | {
            at: graph.entries_of(unit) for at, unit in fresh.items()
        }
        try:
            return [self._collect(entries[at]) if at in entries else None for at in range(len(commands))], compilation
        except BuildError as failed:
            return failed, compilation
        finally:
            _discard(edited)

    def _is_made(self, unit: Unit, graph: Graph) -> bool:
        """Whether a guess has its objects, and all that it read is known."""
        has_objects = all((self._entry(name) / "0.o").exists() for name in graph.entries_of(unit))
        return has_objects and unit in self._planner.analysis.originals

    def _reused(self, known: Collection[MadeUnit], graph: Graph) -> Compilation:
        """The outcomes of the units that keep the last build's objects."""
        kept = {name for unit in known for name in unit.entries} - {job.entry.name for job in graph.jobs}
        outcomes = (schema.read_own(Outcome, self._entry(name) / "outcome.json") for name in sorted(kept))
        return Compilation(tuple(map(_as_reused, filter(None, outcomes))), 0, any(each.has_line_info for each in known))

    def _follow(self, unit: Unit, graph: Graph) -> MadeUnit | None:
        """Enter what a unit has read in the trace. Returns what the next build may take of it."""
        analysis = self._planner.analysis
        read = analysis.originals.get(unit)
        self._trace.compiled(unit.observed, read)
        if not read or unit in analysis.tied:
            return None
        fast, slim = graph.jobs[graph.job_of[unit]].fast, analysis.slim.get(unit)
        own_files = self.last_build.own_files(unit.observed, read.files)
        made = MadeUnit(own_files, graph.entries_of(unit), unit.has_line_info, fast.words if fast else ())
        return replace(made, parts=tuple(slim.needs.parts), operators=tuple(slim.needs.operators)) if slim else made

    def _early(self, command: ObservedCommand, last: MadeUnit | None) -> EarlyCompile | None:
        """The analysis of one unit takes one core, and nearly as long as its compile."""
        spec = self._context.spec
        if not (last and last.words and command.is_nvcc and spec.plan.jobs > 1) or spec.options.scheduler:
            return None
        needs = None if last.parts is None else HeaderNeeds(frozenset(last.parts), frozenset(last.operators))
        return EarlyCompile(last.words, self._planner.variables_for(command, needs), self._context)

    def _graph(self, commands: list[ObservedCommand]) -> Graph:
        if not commands:
            return Graph([], [], {}, {})
        if not self._costs():
            self._announce_recipes_estimate(commands)
        return self._planner.graph(commands)

    def _run(self, graph: Graph, early: EarlyCompile | None) -> tuple[BuildError | None, Compilation]:
        """Fill each job's entry of the object cache."""
        costs = self._costs()
        cached = {at: schema.read_own(Outcome, job.entry / "outcome.json") for at, job in enumerate(graph.jobs)}
        for at, job in enumerate(graph.jobs):
            if cached[at]:
                files.touch(job.entry)  # so that another build's pruning spares it
            elif job.entry.exists() and not schema.read_own(Outcome, job.entry / "outcome.json"):
                files.discard(job.entry)  # it is damaged
        wanted = [at for at, job in enumerate(graph.jobs) if job.kind != "pch" and not cached[at]]
        wanted += [before for at in wanted for before in graph.jobs[at].after if not cached[before]]
        jobs, error = {at: _with_cost(graph.jobs[at], costs) for at in wanted}, None
        run = GraphRun(jobs, self._context, GraphProgress(jobs, self._context, has_announced=self._has_announced))
        try:
            if (
                early
                and (at := graph.job_of[graph.units[0]]) in jobs
                and early.serves(jobs[at], self._read_by(graph.units[0]))
            ):
                run.take(at, early)
            elif early:
                early.stop()
            run.until_done()
        except BaseException as raised:
            _discard(self._edited(graph))
            if not isinstance(raised, BuildError):
                raise
            error = raised
        finally:
            fresh, self._has_announced = run.outcomes, run.progress.has_announced
            measured = {each.name: each for each in fresh.values() if each.status == "compiled"}
            files.write(self._costs_file, schema.to_json(Costs(costs | measured)))
        reused = [_as_reused(old) for old in cached.values() if old]
        counted = (each for at, each in fresh.items() if not jobs[at].is_guess or each.status in ("compiled", "plain"))
        timed = [replace(each, start=round(each.start - self._began, 2)) for each in counted]
        outcomes = (*reused, *sorted(timed, key=lambda each: each.start))
        return error, Compilation(outcomes, run.retries, any(unit.has_line_info for unit in graph.units))

    def _costs(self) -> dict[str, Outcome]:
        return (schema.read_own(Costs, self._costs_file) or Costs({})).by_name

    def _read_by(self, unit: Unit) -> list[Path]:
        read = self._planner.analysis.originals.get(unit)
        return [unit.observed.cwd / name for name in (read.files if read else ())]

    def _entry(self, name: str) -> Path:
        return self._context.store / "objects" / name

    def _announce_recipes_estimate(self, commands: list[ObservedCommand]) -> None:
        spec = self._context.spec
        seconds = (spec.recipe.unit_seconds or 0) * sum(each.is_nvcc for each in commands) * len(spec.plan.archs)
        if seconds / spec.plan.jobs > LONG_SECONDS and not (self._has_announced or spec.options.scheduler):
            self._has_announced = True
            self._context.journal.emit(long_build(spec, len(commands), seconds / spec.plan.jobs))

    def _collect(self, entries: tuple[str, ...]) -> CompiledUnit:
        """A unit's object, joined with its companion's, since the project's link expects one for a source."""
        objects = [self._entry(name) / "0.o" for name in entries]
        output = self._scratch / "objects" / f"{next(self._numbers)}.o"
        if len(objects) == 1:
            files.copy(objects[0], output)
        else:
            argv: process.Argv = [*self._context.cc, "-r", "-nostdlib", *objects, "-o", output]
            if not (result := process.run(argv, env=self._context.env)).ok:
                raise BuildError(
                    "build-failed", f"The linker did not join two objects: {result.last(2)}", "Try --no-accel."
                )
        made = schema.read_own(Outcome, self._entry(entries[0]) / "outcome.json")
        return CompiledUnit(output, not made or (made.status != "plain" and "slim" in made.accelerators))

    def _edited(self, graph: Graph) -> list[Path]:
        """The entries of units whose files were edited during the compile, and whose keys are of the old text."""
        found = []
        for unit, number in graph.job_of.items():
            analysis = self._planner.analysis
            original = analysis.originals.get(unit)
            if original and analysis.identify(unit, original) != analysis.identities[unit]:
                del analysis.originals[unit]
                found += [graph.jobs[at].entry for at in (number, *graph.jobs[number].after)]
        return found


def _discard(entries: list[Path]) -> None:
    for entry in entries:
        files.discard(entry)


def _with_cost(job: Job, costs: dict[str, Outcome]) -> Job:
    known = costs.get(job.name) if job.kind != "pch" else None  # that one goes first, however short
    return replace(job, seconds=known.seconds, memory=known.peak_memory, is_measured=True) if known else job


def _as_reused(old: Outcome) -> Outcome:
    return replace(old, status="cached" if old.status == "compiled" else old.status, start=0, seconds=0)
