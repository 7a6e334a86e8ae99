"""All printing. Results go to stdout and progress to stderr; with --json, stdout holds one document and no more."""

from __future__ import annotations

import errno
import json
import os
import sys
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TextIO

from buildkit.base.errors import BuildkitError, Interrupted, Notice, Refusal
from buildkit.base.secrets import mask, masked
from buildkit.base.text import DIAGNOSTIC, aligned, duration, inert, roughly, size

if TYPE_CHECKING:
    from rich.live import Live

    from buildkit.base.events import Event, Progress

_COLOURS = {"ok": "32", "warning": "33", "error": "31"}
_MARKS = {"ok": "+", "warning": "!", "error": "x"}
_QUIET_SECONDS = 5  # between two plain lines about one download


class Output:
    """The printer of results, verdicts and progress."""

    def __init__(self, env: Mapping[str, str], *, as_json: bool) -> None:
        self.as_json, self._env = as_json, env
        self._live: Live | None = None
        self._lost: OSError | None = None  # why some of the results were not written
        self._stage, self._progress = "", ""
        self._noticed: set[Notice] = set()
        self._started, self._said_at = time.monotonic(), 0.0

    def text(self, text: str) -> None:
        """Print text for people. With --json it goes to stderr."""
        self.close()
        self._write(sys.stderr if self.as_json else sys.stdout, text)

    def verbatim(self, text: str) -> None:
        """Print buildkit's own text on stdout, as it is."""
        self._send(sys.stdout, text)

    def patch(self, data: bytes) -> None:
        """Print a patch byte for byte. Only a terminal gets it as text, which cannot act on it."""
        if not sys.stdout.isatty():
            self._send(sys.stdout, data)
        elif data:
            self.text(data.decode(errors="replace").removesuffix("\n"))

    def finish(self, status: int) -> int:
        """The command's exit code, unless it is 0 and its results could not be written."""
        if self._lost and not status:
            fix = "The work itself was done. Send the output somewhere else."
            raise Refusal("output-lost", f"Cannot write to standard output: {self._lost.strerror}.", fix)
        return status

    def document(self, data: object) -> None:
        """Print the JSON document, if --json was given."""
        if self.as_json:
            from buildkit.base.schema import plain

            self._send(sys.stdout, json.dumps(masked(plain(data)), indent=2) + "\n")

    def result(self, text: str, data: object) -> None:
        """Print the document with --json, and the text without it."""
        if self.as_json:
            self.document(data)
        else:
            self.text(text)

    def table(self, rows: Sequence[Sequence[object]]) -> None:
        """Print rows in aligned columns. On a terminal, the last one wraps within itself."""
        stream = sys.stderr if self.as_json else sys.stdout
        for row, line in zip(rows, aligned(rows), strict=True):
            lead = line.removesuffix(str(row[-1]).rstrip())
            self.text(self._laid_out(stream, line[len(lead) :], lead))

    def verdict(self, severity: str, message: str, *details: str, aside: bool = False) -> None:
        """Print a marked line, with the details indented below it. An `aside` goes to stderr."""
        if not aside:
            self.close()
        first, *rest = "\n".join(filter(None, (message, *details))).split("\n")
        stream = sys.stderr if aside or self.as_json else sys.stdout
        self._write(stream, self._laid_out(stream, first, f"{_MARKS[severity]} "), _COLOURS[severity])
        for line in rest:
            self._write(stream, self._laid_out(stream, line, "  "))

    def notice(self, notice: Notice, *, aside: bool = False) -> None:
        """Print a warning or a repair, unless this command has printed it already."""
        if notice not in self._noticed:
            self._noticed.add(notice)
            self.verdict("warning", notice.message, notice.fix, aside=aside)

    def _laid_out(self, stream: TextIO, line: str, lead: str) -> str:
        """One line behind its mark or indent, wrapped if it is for a terminal."""
        lead = "" if DIAGNOSTIC.match(line) else lead  # editors look for a compiler's file and line in the first column
        if not (width := self._width(stream)):
            return lead + line
        from buildkit.cli.wrapping import wrapped

        return "\n".join(wrapped(mask(inert(line)), width, lead))

    def _width(self, stream: TextIO) -> int:
        with suppress(OSError):
            return os.get_terminal_size(stream.fileno()).columns
        return 0

    def failure(self, error: BuildkitError, raised: BaseException | None = None) -> None:
        """Print the error that ends a command, and its JSON document."""
        self.show_error(error, raised)
        self.document(failed_document(error))

    def show_error(self, error: BuildkitError, raised: BaseException | None = None) -> None:
        """Print an error with its fix and its log. A bug gets its traceback too."""
        self.close()
        if type(error) is BuildkitError:  # a bug
            self._write(sys.stderr, "".join(traceback.format_exception(error.__cause__ or raised or error)))
        log = error.record and error.record.log
        kept = f"Kept: {error.record.kept}" if error.record and error.record.kept else ""
        self.verdict("error", error.message, error.fix, kept, f"Log: {log}" if log else "", aside=True)

    def hear(self, event: Event) -> None:
        """Show an event: as a live status line on a terminal, and as plain lines elsewhere."""
        from buildkit.base.events import Stage, Waiting

        if isinstance(event, Notice):
            self.notice(event, aside=True)
            return
        if isinstance(event, Stage):
            self._stage, self._progress = event.name, ""
        else:
            self._progress = _describe(event)
        if self._is_terminal(sys.stderr):
            self._keep_live()
        elif isinstance(event, (Stage, Waiting)) or self._is_news(event):
            self._said_at = time.monotonic()
            self._write(sys.stderr, self._status())

    def _is_news(self, event: Progress) -> bool:
        is_unit = self._stage in ("build", "matrix") and event.total and not event.in_bytes
        return bool(is_unit) or time.monotonic() - self._said_at > _QUIET_SECONDS

    def _is_terminal(self, stream: TextIO) -> bool:
        return stream.isatty() and self._env.get("TERM") != "dumb"

    def _status(self) -> str:
        return mask(inert(f"[{duration(time.monotonic() - self._started)}] {self._stage} {self._progress}".rstrip()))

    def _keep_live(self) -> None:
        if not self._live:
            from rich.console import Console
            from rich.live import Live
            from rich.text import Text

            def render() -> Text:
                return Text(self._status(), no_wrap=True, overflow="crop")

            redirects: dict[str, Any] = {"redirect_stdout": False, "redirect_stderr": False}
            self._live = Live(console=Console(stderr=True), get_renderable=render, transient=True, **redirects)
            self._live.start()

    def close(self) -> None:
        """Take the live status line off the screen."""
        if self._live:
            live, self._live = self._live, None
            live.stop()

    def _write(self, stream: TextIO, text: str, colour: str | None = None) -> None:
        was_live = self._live is not None
        self.close()
        text = mask(inert(text))
        coloured = colour and self._is_terminal(stream) and not self._env.get("NO_COLOR") and sys.platform != "win32"
        self._send(stream, f"\x1b[1;{colour}m{text}\x1b[0m\n" if coloured else f"{text}\n")
        if was_live:
            self._keep_live()

    def _send(self, stream: TextIO, text: str | bytes) -> None:
        """Write and flush. A stream that takes no more must not stop a build."""
        try:
            if isinstance(text, str):
                stream.write(text)
            else:
                stream.buffer.write(text)
            stream.flush()
        except OSError as error:
            is_unwanted = error.errno in (errno.EPIPE, errno.EINVAL, errno.EIO, errno.EBADF)  # as `head` leaves it
            if stream is sys.stdout and not is_unwanted:
                self._lost = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def failed_document(error: BuildkitError) -> dict[str, object]:
    """The JSON document of a failure, with the keys that a build's has."""
    from buildkit.model.options import Options
    from buildkit.model.record import blank

    status = "interrupted" if isinstance(error, Interrupted) else "failed"
    known = (error.record or blank("", Options())).summary()
    known |= {} if error.record else {"name": None, "repeat": None, "findings": [], "commands": []}
    return known | {"status": status, "error": error.notice}


def _describe(event: Progress) -> str:
    if event.in_bytes:
        return f"{event.item} {size(event.done)}" + (f" of {size(event.total)}" if event.total else "")
    left = f", about {roughly(event.seconds_left)} left:" if event.seconds_left else ""
    return f"{event.done}/{event.total}{left} {event.item}" if event.total else event.item
