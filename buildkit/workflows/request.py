"""What one build is asked for."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.fetch.recipes.projects import FoundProject
from buildkit.fetch.targets import parse_target
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.record import Prebuilt, Record
from buildkit.model.source import is_url, short_name
from buildkit.wheels.wheel import project_name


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
    prebuilt: Prebuilt | None = None  # the very wheel to take, as a replay has
    variables: tuple[tuple[str, str], ...] = ()  # for where the user has not set them, as a rebuild has
    needs_toolchain: bool = False  # even if a cached wheel could do without, as for a bundle

    @property
    def label(self) -> str:
        """What the project is called before its build has begun."""
        place = parse_target(self.target)
        folder = os.path.join(os.path.abspath(place.place), place.subdirectory or "")
        name = os.path.normpath(folder) if self.found and not (is_url(place.place) or place.versions) else self.target
        return (self.found and self.found.name) or (project_name(Path(short_name(name))) if place.is_wheel else name)

    def following(self, earlier: Iterable[Record]) -> "BuildRequest":
        """With the wheels that it needs of these builds of the same command."""
        wheels = (each.wheel.path for each in earlier if each.wheel and not each.installed)
        return replace(self, beside=tuple(each for each in wheels if project_name(each) in self.after))
