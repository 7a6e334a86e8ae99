"""`build` and `plan`: from a request to a record, a line a stage."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError
from buildkit.base.events import Journal
from buildkit.model.record import Record, Status, blank
from buildkit.model.stored.cache_entry import Evidence
from buildkit.report.records.receipts import install_notes
from buildkit.wheels import pruning
from buildkit.workflows.build import dependencies
from buildkit.workflows.build.install import copy_out, install, start_loader, turn_at_target, verify
from buildkit.workflows.build.record import StageResults, recording
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.resolve import Purpose, resolve


@dataclass(frozen=True)
class BuildResult:
    """A finished build's record, the entries of the home that it needed, and what it was seen to read and issue."""

    record: Record
    used: frozenset[Path]
    evidence: Evidence | None


def build(request: BuildRequest, context: Context) -> BuildResult:
    """Try the candidates in order, until the wheel of one is verified and installed. The record is kept in any case."""
    with recording(blank(request.target, request.options), request.label, context) as done, ExitStack() as turn:
        context = replace(context, journal=done.journal)
        if request.ahead:
            request.ahead.wait_for(request, context.journal)
        done.resolution = resolve(request, context, Purpose.BUILD)
        candidates = done.resolution.candidates
        while not done.installed:
            earlier = done.build
            candidate = done.next_of(candidates)
            if candidate.build is not earlier:
                turn.close()
                turn.enter_context(candidate.begin())
            try:
                done.obtained = request.ahead.obtain(request, candidate) if request.ahead else candidate.obtain()
                if done.obtained:
                    wheel = done.obtained.wheel_or_raise()
                    with turn_at_target(wheel) as scratch, start_loader(wheel, scratch) as loader:
                        done.dependencies = dependencies.of_wheel(wheel)
                        notes = install_notes(done.record(), request.entry, wheel.build.context)
                        done.verified = verify(wheel, done.dependencies, notes, loader, scratch)
                        candidate.accept(wheel)
                        done.installed = install(done.verified, scratch)
            except BuildkitError as error:
                candidates = candidate.after_failure(error, candidates)
        done.copy = copy_out(wheel)
    if not wheel.is_cached:
        pruning.prune(context.home, pruning.cap(context.env), spare=context.journal.used)
    return BuildResult(done.record(), frozenset(context.journal.used), wheel.entry.evidence if wheel.entry else None)


def plan(request: BuildRequest, context: Context, purpose: Purpose = Purpose.PLAN) -> Record:
    """The record of the first candidate that is at hand. It installs nothing, and runs nobody's build code."""
    done = StageResults(blank(request.target, request.options), Journal(context.journal.emit))
    done.resolution = resolve(request, replace(context, journal=done.journal), purpose)
    try:
        while True:  # the last candidate is a compile or a refusal
            candidate = done.next_of(done.resolution.candidates)
            if seen := candidate.peek():
                break
        if purpose is Purpose.PLAN:
            done.dependencies = dependencies.of_plan(candidate)
        return replace(done.record(), inputs=seen.inputs, wheel=seen.wheel, candidate=candidate.name)
    except BuildkitError as error:
        error.record = replace(done.record(), status=Status.FAILED, error=error.notice)
        raise
