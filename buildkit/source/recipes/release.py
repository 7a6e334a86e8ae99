"""A recipe's promises hold for the release that it pins. Another release is held to what its own setup.py declares."""

from contextlib import suppress
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from buildkit.model.recipe import Recipe
from buildkit.model.source import Kind
from buildkit.source.project import stated_version
from buildkit.source.snapshot import Source


def for_release(recipe: Recipe, source: Source) -> Recipe:
    """The recipe for a source that the user chose. It loses its promises where that is known to be another release."""
    with suppress(InvalidVersion):
        pinned = Version(recipe.source.ref or "")
        if Version(Version(_version_of(source)).public) != pinned:
            modes = {mode: replace(build, modules=()) for mode, build in recipe.modes.items()}
            features = {name: replace(part, modules=(), imports=()) for name, part in recipe.features.items()}
            return replace(recipe, imports=(), modes=modes, features=features)
    return recipe


def _version_of(source: Source) -> str:
    if source.origin.kind is Kind.SDIST and source.origin.ref:
        return source.origin.ref
    return stated_version(source.project)
