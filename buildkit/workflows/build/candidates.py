"""A candidate is one way to get a planned build's wheel. Those here need no compile and no download."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from packaging.utils import canonicalize_name

from buildkit.base.errors import BuildkitError
from buildkit.base.events import Waiting
from buildkit.model.record import Wheel
from buildkit.model.stored.cache_entry import CacheEntry
from buildkit.target import packages
from buildkit.target.packages import Package
from buildkit.wheels import installed, keys
from buildkit.wheels.direct_url import checkout_of
from buildkit.workflows.build import in_place
from buildkit.workflows.build.planned import BAD_WHEEL, NOT_INSTALLED, Obtained, ObtainedWheel, PlannedBuild


@dataclass(frozen=True)
class Preview:
    """What a plan can say of a candidate's wheel."""

    inputs: dict[str, str]
    wheel: Wheel | None = None


@dataclass(frozen=True)
class Candidate:
    """The interface of them all. This one is a compile whose source a plan has not read."""

    name: ClassVar[str] = "compile"
    build: PlannedBuild

    def peek(self) -> Preview | None:
        """For a plan: whether it is at hand, as far as that shows with no download and without running setup.py."""
        return Preview(self.build.inputs)

    @contextmanager
    def begin(self) -> Iterator[None]:
        """Be the only process that is after this build's wheel, so that two never compile the same."""
        context = self.build.context
        waiting = Waiting("waiting for another buildkit, which is making the same wheel")
        self.build.announce()
        with context.home.claim(
            keys.key_of(self.build.inputs or {"": self.build.target}), lambda: context.journal.emit(waiting)
        ):
            if not self.build.local_entry:
                self.build.look_again()
            yield

    def obtain(self) -> Obtained | None:
        """Get the wheel. None means that it is not to be had in this way."""
        raise NotImplementedError

    def accept(self, wheel: ObtainedWheel) -> None:
        """Make a verified wheel an entry of the caches."""
        if wheel.entry and self.build.spec.options.cache:
            self.build.cache.publish(wheel.entry, share=not isinstance(self, (Installed, SharedCache)))
        self.build.accept(wheel)

    def after_failure(self, error: BuildkitError, later: Iterator[Candidate]) -> Iterator[Candidate]:
        """The candidates to go on with, or else the error is raised."""
        instead = self.build.after_failure(error)
        self.build.context.journal.start_attempt()
        return itertools.chain(instead, (each for each in later if each.build is not self.build))

    def _from_entry(self, entry: CacheEntry, package: Package | None = None) -> Obtained:
        file = Wheel(self.build.cache.path(entry), entry.sha256)
        return Obtained(ObtainedWheel(self.build, file, entry, is_cached=True, package=package))

    def _preview(self, entry: CacheEntry | None) -> Preview | None:
        if not entry or isinstance(self.build.confirm(entry, may_run_setup=False), str):
            return None
        return Preview(entry.provenance.inputs)


class Installed(Candidate):
    """What the target has already."""

    name = "installed"

    @property
    def package(self) -> Package | None:
        return packages.installed(self.build.spec.facts.python).get(canonicalize_name(self.build.distribution))

    def objection(self) -> str | None:
        """Why the target is not as this build would leave it. `sync --check` asks this too."""
        build, package = self.build, self.package
        if not package or not installed.is_whole(package, build.spec):
            return NOT_INSTALLED
        if build.spec.options.editable != bool(checkout_of(package)):
            return "it is not installed in place." if build.spec.options.editable else "it is installed in place."
        if why := build.why_not(package):
            return why
        return None if in_place.is_current(build, package) else "its checkout lacks what the build put there."

    def peek(self) -> Preview | None:
        entry, package = self.build.local_entry, self.package
        is_there = entry and package and installed.provenance_of(package) == entry.provenance
        return self._preview(entry) if is_there and self._may_serve else None

    def obtain(self) -> Obtained | None:
        if not self._may_serve or isinstance(entry := self.build.confirmed_entry, str) or self.objection():
            return None
        return self._from_entry(entry, self.package)

    @property
    def _may_serve(self) -> bool:
        options = self.build.spec.options
        return options.install and options.cache and not (options.force or options.keep)


class LocalCache(Candidate):
    """A wheel in this home's cache."""

    name = "cache"

    def peek(self) -> Preview | None:
        return self._preview(self.build.local_entry)

    def obtain(self) -> Obtained | None:
        if not isinstance(verdict := self.build.confirmed_entry, str):
            return self._from_entry(verdict)
        if self.build.local_entry:
            self.build.context.journal.note(f"the cached wheel is not used: {verdict}")
        return None


class SharedCache(Candidate):
    """A wheel in the team's cache."""

    name = "shared cache"

    def peek(self) -> Preview | None:
        return self._preview(self.build.cache.peek_shared())

    def obtain(self) -> Obtained | None:
        if not (entry := self.build.cache.find_shared()):
            return None
        if not isinstance(verdict := self.build.confirm(entry), str):
            return self._from_entry(verdict)
        self.build.context.journal.note(f"the cached wheel is not used: {verdict}")
        return None

    def after_failure(self, error: BuildkitError, later: Iterator[Candidate]) -> Iterator[Candidate]:
        if error.id not in BAD_WHEEL:
            raise error
        self.build.cache.distrust(error.message)
        self.build.context.journal.start_attempt()
        return later


@dataclass(frozen=True)
class Refused(Candidate):
    """The end of the candidates, where there can be no compile. Its build is as far as the planning got."""

    error: BuildkitError

    def peek(self) -> Preview | None:
        raise self.error

    @contextmanager
    def begin(self) -> Iterator[None]:
        yield

    def obtain(self) -> Obtained | None:
        raise self.error

    def after_failure(self, error: BuildkitError, later: Iterator[Candidate]) -> Iterator[Candidate]:
        raise error


def already_made(build: PlannedBuild) -> list[Candidate]:
    """The candidates that find a build's wheel where an earlier run has left it."""
    if not build.spec.options.cache or build.spec.options.keep:  # which needs a build folder
        return [Installed(build)]
    return [Installed(build), LocalCache(build), SharedCache(build)]
