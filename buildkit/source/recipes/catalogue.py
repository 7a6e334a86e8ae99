"""Finding, loading and checking recipes."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from buildkit.base import files, schema
from buildkit.base.errors import InputError, near_miss
from buildkit.base.process import Environment
from buildkit.base.secrets import mask
from buildkit.model.options import Mode
from buildkit.model.recipe import Limit, Patch, Recipe, Revision
from buildkit.model.stored.recipe import RECIPE, recipe_document
from buildkit.plan.features import in_revision
from buildkit.plan.prebuilt import FIELDS, is_pattern

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_MINIMUM = re.compile(r"[0-9]+\.[0-9]+")


def shipped_folder() -> Path:
    """The folder of buildkit's own recipes, in an install or in a checkout."""
    package = Path(__file__).parents[2]
    return package / "shipped" if (package / "shipped").is_dir() else package.parent / "recipes"


def known(env: Environment) -> dict[str, Path]:
    """Recipe files by name. The first folder of BUILDKIT_RECIPES wins, and ours come last."""
    added = [Path(folder).expanduser() for folder in env.get("BUILDKIT_RECIPES", "").split(os.pathsep) if folder]
    found: dict[str, Path] = {}
    for folder in [*added, shipped_folder()]:
        for path in files.entries(folder):
            if path.suffix.lower() == ".toml" and path.name != "buildkit.toml" and not path.name.startswith("."):
                found.setdefault(canonicalize_name(path.stem), path)
    return dict(sorted(found.items()))


def find(target: str, env: Environment) -> Path | None:
    """The recipe file that a name or a path means, if it means one."""
    if target.lower().endswith(".toml"):
        return Path(target).expanduser()
    return known(env).get(canonicalize_name(target)) if _NAME.fullmatch(target) else None


def unknown(name: str, env: Environment) -> InputError:
    """The error for a name that is no recipe."""
    message = f"'{name}' is not a recipe, a file, a folder or a URL."
    fix = f"{near_miss(name, known(env))} `buildkit recipes` lists the recipes."
    return InputError("unknown-recipe", message, f"{fix} For a project on the package index, write NAME==VERSION.")


def load(path: Path) -> Recipe:
    """Read and check a recipe file, and make its source's path absolute."""
    recipe = RECIPE.read(path)
    check(recipe, path)
    if recipe.source.path:
        folder = path.resolve().parent / Path(recipe.source.path).expanduser()
        return replace(recipe, source=replace(recipe.source, path=str(folder)))
    return recipe


