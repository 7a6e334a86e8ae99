"""Running jobs as they become known: on this machine, and with --scheduler on a cluster's workers too."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.base import files, schema
from buildkit.base.errors import BuildError, Notice
from buildkit.base.tasks import EventLoop, Tasks
from buildkit.base.text import command_line
from buildkit.compile.context import CompileContext
from buildkit.compile.run.jobs import Job
from buildkit.compile.run.progress import GraphProgress
from buildkit.compile.run.slots import Turn
from buildkit.compile.run.worker import JobResult, Worker, keep_object
from buildkit.model.compilation import Outcome

if TYPE_CHECKING:
    from buildkit.compile.run.cluster import Cluster

Elsewhere = Callable[[Job], JobResult | None]  # a way to a job's object that takes no slot here
_MOST_THREADS = 1024


class GraphRun:
    """The jobs of one graph, each known by its entry in the cache. The longest that is ready starts first.

    All of its methods run in the thread of `loop`.
    """

    def __init__(
        self, context: CompileContext, loop: EventLoop, progress: GraphProgress, costs: dict[str, Outcome]
    ) -> None:
        self._context, self._loop, self._progress, self._costs = context, loop, progress, costs
        self._tasks, self._numbers = Tasks(_MOST_THREADS), itertools.count()
        self._cluster: Cluster | None = None
        self._may_connect, self._width = bool(context.spec.options.scheduler), context.spec.plan.jobs
        self._added: set[Path] = set()
        self._needed: set[Path] = set()  # the others are guesses, and precompiled headers
        self._behind: dict[Path, list[Job]] = {}  # for each precompiled header that is being made, its units
        self._turns: set[Turn] = set()
        self._failed: dict[Path, JobResult] = {}
        self._largest: dict[str, Outcome] = {}  # in memory, of each kind
        self.cached: list[Outcome] = []
        self.outcomes: list[Outcome] = []  # of the jobs that ran
        self.retries = 0  # how often it had to go on with fewer jobs at once
        self.error: BuildError | None = None

    def __enter__(self) -> GraphRun:
        return self

    def __exit__(self, *_: object) -> None:
        if self._cluster:
            self._cluster.stop()
        self._tasks.__exit__()
        self._context.slots.leave(*self._turns)
        if self._cluster:
            self._cluster.close()

    def add(self, job: Job, *, is_needed: bool, header: Job | None = None, early: Elsewhere | None = None) -> None:
        """See to it that the job's entry is filled. The failure of one that is not needed is no error."""
        if is_needed:
            self._needed.add(job.entry)
            self._stop_if_failed(job)
        if job.entry in self._added:
            return
        self._added.add(job.entry)
        job = _with_cost(job, self._costs)
        if old := _cached(job):
            self.cached.append(old)
            return
        self._progress.add(job.entry, job)
        if job.kind == "pch":
            self._behind[job.entry] = []
        if header:
            self.add(header, is_needed=False)
        if header and header.entry in self._behind:
            self._behind[header.entry].append(job)
        elif not self.error and (elsewhere := early or self._on_cluster(job)):
            self._loop.when(self._tasks.start(elsewhere, job), partial(self._returned, job))
        else:
            self._queue(job)

    def _on_cluster(self, job: Job) -> Elsewhere | None:
        if self._may_connect:
            from buildkit.compile.run.cluster import connect

            self._may_connect, self._cluster = False, connect(self._context, self._progress)
        return self._cluster.compile if self._cluster and job.can_travel else None

    def _returned(self, job: Job, result: JobResult | None) -> None:
        if result:
            self._finish(job, result)
        else:
            self._queue(job)

    def _queue(self, job: Job) -> None:
        if not self.error:
            turn = self._context.slots.ask(job.seconds, partial(self._admission, job))
            self._turns.add(turn)
            self._loop.when(turn, lambda _: self._start(job, turn))

    def _admission(self, job: Job, running: int, taken: int) -> int | None:
        """A job starts when a slot is free, and its memory fits beside that of the others. Alone, it always fits."""
        if running >= self._width:
            return None
        memory = job.expected_memory(list(self._largest.values()))
        return memory if not taken or taken + memory <= self._context.spec.facts.machine.memory else None

    def _start(self, job: Job, turn: Turn) -> None:
        file, width = self._context.tree.parent / f"{next(self._numbers)}.job", self._width

        def ended(result: JobResult) -> None:
            if result.outcome.status == "killed" and width > 1 and job.plain:
                self._retry(job, width // 2)
            else:
                self._finish(job, result)
            self._turns.discard(turn)
            self._context.slots.leave(turn)

        self._loop.when(self._tasks.start(lambda: Worker(job, file, self._context.env).wait()), ended)

    def _retry(self, job: Job, width: int) -> None:
        if width < self._width:
            self._width = self._progress.width = width
            self.retries += 1
            message = f"The compiler was killed, most likely for memory, on {job.name}. Going on with {width} at once."
            self._context.journal.repair(Notice("compile-out-of-memory", message))
        self._queue(job)

    def _finish(self, job: Job, result: JobResult) -> None:
        outcome = result.outcome
        if result.made:
            keep_object(job, result.made, outcome)
            self._report(job, result)
            self._largest[job.kind] = max(outcome, self._largest.get(job.kind, outcome), key=lambda x: x.peak_memory)
            self._progress.finished(job.entry, outcome.seconds)
        else:
            self._failed[job.entry] = result
            self._stop_if_failed(job)
        for unit in self._behind.pop(job.entry, ()):  # it reads the header as text if that has failed
            self._queue(unit)

    def _stop_if_failed(self, job: Job) -> None:
        """After a needed job has failed, no other starts. Those under way go on, and their objects are kept."""
        if job.entry in self._needed and (result := self._failed.pop(job.entry, None)):
            self._report(job, result)
            self.error = self.error or BuildError("compile-failed", f"{job.name} did not compile.")
            self._context.slots.leave(*(turn for turn in self._turns if not turn.done()))

    def _report(self, job: Job, result: JobResult) -> None:
        journal, ran = self._context.journal, job.fast if result.fast_failure is None else None
        if result.outcome.status == "plain":
            errors = re.findall(r".*\berror\b.*", result.fast_failure or "") or [""]
            journal.note(f"{job.name} needs the plain compile: {errors[0][-200:]}")
        if job.plain and ran:
            journal.note(f"{job.name} was issued as: {command_line(job.plain.argv)}")
        if command := ran or job.plain:
            self._context.diagnostics.log_run(command.argv, result.said)
        self.outcomes.append(result.outcome)


def _cached(job: Job) -> Outcome | None:
    if old := schema.read_own(Outcome, job.entry / "outcome.json"):
        files.touch(job.entry)  # so that another build's pruning spares it
    elif job.entry.exists() and not (old := schema.read_own(Outcome, job.entry / "outcome.json")):
        files.discard(job.entry)  # it is damaged
    return old


def _with_cost(job: Job, costs: dict[str, Outcome]) -> Job:
    known = costs.get(job.name) if job.kind != "pch" else None  # that one goes first, however short
    return replace(job, seconds=known.seconds, memory=known.peak_memory, is_measured=True) if known else job
