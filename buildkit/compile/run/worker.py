"""One job in a process of its own: it tries the fast command, falls back on the project's own, and measures them."""

from __future__ import annotations

import os
import re
import shutil
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from buildkit.base import files, owners, process, schema
from buildkit.compile.run.jobs import Command, Job
from buildkit.model.compilation import Outcome

_KILLED = re.compile(r"\bKilled\b|signal 9\b|out of memory|[Cc]annot allocate memory|memory exhausted|bad_alloc")


@dataclass(frozen=True)
class JobResult:
    """How a job went."""

    outcome: Outcome
    said: str  # by its last command
    made: Path | None = None
    fast_failure: str | None = None  # what the fast command said, if it failed


class Worker:
    """It starts at once. `file` is a name for the job's description, at the top of a scratch folder."""

    def __init__(self, job: Job, file: Path, env: process.Environment) -> None:
        self._job, self._file = job, file
        file.with_suffix(".result").unlink(missing_ok=True)
        files.write(file, schema.to_json(job))
        self.began = file.stat().st_ctime_ns
        self._child = process.start(process.own_module("buildkit.compile.run.worker", file), env=env, cwd=file.parent)

    def wait(self) -> JobResult:
        ended, job = process.watch(self._child, None), self._job
        lost = Outcome(job.name, job.kind, "killed" if _was_killed(ended) else "failed", job.accelerators, time.time())
        return schema.read_own(JobResult, self._file.with_suffix(".result")) or JobResult(lost, ended.output)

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


def main(file: Path) -> None:
    """Run the job that this file describes, and write its result beside it."""
    job = schema.read_own(Job, file)
    assert job
    threading.Thread(target=_end_with_buildkit, args=(file.parent,), daemon=True).start()
    start, command, fast_failure = time.time(), job.fast or job.plain, None
    assert command
    result, said = _run(command)
    if job.fast and job.plain and not result.ok and not _was_killed(result):
        command, fast_failure = job.plain, said
        result, said = _run(command)
    if result.ok:
        status = "compiled" if fast_failure is None else "plain"
    else:
        status = "killed" if _was_killed(result) else "failed"
    outcome = Outcome(job.name, job.kind, status, job.accelerators, start, round(time.time() - start, 2), *_usage())
    made = command.output if result.ok else None
    files.write(file.with_suffix(".result"), schema.to_json(JobResult(outcome, said, made, fast_failure)))


def _end_with_buildkit(scratch: Path) -> None:
    """Stop when the owner of the scratch folder has ended. Killed outright, it cannot stop its compilers."""
    while owners.status(scratch.name) != "ended":
        time.sleep(1)
    process.kill_descendants(os.getpid())
    os._exit(1)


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


if __name__ == "__main__":
    main(Path(sys.argv[1]))
