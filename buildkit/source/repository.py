"""The projects in a repository: which folders are any, and which of those a build takes."""

import itertools
import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import Notice, SourceError
from buildkit.base.secrets import mask
from buildkit.base.text import command_line
from buildkit.source import layout, project, tree
from buildkit.source.gitignore import IgnoreRules
from buildkit.source.targets import Target
from buildkit.target.packages import name_in

ASIDE = re.compile(r"(?i)(unit_?)?tests?(ing)?|docs?|examples?|samples?|bench(marks?)?|demos?|tutorials?|templates?")
_VENDORED = re.compile(r"(?i)(third|3rd)[_-]?party|extern(als?)?|vendor(ed)?|deps|dependencies|submodules")
_NEAR = 100  # folders
_LOADS = re.compile(
    r"cpp_extension\.load(_inline)?\s*\(|cpp_extension\s+import\s+(\([^)]*|[^\n(]*)\bload(_inline)?\b"
    r"|import torch\.utils\.cpp_extension as (\w+)[\s\S]*\b\4\.load"
)


@dataclass(frozen=True)
class Project:
    """A folder that can be built, as far as its files show without being run."""

    folder: Path
    name: str | None
    compiles: bool
    uses_torch: bool
    requires: frozenset[str]  # canonical names
    imports: frozenset[str]  # of its setup.py, likewise
    provides: frozenset[str] = frozenset()  # its top-level packages, likewise

    @classmethod
    def read(cls, folder: Path) -> "Project":
        script, name = project.setup_script(folder), project.stated_name(folder)
        stated = project.stated_requirements(folder) + project.listed_requirements(folder)
        imported = re.findall(r"(?m)^\s*(?:import|from) (\w+)", script)
        uses_torch = "torch" in (script + files.read_or_empty(folder / "pyproject.toml")).lower()
        return cls(
            folder,
            canonicalize_name(name) if name else None,
            project.compiles(folder),
            uses_torch or project.cmake_links_torch(folder),
            frozenset(map(name_in, stated)),
            frozenset(map(canonicalize_name, imported)),
        )

    @property
    def needs_torch_to_build(self) -> bool:
        """Whether pip's isolated build of it would fail for want of torch, or would fetch another."""
        script = project.setup_script(self.folder)
        asked = map(name_in, project.read_backend(self.folder).requires)
        is_imported = "torch" in self.imports or "cpp_extension" in script
        return is_imported or "torch" in asked or project.cmake_links_torch(self.folder)

    def with_packages(self) -> "Project":
        """With its packages, and what those import as soon as they are loaded."""
        folders = [path.parent for each in ("", "src/") for path in self.folder.glob(f"{each}*/__init__.py")]
        texts = (files.read_or_empty(path) for each in folders for path in each.rglob("*.py"))
        imported = {name for text in texts for name in re.findall(r"(?m)^(?:import|from) (\w+)", text)}
        provides = frozenset(canonicalize_name(each.name) for each in folders if not ASIDE.fullmatch(each.name))
        return replace(self, imports=self.imports.union(map(canonicalize_name, imported)) - provides, provides=provides)


def empty_submodules_notice(top: Path) -> Notice | None:
    """The warning for a source that lacks a submodule."""
    if not (empty := tree.empty_submodules(top)):
        return None
    message = f"These submodules are empty, so nothing in them is built or included: {', '.join(empty)}."
    return Notice(
        "submodules-missing", message, "Build from git, or in a clone run:  git submodule update --init --recursive"
    )


