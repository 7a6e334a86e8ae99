"""The record of a build, made from what its stages have returned, however far they got."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING

from buildkit.base import files, owners
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, Interrupted, Notice, as_error
from buildkit.base.events import Event, Journal, Stage
from buildkit.model.record import COMPILER_WARNING, Record, Status, Wheel
from buildkit.report.explain.failed_build import diagnosed
from buildkit.report.records import store
from buildkit.wheels import keys
from buildkit.workflows.build.planned import Obtained, ObtainedWheel, PlannedBuild

if TYPE_CHECKING:
    from buildkit.workflows.build.candidates import Candidate
    from buildkit.workflows.build.dependencies import Dependencies
    from buildkit.workflows.build.install import Installation, VerifiedWheel
    from buildkit.workflows.build.resolve import Resolution


@dataclass
class StageResults:
    """The value of each stage that has ended. No stage sees it: only the function that runs them does."""

    start: Record  # what was known before the first
    journal: Journal
    resolution: Resolution | None = None
    build: PlannedBuild | None = None
    obtained: Obtained | None = None
    dependencies: Dependencies | None = None
    verified: VerifiedWheel | None = None
    installed: Installation | None = None
    copy: Wheel | None = None
    began: float = field(default_factory=time.monotonic)

    def next_of(self, candidates: Iterator[Candidate]) -> Candidate:
        """Forget what the last candidate gave, and take the next."""
        self.build = self.obtained = self.dependencies = self.verified = None
        candidate = next(candidates)
        self.build = candidate.build
        return candidate

    def record(self) -> Record:
        """The record as things stand."""
        journal = self.journal
        record = replace(
            self.start,
            seconds=round(time.monotonic() - self.began, 2),
            commands=tuple(journal.commands),
            timings=dict(journal.timings),
            warnings=tuple(journal.warnings),
            repairs=tuple(journal.repairs),
        )
        if resolution := self.resolution:
            record = replace(record, recipe=resolution.recipe, facts=resolution.facts)
        if build := self.build:
            record = replace(record, recipe=build.spec.recipe, facts=build.spec.facts, plan=build.spec.plan)
            record = replace(record, source=build.origin, inputs=build.inputs, ports=build.spec.porting.ports)
            record = replace(record, clone=build.source.clone if build.source else None)
        if obtained := self.obtained:
            record = replace(record, variables=obtained.variables, tools=obtained.tools)
            record = replace(record, compilation=obtained.compilation, kept=obtained.kept)
            record = replace(record, compiler_warnings=obtained.warnings)
            if record.options.editable or record.options.keep:
                record = replace(
                    record, warnings=(*record.warnings, *(Notice(COMPILER_WARNING, each) for each in obtained.warnings))
                )
            if isinstance(obtained.wheel, ObtainedWheel):
                record = _with_wheel(record, obtained.wheel)
        if solution := self.dependencies and self.dependencies.solution:
            record = replace(record, pins=solution.pins, set_aside=solution.set_aside)
            if record.status is Status.PLANNED or (self.installed and self.installed.is_installed):
                record = replace(record, dependencies=tuple(map(str, solution.fetched)))
        if verified := self.verified:
            record = replace(record, modules=verified.modules, imports=verified.imports)
        if installed := self.installed:
            record = replace(record, installed=installed.is_installed, unchanged=installed.is_unchanged)
        return replace(record, wheel=self.copy or record.wheel)


def _with_wheel(record: Record, wheel: ObtainedWheel) -> Record:
    record = replace(record, wheel=wheel.file, cached=wheel.is_cached)
    if not (entry := wheel.entry):
        return replace(record, unrepeatable="it was built elsewhere")
    record = replace(
        record, inputs=entry.provenance.inputs, tools=entry.provenance.tools, unrepeatable=entry.unrepeatable
    )
    record = replace(record, repairs=tuple(dict.fromkeys(record.repairs + entry.repairs)))
    if not entry.evidence:
        return record
    private = keys.private_reads(entry.evidence.reads, wheel.build.spec.recipe, wheel.build.context.env)
    return replace(record, private_variables=private, ignored_inputs=entry.evidence.ignored_inputs)


@contextmanager
def recording(start: Record, label: str, context: Context) -> Iterator[StageResults]:
    """Keep a log, and save the record at each stage. It says `interrupted` until the end, as is true after a kill."""
    now = datetime.now().astimezone()
    name = store.new_id(label, now)
    path, log, running = (context.home.records / f"{name}{suffix}" for suffix in (".json", ".log", ".running"))
    start = replace(start, id=name, status=Status.INTERRUPTED, record=path, log=log)
    user, host, user_home = store.identity()
    start = replace(start, started=now.isoformat(timespec="seconds"), user=user, host=host, user_home=user_home)

    def follow(event: Event) -> None:
        if isinstance(event, Stage):
            killed = Interrupted(message=f"buildkit was killed, or is still running, in the stage '{event.name}'.")
            store.save(replace(done.record(), error=killed.notice))
        context.journal.emit(event)

    try:
        files.write(running, owners.new_name())
        with log.open("ab", buffering=0) as file:
            done = StageResults(start, Journal(follow, file))
            try:
                yield done
            except BaseException as raised:
                error, causes = diagnosed(as_error(raised), done.journal.last_attempt, done.record())
                status = Status.INTERRUPTED if isinstance(error, Interrupted) else Status.FAILED
                done.start = replace(done.start, status=status, error=error.notice, causes=causes)
                error.record = done.record()
                with suppress(OSError):  # on a full disk, the last stage's record stands
                    store.save(error.record)
                    done.journal.log(f"buildkit stopped: {error.message}")  # unlike a note, `explain` reads it
                raise error from (None if type(error) is not BuildkitError else raised)
            done.start = replace(done.start, status=Status.SUCCEEDED)
            store.save(done.record())
    finally:
        with suppress(OSError):
            running.unlink()
