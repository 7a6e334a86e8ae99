"""After an edit, compiling a unit with its last command while the analysis finds out whether that is still the one."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from buildkit.compile.context import CompileContext
from buildkit.compile.run.jobs import Command, Job
from buildkit.compile.run.worker import JobResult, Worker


class EarlyCompile(Worker):
    """Its object is used only for a job that has the very same words, and whose files are older than its start."""

    def __init__(self, words: tuple[str, ...], env: dict[str, str], context: CompileContext) -> None:
        self._words = words
        command = Command(words, context.tree, context.tree / words[words.index("-o") + 1], env)
        super().__init__(Job("", "cuda", Path(), command, None), context.tree.parent / "early.job", context.env)

    def serves(self, job: Job, read: Iterable[Path]) -> bool:
        is_same = job.fast and job.fast.words == self._words
        return bool(is_same) and all(path.exists() and path.stat().st_ctime_ns < self.began for path in read)

    def result_for(self, job: Job) -> JobResult | None:
        """Wait for it. None if it has failed: the job then runs as any other."""
        result = self.wait()
        outcome = replace(result.outcome, name=job.name, accelerators=job.accelerators)
        return replace(result, outcome=outcome) if result.made else None