class Repository:
    """A target's folder and all below it. `rules` say what git ignores there, and `empty` its empty submodules."""

    def __init__(
        self, top: Path, target: Target, context: Context, rules: IgnoreRules | None, empty: Notice | None
    ) -> None:
        self._top, self._target, self._name, self._empty = top, target, mask(str(target)), empty
        self._journal = context.journal
        self._ignored: list[Path] = []
        self._folders = dict(layout.walk(top, rules, self._ignored, context.home))

    def projects(self, *, root_alone: bool = False) -> list[Project]:
        """Those that compile something, what they require of the others, and last the root if it is a package."""
        marked = [folder for folder, names in self._folders.items() if not set(project.PROJECT_FILES).isdisjoint(names)]
        packages = [folder for folder in marked if project.is_package(folder)]
        if self._top in marked and (root_alone or (self._top / "PKG-INFO").exists()):  # an sdist is one project
            packages = [self._top]
        found = [Project.read(each) for each in [each for each in packages if not self._is_aside(each)] or packages]
        own = [each for each in found if each.uses_torch or not self._is_vendored(each.folder)] or found
        chosen = [each for each in own if each.compiles and not _is_part_of_another(each, found)]
        root = _root_of(own, alone=not chosen)
        chosen = [each for each in chosen if each is not root]
        chosen += filter(None, [root])
        for each in chosen:  # pip would look for these on the package index
            chosen += [other for other in found if other.name in each.requires and other not in chosen]
        if not chosen and self._top in marked and not (found or project.only_configures_tools(self._top)):
            chosen = [Project.read(self._top)]  # if anything is wrong with it, its own build says what
        if not chosen:
            raise self._nothing_to_build(found)
        self._warn_of_unbuilt(chosen, marked, is_chosen_by_user=root_alone and len(marked) > 1)
        return [each.with_packages() for each in self._distinct(chosen, root)]

    def _place(self, folder: Path) -> str:
        return folder.relative_to(self._top).as_posix()

    def _is_aside(self, folder: Path) -> bool:
        return any(map(ASIDE.fullmatch, folder.relative_to(self._top).parts))

    def _is_vendored(self, folder: Path) -> bool:
        return any(map(_VENDORED.fullmatch, folder.relative_to(self._top).parts[:-1]))

    def _distinct(self, chosen: list[Project], root: Project | None) -> list[Project]:
        """Two projects of one name would replace each other. A root that compiles is the one that is meant."""
        copies = [each for each in chosen if root and root.compiles and each is not root and each.name == root.name]
        copies = [each for each in copies if each.name]
        for each in copies:
            message = f"{self._place(each.folder)} has the name of the project at the top, so it is not built."
            self._journal.warn(Notice("project-skipped", message, self._choosing(each.folder)))
        chosen = [each for each in chosen if each not in copies]
        for name in filter(None, (each.name for each in chosen)):
            if len(same := [each for each in chosen if each.name == name]) > 1:
                places = ", ".join(self._place(each.folder) for each in same)
                message = f"{self._name} holds several projects that are named {name}: {places}."
                raise SourceError("source-ambiguous", message, self._choosing(same[0].folder))
        return chosen

    def _choosing(self, folder: Path) -> str:
        place = posixpath.normpath(posixpath.join(self._target.subdirectory or "", self._place(folder)))
        alone = replace(self._target, subdirectory=place, name=None)
        return mask(f"To build one, name its folder:  {command_line(['buildkit', 'build', alone])}")

    def _nothing_to_build(self, found: list[Project]) -> SourceError:
        if found:
            places = ", ".join(self._place(each.folder) for each in found[:8])
            message = f"{self._name} holds several projects, and none compiles anything: {places}."
            return SourceError("source-ambiguous", message, self._choosing(found[0].folder))
        said = f"{self._name} has no setup.py or pyproject.toml that builds anything."
        fix = "Check that it is the project's source, not a wheel or a part of it."
        if not files.entries(self._top):
            said, fix = f"{self._name} is empty.", "If it is a submodule:  git submodule update --init --recursive"
        why = self.run_time_builder() or self._empty
        return SourceError("source-not-a-project", f"{said} {why.message}" if why else said, why.fix if why else fix)

    def _warn_of_unbuilt(self, chosen: list[Project], marked: list[Path], *, is_chosen_by_user: bool) -> None:
        """Whatever could be compiled and is not must never come as a surprise."""
        left_out = self._left_out(chosen, marked)
        notices = [left_out, self._empty]
        if not (is_chosen_by_user or any(each.compiles for each in chosen)):
            notices.append(self.run_time_builder() or (None if any(notices) else self._stray_kernel()))
        for notice in filter(None, notices):
            self._journal.warn(notice)

    def _files(self, suffix: str) -> list[Path]:
        own = ((folder, names) for folder, names in self._folders.items() if not self._is_aside(folder))
        return [folder / name for folder, names in own for name in names if name.endswith(suffix)]

    def run_time_builder(self) -> Notice | None:
        """The notice for code that compiles as it runs, if there is any."""
        if not (path := next((each for each in self._files(".py") if _LOADS.search(files.read_or_empty(each))), None)):
            return None
        script = "train.py" if (self._top / "train.py").exists() else "YOUR_SCRIPT.py"
        fix = (
            f"Start your program with the right toolchain:  {command_line(['buildkit', 'run', '--', 'python', script])}"
        )
        return Notice("compiles-at-run-time", f"It compiles at run time, in {self._place(path)}.", fix)

    def _left_out(self, chosen: list[Project], marked: list[Path]) -> Notice | None:
        """The projects that compile and are not built. Of what git ignores, only the first folders are looked into."""
        near = (pair for top in self._ignored for pair in itertools.islice(layout.walk(top), _NEAR))
        ignored = [folder for folder, names in near if not set(project.PROJECT_FILES).isdisjoint(names)]
        others = (each for each in (*marked, *ignored) if all(each != built.folder for built in chosen))
        if not (skipped := [each for each in others if project.compiles(each) and project.is_package(each)]):
            return None
        message = f"These projects compile something too, and are not built: {', '.join(map(self._place, skipped))}."
        return Notice("project-skipped", message, self._choosing(skipped[0]))

    def _stray_kernel(self) -> Notice | None:
        kernel = next(iter(self._files(".cu")), None)
        fix = "See the project's own instructions. `buildkit run -- COMMAND` gives a command the right toolchain."
        said = f"No setup.py was found to compile {self._place(kernel)}." if kernel else ""
        return Notice("nothing-compiled", said, fix) if said else None


def _root_of(found: list[Project], *, alone: bool) -> Project | None:
    """The one that holds all the others. Where nothing compiles, it is enough to be nearest the top."""
    if not found:
        return None
    first, *others = found
    is_nearest = alone and all(len(each.folder.parts) > len(first.folder.parts) for each in others)
    return first if is_nearest or all(first.folder in each.folder.parents for each in others) else None


def _is_part_of_another(inner: Project, found: list[Project]) -> bool:
    """Whether it is a library that another project takes sources or headers from, and not one to install."""
    around = [each for each in found if each.compiles and each.folder in inner.folder.parents]
    for outer in (each for each in around if inner.name not in each.requires):
        parts = inner.folder.relative_to(outer.folder).parts
        script = project.setup_script(outer.folder) + files.read_or_empty(outer.folder / "CMakeLists.txt")
        vendored = [at for at, part in enumerate(parts[:-1]) if _VENDORED.fullmatch(part)]
        if vendored and (not inner.uses_torch or re.search(rf"""["'/]{re.escape(parts[vendored[0] + 1])}\b""", script)):
            return True
    return False
