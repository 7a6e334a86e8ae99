"""From a plan and its source to a verified install, by the cheapest way: what is there, a cached wheel, or a build."""

from dataclasses import replace
from pathlib import Path

from buildkit.base.errors import InstallError, Notice
from buildkit.base.events import Waiting
from buildkit.model.stored.cache_entry import CacheEntry
from buildkit.report.records.recorder import Recorder
from buildkit.wheels import installed, keys, verify, wheel
from buildkit.wheels.cache import WheelCache, shared_address
from buildkit.wheels.direct_url import checkout_of
from buildkit.workflows.compiling import SourceBuild
from buildkit.workflows.in_place import InPlace
from buildkit.workflows.installing import BAD_WHEEL, Installation
from buildkit.workflows.prebuilt import PrebuiltWheel


class WheelSteps:
    """The second half of a build: look in the caches, compile, verify and install."""

    def __init__(self, build: SourceBuild | PrebuiltWheel, scratch: Path, recorder: Recorder) -> None:
        spec, context = build.spec, build.context
        self.build, self.spec, self.scratch, self.context, self.recorder = build, spec, scratch, context, recorder
        self.journal, self.options = context.journal, spec.options
        self._may_reuse = self.options.cache and not self.options.keep  # which needs a build folder
        shared = shared_address(self.options, context)
        self.cache = WheelCache(recorder.record.inputs, spec.recipe, scratch, context, shared)
        self._installation = Installation(spec, scratch, recorder, context)

    def run(self) -> CacheEntry:
        """The entry of the wheel, which is verified and, unless --no-install was given, installed."""
        waiting = Waiting("waiting for another buildkit, which is making the same wheel")
        with self.context.home.claim(self.cache.base, lambda: self.journal.emit(waiting)):
            return self._from_local_cache() or self._from_shared_cache() or self._from_source()

    def _from_local_cache(self) -> CacheEntry | None:
        entry = self._if_current(self.cache.find_local() if self._may_reuse else None)
        if entry and not self._is_installed(entry):
            self._verify_and_install(entry, cached=True, share=True)
        return entry

    def _if_current(self, entry: CacheEntry | None) -> CacheEntry | None:
        """The entry, if it is what a build would make now. An older release's bundle is taken at its word."""
        if not entry or (not entry.evidence and self._is_bundled() and not self.options.force):
            return entry
        if self.options.editable and entry.evidence and entry.evidence.homes is None:
            return None
        verdict = self.build.confirm(entry)
        if isinstance(verdict, str):
            self.journal.note(f"the cached wheel is not used: {verdict}")
            return None
        return verdict

    def _obtained(self, entry: CacheEntry, *, cached: bool) -> None:
        self.recorder.obtained(entry, self.cache.path(entry), cached=cached)
        if evidence := entry.evidence:
            self.recorder.read(
                keys.private_reads(evidence.reads, self.spec.recipe, self.context.env), evidence.ignored_inputs
            )

    def _is_bundled(self) -> bool:
        recipe_file = Path(self.recorder.record.target).expanduser().resolve()
        return recipe_file.is_relative_to((self.context.home.data / "bundled").resolve())

    def _is_installed(self, entry: CacheEntry) -> bool:
        if not self.options.install or self.options.force:
            return False
        found = installed.intact(wheel.project_name(Path(entry.name)), self.spec)
        in_place = self._in_place(entry)
        if not found or found[1] != entry.provenance:
            return False
        if not (in_place.is_current(found[0]) if in_place else not checkout_of(found[0])):
            return False
        self._obtained(entry, cached=True)
        self._installation.keep(found[0], in_place)
        self.cache.publish(entry, share=False)  # its evidence may be newer
        return True

    def _in_place(self, entry: CacheEntry) -> InPlace | None:
        if not (self.options.editable and isinstance(self.build, SourceBuild)):
            return None
        return InPlace.of(self.cache.path(entry), entry, self.build, self.recorder.record.target, self.scratch)

    def _from_shared_cache(self) -> CacheEntry | None:
        entry = self._if_current(None if self.options.keep else self.cache.find_shared())
        try:
            return entry and self._verify_and_install(entry, cached=True, share=False)
        except InstallError as error:
            if error.id not in BAD_WHEEL:
                raise
            self.cache.distrust(error.message)
            return None

    def _from_source(self) -> CacheEntry:
        try:
            return self._verify_and_install(self.build.make(self.cache, self.recorder), cached=False, share=True)
        except verify.MissingSymbol:  # a slim header can hide a template's definition, which shows only on loading
            if not self.spec.plan.accel:
                raise
        self.journal.repair(
            Notice("acceleration-undone", "A module lacks a symbol, so it is built again unaccelerated.")
        )
        plain = replace(self.spec, plan=replace(self.spec.plan, accel=False))
        return self._verify_and_install(
            replace(self.build, spec=plain).make(self.cache, self.recorder), cached=False, share=True
        )

    def _verify_and_install(self, entry: CacheEntry, *, cached: bool, share: bool) -> CacheEntry:
        self._obtained(entry, cached=cached)

        def publish() -> None:
            if self.options.cache:
                self.cache.publish(entry, share=share)

        in_place = self._in_place(entry) if self.options.install else None
        self._installation.run(self.cache.path(entry), entry.provenance.declared, publish, in_place)
        return entry
