"""The UnitCompiler: turns observed compile commands into objects, through the analysis and the object cache."""

import itertools
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from buildkit.base import files, process, schema
from buildkit.base.errors import BuildError
from buildkit.compile.accelerators.overlay import HeaderNeeds
from buildkit.compile.accelerators.planner import GraphPlanner, PlannedUnit
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.run.early import EarlyCompile
from buildkit.compile.run.last_build import LastBuild, MadeGraph, MadeUnit
from buildkit.compile.run.pipeline import Pipeline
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
        fresh = {at: each for at, each in enumerate(commands) if at not in known}
        costs = (schema.read_own(Costs, self._costs_file) or Costs({})).by_name
        if not costs:
            self._announce_recipes_estimate(fresh.values())
        progress = GraphProgress(self._context, has_announced=self._has_announced)
        pipeline, made = Pipeline(self._context, fresh, needed, costs, progress), dict(known)

        def follow() -> None:
            for at, unit in pipeline.planned.items() if file else ():
                if (at < needed or unit.analysed.read) and (followed := self._follow(unit)):
                    made[at] = followed

        for at, unit in known.items():
            self._trace.compiled(commands[at], self.last_build.reads_of(unit))
        with ExitStack() as cleanup:
            try:
                if fresh:
                    pipeline.run(self._planner, self._early(fresh, earlier), follow)
            finally:
                edited = self._edited(pipeline.planned)
                cleanup.callback(_discard, edited.values())
                measured = {each.name: each for each in pipeline.jobs.outcomes if each.status == "compiled"}
                files.write(self._costs_file, schema.to_json(Costs(costs | measured)))
            self._has_announced, compilation = progress.has_announced, self._compilation(pipeline, known.values())
            if pipeline.jobs.error:
                return pipeline.jobs.error, compilation
            entries = {at: unit.entries for at, unit in known.items()} | {
                at: unit.entries
                for at, unit in pipeline.planned.items()
                if at < needed or (at not in edited and self._is_made(unit))
            }
            if file:
                for at in edited.keys() & entries.keys():
                    self._trace.compiled(commands[at], None)
                good = entries.keys() - edited.keys()
                self.last_build.note(file, [made.get(at) if at in good else None for at in range(len(commands))])
            try:
                return [
                    self._collect(entries[at]) if at in entries else None for at in range(len(commands))
                ], compilation
            except BuildError as failed:
                return failed, compilation

    def _is_made(self, unit: PlannedUnit) -> bool:
        """Whether a guess has its objects, and all that it read is known."""
        return bool(unit.analysed.read) and all((self._entry(name) / "0.o").exists() for name in unit.entries)

    def _compilation(self, pipeline: Pipeline, known: Collection[MadeUnit]) -> Compilation:
        """The outcomes of the units that keep an earlier build's objects, and then of the jobs that ran."""
        planned = pipeline.planned.values()
        kept = {name for unit in known for name in unit.entries} - {name for unit in planned for name in unit.entries}
        earlier = filter(None, (schema.read_own(Outcome, self._entry(name) / "outcome.json") for name in sorted(kept)))
        reused = map(_as_reused, (*earlier, *sorted(pipeline.jobs.cached, key=lambda each: each.name)))
        ran = (replace(each, start=round(each.start - self._began, 2)) for each in pipeline.jobs.outcomes)
        line_info = any(each.has_line_info for each in known) or any(
            each.analysed.unit.has_line_info for each in planned
        )
        return Compilation((*reused, *sorted(ran, key=lambda each: each.start)), pipeline.jobs.retries, line_info)

    def _follow(self, planned: PlannedUnit) -> MadeUnit | None:
        """Enter what a unit has read in the trace. Returns what the next build may take of it."""
        unit, read, slim = planned.analysed.unit, planned.analysed.read, planned.analysed.slim
        self._trace.compiled(unit.observed, read)
        if not read or planned.analysed.is_tied:
            return None
        own_files, fast = self.last_build.own_files(unit.observed, read.files), planned.job.fast
        made = MadeUnit(own_files, planned.entries, unit.has_line_info, fast.words if fast else ())
        return replace(made, parts=tuple(slim.needs.parts), operators=tuple(slim.needs.operators)) if slim else made

    def _early(self, fresh: dict[int, ObservedCommand], earlier: MadeGraph | None) -> EarlyCompile | None:
        """The analysis of one unit takes one core, and half as long as its compile."""
        spec, (at, command) = self._context.spec, next(iter(fresh.items()))
        last = earlier.units[at] if earlier and len(fresh) == 1 else None
        if not (last and last.words and command.is_nvcc and spec.plan.jobs > 1) or spec.options.scheduler:
            return None
        needs = None if last.parts is None else HeaderNeeds(frozenset(last.parts), frozenset(last.operators))
        return EarlyCompile(last.words, self._planner.variables_for(command, needs), self._context)

    def _entry(self, name: str) -> Path:
        return self._context.store / "objects" / name

    def _announce_recipes_estimate(self, commands: Collection[ObservedCommand]) -> None:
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

    def _edited(self, planned: dict[int, PlannedUnit]) -> dict[int, PlannedUnit]:
        """The units whose files were edited during the compile, and whose keys are of the old text."""
        now = cache(self._context.fingerprints.of)
        return {
            at: unit
            for at, unit in planned.items()
            if any(now(path) != then for part in unit.parts for path, then in part.analysed.hashes.items())
        }


def _discard(units: Iterable[PlannedUnit]) -> None:
    for unit in units:
        for job in filter(None, (unit.header, *(part.job for part in unit.parts))):
            files.discard(job.entry)


def _as_reused(old: Outcome) -> Outcome:
    return replace(old, status="cached" if old.status == "compiled" else old.status, start=0, seconds=0)
