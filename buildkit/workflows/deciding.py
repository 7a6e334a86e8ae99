"""The stages before a compile: probing, planning, and reading the source."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, InputError, Notice, Refusal
from buildkit.base.text import command_line
from buildkit.fetch.recipes import catalogue, resolve
from buildkit.fetch.recipes.marks import source_facts
from buildkit.fetch.recipes.projects import only_project
from buildkit.fetch.recipes.release import for_release
from buildkit.fetch.targets import parse_target
from buildkit.model.facts import Facts
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.source import Kind, Source, SourceFacts
from buildkit.model.spec import BuildSpec
from buildkit.model.variables import kept_from_logs
from buildkit.plan.features import asked_for
from buildkit.plan.planner import decide
from buildkit.report.records.recorder import Recorder
from buildkit.target import packages
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.target.survey import survey_of
from buildkit.wheels import pruning, swap
from buildkit.wheels.keys import build_inputs
from buildkit.wheels.wheel import project_name
from buildkit.workflows import porting
from buildkit.workflows.compiling import SourceBuild
from buildkit.workflows.provisioning import settled
from buildkit.workflows.request import BuildRequest


@dataclass(frozen=True)
class Probed:
    """A target's recipe and the machine's facts. The source too, where it had to be fetched to find the recipe."""

    recipe: Recipe
    facts: Facts
    source: Source | None


def survey(options: Options, context: Context, recorder: Recorder) -> Facts:
    """Probe the target and its machine."""
    pruning.cap(context.env)  # a mistyped cap is better refused before the build than after it
    if options.out:
        files.require_writable(Path(options.out).expanduser())
    with context.journal.stage("probe"):
        python = probe_python(find_interpreter(options.python, context.env), context.env)
        swap.recover(python.site, context)
        facts = survey_of(python, context, options.cuda_home)
        recorder.probed(facts)
    return facts


def probe(request: BuildRequest, context: Context, recorder: Recorder) -> Probed:
    """Find the recipe, and survey the target."""
    options, journal, source = request.options, context.journal, None
    if parse_target(request.target).is_wheel:
        raise InputError(
            "bad-arguments", "This command needs a source, and a wheel is built already.", "Give its source."
        )
    recipe = request.recipe or resolve.named_recipe(request.target, context.env)
    recorder.chose(recipe)
    facts = survey(options, context, recorder)
    if not recipe:
        with journal.stage("source"):
            recipe, source = (
                request.found.fetch(context) if request.found else only_project(request.target, options, context)
            )
        recorder.chose(recipe)
    journal.keep_out(kept_from_logs(context.env, recipe))
    return Probed(recipe, facts, source)


def decide_compile(
    request: BuildRequest, probed: Probed, context: Context, recorder: Recorder, *, must_fetch: bool = True
) -> tuple[BuildSpec, Source | None]:
    """Plan the compile. The source comes too when it is the user's choice, as the plan depends on it."""
    options, journal, recipe, facts, source = (
        request.options,
        context.journal,
        probed.recipe,
        probed.facts,
        probed.source,
    )
    seen = SourceFacts() if source or resolve.is_one_revision(recipe, options) else None
    # What a feature needs depends on the revision, which is not known until such a source has been looked into.
    decided = decide(request.target, recipe, facts, replace(options, features=()) if seen else options, seen)
    spec = BuildSpec(recipe, decided, facts, options, request.pins, beside=request.beside, source_facts=seen)
    recorder.planned(spec)
    if source:
        return _for_source(request.target, spec, source, context), source
    may_lose_features = (
        decided.submodules and asked_for(recipe, options)[1]
    )  # to an archive, in place of a failed clone
    if not (seen or options.source or may_lose_features):
        return spec, None
    with journal.stage("source"):
        try:
            source = resolve.fetch_source(request.target, replace(spec, plan=replace(decided, submodules=())), context)
        except BuildkitError as error:
            if must_fetch:
                raise
            journal.warn(_not_read(error))
            return replace(spec, plan=decide(request.target, recipe, facts, options, seen)), None
        spec = _for_source(request.target, spec, source, context)
        return spec, resolve.fetch_source(request.target, spec, context) if spec.plan.submodules else source


def _for_source(target: str, spec: BuildSpec, source: Source, context: Context) -> BuildSpec:
    """Decide again, for what this source is. A repository that has the recipe's own revision changes nothing."""
    is_pinned = not spec.source_facts and spec.plan.ref and spec.plan.ref == source.origin.ref
    if is_pinned and source.origin.kind is Kind.GIT:
        return spec
    options = replace(spec.options, ref=spec.plan.ref) if is_pinned else spec.options
    recipe = for_release(spec.recipe, source, context)
    seen = source_facts(recipe, source, context)
    decided = decide(target, recipe, spec.facts, options, seen)
    return replace(spec, recipe=recipe, options=options, source_facts=seen, plan=decided)


def require_needed_extensions(spec: BuildSpec, request: BuildRequest) -> None:
    """Refuse when an extension that this one imports is absent. pip would build it in isolation, against no torch."""
    present = packages.installed(spec.facts.python)
    siblings = set(request.needs if spec.options.deps else ()).difference(map(project_name, request.beside))
    if lacking := sorted(siblings - present.keys()):
        message = f"{spec.recipe.name} requires {', '.join(lacking)}, which this command has not installed."
        raise Refusal("extension-needed", message, "Build and install that first.")
    if lacking := [name for name in spec.recipe.needs if canonicalize_name(name) not in present]:
        command = command_line(["buildkit", "build", *lacking, spec.recipe.name, *spec.options.result_flags()])
        message = f"{spec.recipe.name} imports {', '.join(lacking)}, which the target does not have."
        raise Refusal("extension-needed", message, f"Build and install them together:  {command}")


def settle(target: str, spec: BuildSpec, context: Context, recorder: Recorder, *, fetch: bool) -> BuildSpec:
    """Settle the toolchain, and announce the final plan's warnings."""
    recorder.planned(spec)
    spec = settled(target, spec, context, fetch=fetch)
    recorder.planned(spec)
    for notice in spec.plan.warnings:
        context.journal.warn(notice)
    return spec


def pinned_source(target: str, spec: BuildSpec, context: Context) -> Source | None:
    """The recipe's source, for a plan. What the catalogue pins is not downloaded, and a failure is only a warning."""
    if spec.source_facts or spec.options.source:  # it has been tried
        return None
    is_pinned = catalogue.find(target, {}) and not target.endswith(".toml")
    try:
        return resolve.fetch_source(target, spec, replace(context, offline=context.offline or bool(is_pinned)))
    except BuildkitError as error:
        if not is_pinned:
            context.journal.warn(_not_read(error))
        return None


def _not_read(error: BuildkitError) -> Notice:
    return Notice("source-not-read", f"The source was not read, so its ports are not known: {error.message}", error.fix)


def read(target: str, spec: BuildSpec, source: Source | None, context: Context, recorder: Recorder) -> SourceBuild:
    """Fetch the source if that is still to do, and complete the spec with its ports."""
    with context.journal.stage("source") if not source else nullcontext():
        source = source or resolve.fetch_source(target, spec, context)
    context.journal.log(f"source: {source.origin}")
    spec = porting.ported(spec, source, context)
    recorder.fetched(spec, source.origin, build_inputs(spec, source.origin, context.env))
    return SourceBuild(spec, source, context)
