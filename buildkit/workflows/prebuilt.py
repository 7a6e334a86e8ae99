"""Taking the maintainers' wheel in place of a build. Any miss or fault is only a reason to compile."""

import zipfile
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.downloads import NotFound
from buildkit.base.errors import BuildkitError, Notice, SourceError
from buildkit.base.process import Environment
from buildkit.base.secrets import mask, without_login
from buildkit.compile.environment import inherited
from buildkit.fetch import prebuilt
from buildkit.fetch.pip import Pip
from buildkit.fetch.recipes import catalogue
from buildkit.fetch.sources.sdist import Link
from buildkit.model.facts import Facts
from buildkit.model.options import Mode
from buildkit.model.recipe import Recipe
from buildkit.model.record import PREBUILT_SHA256, PREBUILT_URL, Prebuilt, Record
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import CACHE_ENTRY, CacheEntry
from buildkit.model.stored.provenance import PROVENANCE, Provenance
from buildkit.model.variables import BUILD_CHANGING, COMPILER_VARIABLES
from buildkit.plan.prebuilt import decide_prebuilt, uncovered
from buildkit.report.records.recorder import Recorder
from buildkit.target.compiler_variables import holding_flags
from buildkit.wheels import binary, keys, wheel
from buildkit.wheels.cache import WheelCache
from buildkit.workflows.request import BuildRequest


@dataclass(frozen=True)
class PrebuiltWheel:
    """A planned download. It fills the wheel cache as a SourceBuild does."""

    spec: BuildSpec
    context: Context
    pinned: Prebuilt | None = None  # by a replay

    @classmethod
    def planned(cls, recipe: Recipe, facts: Facts, request: BuildRequest, context: Context) -> "PrebuiltWheel | None":
        if not (plan := decide_prebuilt(recipe, facts, request.options)):
            return None
        if not request.prebuilt and (notice := _changed_by_variable(recipe, context.env) or _changed_copy(recipe)):
            context.journal.warn(notice)
            return None
        return cls(BuildSpec(recipe, plan, facts, request.options, beside=request.beside), context, request.prebuilt)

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
            names = [name for name in packed.namelist() if binary.is_compiled(Path(name)) and plan.mode is Mode.FULL]
            for code in filter(None, (binary.gpu_code(Path(packed.extract(name, folder))) for name in names)):
                if lacking := uncovered(plan, code):
                    message = f"{raw.name} has no code for {' '.join(lacking)}, only {' '.join(sorted(code))}."
                    raise SourceError("built-for-other-gpu", message)
                if not plan.archs:
                    message = f"No GPU is visible to check the wheel against. It has code for {' '.join(sorted(code))}."
                    fix = "Name the GPU, as in --arch 8.6. A node with that GPU then finds it in the cache."
                    self.context.journal.warn(Notice("no-gpu-at-build", message, fix))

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
        """With other tools the compiled wheel would not serve, and asking is quicker than compiling again."""
        facts, env = self.spec.facts, self.context.env
        tools = [*map(str, facts.compilers), *(each.version for each in facts.toolkits)]
        variables = [env.get(name) for name in COMPILER_VARIABLES]
        return self.context.home.cache / "facts" / f"compiled-{files.digest(self.inputs, tools, variables)}"


def _changed_by_variable(recipe: Recipe, env: Environment) -> Notice | None:
    env, patterns = inherited(recipe, env), (*BUILD_CHANGING, *recipe.variables)
    is_set = (name for name, value in sorted(env.items()) if value.strip())
    if given := [name for name in is_set if any(fnmatchcase(name, each) for each in patterns)]:
        return _ruled_out(recipe, f"{given[0]} is set", f"unset {given[0]}")
    if given := holding_flags(env):
        return _ruled_out(recipe, f"{given[0]} holds flags", f"unset {given[0]}")
    return None


def _changed_copy(recipe: Recipe) -> Notice | None:
    """For a copy of one of our recipes that keeps its address, but builds something else."""

    def built(each: Recipe) -> object:
        switches = {mode: (build.flags, build.env) for mode, build in each.modes.items()}
        return replace(each.source, ref=None, sha256=None), switches

    path = catalogue.find(recipe.distribution or recipe.name, {})
    original = catalogue.load(path) if path else recipe
    if original.prebuilt != recipe.prebuilt or built(original) == built(recipe):
        return None
    why = "This recipe has another source or other switches than buildkit's own"
    return _ruled_out(recipe, why, f"compare it with {path}")


def _ruled_out(recipe: Recipe, why: str, cure: str) -> Notice:
    message = f"{why}, so {recipe.name} is compiled, and its maintainers' wheel is not looked for."
    return Notice("prebuilt-ruled-out", message, f"If that is not meant, {cure}.")
