"""Reading the targets of a `setup`, before there is an environment. Nothing is run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base.context import Context
from buildkit.base.errors import InputError, SourceError
from buildkit.base.events import Journal
from buildkit.model.facts import Python
from buildkit.model.options import Mode, Options
from buildkit.model.recipe import Location, Recipe
from buildkit.model.stack import Wish
from buildkit.plan import features
from buildkit.port.limits import OwnCode
from buildkit.source import imports, layout, stated_stack, tree
from buildkit.source.checkout import ask_git, top_of
from buildkit.source.fetcher import Fetcher, SourceRequest, plain_folder
from buildkit.source.gitignore import IgnoreRules
from buildkit.source.ignored import CODE
from buildkit.source.imports import Import, Module
from buildkit.source.project import declared_modules
from buildkit.source.recipes import catalogue, lookup
from buildkit.source.recipes.draft import draft
from buildkit.source.repository import ASIDE, Project, Repository
from buildkit.source.snapshot import Source
from buildkit.source.targets import Target, parse_target
from buildkit.source.tree import ALL_SUBMODULES

_FIRST_DAY = "2017"  # an earlier time on a file is a packing tool's constant
_CONSTANT_DAYS = ("2020-02-02",)  # hatch's
_REQUIREMENTS = (
    "requirements.txt",
    "requirements/runtime.txt",
    "requirements/base.txt",
    "requirements/requirements.txt",
)
_REQUIREMENTS_ELSE = ("environment.y*ml", "*env*.y*ml", "*conda*.y*ml")


@dataclass(frozen=True)
class Code:
    """One target that is a source: a checkout, or an archive or a commit in a scratch folder."""

    target: str
    top: Path
    is_checkout: bool
    day: str
    day_origin: str
    projects: list[Project]
    modules: dict[str, Module]  # each Python file, by its path from the top
    native: list[Path]  # its C++ and CUDA files
    compiles_at_run_time: bool

    @property
    def requirements_file(self) -> Path | None:
        found = (
            path for each in (*_REQUIREMENTS, *_REQUIREMENTS_ELSE) for path in stated_stack.files_named(self.top, each)
        )
        return next(
            (each for each in found if each.suffix == ".txt" or "dependencies:" in stated_stack.text_of(each)), None
        )

    @cached_property
    def own_names(self) -> set[str]:
        """Old code puts its folders on the path, so any name in it may be imported as a top-level one."""
        declared = (name for each in self.projects for _, name in declared_modules(each.folder))
        return {part for name in (*self.modules, *declared) for part in name.split(".")}

    def outside_imports(self) -> Iterator[tuple[Module, Import]]:
        """What its code, apart from tests, examples and the like, is sure to import from elsewhere."""
        main = {
            name: each for name, each in self.modules.items() if not any(map(ASIDE.fullmatch, name.split(".")[:-1]))
        }
        packages = {name.partition(".")[0] for name in self.modules} | {
            part for each in self.projects for part in each.provides
        }
        for module, each in imports.from_outside(main, packages):
            beside = f"{module.name.rpartition('.')[0]}.{each.top}"
            if beside not in self.modules and (imports.distributions_for(each.top) or each.top not in self.own_names):
                yield module, each

    def recipes(self, context: Context) -> list[Recipe]:
        """The known or drafted recipe of each of its projects."""
        drafted = [draft(each.folder, Location(), each.folder.name) for each in self.projects]
        known = catalogue.known(context.env)
        return [
            catalogue.load(known[name]) if (name := canonicalize_name(each.name)) in known else each for each in drafted
        ]


def read(target: str, options: Options, python: Python, context: Context) -> Code | Recipe:
    """A target's recipe, or else its source."""
    parsed, source = parse_target(target), None
    if recipe := lookup.named_recipe(target, context.env):
        release = options.ref or parsed.release
        if options.source or not recipe.source.sdist or release in (None, recipe.source.ref):
            return recipe
        parsed = Target(recipe.source.sdist, versions=f"=={release}")  # of which the recipe does not know the torch
    if parsed.is_wheel:
        raise InputError(
            "bad-arguments", "`setup` needs a source or a recipe, and a wheel is built already.", "Use `build`."
        )
    if not (top := plain_folder(parsed.place) if not (parsed.versions or parsed.ref or options.ref) else None):
        source = _fetched(parsed, options, python, context)
        top = source.snapshot.tree
    rules = None if source else IgnoreRules(top, context.env)
    paths = [folder / name for folder, names in layout.walk(top, rules, home=context.home) for name in names]
    quiet = replace(context, journal=Journal())  # the build gives its warnings later
    repository = Repository(tree.subfolder(top, parsed.subdirectory or ".", parsed.place), parsed, quiet, rules, None)
    modules = {_name_of(path, top): path for path in paths if path.suffix == ".py"}
    try:
        projects = repository.projects(root_alone=bool(parsed.subdirectory))
    except SourceError as error:
        if error.id != "source-not-a-project" or not (modules or stated_stack.statements_in(top, [])):
            raise
        projects = []
    native = [each for each in paths if each.name.endswith(CODE)]
    day, origin = _day_of(top, source, [*modules.values(), *native], context)
    found = {name: Module(name, path) for name, path in modules.items()}
    return Code(target, top, not source, day, origin, projects, found, native, bool(repository.run_time_builder()))


