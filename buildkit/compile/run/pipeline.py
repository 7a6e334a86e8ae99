"""The Pipeline: analyses a graph's units, and starts each one's job as soon as that is known."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from buildkit.base.events import Progress
from buildkit.base.tasks import EventLoop, Tasks
from buildkit.compile.accelerators.analysts import Analysts
from buildkit.compile.accelerators.planner import GraphPlanner, PlannedUnit
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.run.early import EarlyCompile
from buildkit.compile.run.graph_run import GraphRun
from buildkit.compile.run.progress import GraphProgress
from buildkit.compile.run.slots import Turn
from buildkit.model.compilation import Outcome


class Pipeline:
    """For one graph. Its commands are known by their places, of which the first `needed` are no guess.

    A step of the analysis counts as holding a slot from the start. So a core goes to a compile only when no step
    waits for one, and on a small machine the longest unit can still be the first.
    """

    def __init__(
        self,
        context: CompileContext,
        commands: dict[int, ObservedCommand],
        needed: int,
        costs: dict[str, Outcome],
        progress: GraphProgress,
    ) -> None:
        self._context, self._commands, self._needed, self._progress = context, commands, needed, progress
        self._loop = EventLoop()
        self.jobs = GraphRun(context, self._loop, progress, costs)
        self.planned: dict[int, PlannedUnit] = {}

    def run(self, planner: GraphPlanner, early: EarlyCompile | None, meanwhile: Callable[[], None]) -> None:
        """Run to the end. `meanwhile` is called in a thread of its own once all units are planned."""
        slots, analysts = self._context.slots, Analysts(planner.analysis, len(self._commands))
        with ExitStack() as cleanup, self.jobs, Tasks(self._context.spec.plan.jobs + 1) as tasks, closing(analysts):

            def take(turn: Turn, planned: dict[int, PlannedUnit]) -> None:
                self._add(planned, early)
                slots.leave(turn)
                if len(self.planned) == len(self._commands):
                    analysts.close()
                    self._context.journal.note("\n".join(analysts.steps))
                    self._progress.begin()
                    self._loop.when(tasks.start(meanwhile), lambda _: None)

            if early:
                cleanup.callback(early.stop)
            for step in planner.steps(self._commands, analysts):
                turn = slots.take()
                cleanup.callback(slots.leave, turn)
                self._loop.when(tasks.start(step), partial(take, turn))
            self._loop.run()

    def _add(self, planned: dict[int, PlannedUnit], early: EarlyCompile | None) -> None:
        self.planned |= planned
        self._context.journal.emit(Progress(f"reading headers, {len(self.planned)} of {len(self._commands)}"))
        for at, unit in sorted(planned.items(), key=lambda item: -item[1].job.seconds):
            self._context.journal.note(unit.analysed.note)
            if early and not early.serves(unit.job, map(Path, unit.analysed.hashes)):
                early.stop()
                early = None
            is_needed = at < self._needed
            self.jobs.add(unit.job, is_needed=is_needed, header=unit.header, early=early.result_for if early else None)
            if unit.companion:
                self.jobs.add(unit.companion.job, is_needed=is_needed)
