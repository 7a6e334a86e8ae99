"""One edge of the ninja graph: wait for memory, try the fast command, and fall back to the project's own."""

from __future__ import annotations

import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from buildkit.base import files, owners, process, schema
from buildkit.base.claims import claimed
from buildkit.compile.run.jobs import Command, Job
from buildkit.model.compilation import Outcome

_KILLED = re.compile(r"\bKilled\b|signal 9\b|out of memory|[Cc]annot allocate memory|memory exhausted|bad_alloc")


def main(graph: Path, number: int, budget: int) -> int:
    """Run one job of the graph in this folder, within `budget` bytes for all jobs."""
    job = schema.read_own(Job, graph / f"{number}.job")
    assert job
    threading.Thread(target=_end_with_buildkit, args=(graph,), daemon=True).start()
    with _admitted(job, graph, number, budget):
        start = time.time()
        status, made, output = _compile(job, graph / f"{number}.fast.log")
    outcome = Outcome(job.name, job.kind, status, job.accelerators, start, round(time.time() - start, 2), *_usage())
    if made:
        keep_object(job, made, outcome)
    files.write(graph / f"{number}.outcome", schema.to_json(outcome))
    if made or not job.is_guess:
        sys.stdout.buffer.write(output.encode("utf-8", "replace") + b"\n")
    if job.stops_the_build(status):
        return 1
    (graph / f"{number}.done").touch()
    return 0


class LoneJob:
    """One job in a worker process of its own, outside any graph. It starts at once."""

    def __init__(self, job: Job, folder: Path, env: process.Environment) -> None:
        self._folder, self.made = folder, folder / "entry/0.o"
        files.remove(folder)
        files.write(folder / "0.job", schema.to_json(replace(job, entry=self.made.parent)))
        self.began = (folder / "0.job").stat().st_ctime_ns
        argv = process.own_module("buildkit.compile.run.worker", "0", "0")
        self._child = process.start(argv, env=env, cwd=folder, interactive=False)

    def wait(self) -> tuple[Outcome | None, str]:
        """How it went, and what the compiler said."""
        said = process.watch(self._child, None).output
        return schema.read_own(Outcome, self._folder / "0.outcome"), said

    def stop(self) -> None:
        if self._child.returncode is None:
            process.stop(self._child)
            self._child.communicate()


def keep_object(job: Job, made: Path, outcome: Outcome) -> None:
    """Move a job's object into its entry of the cache."""
    with files.atomic(job.entry) as partial:
        partial.mkdir()
        shutil.move(made, partial / "0.o")
        (partial / "outcome.json").write_text(schema.to_json(outcome), encoding="utf-8")


def _end_with_buildkit(graph: Path) -> None:
    """Stop when the owner of the scratch folder has ended. Killed outright, it cannot stop its compilers."""
    while owners.status(graph.parent.name) != "ended":
        time.sleep(1)
    process.kill_descendants(os.getpid())
    os._exit(1)


def _compile(job: Job, fast_log: Path) -> tuple[str, Path | None, str]:
    """The outcome's status, the object, and what the compiler said."""
    if job.fast:
        result, output = _run(job.fast)
        if result.ok:
            return "compiled", job.fast.output, output
        if _was_killed(result):
            return "killed", None, output
        fast_log.write_text(output, encoding="utf-8")
    if not job.plain:
        return "failed", None, ""
    result, output = _run(job.plain)
    if not result.ok:
        return "killed" if _was_killed(result) else "failed", None, output
    return "plain" if job.fast else "compiled", job.plain.output, output


def _run(command: Command) -> tuple[process.Result, str]:
    lines: list[str] = []  # all of them: the first error matters most
    result = process.run(command.argv, cwd=command.cwd, env=command.env, on_line=lines.append)
    if result.status == -9:
        lines.append(f"{Path(command.argv[0]).name}: Killed")
    return result, "\n".join(lines) or result.output


def _was_killed(result: process.Result) -> bool:
    return result.status in (-9, 137) or bool(_KILLED.search(result.last(5)))


def _usage() -> tuple[int, float]:
    """The largest process's memory, and the processor time of all."""
    if sys.platform == "win32":  # builds there are not accelerated
        raise NotImplementedError
    import resource

    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_maxrss * 1024, round(used.ru_utime + used.ru_stime, 2)


@contextmanager
def _admitted(job: Job, graph: Path, number: int, budget: int) -> Iterator[None]:
    """Start when this job's memory fits beside that of the running ones. Alone, it always starts."""
    ticket = graph / f"{number}.running"
    while True:
        with claimed(graph / "admission"):
            taken = sum(int(files.read_or_empty(path) or 0) for path in graph.glob("*.running"))
            outcomes = (schema.read_own(Outcome, path) for path in graph.glob("*.outcome"))
            needed = job.expected_memory(filter(None, outcomes))
            if not taken or taken + needed <= budget:
                ticket.write_text(str(needed))
                break
        time.sleep(0.5)
    try:
        yield
    finally:
        ticket.unlink()


if __name__ == "__main__":
    sys.exit(main(Path(os.getcwd()), int(sys.argv[1]), int(sys.argv[2])))
