"""Taking the maintainers' wheel in place of a build. Any miss or fault is only a reason to compile."""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.downloads import NotFound
from buildkit.base.errors import BuildkitError, Notice, SourceError
from buildkit.base.process import Environment
from buildkit.base.secrets import mask, without_login
from buildkit.compile.project.environment import inherited
from buildkit.model.facts import Facts
from buildkit.model.options import Mode
from buildkit.model.recipe import Recipe
from buildkit.model.record import PREBUILT_SHA256, PREBUILT_URL, Prebuilt, Wheel
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import CACHE_ENTRY, CacheEntry
from buildkit.model.stored.provenance import PROVENANCE, Provenance
from buildkit.model.variables import BUILD_CHANGING, COMPILER_VARIABLES
from buildkit.plan.prebuilt import decide_prebuilt, other_addresses, uncovered
from buildkit.source import prebuilt, wheel_metadata
from buildkit.source.recipes import catalogue
from buildkit.source.sdist import Link
from buildkit.target.compiler_variables import holding_flags
from buildkit.wheels import binary, keys, wheel
from buildkit.workflows.build.candidates import Candidate, Installed, Preview, already_made
from buildkit.workflows.build.planned import BAD_WHEEL, Obtained, ObtainedWheel, PlannedBuild
from buildkit.workflows.build.request import BuildRequest


def planned(request: BuildRequest, recipe: Recipe, facts: Facts, context: Context) -> "ReleaseBuild | None":
    """The maintainers' build, if nothing rules it out."""
    if not (plan := decide_prebuilt(recipe, facts, request.options)):
        return None
    if not request.prebuilt and (notice := _changed_by_variable(recipe, context.env) or _changed_copy(recipe)):
        context.journal.warn(notice)
        return None
    spec = BuildSpec(recipe, plan, facts, request.options, beside=request.beside, shared=request.shared)
    return ReleaseBuild(request.target, spec, context, keys.prebuilt_inputs(spec), pinned=request.prebuilt)


@dataclass(frozen=True, eq=False, kw_only=True)
class ReleaseBuild(PlannedBuild):
    """The build that a project's maintainers have published."""

    pinned: Prebuilt | None = None  # by a replay

    def candidates(self) -> list[Candidate]:
        if self.spec.options.cache and Path(files.read_or_empty(self._note)).is_file():
            self.context.journal.note(
                "the maintainers' wheel is not looked for, as the one compiled in its place is cached"
            )
            return [Installed(self)]
        return [*already_made(self), Download(self)]

    def after_failure(self, error: BuildkitError) -> Iterator[Candidate]:
        if self.pinned or not (isinstance(error, SourceError) or error.id in BAD_WHEEL):
            raise error
        why = (
            f"there is none at {mask(self.spec.plan.prebuilt or '')}" if isinstance(error, NotFound) else error.message
        )
        message = f"No wheel of {self.spec.plan.name}'s maintainers is used: {why}"
        self.context.journal.warn(Notice("prebuilt-not-used", message, "--from-source does not look for one."))
        return iter(())

    def note_compiled(self, wheel: ObtainedWheel) -> None:
        """Remember a compile that made up for a miss, so that nobody waits on the network while its wheel lasts."""
        if wheel.build.spec.plan.mode is self.spec.plan.mode and self.spec.options.cache:
            files.write(self._note, str(wheel.file.path))

    @property
    def _note(self) -> Path:
        """With other tools the compiled wheel would not serve, and asking is quicker than compiling again."""
        facts, env = self.spec.facts, self.context.env
        tools = [*map(str, facts.compilers), *(each.version for each in facts.toolkits)]
        variables = [env.get(name) for name in COMPILER_VARIABLES]
        return self.context.home.cache / "facts" / f"compiled-{files.digest(self.inputs, tools, variables)}"


@dataclass(frozen=True)
class Download(Candidate):
    """Downloading that wheel, and labelling it as our own are."""

    name: ClassVar[str] = "maintainers' wheel"
    build: ReleaseBuild

    def peek(self) -> Preview | None:
        try:
            return Preview(self.build.inputs | {PREBUILT_URL: mask(self._link().url)})
        except SourceError as error:
            self.build.after_failure(error)
        return None

    def obtain(self) -> Obtained:
        spec, context, cache = self.build.spec, self.build.context, self.build.cache
        with context.journal.stage("download"), context.home.scratch() as scratch:
            link = self._link()
            raw = prebuilt.fetch(link, scratch, context)
            inputs = cache.inputs | {PREBUILT_URL: mask(link.url), PREBUILT_SHA256: files.sha256(raw)}
            provenance = Provenance(PROVENANCE.version, cache.key(()), inputs, (), (), ())
            try:
                self._check(raw, scratch / "unpacked")
                made, provenance = wheel.finish(raw, scratch / "finished", spec.plan, provenance, quickly=True)
            except wheel_metadata.DAMAGE as error:
                raise SourceError("wheel-invalid", f"{raw.name} is not a sound wheel: {error}.") from None
            notices = self._of_other_release(raw)
            entry = CacheEntry(CACHE_ENTRY.version, made.name, files.sha256(made), provenance, notices)
            cache.keep(made, entry)
        return Obtained(ObtainedWheel(self.build, Wheel(cache.path(entry), entry.sha256), entry))

    def _of_other_release(self, raw: Path) -> tuple[Notice, ...]:
        """Say so if it is not the recipe's release. The notice stays with the cached wheel."""
        plan, found = self.build.spec.plan, wheel_metadata.metadata(raw).get("Version", "").partition("+")[0]
        if found == plan.ref:
            return ()
        message = f"{plan.name} {plan.ref} has no wheel for this torch, so the maintainers' wheel of {found} is used."
        self.build.context.journal.repair(
            notice := Notice("earlier-release", message, f"--from-source compiles {plan.ref}.")
        )
        return (notice,)

    def _link(self) -> Link:
        """Raises SourceError where there is none."""
        spec, context, pinned = self.build.spec, self.build.context, self.build.pinned
        if pinned and not context.offline:
            return Link(without_login(pinned.url), pinned.sha256)
        project = spec.recipe.distribution or spec.recipe.name
        *earlier, last = [(spec.plan.prebuilt or "", spec.plan.ref or ""), *other_addresses(spec.plan, spec.options)]
        for address, version in earlier:
            with suppress(NotFound):
                return prebuilt.find(address, project, version, spec.facts.python, context)
        return prebuilt.find(last[0], project, last[1], spec.facts.python, context)

    def _check(self, raw: Path, folder: Path) -> None:
        """What its name does not show, or may show wrongly: its release and its architectures."""
        plan, found = self.build.spec.plan, wheel_metadata.metadata(raw).get("Version", "")
        if found.partition("+")[0] not in (plan.ref, *dict(other_addresses(plan, self.build.spec.options)).values()):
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
                    self.build.context.journal.warn(Notice("no-gpu-at-build", message, fix))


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
