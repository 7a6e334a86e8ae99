"""A build from source on this machine: compiling it, and deciding whether a cached wheel is what that would give."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.base import files
from buildkit.base.errors import BuildError, BuildkitError, Notice, Refusal
from buildkit.base.events import Journal
from buildkit.base.text import numbers
from buildkit.compile.trace.inputs import Fingerprints, outside_state
from buildkit.compile.trace.places import Places
from buildkit.model.compilation import Compilation
from buildkit.model.options import Mode
from buildkit.model.record import Wheel
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import CACHE_ENTRY, CacheEntry, Evidence
from buildkit.model.stored.provenance import PROVENANCE, Provenance
from buildkit.report.explain.failed_build import is_projects_fault
from buildkit.source.project import setup_script
from buildkit.source.snapshot import Source
from buildkit.wheels import keys, wheel
from buildkit.wheels.copied_binaries import copied_binaries
from buildkit.wheels.verification import MissingSymbol
from buildkit.workflows.build import dependencies, porting
from buildkit.workflows.build.candidates import Candidate, already_made
from buildkit.workflows.build.planned import UNPROVEN, Obtained, ObtainedWheel, PlannedBuild
from buildkit.workflows.build.release_build import ReleaseBuild

if TYPE_CHECKING:  # imported late, so that a build with nothing to do stays quick
    from buildkit.compile.project.wheel_build import BackendResult, PreparedBuild

_OF_THE_STACK = re.compile(
    r"\{(torch|python|cuda|toolkit|compilers|cc|cxx)\}|\{site\}/nvidia/|/usr/(?!local/)|/lib(32|64)?/|/bin/"
)


def planned(build: PlannedBuild, source: Source, release: ReleaseBuild | None) -> SourceBuild:
    """Complete a plan with its source's ports."""
    build.context.journal.log(f"source: {source.origin}")
    spec = porting.ported(build.spec, source, build.context)
    inputs = keys.build_inputs(spec, source.origin, build.context.env)
    return SourceBuild(build.target, spec, build.context, inputs, source=source, release=release)


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceBuild(PlannedBuild):
    """A build that this machine compiles."""

    source: Source
    release: ReleaseBuild | None = None  # that was looked for first

    def candidates(self) -> list[Candidate]:
        return [*already_made(self), Compile(self)]

    def announce(self) -> None:
        porting.announce(self.spec, self.context.journal)

    def accept(self, wheel: ObtainedWheel) -> None:
        if self.release:
            self.release.note_compiled(wheel)

    def after_failure(self, error: BuildkitError) -> Iterator[Candidate]:
        """Start again, if the errors call for further ports."""
        if not is_projects_fault(error):
            raise error
        spec = porting.after_failure(error, self.spec, self.source, self.context)
        inputs = keys.build_inputs(spec, self.source.origin, self.context.env)
        return iter(replace(self, spec=spec, inputs=inputs).candidates())

    def confirm(self, entry: CacheEntry, *, may_run_setup: bool = True) -> CacheEntry | str:
        evidence, options = entry.evidence, self.spec.options
        if (
            not evidence and self.context.home.is_bundled(self.target) and not options.force
        ):  # an older release's bundle is taken at its word
            return entry
        if not evidence or not evidence.outside or (options.editable and evidence.homes is None):
            return UNPROVEN
        if not self._outside_is_same(evidence):
            return "a header, library or compiler outside the source has changed, or an ignored file that it reads"
        entry = replace(entry, evidence=(evidence := self._with_foreign(evidence)))
        machine = keys.machine_digest(evidence.reads, self.spec, self.source, self.context)
        if not may_run_setup or (machine == evidence.machine and not evidence.unseen and not options.force):
            return entry
        self.context.journal.note(f"setup.py runs again, as it may read {', '.join(evidence.unseen) or 'this machine'}")
        built = self._dry_run(evidence)
        if built.issued != evidence.issued or not self._outside_is_same(evidence):  # setup.py may have written there
            return "setup.py now issues other commands or files"
        read_no_more = built.reads <= set(evidence.reads) and set(built.ignored_inputs) <= set(evidence.ignored_inputs)
        if read_no_more and not built.unseen:
            return replace(entry, evidence=replace(evidence, machine=machine))
        return entry

    def requirements(self, *, may_run_setup: bool = False) -> list[str]:
        """Where setup.py works them out, only a run of it tells."""
        if self.local_entry or not may_run_setup or "install_requires" not in setup_script(self.source.project):
            return super().requirements()
        from buildkit.compile.project.wheel_build import prepare

        with suppress(BuildError, Refusal), self.context.home.scratch() as scratch:  # its build says what is wrong
            return list(prepare(self.spec, self.source, scratch, replace(self.context, journal=Journal())).dependencies)
        return super().requirements()

    def evidence(self, built: BackendResult, requires: tuple[str, ...]) -> Evidence:
        """What has to hold for a later build to take this one's wheel."""
        reads = tuple(sorted(built.reads))
        machine = keys.machine_digest(reads, self.spec, self.source, self.context)
        seen = (built.outside, built.issued, built.unseen, reads, machine, requires, built.ignored_inputs, built.homes)
        return self._with_foreign(Evidence(*seen))

    def _with_foreign(self, evidence: Evidence) -> Evidence:
        """With the hashes that a machine with no toolchain compares. Call it only while the outside is as it says."""
        if not evidence.outside or evidence.foreign is not None:
            return evidence
        places, fingerprints = Places.of(self.spec, self.context.home, self.source.ignored), Fingerprints()
        names = (name for name in evidence.outside.files if not _OF_THE_STACK.match(name))
        return replace(evidence, foreign={name: fingerprints.of_named(name, places) for name in names})

    def _outside_is_same(self, evidence: Evidence) -> bool:
        then, ignored = evidence.outside, self.source.ignored
        places = Places.of(self.spec, self.context.home, ignored)
        now = then and outside_state(then.files, then.folders, then.names, places, Fingerprints(), ignored)
        return bool(then and now == then.state)

    def _dry_run(self, evidence: Evidence) -> BackendResult:
        """What the project says meanwhile is not logged: a failure here only means that it is built."""
        from buildkit.compile.project.wheel_build import build_wheel, prepare

        with self.context.journal.stage("compare"), self.context.home.scratch() as scratch:
            aside = replace(self.context, journal=Journal())
            prepared = prepare(self.spec, self.source, scratch, aside, evidence.requires)
            built = build_wheel(self.spec, prepared, aside, dry=True)
        self.context.journal.use(*aside.journal.used)
        return built


