"""Sending a graph's units to Dask workers. Whatever does not come back as an object is left for this machine."""

import asyncio
import threading
import time
import warnings
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from buildkit import __version__
from buildkit.base import dask_client
from buildkit.base.errors import Notice, Refusal
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.run import packed_job, remote
from buildkit.compile.run.jobs import Job
from buildkit.compile.run.progress import GraphProgress
from buildkit.compile.run.worker import JobResult
from buildkit.model.compilation import Outcome

_BATCH = 8 << 20
_TRIES = 3  # a unit that kills its workers must not take them all, nor a worker that refuses units see them all
_CONNECT_SECONDS = 10
_PATIENCE = 20  # seconds, for any one answer of the scheduler's, and for the last worker to come back
_PASSED_ON = ("PATH", "LD_LIBRARY_PATH", "TMPDIR")


def connect(context: CompileContext, progress: GraphProgress) -> "Cluster | None":
    """The cluster that --scheduler names. One that cannot be reached is announced, and the build goes on."""
    try:
        client = dask_client.connect(str(context.spec.options.scheduler), _CONNECT_SECONDS)
    except Refusal as error:
        context.journal.warn(Notice(error.id, f"{error.message.rstrip('.')}. The build goes on here.", error.fix))
        return None
    warnings.filterwarnings("ignore", "Sending large graph")
    return Cluster(client, context, progress)


