"""From a request to the plan and the candidates for its wheel, for `plan`, `build`, `sync` and `rebuild` alike.

Nothing in the target changes. The candidates are worked out only as they are asked for, so that a wheel that is at hand
costs no download of a source.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, InputError, Notice
from buildkit.model.facts import Facts
from buildkit.model.recipe import Recipe
from buildkit.model.variables import kept_from_logs
from buildkit.source.recipes import lookup
from buildkit.source.recipes.projects import only_project
from buildkit.source.snapshot import Source
from buildkit.source.targets import parse_target
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.target.survey import survey_of
from buildkit.wheels import pruning, swap
from buildkit.workflows.build import checks, compile_plan, foreign_build, release_build, source_build
from buildkit.workflows.build.candidates import Candidate, Refused, already_made
from buildkit.workflows.build.planned import PlannedBuild
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.source_build import SourceBuild
from buildkit.workflows.build.toolchain import settled

_NETWORK = ("git-network-failure", "download-failed", "login-required", "git-missing", "offline")


class Purpose(enum.Enum):
    """How much may be fetched."""

    PLAN = enum.auto()  # a source, unless the catalogue pins it; one that cannot be reached is left unread
    INSPECT = enum.auto()  # any source
    BUILD = enum.auto()  # a toolchain too


@dataclass(frozen=True)
class Resolution:
    """What is to be built and where, as far as that is known, and the ways to its wheel in the order of preference."""

    recipe: Recipe | None
    facts: Facts | None
    candidates: Iterator[Candidate]  # the last is a compile, or Refused


def resolve(request: BuildRequest, context: Context, purpose: Purpose) -> Resolution:
    """Find the recipe, probe the target, and list the candidates. A refusal is the last of those, and is not raised."""
    context = replace(context, env={**context.env, **request.variables}, offline=request.options.offline)
    recipe = facts = source = None
    try:
        is_wheel = parse_target(request.target).is_wheel
        if not is_wheel:
            recipe = request.recipe or lookup.named_recipe(request.target, context.env)
        facts = _survey(request, context)
        if request.refusal:
            raise request.refusal
        if is_wheel:
            from buildkit.workflows.build import wheel_file  # late, so that a build with nothing to do stays quick

            return Resolution(None, facts, iter(wheel_file.candidates(request, facts, context)))
        if not recipe:
            with context.journal.stage("source"):
                found = request.found or only_project(request.target, request.options, context)
                recipe, source = found.fetch(context)
    except BuildkitError as error:
        return Resolution(recipe, facts, _refused(error))
    context.journal.keep_out(kept_from_logs(context.env, recipe))
    return Resolution(recipe, facts, _candidates(request, recipe, source, facts, context, purpose))


def _candidates(
    request: BuildRequest, recipe: Recipe, source: Source | None, facts: Facts, context: Context, purpose: Purpose
) -> Iterator[Candidate]:
    """The maintainers' wheel, else another machine's if this one cannot compile, else our own."""
    build: PlannedBuild | None = None
    try:
        release = None if source else release_build.planned(request, recipe, facts, context)
        if release:
            build = release
            checks.check(release, request)
            yield from release.candidates()
        for build in foreign_build.planned(request, recipe, source, facts, context):
            checks.check(build, request)
            yield from already_made(build)

        build = None
        build = PlannedBuild(request.target, compile_plan.first_spec(request, recipe, source, facts), context)
        try:
            build = compile_plan.for_given_source(build, source)
            build = replace(build, spec=settled(request.target, build.spec, context, fetch=purpose is Purpose.BUILD))
            _announce(build)
            source = build.source or compile_plan.recipes_source(build, may_download=purpose is not Purpose.PLAN)
        except BuildkitError as error:
            if purpose is not Purpose.PLAN or error.id not in _NETWORK:
                raise
            build, source = _unread(build, error), None
        build = source_build.planned(build, source, release) if source else build
        checks.check(build, request)
        yield from build.candidates() if isinstance(build, SourceBuild) else [Candidate(build)]
    except BuildkitError as error:
        if not build:
            raise
        yield Refused(build, error)


def _refused(error: BuildkitError) -> Iterator[Candidate]:
    """No candidate at all: asking for the first raises the error."""
    yield from ()
    raise error


def _survey(request: BuildRequest, context: Context) -> Facts:
    """Probe the target and its machine."""
    options = request.options
    pruning.cap(context.env)  # a mistyped cap is better refused before the build than after it
    if options.out:
        files.require_writable(Path(options.out).expanduser())
    with context.journal.stage("probe"):
        python = request.python or probe_python(find_interpreter(options.python, context.env), context.env)
        swap.recover(python.site, context)
        return survey_of(python, context, options.cuda_home)


def _announce(build: PlannedBuild) -> None:
    """Give the plan's warnings, and say in brief that it is a fallback: the outcome has the reason and the cure."""
    plan, journal = build.spec.plan, build.context.journal
    for notice in plan.warnings:
        journal.warn(notice)
    for reason in plan.reasons:
        journal.note(f"{plan.name} will be built {plan.mode.label}: {reason.message}")
        journal.emit(Notice(reason.id, f"{plan.name} will be built {plan.mode.label} ({reason.id})."))


def _unread(build: PlannedBuild, error: BuildkitError) -> PlannedBuild:
    """The plan for a source that cannot be reached just now."""
    build = compile_plan.without_source(build)
    build = replace(build, spec=settled(build.target, build.spec, build.context, fetch=False))
    _announce(build)
    message = f"The source was not read, so its ports are not known: {error.message}"
    build.context.journal.warn(Notice("source-not-read", message, error.fix))
    return build


def planned_compile(request: BuildRequest, context: Context) -> SourceBuild:
    """The compile that a build would end with, even one that it would refuse. Nothing is provisioned."""
    request = replace(request, options=replace(request.options, from_source=True), needs_toolchain=True)
    if parse_target(request.target).is_wheel:
        raise InputError(
            "bad-arguments", "This command needs a source, and a wheel is built already.", "Give its source."
        )
    *_, last = resolve(request, context, Purpose.INSPECT).candidates
    if not isinstance(last.build, SourceBuild):
        assert isinstance(last, Refused)
        raise last.error
    return last.build
