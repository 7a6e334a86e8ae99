"""Taking the maintainers' wheel in place of a build. Any miss or fault is only a reason to compile."""

import zipfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.downloads import NotFound
from buildkit.base.errors import BuildkitError, Notice, SourceError
from buildkit.base.secrets import mask, without_login
from buildkit.compile.environment import inherited
from buildkit.fetch import prebuilt
from buildkit.fetch.pip import Pip
from buildkit.fetch.sources.sdist import Link
from buildkit.model.facts import Facts
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.record import PREBUILT_SHA256, PREBUILT_URL, Prebuilt, Record
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import CACHE_ENTRY, CacheEntry
from buildkit.model.stored.provenance import PROVENANCE, Provenance
from buildkit.model.variables import BUILD_CHANGING
from buildkit.plan.prebuilt import decide_prebuilt, uncovered
from buildkit.report.records.recorder import Recorder
from buildkit.wheels import binary, keys, wheel
from buildkit.wheels.cache import WheelCache


@dataclass(frozen=True)
class PrebuiltWheel:
    """A planned download. It fills the wheel cache as a SourceBuild does."""

    spec: BuildSpec
    context: Context
    pinned: Prebuilt | None = None  # by a replay

    @classmethod
    def planned(cls, recipe: Recipe, facts: Facts, options: Options, context: Context) -> "PrebuiltWheel | None":
        if not (plan := decide_prebuilt(recipe, facts, options)):
            return None
        patterns = (*BUILD_CHANGING, *recipe.variables)
        is_set = (name for name, value in sorted(inherited(recipe, context.env).items()) if value.strip())
        if given := [name for name in is_set if any(fnmatchcase(name, each) for each in patterns)]:
            message = f"{given[0]} is set, so {recipe.name} is compiled, and its maintainers' wheel is not looked for."
            context.journal.warn(Notice("prebuilt-ruled-out", message, f"If that is not meant, unset {given[0]}."))
            return None
        return cls(BuildSpec(recipe, plan, facts, options), context)

    @property
    def inputs(self) -> dict[str, str]:
        return keys.prebuilt_inputs(self.spec)

    def find(self) -> Link:
        """Raises SourceError where there is none."""
        plan, recipe = self.spec.plan, self.spec.recipe
        if self.pinned and not self.context.offline:
            return Link(without_login(self.pinned.url), self.pinned.sha256)
        project = recipe.distribution or recipe.name
        return prebuilt.find(plan.prebuilt or "", project, plan.ref or "", self.spec.facts.python, self.context)

    def locate(self) -> str:
        """Its address, for a plan: the cache's word, or else the server's."""
        with self.context.home.scratch() as scratch:
            cache = WheelCache(self.inputs, self.spec.recipe, scratch, self.context, None)
            entry = cache.find_local() if self.spec.options.cache else None
        return entry.provenance.inputs[PREBUILT_URL] if entry else mask(self.find().url)

    def make(self, cache: WheelCache, recorder: Recorder) -> CacheEntry:
        """Download the wheel, label it as our own are, and keep it in the cache."""
        from buildkit.fetch.old_pins import OldPins  # late, so that a build with nothing to do stays quick

        with self.context.journal.stage("download"), self.context.home.scratch() as scratch:
            link = self.find()
            raw = prebuilt.fetch(link, scratch, self.context)
            inputs = cache.inputs | {PREBUILT_URL: mask(link.url), PREBUILT_SHA256: files.sha256(raw)}
            provenance = Provenance(PROVENANCE.version, cache.key(()), inputs, (), (), ())
            relaxed = OldPins(Pip(self.spec.facts.python, self.context)).relaxed
            try:
                self._check(raw, scratch / "unpacked")
                made, provenance = wheel.finish(
                    raw, scratch / "finished", self.spec.plan, provenance, relaxed, quickly=True
                )
            except wheel.DAMAGE as error:
                raise SourceError("wheel-invalid", f"{raw.name} is not a sound wheel: {error}.") from None
            entry = CacheEntry(CACHE_ENTRY.version, made.name, files.sha256(made), provenance)
            cache.keep(made, entry)
        return entry

    def _check(self, raw: Path, folder: Path) -> None:
        """What its name does not show, or may show wrongly: its release and its architectures."""
        plan, found = self.spec.plan, wheel.metadata(raw).get("Version", "")
        if found.partition("+")[0] != plan.ref:
            raise SourceError("wheel-invalid", f"{raw.name} holds the version {found}, not {plan.ref}.")
        with zipfile.ZipFile(raw) as packed:
            names = [name for name in packed.namelist() if binary.is_compiled(Path(name)) and plan.archs]
            for code in filter(None, (binary.gpu_code(Path(packed.extract(name, folder))) for name in names)):
                if lacking := uncovered(plan, code):
                    message = f"{raw.name} has no code for {' '.join(lacking)}, only {' '.join(sorted(code))}."
                    raise SourceError("built-for-other-gpu", message)

    def confirm(self, entry: CacheEntry) -> CacheEntry | str:
        """A published release does not change."""
        return entry

    def announce_miss(self, error: BuildkitError) -> None:
        why = (
            f"there is none at {mask(self.spec.plan.prebuilt or '')}" if isinstance(error, NotFound) else error.message
        )
        message = f"No wheel of {self.spec.plan.name}'s maintainers is used: {why}"
        self.context.journal.warn(Notice("prebuilt-not-used", message, "--from-source does not look for one."))

    def note_compiled(self, record: Record) -> None:
        """Remember a compile that made up for a miss, so that nobody waits on the network while its wheel lasts."""
        if record.wheel and record.plan and record.plan.mode is self.spec.plan.mode and self.spec.options.cache:
            files.write(self._note, str(record.wheel.path))

    def was_compiled(self) -> bool:
        return self.spec.options.cache and Path(files.read_or_empty(self._note)).is_file()

    @property
    def _note(self) -> Path:
        return self.context.home.cache / "facts" / f"compiled-{files.digest(self.inputs)}"