class Cluster:
    """Places each unit on a worker that has a free thread, and room for the unit's memory beside its others."""

    def __init__(self, client: Any, context: CompileContext, progress: GraphProgress) -> None:
        self._client, self._context, self._progress = client, context, progress
        self._change, self._packing = threading.Condition(), threading.Semaphore(context.spec.plan.jobs)
        self._workers: dict[str, Any] = {}
        self._running: dict[str, list[int]] = {}  # the memory of each unit
        self._supplying: dict[str, threading.Lock] = {}
        self._refusals: Counter[str] = Counter()  # of each worker, since its last object
        self._queue: dict[Path, float] = {}  # the expected seconds of each waiting job
        self._asked_at, self._is_stopping, self._is_lost = 0.0, False, False
        self._awaited_until, self._unit_memory = 0.0, 1
        self._outcomes: list[Outcome] = []

    def compile(self, job: Job) -> JobResult | None:
        """Wait for a worker's object. None leaves the job to this machine, which also shows a unit's errors."""
        answer = self._send(job)
        if not (answer or self._is_stopping):
            message = "No worker has compiled some of the units, so those are compiled here."
            fix = "Start the workers before the build. docs/teams.md says which units always stay here."
            with self._change:
                self._context.journal.warn(Notice("no-workers", message, fix))
        if not (answer and answer.outcome and answer.outcome.status == "compiled"):
            return None
        assert job.fast
        job.fast.output.write_bytes(answer.content)
        with self._change:
            self._outcomes.append(answer.outcome)
            self._refusals[answer.outcome.worker or ""] = 0
            self._context.journal.note(f"{job.name} was compiled on {answer.outcome.worker}")
        return JobResult(answer.outcome, answer.said, job.fast.output)

    def stop(self) -> None:
        """Have each call of `compile` return soon."""
        self._is_stopping = True

    def close(self) -> None:
        with suppress(Exception):  # a scheduler that has gone silent
            self._client.close(timeout=5)

    def _send(self, job: Job) -> remote.Returned | None:
        """The answer of the first worker that has compiled it, or has found an error in it."""
        packed = None
        refusing: set[str] = set()
        for _ in range(_TRIES):
            with self._placed(job, refusing) as worker:
                if not worker or not (packed := packed or self._pack(job)):
                    return None
                started = time.time()
                answer = self._ask(worker, *packed)
            if answer and answer.outcome and answer.outcome.status in ("compiled", "failed"):
                return replace(answer, outcome=replace(answer.outcome, start=started, worker=worker))
            if answer and not answer.outcome and packed[0].is_tied:
                return None
            if answer and not answer.outcome:
                refusing.add(worker)
                self._pass_over(worker, job, answer.said)
            else:
                self._context.journal.note(f"{job.name} was lost with {worker}, or killed there, and runs again")
        return None

    def _pack(self, job: Job) -> tuple[packed_job.PackedJob, dict[str, Path]] | None:
        """Of the variables, only those go that can change the object, or that find the compiler's parts."""
        assert job.fast and job.plain
        names = {*self._context.variables_of(ObservedCommand((), job.plain.cwd, job.plain.env)), *_PASSED_ON}
        env = {name: value for name, value in job.plain.env.items() if name in names}
        with self._packing:
            return packed_job.pack(job, env, self._context)

    def _ask(self, worker: str, packed: packed_job.PackedJob, blobs: dict[str, Path]) -> remote.Returned | None:
        """None when the worker was lost."""
        try:
            with self._supplying.setdefault(worker, threading.Lock()):
                for batch in _batches(self._call(worker, remote.lacking, list(blobs)), blobs):
                    self._call(worker, remote.keep, batch)  # as a task, since a scatter cannot be given up
            answer: remote.Returned = self._call(worker, remote.compile_packed, packed, __version__)
        except Exception as error:  # Dask raises whatever the worker raised, and many kinds of its own
            self._look(again=True)
            is_there = worker in self._workers and not self._is_stopping
            return remote.Returned(said=f"{type(error).__name__}: {error}") if is_there else None
        return answer

    def _call(self, worker: str, function: Any, *arguments: object) -> Any:
        """Dask would wait for ever for a named worker to come back."""
        future = self._client.submit(function, *arguments, workers=[worker], pure=False)
        try:
            while worker in self._look() and not self._is_stopping:
                with suppress(TimeoutError, asyncio.TimeoutError):
                    return future.result(timeout=1)
            raise ConnectionError(worker)
        finally:
            future.release()

    def _look(self, *, again: bool = False) -> dict[str, Any]:
        """The scheduler's workers, as of a second ago. Once it has been silent, it is given up."""
        with self._change:
            if again or time.monotonic() - self._asked_at > 1:
                self._workers = {} if self._is_lost else self._listed()
                self._asked_at = time.monotonic()
                if self._workers:
                    self._awaited_until = self._asked_at + _PATIENCE
                self._progress.width = sum(map(self._width_of, self._fit().values())) or self._context.spec.plan.jobs
            return self._workers

    def _listed(self) -> Any:
        try:  # not Client.scheduler_info, which some releases cut to five workers
            return self._client.sync(self._client.scheduler.identity, callback_timeout=_PATIENCE)["workers"]
        except Exception as error:
            self._context.journal.note(f"the scheduler is given up: {type(error).__name__}: {error}")
            self._is_lost, self._awaited_until = True, 0
            return {}

    def _fit(self) -> dict[str, Any]:
        return {name: each for name, each in self._workers.items() if self._refusals[name] < _TRIES}

    def _width_of(self, worker: Any) -> int:
        """How many units it runs at once."""
        threads, limit = worker["nthreads"], worker["memory_limit"]
        return int(min(threads, max(limit // self._unit_memory, 1)) if limit else threads)

    @contextmanager
    def _placed(self, job: Job, refusing: Collection[str]) -> Iterator[str | None]:
        """A worker, when no longer unit is waiting. None when there is no fit one at all."""
        with self._change:
            self._queue[job.entry] = job.seconds
            while True:
                may_return = not self._look() and time.monotonic() < self._awaited_until
                fit = {name: each for name, each in self._fit().items() if name not in refusing}
                memory = job.expected_memory(self._outcomes)
                worker = self._roomiest(fit, memory) if job.seconds == max(self._queue.values()) else None
                if worker or not (fit or may_return) or self._is_stopping:
                    break
                self._change.wait(1)
            del self._queue[job.entry]
            self._unit_memory = max(memory, 1)
            self._running.setdefault(worker or "", []).append(memory)
            self._change.notify_all()
        try:
            yield None if self._is_stopping else worker
        finally:
            with self._change:
                self._running[worker or ""].remove(memory)
                self._change.notify_all()

    def _roomiest(self, workers: dict[str, Any], memory: int) -> str | None:
        """A unit that is too large for every worker goes alone to the largest."""
        limits = {name: each["memory_limit"] or float("inf") for name, each in workers.items()}
        room = {name: limit - sum(self._running.get(name, ())) for name, limit in limits.items()}
        needed = min(memory, max(limits.values(), default=0))
        free = [name for name in workers if len(self._running.get(name, ())) < workers[name]["nthreads"]]
        return max((name for name in free if room[name] >= needed), key=room.__getitem__, default=None)

    def _pass_over(self, worker: str, job: Job, why: str) -> None:
        """For this unit, which may be alone in reading a header that the worker lacks."""
        with self._change:
            self._refusals[worker] += 1
            fix = "Workers need this buildkit, and the same system and g++. A g++ from --provision is sent to them."
            message = f"A worker is passed over: {why[-300:].rstrip('.')}."
            self._context.journal.warn(Notice("worker-unfit", message, fix))
            self._context.journal.note(f"{worker} is passed over for {job.name}")


def _batches(names: list[str], blobs: dict[str, Path]) -> Iterator[dict[str, bytes]]:
    batch: dict[str, bytes] = {}
    held = 0
    for name in names:
        batch[name] = blobs[name].read_bytes()
        held += len(batch[name])
        if held > _BATCH or name == names[-1]:
            yield batch
            batch, held = {}, 0
