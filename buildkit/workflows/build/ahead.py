"""Compiling a command's later projects while an earlier one is built, so that all their units share the cores.

Only the compile is moved. Each project is still planned, verified and installed in its turn. It then takes the early
wheel on the terms of a cached one: its plan is the same, and so is all that it read. Otherwise it compiles again.
"""

import io
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, replace

from buildkit.base.context import Context
from buildkit.base.events import Event, Journal, Progress, Stage
from buildkit.base.tasks import Tasks
from buildkit.workflows.build.candidates import Candidate
from buildkit.workflows.build.planned import Obtained, ObtainedWheel
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.resolve import Purpose, resolve
from buildkit.workflows.build.source_build import Compile


@dataclass(frozen=True)
class _EarlyBuild:
    candidate: Compile  # its build's journal has all that was said
    obtained: Obtained


class Ahead:
    """For the requests of one command. Nothing starts until one of them has to be compiled."""

    def __init__(self, requests: Sequence[BuildRequest], context: Context) -> None:
        self._later, self._context = {each.target: each for each in requests}, context
        self._started: dict[str, Future[_EarlyBuild | None]] = {}
        self._ended: dict[str, _EarlyBuild] = {}
        self._watched: dict[str, Journal] = {}  # of the build that is waiting for it

    def wait_for(self, request: BuildRequest, journal: Journal) -> None:
        """Begin a request's turn. If its compile is under way, show its progress until it ends."""
        self._later.pop(request.target, None)
        if (future := self._started.pop(request.target, None)) and not future.cancel():
            self._watched[request.target] = journal
            if not future.done():
                journal.emit(Stage("build"))
            if not future.exception() and (early := future.result()):  # a failure is met again in its turn
                self._ended[request.target] = early

    def obtain(self, request: BuildRequest, candidate: Candidate) -> Obtained | None:
        """What `candidate.obtain` gives."""
        if not isinstance(candidate, Compile):
            return candidate.obtain()
        if (early := self._ended.pop(request.target, None)) and (obtained := _adopted(early, candidate)):
            return obtained
        if self._later and _shares_cores(candidate) and (width := candidate.build.spec.plan.jobs // 2):
            cleanup = self._context.cleanup.enter_context(ExitStack())  # which ends after the threads
            tasks, context = self._context.cleanup.enter_context(Tasks(width)), replace(self._context, cleanup=cleanup)
            self._started = {target: tasks.start(self._compile, each, context) for target, each in self._later.items()}
            self._later = {}
        return candidate.obtain()

    def _compile(self, request: BuildRequest, context: Context) -> _EarlyBuild | None:
        def show(event: Event) -> None:
            if isinstance(event, Progress) and (journal := self._watched.get(request.target)):
                journal.emit(event)

        planning = Journal()  # what it says is said again in the request's turn
        candidates = resolve(replace(request, needs=()), replace(context, journal=planning), Purpose.BUILD).candidates
        first = next(each for each in candidates if each.peek())
        if not (isinstance(first, Compile) and _shares_cores(first)):
            return None
        journal = Journal(show, io.BytesIO())
        journal.hide = planning.hide
        with first.begin():
            first = Compile(replace(first.build, context=replace(first.build.context, journal=journal)))
            return _EarlyBuild(first, first.obtain())


def _shares_cores(candidate: Compile) -> bool:
    """Whether its units go through the pool here, and its wheel will have the evidence by which to take it."""
    spec = candidate.build.spec
    options = spec.options
    return spec.plan.accel and bool(spec.plan.compiler) and options.cache and not (options.keep or options.scheduler)


def _adopted(early: _EarlyBuild, candidate: Compile) -> Obtained | None:
    build, wheel = candidate.build, early.obtained.wheel
    if not (isinstance(wheel, ObtainedWheel) and wheel.entry and wheel.build.inputs == build.inputs):
        return None
    if isinstance(entry := build.confirm(wheel.entry), str):
        build.context.journal.note(f"what was compiled ahead is not used: {entry}")
        return None
    build.context.journal.note("it was compiled while an earlier project was built")
    build.context.journal.adopt(wheel.build.context.journal)
    candidate.slimmed.extend(early.candidate.slimmed)
    return replace(early.obtained, wheel=replace(wheel, build=build, entry=entry))