def check(recipe: Recipe, where: object) -> None:
    """Refuse a recipe whose values are wrong in a way that their types do not show."""
    error = schema.Reader(where, "recipe").error

    def each(key: str, values: Iterable[str], valid: Callable[[str], object], what: str) -> None:
        for value in values:
            try:
                if valid(value) in (None, False):
                    raise ValueError(value)
            except ValueError:
                raise error(key, f"holds {value!r}, which is not {what}") from None

    def modules(key: str, names: Iterable[str]) -> None:
        each(key, names, lambda name: all(part.isidentifier() for part in name.split(".")), "a module name")

    def inside(key: str, paths: Iterable[str]) -> None:
        def stays(path: str) -> bool:
            return bool(path) and not PureWindowsPath(path).anchor and ".." not in PureWindowsPath(path).parts

        each(key, paths, stays, "a path inside the source")

    each("name", [recipe.name], _NAME.fullmatch, "a name of letters, digits, dots and dashes")
    source = recipe.source
    if sum(map(bool, (source.git or source.archive, source.sdist, source.path))) != 1:
        raise error("source", "needs one origin", "Give git (archive may back it up), archive, sdist or path.")
    each("source.sha256", filter(None, [source.sha256]), re.compile(r"[0-9a-fA-F]{64}").fullmatch, "a SHA-256")
    inside("source.submodules", source.submodules)
    inside("source.subdirectory", filter(None, [source.subdirectory]))
    if not recipe.modes:
        raise error("modes", "is empty", "Add [modes.full], [modes.cpp] or [modes.python].")
    if recipe.fallback and (recipe.fallback not in recipe.modes or recipe.fallback is recipe.best_mode):
        raise error("fallback", "must name a lesser mode of this recipe", f"Add [modes.{recipe.fallback}].")
    if recipe.fallback and not recipe.modes[recipe.fallback].loses:
        raise error(f"modes.{recipe.fallback}.loses", "is missing", "Say what users lose with the fallback.")
    if Mode.PYTHON in recipe.modes and recipe.modes[Mode.PYTHON].modules:
        raise error("modes.python.modules", "names compiled modules", "List Python modules under `imports`.")
    if not 0 < recipe.unit_memory_gb < 1024:
        raise error("unit_memory_gb", "must be between 0 and 1024")
    if recipe.unit_seconds is not None and recipe.unit_seconds <= 0:
        raise error("unit_seconds", "must be above 0")
    for pattern in filter(None, [recipe.prebuilt]):
        fields = ", ".join(f"{{{name}}}" for name in FIELDS)
        each("prebuilt", [pattern], is_pattern, f"an address in which only these stand in braces: {fields}")
    modules("imports", recipe.imports)
    each("variables", recipe.variables, re.compile(r"\w+\*?").fullmatch, "a variable's name, or its start and a *")
    for key in ("min_cuda", "min_arch"):
        each(key, filter(None, [getattr(recipe, key)]), _MINIMUM.fullmatch, "like '8.0'")
    for key in ("requires", "build_requires"):
        each(key, getattr(recipe, key), Requirement, "a requirement")
    for mode, build in recipe.modes.items():
        modules(f"modes.{mode}.modules", build.modules)
        each(f"modes.{mode}.env", build.env, str.isidentifier, "a variable's name")
    ranged: dict[str, Sequence[Revision | Patch | Limit]] = {"revisions": recipe.revisions, "patches": recipe.patches}
    ranged |= {f"revisions[{at}].limits": revision.limits for at, revision in enumerate(recipe.revisions)}
    for key, rules in ranged.items():
        for at, rule in enumerate(rules):
            each(f"{key}[{at}].torch", [rule.torch], SpecifierSet, "a version range such as '>=2.1,<2.6'")
            each(f"{key}[{at}].python", [rule.python], SpecifierSet, "a version range such as '>=3.10'")
    inside("patches.file", [patch.file for patch in recipe.patches])
    each("patches.find", [patch.find for patch in recipe.patches], bool, "text to find")

    def among(key: str, names: Iterable[str], what: str, known: Collection[str]) -> None:
        for name in sorted(set(names).difference(known)):
            raise error(key, f"names no {what} '{name}'", near_miss(name, known))

    parts = {f"features.{name}": part for name, part in recipe.features.items()}
    for at, revision in enumerate(recipe.revisions):
        marks = (*revision.marks, *filter(None, (limit.mark for limit in revision.limits)))
        inside(f"revisions[{at}].marks", [mark.partition(": ")[0] for mark in marks])
        among(f"revisions[{at}].features", revision.features, "feature", recipe.features)
        parts |= {f"revisions[{at}].features.{name}": in_revision(recipe, name, revision) for name in revision.features}
    for key, part in parts.items():
        modules(f"{key}.modules", part.modules + part.imports)
        each(f"{key}.env", part.env, str.isidentifier, "a variable's name")
        inside(f"{key}.submodules", part.submodules)
        each(f"{key}.requires", part.requires, Requirement, "a requirement")
        each(f"{key}.torch", [part.torch], SpecifierSet, "a version range such as '>=2.4'")
        for limit in ("min_cuda", "min_cudnn", "min_arch"):
            each(f"{key}.{limit}", filter(None, [getattr(part, limit)]), _MINIMUM.fullmatch, "like '8.0'")
        among(f"{key}.revisions", part.revisions, "revision", [revision.name for revision in recipe.revisions])
        among(f"{key}.companions", part.companions, "feature", recipe.features)


def to_toml(recipe: Recipe) -> str:
    """A recipe as the text of its file, with secrets masked."""
    import tomli_w

    return mask(tomli_w.dumps(recipe_document(recipe)))
