"""Planning the compile. The plan depends on the source where the user has chosen that, and else chooses it."""

from dataclasses import replace

from buildkit.base.errors import BuildkitError, Notice, Refusal
from buildkit.model.facts import Facts
from buildkit.model.recipe import Location, Recipe
from buildkit.model.source import Kind, SourceFacts
from buildkit.model.spec import BuildSpec
from buildkit.plan.features import asked_for
from buildkit.plan.planner import decide
from buildkit.source.fetcher import Fetcher, SourceRequest
from buildkit.source.recipes import catalogue, lookup
from buildkit.source.recipes.marks import source_facts
from buildkit.source.recipes.release import for_release
from buildkit.source.repository import empty_submodules_notice
from buildkit.source.snapshot import Source
from buildkit.workflows.build.planned import PlannedBuild
from buildkit.workflows.build.request import BuildRequest


def first_spec(request: BuildRequest, recipe: Recipe, source: Source | None, facts: Facts) -> BuildSpec:
    """The plan before any source is looked into. What a feature needs depends on the revision, so that may wait."""
    options = request.options
    seen = SourceFacts() if source or lookup.is_one_revision(recipe, options) else None
    plan = decide(request.target, recipe, facts, replace(options, features=()) if seen else options, seen)
    return BuildSpec(
        recipe, plan, facts, options, request.pins, beside=request.beside, source_facts=seen, shared=request.shared
    )


def for_given_source(build: PlannedBuild, source: Source | None) -> PlannedBuild:
    """The build with its source, and decided again for that, unless the recipe alone chooses the source."""
    spec, context = build.spec, build.context
    if not source:
        # An archive, in place of a failed clone, lacks the submodules that some features need.
        may_lose_features = spec.plan.submodules and asked_for(spec.recipe, spec.options)[1]
        if not (spec.source_facts or spec.options.source or may_lose_features):
            return build
        with context.journal.stage("source"):
            source = replace(lookup.fetch_source(build.target, spec, context), submodules=())
        _warn_of_empty_submodules(source, build)
        spec, source = _with_features(source, build)
        return replace(build, spec=spec, source=replace(source, submodules=spec.plan.submodules))
    spec, source = _with_features(source, build)
    return replace(build, spec=spec, source=source)


def _with_features(source: Source, build: PlannedBuild) -> tuple[BuildSpec, Source]:
    """The plan for a source. A clone that lacks a feature gives the revision that has it, if that is in its history."""
    spec, context = build.spec, build.context
    try:
        return _decided_for(source, build), source
    except Refusal as refused:
        is_clone = source.folder and (source.folder / ".git").exists() and not spec.options.editable
        if refused.id != "feature-not-in-source" or not is_clone:
            raise
        try:
            plan = decide(build.target, spec.recipe, spec.facts, replace(spec.options, source=None))
            wanted = SourceRequest(plan.name, Location(), str(source.folder), plan.ref, True, plan.submodules)
            older = Fetcher(context).fetch(wanted)
        except BuildkitError:
            raise refused from None
        message = f"{refused.message} So {plan.revision} is built, from the history of {source.folder}."
        context.journal.warn(Notice("revision-from-clone", message, "Its files stay as they are, and are not used."))
        return replace(spec, plan=plan, source_facts=None), older


def _decided_for(source: Source, build: PlannedBuild) -> BuildSpec:
    """A repository that has the recipe's own revision changes nothing."""
    spec = build.spec
    is_pinned = not spec.source_facts and spec.plan.ref and spec.plan.ref == source.origin.ref
    if is_pinned and source.origin.kind is Kind.GIT:
        return spec
    options = replace(spec.options, ref=spec.plan.ref) if is_pinned else spec.options
    recipe = for_release(spec.recipe, source)
    seen = source_facts(recipe, source)
    plan = decide(build.target, recipe, spec.facts, options, seen)
    return replace(spec, recipe=recipe, options=options, source_facts=seen, plan=plan)


def without_source(build: PlannedBuild) -> PlannedBuild:
    """The build with its features, as far as they can be decided with no look at its source."""
    spec = build.spec
    return replace(
        build, spec=replace(spec, plan=decide(build.target, spec.recipe, spec.facts, spec.options, spec.source_facts))
    )


def recipes_source(build: PlannedBuild, *, may_download: bool) -> Source | None:
    """The source that the plan has chosen. Unless `may_download`, the catalogue's is had only from the cache."""
    context, is_catalogues = build.context, catalogue.find(build.target, {}) and not build.target.endswith(".toml")
    is_optional = is_catalogues and not may_download and not context.offline
    try:
        with context.journal.stage("source"):
            source = lookup.fetch_source(
                build.target, build.spec, replace(context, offline=True) if is_optional else context
            )
    except BuildkitError:
        if is_optional:
            return None
        raise
    _warn_of_empty_submodules(source, build)
    return source


def _warn_of_empty_submodules(source: Source, build: PlannedBuild) -> None:
    """From git, a recipe fetches those that it needs. Its sdist holds those that its maintainers put in."""
    is_chosen_by_user = build.spec.options.source or build.spec.recipe.source.path
    if not is_chosen_by_user or source.origin.kind is Kind.GIT:
        return
    if notice := empty_submodules_notice(source.folder or source.snapshot.tree):
        build.context.journal.warn(notice)
