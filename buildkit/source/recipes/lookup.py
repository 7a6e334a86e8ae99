"""From what the user named to a recipe, and from a plan to its source."""

import re
from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TypeVar

from packaging.utils import canonicalize_name

from buildkit.base.context import Context
from buildkit.base.errors import InputError
from buildkit.base.process import Environment
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.source import ARCHIVE_SUFFIXES, Kind, is_url, kind_of
from buildkit.model.spec import BuildSpec
from buildkit.source.fetcher import Fetcher, SourceRequest
from buildkit.source.recipes import catalogue
from buildkit.source.snapshot import Source
from buildkit.source.targets import parse_target

T = TypeVar("T")


def named_recipe(target: str, env: Environment) -> Recipe | None:
    """The recipe that a target names.

    It is None for a source. A recipe's name wins over a folder of that name; `./apex` is the folder.
    """
    if path := catalogue.find(target, env):
        return catalogue.load(path)
    parsed = parse_target(target)
    place = parsed.place
    if not (parsed.is_range or parsed.subdirectory) and (path := catalogue.find(place, env)):
        return catalogue.load(path)
    is_place = is_url(place) or Path(place).expanduser().exists()
    if is_place or parsed.versions or re.search(r"[/\\]", place) or place.lower().endswith((*ARCHIVE_SUFFIXES, ".whl")):
        return None
    raise catalogue.unknown(place, env)


def is_one_revision(recipe: Recipe, options: Options) -> bool:
    """Whether the source is what it is, so that the recipe has no revision to choose."""
    if options.source:
        return bool(options.ref) or kind_of(options.source) is not Kind.GIT
    location = recipe.source
    is_fixed = location.path or not (location.git or location.sdist or "{ref}" in (location.archive or ""))
    return bool(options.ref or (is_fixed and recipe.revisions))


def fetch_source(target: str, spec: BuildSpec, context: Context) -> Source:
    """Fetch the recipe's source, or the one that --source names, at the planned revision."""
    options, plan, location = spec.options, spec.plan, spec.recipe.source
    flags = tuple(replace(options, source=None, ref=None).result_flags())
    wanted = SourceRequest(target, location, options.source, plan.ref, bool(options.ref), plan.submodules, flags)
    return Fetcher(context, spec.facts.python).fetch(wanted)


def in_dependency_order(targets: Sequence[str], env: Environment) -> list[str]:
    """The targets in the given order, except that a recipe comes after those that it names."""
    recipes = {target: named_recipe(target, env) for target in targets}
    by_name = {canonicalize_name(recipe.name): target for target, recipe in recipes.items() if recipe}
    needs = {}
    for target, recipe in recipes.items():
        names = map(canonicalize_name, recipe.after + recipe.needs if recipe else ())
        needs[target] = [by_name[name] for name in names if name in by_name]
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        message = f"These recipes each come after the other: {' -> '.join(error.args[1])}."
        raise InputError("recipe-invalid", message, "Correct their `after` keys.") from None
    return after_their_needs(needs)


def after_their_needs(needs: dict[T, list[T]]) -> list[T]:
    """The keys in their order, except that each comes after those that it lists. A circle is cut where it closes."""
    ordered: dict[T, None] = {}

    def place(item: T, waiting: tuple[T, ...]) -> None:
        for earlier in (each for each in needs[item] if each not in waiting and each not in ordered):
            place(earlier, (*waiting, earlier))
        ordered.setdefault(item)

    for item in needs:
        place(item, (item,))
    return list(ordered)
