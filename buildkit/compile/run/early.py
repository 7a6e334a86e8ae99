"""After an edit, compiling a unit with its last command while the analysis finds out whether that is still the one."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from buildkit.compile.context import CompileContext
from buildkit.compile.run.jobs import Command, Job
from buildkit.compile.run.worker import LoneJob, keep_object
from buildkit.model.compilation import Outcome


class EarlyCompile:
    """Its object is used only for a job that has the very same words, and whose files are older than its start."""

    def __init__(self, words: tuple[str, ...], env: dict[str, str], context: CompileContext) -> None:
        self._words, self._context = words, context
        command = Command(words, context.tree, context.tree / words[words.index("-o") + 1], env)
        self._job = LoneJob(Job("", "cuda", Path(), command, None), context.tree.parent / "early", context.env)

    def serves(self, job: Job, read: Iterable[Path]) -> bool:
        is_same = job.fast and job.fast.words == self._words
        return bool(is_same) and all(path.exists() and path.stat().st_ctime_ns < self._job.began for path in read)

    def finish(self, job: Job) -> Outcome | None:
        """Wait, and make its object the job's. None if it has failed: the job then runs as any other."""
        outcome, said = self._job.wait()
        if not outcome or outcome.status != "compiled":
            return None
        outcome = replace(outcome, name=job.name, accelerators=job.accelerators)
        keep_object(job, self._job.made, outcome)
        self._context.diagnostics.log_run(self._words, said)
        return outcome

    def stop(self) -> None:
        self._job.stop()
