"""A source that has no recipe: fetching it, finding its projects, and giving each a recipe."""

import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, InputError, Notice, SourceError, as_error
from buildkit.base.events import Journal
from buildkit.base.secrets import mask, without_login
from buildkit.model.options import Options
from buildkit.model.recipe import Location, Recipe
from buildkit.model.source import Kind, Origin, is_url, short_name
from buildkit.source import tree
from buildkit.source.fetcher import Fetcher, SourceRequest, plain_folder
from buildkit.source.gitignore import IgnoreRules
from buildkit.source.layout import narrow_checkout
from buildkit.source.project import stated_name, stated_requirements
from buildkit.source.recipes import catalogue
from buildkit.source.recipes.draft import draft
from buildkit.source.repository import Project, Repository, empty_submodules_notice
from buildkit.source.snapshot import Source
from buildkit.source.targets import Target, parse_target
from buildkit.source.tree import ALL_SUBMODULES
from buildkit.target.interpreter import find_interpreter, probe_python

Drafted = tuple[Recipe, Source]


@dataclass(frozen=True)
class FoundProject:
    """One project of a source, or why the source has none."""

    target: str  # which names this project alone
    said: Journal  # while it was looked for
    error: BuildkitError | None = None
    drafted: Callable[[Context], Drafted] | None = None  # a user's folder is read only as its build begins
    identity: str | None = None  # the same however it was reached
    name: str | None = None
    requires: frozenset[str] = frozenset()
    imports: frozenset[str] = frozenset()
    provides: frozenset[str] = frozenset()
    links_torch: bool = False
    requirements: tuple[str, ...] = ()  # as far as they can be read without a build

    def fetch(self, context: Context) -> Drafted:
        """Its known or drafted recipe and its source. What was said so far goes into this context's journal."""
        context.journal.adopt(self.said)
        if self.error:
            raise self.error
        assert self.drafted
        return self.drafted(context)


def projects_of(
    target: Target, options: Options, context: Context, *, with_modules: bool = False
) -> list[FoundProject]:
    """The projects that a build of the target takes, the root last. A failure is kept for the build's record."""
    heard = Journal(lambda event: None if isinstance(event, Notice) else context.journal.emit(event), io.BytesIO())
    try:
        found = _Search(target, options, replace(context, journal=heard), with_modules).run()
    except (BuildkitError, OSError, KeyboardInterrupt) as error:
        return [FoundProject(str(target), heard, as_error(error))]
    places = [parse_target(each.target).subdirectory for each in found]
    if places != [target.subdirectory or "."]:
        listed = [
            f"{each.name or 'a project'} ({'at the top' if place == '.' else place})"
            for each, place in zip(found, places, strict=True)
        ]
        context.journal.emit(Notice("projects-found", mask(f"Found in {target}: {', '.join(listed)}.")))
    return found if len(found) > 1 else [replace(found[0], target=str(target))]


def only_project(target: str, options: Options, context: Context, *, with_modules: bool = False) -> FoundProject:
    """For a command that takes one project. Of several, that is the root if it compiles."""
    *others, last = projects_of(
        parse_target(target), options, replace(context, journal=Journal()), with_modules=with_modules
    )
    if others and not (last.links_torch and parse_target(last.target).subdirectory == "."):
        listed = "\n".join(each.target for each in (*others, last))
        raise SourceError("source-ambiguous", mask(f"{target} holds several projects."), mask(f"Name one:\n{listed}"))
    return last


