"""A build's record from its first moment to its last, however the build ends."""

from __future__ import annotations

import getpass
import io
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import IO

from buildkit.base import files, owners
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, Interrupted, Notice, as_error
from buildkit.base.events import Event, Journal, Stage
from buildkit.model.compilation import Compilation
from buildkit.model.facts import Facts
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.record import Cause, Record, Status, Wheel, blank
from buildkit.model.source import Origin
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import CacheEntry
from buildkit.report.explain.failed_build import diagnosed
from buildkit.report.records import store


class Recorder:
    def __init__(self, record: Record, journal: Journal) -> None:
        self._record, self.journal, self._start = record, journal, time.monotonic()
        self._lines_before = 0  # of the log, before the last attempt

    def chose(self, recipe: Recipe | None) -> None:
        self._record = replace(self._record, recipe=recipe)

    def probed(self, facts: Facts) -> None:
        self._record = replace(self._record, facts=facts)

    def planned(self, spec: BuildSpec) -> None:
        self._record = replace(self._record, recipe=spec.recipe, facts=spec.facts, plan=spec.plan)

    def fetched(self, spec: BuildSpec, origin: Origin, inputs: dict[str, str]) -> None:
        self.planned(spec)
        self._record = replace(self._record, source=origin, inputs=inputs, ports=spec.porting.ports)

    def offered(self, spec: BuildSpec, inputs: dict[str, str]) -> None:
        """For a wheel of the maintainers'."""
        self.planned(spec)
        self._record = replace(self._record, inputs=inputs)

    def declined(self) -> None:
        """Forget that wheel."""
        self._record = replace(self._record, plan=None, source=None, inputs={}, wheel=None, cached=False)
        self.tries_again()

    def prepared(self, variables: dict[str, str], tools: tuple[str, ...]) -> None:
        self._record = replace(self._record, variables=variables, tools=tools)

    def compiled(self, compilation: Compilation) -> None:
        self._record = replace(self._record, compilation=compilation)

    def kept(self, folder: Path) -> None:
        self._record = replace(self._record, kept=folder)

    def started_by(self, command: str) -> None:
        self._record = replace(self._record, run_command=command)

    def obtained(self, entry: CacheEntry, path: Path, *, cached: bool) -> None:
        repairs = (Notice(each.id, each.message, each.fix) for each in entry.repairs)
        self.journal.repairs += [each for each in repairs if each not in self.journal.repairs]
        self._record = replace(self._record, wheel=Wheel(path, entry.sha256), unrepeatable=entry.unrepeatable)
        self._record = replace(
            self._record, cached=cached, inputs=entry.provenance.inputs, tools=entry.provenance.tools
        )

    def read(self, private_variables: tuple[str, ...], ignored_inputs: tuple[str, ...]) -> None:
        self._record = replace(self._record, private_variables=private_variables, ignored_inputs=ignored_inputs)

    def verified(self, modules: tuple[str, ...], imports: tuple[str, ...] = ()) -> None:
        self._record = replace(self._record, modules=modules, imports=imports)

    def installed(self, dependencies: tuple[str, ...] = (), *, unchanged: bool = False) -> None:
        self._record = replace(self._record, installed=True, dependencies=dependencies, unchanged=unchanged)

    def given(self, wheel: Wheel) -> None:
        """For a wheel file of the user's."""
        self._record = replace(self._record, wheel=wheel, unrepeatable="it was built elsewhere")

    def copied(self, wheel: Wheel) -> None:
        self._record = replace(self._record, wheel=wheel)

    def tries_again(self) -> None:
        """What the log holds so far is no cause of whatever follows."""
        assert self._record.log
        self._lines_before = self._record.log.read_bytes().count(b"\n")

    def last_attempt(self) -> IO[bytes]:
        """The log, with the lines of earlier attempts empty."""
        assert self._record.log
        if not self._lines_before:
            return self._record.log.open("rb")
        return io.BytesIO(
            b"\n" * self._lines_before + self._record.log.read_bytes().split(b"\n", self._lines_before)[-1]
        )

    def ended(self, status: Status, error: Notice | None = None, causes: tuple[Cause, ...] = ()) -> None:
        self._record = replace(self._record, status=status, error=error, causes=causes)

    @property
    def record(self) -> Record:
        journal = self.journal
        return replace(
            self._record,
            seconds=round(time.monotonic() - self._start, 2),
            commands=tuple(journal.commands),
            timings=dict(journal.timings),
            warnings=tuple(journal.warnings),
            repairs=tuple(journal.repairs),
        )


@contextmanager
def recording(target: str, options: Options, context: Context, label: str = "") -> Iterator[Recorder]:
    """On disk the record says `interrupted` until the build ends, which is the truth if the process is killed."""
    now = datetime.now().astimezone()
    name = store.new_id(label or target, now)
    path, log, running = (context.home.records / f"{name}{suffix}" for suffix in (".json", ".log", ".running"))
    first = replace(blank(target, options), id=name, status=Status.INTERRUPTED, record=path, log=log)
    user, host, user_home = identity()
    first = replace(first, started=now.isoformat(timespec="seconds"), user=user, host=host, user_home=user_home)

    def follow(event: Event) -> None:
        if isinstance(event, Stage):
            killed = Interrupted(message=f"buildkit was killed, or is still running, in the stage '{event.name}'.")
            store.save(replace(recorder.record, error=killed.notice))
        context.journal.emit(event)

    try:
        files.write(running, owners.new_name())
        with log.open("ab", buffering=0) as file:
            recorder = Recorder(first, Journal(follow, file))
            try:
                yield recorder
            except BaseException as raised:
                error, causes = diagnosed(as_error(raised), recorder.last_attempt, recorder.record)
                status = Status.INTERRUPTED if isinstance(error, Interrupted) else Status.FAILED
                recorder.ended(status, error.notice, causes)
                with suppress(OSError):  # on a full disk, the last stage's record stands
                    store.save(recorder.record)
                    recorder.journal.log(f"buildkit stopped: {error.message}")  # unlike a note, `explain` reads it
                error.record = recorder.record
                raise error from (None if type(error) is not BuildkitError else raised)
            recorder.ended(Status.SUCCEEDED)
            store.save(recorder.record)
    finally:
        with suppress(OSError):
            running.unlink()


def identity() -> tuple[str, str, str]:
    """The user, the host and the home folder: what a report leaves out."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = ""
    return user, platform.node(), os.path.expanduser("~")
