"""How far a graph has come, and how long the rest will take."""

import os
import time
from collections.abc import Hashable

from buildkit.base.errors import Notice
from buildkit.base.events import Progress
from buildkit.base.text import roughly
from buildkit.compile.context import CompileContext
from buildkit.compile.run.jobs import Job
from buildkit.model.spec import BuildSpec

LONG_SECONDS = 300


class GraphProgress:
    """A job that an earlier build has measured keeps its time. A guess is scaled by how the finished ones' held."""

    def __init__(self, context: CompileContext, *, has_announced: bool = False) -> None:
        self._context, self._began = context, 0.0
        self._jobs: dict[Hashable, Job] = {}
        self._took: dict[Hashable, float] = {}
        self.width, self.has_announced = context.spec.plan.jobs, has_announced

    def add(self, key: Hashable, job: Job) -> None:
        self._jobs[key] = job

    def begin(self) -> None:
        """Show it from now on, since all jobs are known."""
        self._jobs = dict(sorted(self._jobs.items(), key=lambda item: -item[1].seconds))
        self._began = time.monotonic()
        self._show()

    def finished(self, key: Hashable, seconds: float) -> None:
        self._took[key] = seconds
        self._show()

    def _show(self) -> None:
        if self._began and self._jobs:
            waiting = [job for at, job in self._jobs.items() if at not in self._took]
            left = self.seconds_left(time.monotonic() - self._began)
            if left and left > LONG_SECONDS and not self.has_announced:
                self.has_announced = True
                self._context.journal.emit(long_build(self._context.spec, len(waiting), left))
            names = ", ".join(
                job.name if "<" in job.name else os.path.basename(job.name) for job in waiting[: self.width][:3]
            )
            self._context.journal.emit(
                Progress(names or "linking", len(self._took), len(self._jobs), seconds_left=left)
            )

    def seconds_left(self, elapsed: float) -> float | None:
        """None until some unit of the slowest kind has been measured."""
        waiting = [job for at, job in self._jobs.items() if at not in self._took and job.kind != "pch"]
        scales = {kind: self._scale(kind) for kind in ("cxx", "cuda")}
        scales["cxx"] = scales["cxx"] or scales["cuda"]
        needs = [job.seconds * (1 if job.is_measured else scales[job.kind]) for job in waiting]
        if not needs or not all(needs):
            return None
        under_way = max(0.0, elapsed * self.width - sum(self._took.values()))
        under_way = min(under_way, 0.9 * sum(needs[: self.width]))
        return max((sum(needs) - under_way) / min(self.width, len(needs)), max(needs) - elapsed)

    def _scale(self, kind: str) -> float:
        done = [at for at in self._took if self._jobs[at].kind == kind and not self._jobs[at].is_measured]
        return sum(self._took[at] for at in done) / sum(self._jobs[at].seconds for at in done) if done else 0


def long_build(spec: BuildSpec, units: int, seconds: float) -> Notice:
    """The estimate, with what would shorten it."""
    plan, ways = spec.plan, []
    if len(plan.archs) > 1:
        ways.append(f"--arch with only your GPU's would build 1 architecture, not {len(plan.archs)}.")
    if plan.jobs < spec.facts.machine.cores:
        ways.append(f"It runs {plan.jobs} at once on {spec.facts.machine.cores} cores: see --jobs and MAX_JOBS.")
    if spec.options.from_source and spec.recipe.prebuilt:
        ways.append("Without --from-source, a wheel of its maintainers' is looked for first.")
    if not spec.options.scheduler:
        ways.append("--scheduler spreads the units over a Dask cluster.")
    message = f"Compiling {units} units should take about {roughly(seconds)}."
    return Notice(
        "long-build",
        f"{message} If you stop it, the finished ones are kept." if spec.options.cache else message,
        "\n".join(ways),
    )
