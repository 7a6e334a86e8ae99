"""What one build is asked for."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from buildkit.base.errors import BuildkitError
from buildkit.model.facts import Python
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.record import Prebuilt, Record, Status
from buildkit.model.requirements import Request
from buildkit.model.source import is_url, short_name
from buildkit.model.stored.manifest import Extension
from buildkit.source.recipes.projects import FoundProject
from buildkit.source.targets import parse_target
from buildkit.source.wheel_metadata import project_name

if TYPE_CHECKING:
    from buildkit.workflows.build.ahead import Ahead


@dataclass(frozen=True)
class BuildRequest:
    """One target, as the user asked for it."""

    target: str
    options: Options
    recipe: Recipe | None = None  # in place of the target's, as a replay has
    pins: tuple[str, ...] = ()  # exact build dependencies
    found: FoundProject | None = None  # where the target has been looked into already
    needs: tuple[str, ...] = ()  # the projects that were to be built before it, and that it requires
    after: tuple[str, ...] = ()  # those, and the ones that it only imports
    beside: tuple[Path, ...] = ()  # their wheels, where they were not installed
    built_before: frozenset[str] = frozenset()  # the projects that this command has built or planned
    coming: frozenset[str] = frozenset()  # those of them that it has only planned to install
    prebuilt: Prebuilt | None = None  # the very wheel to take, as a replay has
    variables: dict[str, str] = field(default_factory=dict)  # in place of the user's, for `rebuild` and `sync`
    entry: Extension | None = None  # of the buildkit.toml that asks for it
    refusal: BuildkitError | None = None  # that was found before its turn
    needs_toolchain: bool = False  # even if a cached wheel could do without, as for a bundle
    ahead: "Ahead | None" = None  # which may compile it before its turn
    python: Python | None = None  # the target, where it has just been probed
    shared: Request = field(default_factory=Request)  # what the rest of the command asks of the dependencies

    @property
    def label(self) -> str:
        """What the project is called before its build has begun."""
        place = parse_target(self.target)
        if self.found and self.found.name:
            return self.found.name
        if place.is_wheel:
            return project_name(Path(short_name(self.target)))
        if self.found and not (is_url(place.place) or place.versions):
            return os.path.normpath(os.path.join(os.path.abspath(place.place), place.subdirectory or ""))
        return self.target

    def following(self, earlier: Sequence[Record]) -> "BuildRequest":
        """With what it has to know of these builds or plans of the same command."""
        wheels = (each.wheel.path for each in earlier if each.wheel and not each.installed)
        names = {_distribution(each): each for each in earlier}
        coming = (name for name, each in names.items() if each.status is Status.PLANNED and each.options.install)
        beside = tuple(each for each in wheels if project_name(each) in self.after)
        return replace(self, beside=beside, built_before=frozenset(names), coming=frozenset(coming))


def _distribution(record: Record) -> str:
    if record.wheel:
        return project_name(record.wheel.path)
    return canonicalize_name(record.recipe.distribution or record.name if record.recipe else record.name)