def _fetched(target: Target, options: Options, python: Python, context: Context) -> Source:
    ref = options.ref or target.ref
    if target.versions:
        wanted = SourceRequest(target.place, Location(sdist=target.place), ref=ref or target.release or target.versions)
    else:
        wanted = SourceRequest(target.place, Location(), target.place, ref, bool(ref), (ALL_SUBMODULES,))
    return Fetcher(context, python).fetch(wanted)


def _name_of(path: Path, top: Path) -> str:
    return ".".join(path.relative_to(top).with_suffix("").parts).removesuffix(".__init__")


def _day_of(top: Path, source: Source | None, paths: list[Path], context: Context) -> tuple[str, str]:
    """The day of the last commit, or else of the files. A user may have edited a few in a folder."""
    committed = None
    if (
        source
        and source.origin.commit
        and (read_state := source.snapshot.repositories.get("."))
        and (state := read_state())
    ):
        committed = ask_git(state.objects.parent, context.env, "log", "-1", "--format=%ct", source.origin.commit)
    elif not source and top_of(top):
        committed = ask_git(top, context.env, "log", "-1", "--format=%ct", *([] if top_of(top) == top else ["--", "."]))
    today = date.today().isoformat()
    if committed and committed.strip().isdigit():
        return min(date.fromtimestamp(int(committed)).isoformat(), today), "the day of the last commit"
    days = sorted(date.fromtimestamp(each.lstat().st_mtime).isoformat() for each in paths)
    days = [each for each in days if _FIRST_DAY < each <= today and each not in _CONSTANT_DAYS]
    if not days:
        return today, "as the source has no date"
    return days[-1 if source else (len(days) - 1) * 9 // 10], "the day of the source's files"


def needed_recipes(found: list[Code | Recipe], context: Context) -> dict[str, tuple[Recipe, tuple[str, ...]]]:
    """The catalogue's recipes that the code imports, by name, with the features that its imports call for."""
    imported = {each.full for code in found if isinstance(code, Code) for _, each in code.outside_imports()}
    return {recipe.name: (recipe, wanted) for recipe, wanted in imports.recipe_for(imported, context.env).values()}


def wish_of(found: list[Code | Recipe], options: Options, context: Context) -> Wish:
    """All that these targets ask of a stack. With several sources, the latest day counts."""
    sources = [each for each in found if isinstance(each, Code)]
    recipes = needed_recipes(found, context)
    own = [recipe for each in sources for recipe in each.recipes(context)]
    for recipe in (each for each in (*found, *own) if isinstance(each, Recipe)):
        wanted = features.asked_for(recipe, options)[0] if len(found) == 1 and len(own) < 2 else ()
        recipes[recipe.name] = recipe, (*wanted, *recipes.get(recipe.name, (recipe, ()))[1])
    has_kernels = any(
        each.compiles_at_run_time and any(path.suffix == ".cu" for path in each.native) for each in sources
    )
    has_kernels |= any(
        each.compiles_at_run_time and re.search("cuda_sources", stated_stack.text_of(module.path)) is not None
        for each in sources
        for module in each.modules.values()
    )
    stated = [stated_stack.statements_in(each.top, [project.folder for project in each.projects]) for each in sources]
    code = [OwnCode(each.top, each.native, each.modules.values()) for each in sources if options.port]
    wish = Wish(
        tuple(one for some in (*stated, *(each.statements() for each in code)) for one in some),
        tuple(limit for each in code for limit in each.limits()),
        has_cuda_code=has_kernels or any(Mode.FULL in recipe.modes for recipe, _ in recipes.values()),
        recipes=tuple(recipes.values()),
    )
    if options.day:
        return replace(wish, day=options.day, day_origin="the day that you named")
    latest = max(sources, key=lambda each: each.day, default=None)
    return replace(wish, day=latest.day, day_origin=latest.day_origin) if latest else wish
