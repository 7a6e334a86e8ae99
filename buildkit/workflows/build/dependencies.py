"""The stage that resolves one build's dependencies, beside all that the rest of the command asks for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.base.errors import BuildkitError, Notice, Refusal, near_miss
from buildkit.base.text import command_line
from buildkit.model.facts import Python
from buildkit.model.requirements import Need, Request, Solution
from buildkit.model.source import Kind, Origin
from buildkit.provide.dependencies import old_pins
from buildkit.provide.dependencies.target_packages import TargetPackages
from buildkit.provide.uv import NETWORK_FAILURE, Uv
from buildkit.source import wheel_metadata
from buildkit.target import packages
from buildkit.wheels import direct_url
from buildkit.workflows.build.candidates import Candidate
from buildkit.workflows.build.planned import ObtainedWheel, PlannedBuild


@dataclass(frozen=True)
class Dependencies:
    """A solution, and the wheels of what the target lacks, each with the files to add to its dist-info."""

    solution: Solution = field(default_factory=Solution)
    wheels: dict[Path, dict[str, bytes]] = field(default_factory=dict)


def of_wheel(wheel: ObtainedWheel) -> Dependencies:
    """Resolve what a wheel requires, and fetch what the target lacks."""
    build, context, python = wheel.build, wheel.build.context, wheel.build.spec.facts.python
    if not build.spec.options.deps:
        return Dependencies()
    if package := wheel.package:
        request = request_of(build, package.requires, package.name)
        if not request.needs:
            return Dependencies()
        target = TargetPackages(request, python, context.journal)
        needs = target.admitted(request.needs)
        target.announce_kept(needs, build.spec.options.day)
        for line in package.set_aside:
            context.journal.warn(old_pins.notice(line, python))
        versions = target.meeting(needs, deep=True) or {}
        return Dependencies(Solution(target.pins(versions), set_aside=package.set_aside))
    with context.journal.stage("dependencies"):
        metadata = wheel_metadata.metadata(wheel.file.path)
        offered = sorted(map(canonicalize_name, metadata.get_all("Provides-Extra") or []))
        for extra in (each for each in build.spec.options.extras if canonicalize_name(each) not in offered):
            message = f"{build.spec.plan.name} has no extra '{extra}'."
            context.journal.warn(Notice("unknown-extra", message, near_miss(extra, offered)))
        solution = resolved(build, _as_stated(metadata.get_all("Requires-Dist") or [], build), wheel.file.path)
        return fetch(solution, build.spec.shared.needs, Uv(python, context))


def of_plan(candidate: Candidate) -> Dependencies:
    """What a build would install. An index that cannot be reached is no reason to refuse a plan."""
    from buildkit.provide import build_tools
    from buildkit.source.project import read_backend

    build, spec = candidate.build, candidate.build.spec
    try:
        if candidate.name == "compile" and build.source:
            requires = (*read_backend(build.source.project).requires, *spec.recipe.build_requires)
            build_tools.check(build.source.project, requires, spec, build.context)
        return Dependencies(resolved(build, build.requirements(), may_build=False))
    except BuildkitError as error:
        if not NETWORK_FAILURE.search(error.message):
            raise
        build.context.journal.warn(Notice("dependencies-not-resolved", error.message, error.fix))
    return Dependencies()


def needs_of(name: str, lines: Iterable[str], extras: Sequence[str], python: Python) -> tuple[Need, ...]:
    """A project's requirements that apply."""
    found = packages.with_extras(canonicalize_name(name), list(lines), extras, python)
    return tuple(Need(str(each), f"what {name} requires") for each in found)


def request_of(build: PlannedBuild, lines: Iterable[str], name: str | None = None) -> Request:
    """The request for a build whose wheel has these requirements."""
    spec, name = build.spec, canonicalize_name(name or build.distribution)
    needs = needs_of(name, [*lines, *spec.plan.requires], spec.options.extras, spec.facts.python)
    for path in spec.beside:
        needs += needs_of(wheel_metadata.project_name(path), wheel_metadata.requires(path), (), spec.facts.python)
    built = {name: "", **dict.fromkeys(map(wheel_metadata.project_name, spec.beside), ""), **spec.shared.built}
    return replace(spec.shared, needs=tuple(dict.fromkeys(needs + spec.shared.needs)), built=built)


def resolved(
    build: PlannedBuild, lines: Iterable[str], wheel: Path | None = None, *, may_build: bool = True
) -> Solution:
    """The solution for a build's requirements. An extension among them has to be built first, as it needs torch."""
    spec = build.spec
    request = request_of(build, lines, wheel_metadata.project_name(wheel) if wheel else None)
    if not (spec.options.deps and request.needs):
        return Solution()
    from buildkit.provide.dependencies.resolver import resolve

    if wheel:
        request = replace(request, built=request.built | {wheel_metadata.project_name(wheel): wheel.name.split("-")[1]})
    solution = resolve(request, Uv(spec.facts.python, build.context), spec.options, may_build=may_build)
    if solution.extensions:
        command = command_line(["buildkit", "build", *solution.extensions, build.target, *spec.options.result_flags()])
        message = f"{spec.plan.name} requires {', '.join(solution.extensions)}, which must be built against this torch."
        raise Refusal("extension-needed", message, f"Build and install them together:  {command}")
    return solution


def fetch(solution: Solution, needs: Sequence[Need], uv: Uv) -> Dependencies:
    """Download the wheels of a solution."""
    if not solution.fetched:
        return Dependencies(solution)
    from buildkit.provide.dependencies.wheel_store import WheelStore

    store, found = WheelStore(uv.context), dict[Path, dict[str, bytes]]()
    for release, path in zip(solution.fetched, store.fetch(solution.fetched, needs, uv.settings.access), strict=True):
        found[path] = {}
        if release.is_direct and release.url != path.as_uri():
            origin = Origin(Kind.ARCHIVE, release.url, sha256=files.sha256(path))
            found[path][direct_url.NAME] = direct_url.of_origin(origin).encode()
    return Dependencies(solution, found)


def _as_stated(lines: list[str], build: PlannedBuild) -> list[str]:
    """Before 0.5.0, a pin that was set aside was missing from the cached wheel too. Its source still has it."""
    stated = [] if build.context.offline else needs_of("", build.spec.porting.requires, (), build.spec.facts.python)
    loosened = {old_pins.without_upper_limit(each).line: each.line for each in stated}
    return [loosened.get(line, line) if loosened.get(line) not in lines else line for line in lines]
