"""Events, and the Journal that hands them to the log, the record and whoever is listening."""

import io
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from buildkit.base import files, process
from buildkit.base.errors import Notice
from buildkit.base.secrets import hider, mask
from buildkit.base.text import command_line, inert


@dataclass(frozen=True)
class Stage:
    """The event that a stage has begun."""

    name: str


@dataclass(frozen=True)
class Progress:
    """The event that work on an item has advanced."""

    item: str
    done: int = 0
    total: int = 0
    in_bytes: bool = False
    seconds_left: float | None = None


class Waiting(Progress):
    """A pause for a lock or a retry, which is always worth showing."""


Event = Stage | Progress | Notice
Listener = Callable[[Event], None]
OWN_LINE = re.compile(r"^buildkit(?::| \[[\w-]+\]:) .*", re.MULTILINE)  # what `Journal.note` writes


class Journal:
    """The keeper of one run's commands, timings and notices, which also feeds the log and the listener."""

    def __init__(self, listener: Listener | None = None, log: IO[bytes] | None = None) -> None:
        self._listener, self._log = listener, log
        self.commands: list[str] = []
        self.timings: dict[str, float] = {}
        self.warnings: list[Notice] = []
        self.repairs: list[Notice] = []
        self.used: set[Path] = set()
        self._attempt_start = 0  # in the log
        self.hide: Callable[[str], str] = str  # for the project's own words

    def keep_out(self, variables: Mapping[str, str]) -> None:
        """From now on, keep these variables' values out of the log and the commands."""
        self.hide = hider(variables)

    def adopt(self, earlier: "Journal") -> None:
        """Take over what was said to another journal, which logs to memory."""
        if self._log and isinstance(earlier._log, io.BytesIO):
            self._log.write(earlier._log.getvalue())
        self.commands += earlier.commands
        self.use(*earlier.used)
        self.timings |= earlier.timings
        for notice in earlier.warnings:
            self.warn(notice)
        for notice in earlier.repairs:
            self.repair(notice)

    def emit(self, event: Event) -> None:
        """Hand an event to the listener."""
        if self._listener:
            self._listener(event)

    def log(self, line: str) -> None:
        """Write a line to the log, without secrets or control characters."""
        if self._log:
            self._log.write(mask(self.hide(inert(line))).encode() + b"\n")

    def start_attempt(self) -> None:
        """From now on, what the log holds so far is no cause of a failure."""
        self._attempt_start = self._log.tell() if self._log else 0

    def last_attempt(self) -> IO[bytes]:
        """The log's file, with the lines of earlier attempts empty."""
        assert self._log
        if not self._attempt_start:
            return open(self._log.name, "rb")
        with open(self._log.name, "rb") as file:
            return io.BytesIO(b"\n" * file.read(self._attempt_start).count(b"\n") + file.read())

    def note(self, text: str, id: str = "") -> None:
        """Log buildkit's own words, marked so that they are never taken for the project's."""
        for line in text.splitlines():
            self.log(f"buildkit [{id}]: {line}" if id else f"buildkit: {line}")

    def use(self, *entries: Path) -> None:
        """Mark entries of the home as needed by this work: pruning spares them, and a bundle packs them."""
        self.used.update(entries)
        for entry in entries:
            files.touch(entry)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Announce a stage, and time it."""
        self.log(f"== {name}")
        self.emit(Stage(name))
        start = time.monotonic()
        try:
            yield
        finally:
            self.timings[name] = round(self.timings.get(name, 0) + time.monotonic() - start, 3)

    def warn(self, notice: Notice) -> None:
        """Keep and announce a warning, once."""
        self._announce(notice, self.warnings)

    def repair(self, notice: Notice) -> None:
        """Keep and announce something that buildkit mended, once."""
        self._announce(notice, self.repairs)

    def _announce(self, notice: Notice, kept: list[Notice]) -> None:
        if notice not in kept:
            kept.append(notice)
            self.note(notice.message, notice.id)
            self.emit(notice)

    def command(self, argv: process.Argv) -> None:
        """Keep and log a command that is about to run."""
        self.commands.append(mask(self.hide(command_line(argv))))
        self.log(f"$ {self.commands[-1]}")

    def run(
        self, argv: process.Argv, env: process.Environment, on_line: process.OnLine | None = None
    ) -> process.Result:
        """Run a command, and log it with its output."""

        def follow(line: str) -> None:
            self.log(line)
            if on_line:
                on_line(line)

        self.command(argv)
        return process.run(argv, env=env, on_line=follow)
