"""The installed extensions that a user names."""

from collections.abc import Sequence

from packaging.utils import canonicalize_name

from buildkit.base.errors import InputError, near_miss
from buildkit.base.process import Environment
from buildkit.model.facts import Python
from buildkit.report.extensions.sources import recipes_by_distribution
from buildkit.target import packages
from buildkit.target.packages import Package


def named(names: Sequence[str], extensions: Sequence[Package], python: Python, env: Environment) -> list[Package]:
    """Each by the name of its distribution or of its recipe. Any other name is an error."""
    known = {each.name: each for each in extensions}
    recipes = recipes_by_distribution(env) if names else {}
    aliases = {str(canonicalize_name(recipe.name)): known[name] for name, recipe in recipes.items() if name in known}
    for name in (each for each in names if canonicalize_name(each) not in aliases | known):
        if canonicalize_name(name) in packages.installed(python):
            raise InputError("not-an-extension", f"{name} is no compiled torch extension.", "Leave it to pip or uv.")
        raise InputError("not-installed", f"There is no extension {name} in {python.prefix}.", near_miss(name, known))
    return list(dict.fromkeys((aliases | known)[canonicalize_name(name)] for name in names))
