"""Running jobs under ninja, one worker process for each."""

import re
import shlex
from pathlib import Path

from buildkit.base import files, process, schema
from buildkit.base.errors import BuildError, Notice
from buildkit.base.text import command_line
from buildkit.compile.context import CompileContext
from buildkit.compile.project.environment import ninja_folder
from buildkit.compile.run.jobs import Job
from buildkit.compile.run.progress import GraphProgress
from buildkit.model.compilation import Outcome

_FINISHED = re.compile(r"@@finished job (\d+)")
_WORKER = shlex.join(process.own_module("buildkit.compile.run.worker"))


class NinjaRun:
    """Some jobs in a folder of their own, run longest first."""

    def __init__(self, folder: Path, jobs: dict[int, Job], context: CompileContext, progress: GraphProgress) -> None:
        self.folder, self.context, self.journal = folder, context, context.journal
        self.jobs = dict(sorted(jobs.items(), key=lambda item: -item[1].seconds))  # ninja keeps the file's order
        self._progress = progress
        self.retries = 0  # how often it had to start again with fewer jobs

    def outcomes(self) -> dict[int, Outcome]:
        return {at: found for at in self.jobs if (found := schema.read_own(Outcome, self.folder / f"{at}.outcome"))}

    def until_done(self) -> None:
        """Run them all, with half as many at once each time that a compiler is killed."""
        self._write()
        width = self.context.spec.plan.jobs
        env = self.context.env | {"NINJA_STATUS": "@@finished "}
        while self.jobs:
            self._progress.show()
            argv = [str(ninja_folder() / "ninja"), "-j", str(width)]
            self.journal.command(argv)
            result = process.run(argv, cwd=self.folder, env=env, on_line=self._follow)
            if result.ok:
                break
            broken = [each for at, each in self.outcomes().items() if self.jobs[at].stops_the_build(each.status)]
            if not broken or width == 1 or any(each.status == "failed" for each in broken):
                raise BuildError("compile-failed", f"{broken[0].name if broken else 'A unit'} did not compile.")
            width, self.retries = width // 2, self.retries + 1
            self._progress.width = width
            message = (
                f"The compiler was killed, most likely for memory, on {broken[0].name}. Going on with {width} at once."
            )
            self.journal.repair(Notice("compile-out-of-memory", message))

    def _write(self) -> None:
        memory = self.context.spec.facts.machine.memory
        lines = ["rule unit", f"  command = {_WORKER.replace('$', '$$')} $job {memory}", "  description = job $job"]
        for at, job in self.jobs.items():
            (self.folder / f"{at}.job").write_text(schema.to_json(job), encoding="utf-8")
            before = "".join(f" {each}.done" for each in job.after if each in self.jobs)
            lines += [f"build {at}.done: unit{' ||' if before else ''}{before}", f"  job = {at}"]
        (self.folder / "build.ninja").write_text("\n".join(lines) + "\n", encoding="utf-8")

    def _follow(self, line: str) -> None:
        if not (found := _FINISHED.match(line)):
            if line.strip() and not line.startswith((_WORKER, "FAILED: ")):
                self.context.diagnostics.log(line)
            return
        at = int(found[1])
        job, outcome = self.jobs[at], schema.read_own(Outcome, self.folder / f"{at}.outcome")
        refused = self.folder / f"{at}.fast.log"
        ran = job.plain if refused.exists() or not job.fast else job.fast
        if outcome and outcome.status == "plain":
            errors = re.findall(r".*\berror\b.*", files.read_or_empty(refused)) or [""]
            self.journal.note(f"{job.name} needs the plain compile: {errors[0][-200:]}")
        if job.plain and ran is job.fast:
            self.journal.note(f"{job.name} was issued as: {command_line(job.plain.argv)}")
        if ran:
            self.journal.command(ran.argv)
        if outcome and outcome.status in ("compiled", "plain"):
            self._progress.finished(at, outcome.seconds)
