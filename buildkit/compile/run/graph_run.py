"""Running a graph's jobs: on this machine, and with --scheduler on a cluster's workers too."""

import warnings
from contextlib import suppress

from buildkit.base import dask_client, files
from buildkit.base.errors import Notice, Refusal
from buildkit.compile.context import CompileContext
from buildkit.compile.run.early import EarlyCompile
from buildkit.compile.run.jobs import Job
from buildkit.compile.run.ninja import NinjaRun
from buildkit.compile.run.progress import GraphProgress
from buildkit.model.compilation import Outcome

_CONNECT_SECONDS = 10


class GraphRun:
    """`outcomes` has those of the jobs that ran, however the run ends."""

    def __init__(self, jobs: dict[int, Job], context: CompileContext, progress: GraphProgress) -> None:
        self._jobs, self._context, self.progress = jobs, context, progress
        self.outcomes: dict[int, Outcome] = {}
        self.retries = 0

    def take(self, at: int, early: EarlyCompile) -> None:
        """Have a job's object from a compile that is under way."""
        self.progress.show()
        if outcome := early.finish(self._jobs[at]):
            self.outcomes[at] = outcome
            self.progress.finished(at, outcome.seconds)

    def until_done(self) -> None:
        if (address := self._context.spec.options.scheduler) and self._jobs:
            self._with_cluster(address)
        self._locally({at: job for at, job in self._jobs.items() if at not in self.outcomes})

    def _with_cluster(self, address: str) -> None:
        from buildkit.compile.run.cluster import Cluster, can_travel

        journal = self._context.journal
        try:
            client = dask_client.connect(address, _CONNECT_SECONDS)
        except Refusal as error:
            journal.warn(Notice(error.id, f"{error.message.rstrip('.')}. The build goes on here.", error.fix))
            return
        sent, cluster = (
            {at: job for at, job in self._jobs.items() if can_travel(job)},
            Cluster(client, self._context, self.progress),
        )
        try:
            with warnings.catch_warnings(), cluster.working_on(sent):
                warnings.filterwarnings("ignore", "Sending large graph")
                self._locally({at: job for at, job in self._jobs.items() if at not in sent})
        finally:
            with suppress(Exception):  # a scheduler that has gone silent
                client.close(timeout=5)
            self.outcomes |= cluster.outcomes
            self.progress.width = self._context.spec.plan.jobs
        if left := len(sent.keys() - cluster.outcomes.keys() - cluster.failed):
            message = f"No worker has compiled {left} of the units, so the build goes on here."
            journal.warn(
                Notice(
                    "no-workers",
                    message,
                    "Start the workers before the build. docs/teams.md says which units always stay here.",
                )
            )

    def _locally(self, jobs: dict[int, Job]) -> None:
        folder = self._context.tree.parent / "graph"
        files.remove(folder)
        folder.mkdir()
        run = NinjaRun(folder, jobs, self._context, self.progress)
        try:
            run.until_done()
        finally:
            self.outcomes |= run.outcomes()
            self.retries += run.retries