@dataclass(frozen=True)
class Compile(Candidate):
    """Running the project's build in a scratch copy."""

    build: SourceBuild
    slimmed: list[str] = field(default_factory=list)  # filled by `obtain`: see CompileService.slimmed_modules

    def obtain(self) -> Obtained:
        from buildkit.compile.project.kept import keep
        from buildkit.compile.project.wheel_build import build_wheel, prepare

        spec, source, context = self.build.spec, self.build.source, self.build.context
        earlier = len(context.journal.repairs)
        with context.home.scratch() as scratch:
            with context.journal.stage("prepare"):
                prepared = prepare(spec, source, scratch, context)
                dependencies.resolved(self.build, prepared.dependencies)  # to warn or refuse before the long wait
            with context.journal.stage("build"):
                built = build_wheel(spec, prepared, context)
            kept = keep(prepared.tree, built.commands, spec, source, context.home) if spec.options.keep else None
            self.slimmed.extend(built.slimmed)
            made: ObtainedWheel | BuildError
            if isinstance(built.wheel, BuildError):
                made = built.wheel
            else:
                made = self._keep_wheel(built.wheel, built, prepared, earlier)
        return Obtained(made, prepared.variables, prepared.tools, built.compilation, kept, built.warnings)

    def _keep_wheel(self, raw: Path, built: BackendResult, prepared: PreparedBuild, earlier: int) -> ObtainedWheel:
        """Label the backend's wheel, and put it into the cache, where it becomes an entry once it is verified."""
        build, spec, journal = self.build, self.build.spec, self.build.context.journal
        copied, reads = copied_binaries(raw, built, build.source, spec.recipe), keys.relevant(built.reads)
        if notice := copied.notice():
            journal.repair(notice)
        inputs = build.inputs | keys.read_values(reads, spec.recipe, build.context.env)
        provenance = Provenance(
            PROVENANCE.version,
            build.cache.key(reads),
            inputs,
            reads,
            built.declared,
            prepared.tools,
            vendored=copied.vendored,
        )
        made, provenance = wheel.finish(raw, raw.with_name("finished"), spec.plan, provenance, without=copied.stale)
        repairs, why = tuple(journal.repairs[earlier:]), _why_unrepeatable(spec, built.compilation)
        evidence = build.evidence(built, prepared.requires)
        entry = CacheEntry(CACHE_ENTRY.version, made.name, files.sha256(made), provenance, repairs, why, evidence)
        build.cache.keep(made, entry)
        return ObtainedWheel(build, Wheel(build.cache.path(entry), entry.sha256), entry)

    def after_failure(self, error: BuildkitError, later: Iterator[Candidate]) -> Iterator[Candidate]:
        """Fewer headers can hide a template's definition, which shows only as the module is loaded."""
        if not (isinstance(error, MissingSymbol) and any(name in error.message for name in self.slimmed)):
            return super().after_failure(error, later)
        message = "A module lacks a symbol, so it is built again unaccelerated."
        self.build.context.journal.repair(Notice("acceleration-undone", message))
        plain = replace(self.build.spec, plan=replace(self.build.spec.plan, accel=False))
        return itertools.chain([Compile(replace(self.build, spec=plain))], later)


def _why_unrepeatable(spec: BuildSpec, compilation: Compilation) -> str | None:
    """Why building again may give other bytes."""
    plan = spec.plan
    if plan.mode is Mode.PYTHON:
        return None
    all_accelerated = all(each.accelerators or each.kind == "pch" for each in compilation.outcomes)
    if not plan.accel or compilation.count("plain") or not all_accelerated:
        return "some units were compiled with the project's own commands, which hold the build folder's path"
    if spec.options.debug_info:
        return "debug information holds the build folder's path"
    if plan.toolkit and numbers(plan.toolkit.version) < (12, 9):
        return f"nvcc {plan.toolkit.version} has no --frandom-seed, so it may give symbols random names"
    if compilation.line_info:
        return "nvcc's line information holds the times of torch's and CUDA's header files"
    return None