@dataclass(frozen=True)
class _Search:
    """One look at one source."""

    target: Target
    options: Options
    context: Context
    with_modules: bool

    def run(self) -> list[FoundProject]:
        if self.options.source:
            message = f"{mask(str(self.target))} is a source already, so --source has no use."
            raise InputError("bad-arguments", message, "Leave one out.")
        folder = plain_folder(self.target.place)
        if folder and not (self.target.versions or self._ref):
            top = folder.resolve()
            return [
                self._found(top, each, str(each.folder), partial(self._from_folder, each.folder.relative_to(top)))
                for each in self._projects(top, is_users=True)
            ]
        with self.context.journal.stage("source"):
            source = self._fetch(self.target.subdirectory or ".", self.context)
            top = source.snapshot.tree
            return [self._from_snapshot(source, top, each) for each in self._projects(top, is_users=False)]

    @property
    def _ref(self) -> str | None:
        return self.options.ref or self.target.ref

    def _fetch(self, subdirectory: str, context: Context) -> Source:
        target, executable = self.target, find_interpreter(self.options.python, context.env)
        if not target.versions:
            location = Location(subdirectory=subdirectory)
            wanted = SourceRequest(target.place, location, target.place, self._ref, bool(self._ref), (ALL_SUBMODULES,))
            return Fetcher(context).fetch(wanted)
        wanted = SourceRequest(
            target.place,
            Location(sdist=target.place, subdirectory=target.subdirectory),
            ref=self._ref or target.release or target.versions,
        )
        return Fetcher(context, probe_python(executable, context.env)).fetch(wanted)

    def _projects(self, top: Path, *, is_users: bool) -> list[Project]:
        target = self.target
        folder = tree.subfolder(top, target.subdirectory or ".", mask(target.place))
        is_known = canonicalize_name(stated_name(folder) or "") in catalogue.known(self.context.env)
        rules = IgnoreRules(folder, self.context.env) if is_users else None
        checkout = narrow_checkout(top) if is_users else None
        empty = None if target.versions else empty_submodules_notice(checkout or top)
        repository = Repository(folder, target, self.context, rules, empty)
        projects = repository.projects(root_alone=is_known or bool(target.subdirectory))
        named = [each for each in projects if each.name == canonicalize_name(target.name or "")]
        if target.name and not named and all(each.name for each in projects):
            message = f"{mask(target.place)} has no project named {target.name}. What it has is built."
            self.context.journal.warn(Notice("name-differs", message))
        return named if named and named[0].folder != folder else projects

    def _found(self, top: Path, project: Project, identity: str, drafted: Callable[[Context], Drafted]) -> FoundProject:
        place = project.folder.relative_to(top).as_posix()
        return FoundProject(
            target=str(replace(self.target, subdirectory=place)),
            said=self.context.journal,
            drafted=drafted,
            identity=identity,
            name=project.name,
            requires=project.requires,
            imports=project.imports,
            provides=project.provides,
            links_torch=project.compiles and project.uses_torch,
            requirements=tuple(stated_requirements(project.folder)),
        )

    def _from_folder(self, place: Path, context: Context) -> Drafted:
        source = self._fetch(place.as_posix(), context)
        return self._recipe(source), source

    def _from_snapshot(self, whole: Source, top: Path, project: Project) -> FoundProject:
        place = project.folder.relative_to(top).as_posix()
        source = replace(whole, origin=replace(whole.origin, subdirectory=None if place == "." else place))
        recipe = self._recipe(source)
        return self._found(top, project, str(source.origin), lambda _: (recipe, source))

    def _recipe(self, source: Source) -> Recipe:
        origin = source.origin
        name = short_name(origin.subdirectory or origin.location)
        recipe = draft(source.project, _location(origin), name, with_modules=self.with_modules)
        known = None if self.with_modules else catalogue.known(self.context.env).get(canonicalize_name(recipe.name))
        return catalogue.load(known) if known else recipe


def _location(origin: Origin) -> Location:
    place = without_login(origin.location)
    if origin.kind is Kind.GIT:
        location = Location(git=place, ref=origin.commit, submodules=(ALL_SUBMODULES,))
    elif origin.kind is Kind.SDIST:
        location = Location(sdist=place, ref=origin.ref, sha256=origin.sha256)
    else:
        location = Location(archive=place, sha256=origin.sha256) if is_url(place) else Location(path=origin.location)
    return replace(location, subdirectory=origin.subdirectory)
