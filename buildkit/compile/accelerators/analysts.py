"""Running the steps of the analysis on all cores. Much of it is Python, so each core gets a process of its own."""

from __future__ import annotations

import gc
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from buildkit.base import process
from buildkit.base.errors import BuildError, Interrupted
from buildkit.base.text import decode
from buildkit.compile.accelerators.unit_analysis import UnitAnalysis
from buildkit.compile.context import CompileContext
from buildkit.compile.run.slots import Slots

T = TypeVar("T")
_FEWEST_UNITS = 4  # for fewer, starting the processes costs more than it saves
_ANSWERED = b"@@answered\n"


class Analysts:
    """Calls functions whose first argument is a UnitAnalysis, from any thread, as many at once as there are jobs."""

    def __init__(self, analysis: UnitAnalysis, units: int) -> None:
        self._analysis, self._context = analysis, analysis.context
        self._is_here = units < _FEWEST_UNITS or self._context.spec.plan.jobs == 1
        self._queue, self._lock = Slots(), threading.Lock()
        self._all: list[_Analyst] = []
        self._idle: list[_Analyst] = []
        self._is_closed, self._collects = False, gc.isenabled()
        self.steps: list[str] = []  # what each took, for the log
        gc.disable()  # the analysis makes millions of objects and no cycles, and each collection would visit them all

    def call(self, function: Callable[..., T], name: str, *arguments: object, urgency: float = 0) -> T:
        """`name` is that of the unit or header, for the log."""
        turn = self._queue.ask(urgency, lambda running, _: 0 if running < self._context.spec.plan.jobs else None)
        try:
            turn.result()
            process.raise_if_stopped()
            start = time.monotonic()
            answer: T = function(self._analysis, *arguments) if self._is_here else self._elsewhere(function, arguments)
            self.steps.append(f"analysis, {function.__name__}: {time.monotonic() - start:.1f} s for {name}")
            return answer
        finally:
            self._queue.leave(turn)

    def _elsewhere(self, function: Callable[..., object], arguments: tuple[object, ...]) -> Any:
        with self._lock:
            if self._is_closed:
                raise Interrupted()
            if not self._idle:
                self._all.append(_Analyst(self._context, len(self._all)))
                self._idle.append(self._all[-1])
            analyst = self._idle.pop()
        answer = analyst.call(function, arguments)
        self._idle.append(analyst)
        return answer

    def close(self) -> None:
        """End the processes, whose memory the compilers need."""
        with self._lock:
            self._is_closed = True
            while self._all:
                process.stop(self._all.pop().child)
        if self._collects:
            gc.enable()


class _Analyst:
    """One process. It reads pickled calls from its input, and writes each answer to a file."""

    def __init__(self, context: CompileContext, number: int) -> None:
        self._file, self._unsent = context.tree.parent / f"{number}.answer", pickle.dumps(context)
        argv = process.own_module("buildkit.compile.accelerators.analysts", self._file)
        self.child: subprocess.Popen[bytes] = process.start(argv, env=context.env, cwd=context.tree, interactive=True)

    def call(self, function: Callable[..., object], arguments: tuple[object, ...]) -> Any:
        assert self.child.stdin and self.child.stdout
        self.child.stdin.write(self._unsent + pickle.dumps((function, arguments)))
        self.child.stdin.flush()
        self._unsent, said = b"", b""
        for line in self.child.stdout:
            if line == _ANSWERED:
                answer, error = pickle.loads(self._file.read_bytes())
                if error:
                    raise error
                return answer
            said = line
        message = f"The analysis of a unit ended with status {self.child.wait()}. {decode(said)}".strip()
        raise BuildError("build-failed", message, "If memory is short, lower --jobs. Otherwise try --no-accel.")


def _serve(file: Path) -> None:
    gc.disable()
    analysis = UnitAnalysis(pickle.load(sys.stdin.buffer))
    while True:  # until it is stopped, or its input ends with buildkit
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            file.write_bytes(pickle.dumps((function(analysis, *arguments), None)))
        except OSError as error:  # such as a full disk, which the build explains
            file.write_bytes(pickle.dumps((None, error)))
        os.write(1, _ANSWERED)


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
