"""The recipe file, NAME.toml: the fields of Recipe. docs/recipes.md describes each key."""

from typing import Any

from buildkit.base import schema
from buildkit.model.recipe import Recipe
from buildkit.model.stored.format import FileFormat

RECIPE = FileFormat("recipe", Recipe, is_json=False)


def recipe_document(recipe: Recipe) -> dict[str, Any]:
    """The keys of a recipe's file, without those that have their default value."""
    return dict(schema.plain(recipe, sparse=True))
