"""Making a wheel from source, and deciding whether a cached one is still what that would make."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import BuildError
from buildkit.base.events import Journal
from buildkit.base.text import numbers
from buildkit.compile.inputs import Fingerprints, outside_state
from buildkit.compile.places import Places
from buildkit.fetch.pip import Pip
from buildkit.model.compilation import Compilation
from buildkit.model.options import Mode
from buildkit.model.source import Source
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import CACHE_ENTRY, CacheEntry, Evidence
from buildkit.model.stored.provenance import PROVENANCE, Provenance
from buildkit.report.records.recorder import Recorder
from buildkit.wheels import keys, wheel
from buildkit.wheels.cache import WheelCache

if TYPE_CHECKING:  # imported late, so that a build with nothing to do stays quick
    from buildkit.compile.build import BackendResult

_OF_THE_STACK = re.compile(
    r"\{(torch|python|cuda|toolkit|compilers|cc|cxx)\}|\{site\}/nvidia/|/usr/(?!local/)|/lib(32|64)?/|/bin/"
)


@dataclass(frozen=True)
class SourceBuild:
    """A planned build and its source."""

    spec: BuildSpec
    source: Source
    context: Context

    def make(self, cache: WheelCache, recorder: Recorder) -> CacheEntry:
        """Build the wheel in a scratch copy, and keep it in the cache."""
        from buildkit.compile.build import build_wheel, prepare
        from buildkit.compile.kept import keep
        from buildkit.fetch.old_pins import OldPins

        spec, journal, env = self.spec, self.context.journal, self.context.env
        earlier, pins = len(journal.repairs), OldPins(Pip(spec.facts.python, self.context))
        with self.context.home.scratch() as scratch:
            with journal.stage("prepare"):
                prepared = prepare(spec, self.source, scratch, self.context)
                recorder.prepared(prepared.variables, prepared.tools)
                for requirement in prepared.dependencies if spec.options.deps else ():  # to warn before the long wait
                    pins.relaxed(requirement)
                is_as_hashed = not self.source.has_changed()
            with journal.stage("build"):
                built = build_wheel(spec, prepared, self.context)
                recorder.compiled(built.compilation)
            if spec.options.keep:
                recorder.kept(keep(prepared.tree, built.commands, spec, self.source, self.context.home))
            if isinstance(built.wheel, BuildError):
                raise built.wheel
            reads = keys.relevant(built.reads)
            inputs = cache.inputs | keys.read_values(reads, spec.recipe, env)
            provenance = Provenance(PROVENANCE.version, cache.key(reads), inputs, reads, built.declared, prepared.tools)
            made, provenance = wheel.finish(built.wheel, scratch / "finished", spec.plan, provenance, pins.relaxed)
            repairs = tuple(journal.repairs[earlier:])
            evidence = self._evidence(built if is_as_hashed else replace(built, outside=None), prepared.requires)
            why = _why_unrepeatable(spec, built.compilation)
            entry = CacheEntry(CACHE_ENTRY.version, made.name, files.sha256(made), provenance, repairs, why, evidence)
            cache.keep(made, entry)
        return entry

    def _evidence(self, built: "BackendResult", requires: tuple[str, ...]) -> Evidence:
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
        return replace(evidence, foreign={name: fingerprints.of(places.locate(name)) for name in names})

    def confirm(self, entry: CacheEntry) -> CacheEntry | str:
        """The entry, with its evidence brought up to date, if building now is shown to give its wheel. Else why not."""
        evidence = entry.evidence
        if not evidence or not evidence.outside:
            return "not all that it was built from is known"
        if not self._outside_is_same(evidence):
            return "a header, library or compiler outside the source has changed, or an ignored file that it reads"
        entry = replace(entry, evidence=(evidence := self._with_foreign(evidence)))
        machine = keys.machine_digest(evidence.reads, self.spec, self.source, self.context)
        if machine == evidence.machine and not evidence.unseen and not self.spec.options.force:
            return entry
        self.context.journal.note(f"setup.py runs again, as it may read {', '.join(evidence.unseen) or 'this machine'}")
        built = self._dry_run(evidence)
        if built.issued != evidence.issued or not self._outside_is_same(evidence):  # setup.py may have written there
            return "setup.py now issues other commands or files"
        read_no_more = built.reads <= set(evidence.reads) and set(built.ignored_inputs) <= set(evidence.ignored_inputs)
        return (
            replace(entry, evidence=replace(evidence, machine=machine)) if read_no_more and not built.unseen else entry
        )

    def _outside_is_same(self, evidence: Evidence) -> bool:
        then, ignored = evidence.outside, self.source.ignored
        places = Places.of(self.spec, self.context.home, ignored)
        now = then and outside_state(then.files, then.folders, then.names, places, Fingerprints(), ignored)
        return bool(then and now == then.state)

    def _dry_run(self, evidence: Evidence) -> "BackendResult":
        """What the project says meanwhile is not logged: a failure here only means that it is built."""
        from buildkit.compile.build import build_wheel, prepare

        with self.context.journal.stage("compare"), self.context.home.scratch() as scratch:
            aside = replace(self.context, journal=Journal())
            prepared = prepare(self.spec, self.source, scratch, aside, evidence.requires)
            built = build_wheel(self.spec, prepared, aside, dry=True)
        self.context.journal.use(*aside.journal.used)
        return built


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
