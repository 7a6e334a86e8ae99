"""A planned build, whose wheel would serve a request, and the wheel that a candidate obtains for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError
from buildkit.model.compilation import Compilation
from buildkit.model.record import Wheel
from buildkit.model.source import Origin
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import CacheEntry
from buildkit.report.records.compare import between
from buildkit.source import wheel_metadata
from buildkit.source.snapshot import Source
from buildkit.target.packages import Package
from buildkit.wheels import installed, keys
from buildkit.wheels.cache import WheelCache, shared_address

if TYPE_CHECKING:
    from buildkit.workflows.build.candidates import Candidate

BAD_WHEEL = ("import-failed", "installed-without-extensions", "silent-cpu-only-build", "wheel-invalid")
UNPROVEN = "not all that it was built from is known"
NOT_INSTALLED = "it is not installed by buildkit, or its files or dependencies have changed."


@dataclass(frozen=True, eq=False)
class PlannedBuild:
    """What is to be built, and the parts of its key. Each subclass is one answer to who compiles it."""

    target: str
    spec: BuildSpec
    context: Context
    inputs: dict[str, str] = field(default_factory=dict)
    source: Source | None = None

    @property
    def origin(self) -> Origin | None:
        return self.source.origin if self.source else None

    @cached_property
    def cache(self) -> WheelCache:
        shared = shared_address(self.spec.options, self.context)
        return WheelCache(self.inputs, self.spec.recipe, self.context.lasting_scratch(), self.context, shared)

    @cached_property
    def local_entry(self) -> CacheEntry | None:
        """The entry with its key in this home's cache, which may be stale."""
        return self.cache.find_local()

    def look_again(self) -> None:
        """Forget what the cache was seen to hold: another process may have added the wheel since."""
        for name in ("local_entry", "confirmed_entry"):
            vars(self).pop(name, None)

    @cached_property
    def confirmed_entry(self) -> CacheEntry | str:
        """That entry if its wheel is what this build would give now, or else why not."""
        return self.confirm(self.local_entry) if self.local_entry else UNPROVEN

    @property
    def distribution(self) -> str:
        """What pip calls it. Only a wheel says that for certain."""
        if self.local_entry:
            return wheel_metadata.project_name(Path(self.local_entry.name))
        return self.spec.recipe.distribution or self.spec.recipe.name

    def requirements(self, *, may_run_setup: bool = False) -> list[str]:
        """What its wheel requires, as far as that is known before the wheel is obtained."""
        if self.local_entry:
            return wheel_metadata.requires(self.cache.path(self.local_entry))
        return list(self.spec.porting.requires)

    def confirm(self, entry: CacheEntry, *, may_run_setup: bool = True) -> CacheEntry | str:
        """An entry, with its evidence brought up to date, if its wheel is what this build would give. Else why not."""
        return entry

    def why_not(self, package: Package) -> str | None:
        """Why an installed package is not this build's. With no evidence in the cache, its key is all there is."""
        if not (provenance := installed.provenance_of(package)):
            return NOT_INSTALLED
        is_cached_one = self.local_entry and self.local_entry.provenance == provenance
        if not is_cached_one and provenance.key != self.cache.key(provenance.reads):
            now = self.inputs | keys.read_values(provenance.reads, self.spec.recipe, self.context.env)
            drift = between(provenance.inputs, now)
            return "; ".join(f"{each.name} is {each.a or '(none)'}, not {each.b or '(none)'}" for each in drift)
        verdict = self.confirmed_entry
        if verdict == UNPROVEN:
            return None
        if not is_cached_one:
            return "another wheel has been built since."
        return verdict if isinstance(verdict, str) else None

    def announce(self) -> None:
        """Say what a user should know before its wheel is looked for."""

    def accept(self, wheel: ObtainedWheel) -> None:
        """Do what is due once its wheel is verified."""

    def after_failure(self, error: BuildkitError) -> Iterator[Candidate]:
        """What to try in its place, before the next build's candidates. A failure that ends the build is raised."""
        raise error


@dataclass(frozen=True)
class ObtainedWheel:
    """A wheel that is not verified yet."""

    build: PlannedBuild
    file: Wheel
    entry: CacheEntry | None  # a file of the user's has none
    is_cached: bool = False
    package: Package | None = None  # where the target has this very wheel already


@dataclass(frozen=True)
class Obtained:
    """A candidate's wheel or its compile error, and how that compile went."""

    wheel: ObtainedWheel | BuildkitError
    variables: dict[str, str] = field(default_factory=dict)  # those that buildkit set
    tools: tuple[str, ...] = ()
    compilation: Compilation = field(default_factory=Compilation)
    kept: Path | None = None  # the build folder, for --keep
    warnings: tuple[str, ...] = ()  # of the compilers

    def wheel_or_raise(self) -> ObtainedWheel:
        if isinstance(self.wheel, BuildkitError):
            raise self.wheel
        return self.wheel
