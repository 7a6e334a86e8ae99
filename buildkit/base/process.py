"""The one process runner: argument lists, streamed lines, time limits, and no survivors."""

import os
import queue
import re
import shutil
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from buildkit.base.errors import Interrupted
from buildkit.base.text import decode

Argv = Sequence[str | Path]
Environment = Mapping[str, str]
OnLine = Callable[[str], object]
KEPT_LINES = 4000
_LONGEST_LINE = 1 << 20
_LINE_END = re.compile(rb"\r\n|\r|\n")
NOT_STARTED = 127
# Ctrl-C reaches only the main thread. Any other thread is interrupted when one of these is set: see tasks.py.
STOPS: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())
_RUN_MODULE = (
    "import sys; sys.path[:] = [sys.argv.pop(1), *filter(None, sys.path)]; "
    "import runpy; runpy.run_module(sys.argv.pop(1), None, '__main__')"
)


@dataclass(frozen=True)
class Result:
    """How a process ended, and the end of what it printed."""

    status: int
    output: str  # the last KEPT_LINES lines of stdout and stderr
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out

    def last(self, count: int = 1) -> str:
        """The last lines of the output that are not blank."""
        return "\n".join([line for line in self.output.splitlines() if line.strip()][-count:])


def which(name: str, env: Environment) -> str | None:
    """A program on this environment's PATH."""
    return shutil.which(name, path=env.get("PATH", os.defpath))


def run(
    argv: Argv,
    *,
    env: Environment,
    cwd: Path | None = None,
    on_line: OnLine | None = None,
    timeout: float | None = None,
    on_idle: Callable[[], None] | None = None,
) -> Result:
    """Run a command to its end. One that cannot start gives the status NOT_STARTED."""
    try:
        child = start(argv, env=env, cwd=cwd)
    except OSError as error:
        return Result(NOT_STARTED, f"{argv[0]}: {error.strerror}")
    return watch(child, on_line, timeout=timeout, on_idle=on_idle)


def attached(argv: Argv, env: Environment) -> int:
    """Run a command with this process's own streams and terminal, and return its status."""
    return subprocess.call([str(word) for word in argv], env=env)


def own_module(module: str, *arguments: str | Path) -> list[str]:
    """The command that runs a module of buildkit's, whatever PYTHONPATH and the current folder hold."""
    return [sys.executable, "-E", "-c", _RUN_MODULE, str(Path(__file__).parents[2]), module, *map(str, arguments)]


def start(argv: Argv, *, env: Environment, cwd: Path | None, interactive: bool = False) -> subprocess.Popen[bytes]:
    """Start a command. The caller must `watch` or `stop` it."""
    return subprocess.Popen(
        [str(word) for word in argv],
        env=env,
        cwd=cwd,
        stdin=subprocess.PIPE if interactive else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # no terminal, so nothing can ask for a password
    )


def watch(
    child: subprocess.Popen[bytes],
    on_line: OnLine | None,
    *,
    timeout: float | None = None,
    stall: float | None = None,
    on_idle: Callable[[], None] | None = None,
) -> Result:
    """Follow a process to its end. Stop it after `timeout` seconds in all, or `stall` seconds of silence.

    `on_idle` is called whenever all of its output so far has been handled.
    """
    batches: queue.Queue[list[bytes] | None] = queue.Queue(maxsize=64)
    streams = [stream for stream in (child.stdout, child.stderr) if stream]
    for stream in streams:
        threading.Thread(target=_pump, args=(stream, batches), daemon=True).start()
    kept: deque[str] = deque(maxlen=KEPT_LINES)
    started = heard = time.monotonic()
    open_streams, ended = len(streams), 0.0
    try:
        while open_streams:
            raise_if_stopped()
            now = time.monotonic()
            if (timeout and now - started > timeout) or (stall and now - heard > stall):
                stop(child)
                return Result(child.wait(), "\n".join(kept), timed_out=True)
            try:
                batch = batches.get(timeout=0.01 if on_idle else 0.2)
            except queue.Empty:
                if on_idle:
                    on_idle()
                ended = ended or (now if child.poll() is not None else 0)
                if ended and now - max(heard, ended) > 2:
                    break  # a daemon that it started, such as sccache's server, holds the pipe
                continue
            open_streams -= batch is None
            for line in map(decode, batch or ()):
                kept.append(line)
                if on_line:
                    on_line(line)
            heard = time.monotonic()
        return Result(child.wait(), "\n".join(kept))
    except BaseException:
        stop(child)
        raise


def raise_if_stopped() -> None:
    """Interrupt a thread whose work is no longer wanted."""
    if any(each.is_set() for each in STOPS.get()):
        raise Interrupted()


def _pump(stream: IO[bytes], batches: queue.Queue[list[bytes] | None]) -> None:
    """Put a stream's lines on the queue in batches, and None at its end."""
    rest = b""
    with suppress(OSError, ValueError), stream:
        while block := os.read(stream.fileno(), 1 << 16):
            *lines, rest = _LINE_END.split(rest + block)
            if len(rest) > _LONGEST_LINE:
                lines, rest = [*lines, rest], b""
            batches.put(lines)
    if rest:
        batches.put([rest])
    batches.put(None)


def stop(child: subprocess.Popen[bytes]) -> None:
    """Kill a process and all that it started."""
    kill_descendants(child.pid)
    child.kill()
    child.wait()


def kill_descendants(pid: int) -> None:
    """Kill every process below this one.

    ninja gives each job a process group of its own, so a signal to one group would miss them.
    """
    import psutil

    frozen: set[psutil.Process] = set()
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        if pid != os.getpid():
            root.suspend()
        # Frozen first, so that none starts a new compiler while the others are killed.
        while fresh := set(root.children(recursive=True)) - frozen:
            frozen |= fresh
            for each in fresh:
                with suppress(psutil.Error):
                    each.suspend()
    for each in frozen:
        with suppress(psutil.Error):
            each.kill()
