"""Verifying a wheel, and swapping it into the target with the dependencies that it lacks."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import Notice, near_miss
from buildkit.fetch import dependencies
from buildkit.fetch.pip import Pip
from buildkit.model.spec import BuildSpec
from buildkit.report.records.receipts import install_notes
from buildkit.report.records.recorder import Recorder
from buildkit.target import packages, uv
from buildkit.target.packages import Package
from buildkit.wheels import installed, swap, verify, wheel
from buildkit.wheels.contents import Contents
from buildkit.wheels.loader import loader
from buildkit.wheels.replacement import refuse_breaking_pins, replacements
from buildkit.wheels.shadowing import refuse_shadowed
from buildkit.wheels.stage import StagedWheels, stage
from buildkit.workflows.in_place import InPlace

BAD_WHEEL = ("import-failed", "installed-without-extensions", "silent-cpu-only-build", "wheel-invalid")


@dataclass(frozen=True)
class Installation:
    """The last stages of a build, wherever its wheel has come from."""

    spec: BuildSpec
    scratch: Path
    recorder: Recorder
    context: Context

    def run(
        self,
        path: Path,
        declared: Sequence[str],
        once_verified: Callable[[], object] = tuple,
        in_place: InPlace | None = None,
    ) -> None:
        """Verify the wheel and, unless --no-install was given, install it."""
        spec, context, python, options = self.spec, self.context, self.spec.facts.python, self.spec.options
        notes = install_notes(self.recorder.record, context.env)
        with swap.exclusive(python.site, context) if options.install else nullcontext():
            with context.journal.stage("verify"), loader(python, self.scratch, context) as waiting:
                extra = self._dependencies(path) if options.deps else []
                staged = stage(path, extra, python, self.scratch / "stage", force=options.force, notes=notes)
                modules = verify.verify(spec, declared, staged, waiting)
                self.recorder.verified(modules, staged.contents().entries(staged.projects[0]))
            once_verified()
            if options.install:
                with context.journal.stage("install"):
                    self._install(in_place.stage(extra, notes) if in_place else staged, in_place)
                self.recorder.installed(tuple("==".join(each.name.split("-")[:2]) for each in extra))
                if notice := uv.keeping_notice(python, staged.projects[0]):
                    context.journal.warn(notice)

    def keep(self, package: Package, in_place: InPlace | None = None) -> None:
        """For a target that has this very wheel already. It may have been asked for in another way."""
        contents = in_place.editable.contents if in_place else installed.contents_of(package)
        self._refuse_shadowed(contents, package.name)
        python, notes = self.spec.facts.python, install_notes(self.recorder.record, self.context.env)
        other = {
            name: text for name, text in notes.items() if files.read_or_empty(package.info / name) != text.decode()
        }
        if other and package.info.parent in python.scheme.values():
            with suppress(OSError), swap.exclusive(python.site, self.context):  # it may be another user's
                installed.annotate(package, other)
        self.recorder.verified(tuple(sorted(contents.compiled)), contents.entries(package.name))
        self.recorder.installed(unchanged=True)

    def _dependencies(self, path: Path) -> list[Path]:
        spec, python = self.spec, self.spec.facts.python
        metadata, extras = wheel.metadata(path), spec.options.extras
        offered = sorted(map(canonicalize_name, metadata.get_all("Provides-Extra") or []))
        for extra in (each for each in extras if canonicalize_name(each) not in offered):
            message = f"{spec.plan.name} has no extra '{extra}'."
            self.context.journal.warn(Notice("unknown-extra", message, near_miss(extra, offered)))
        requires = (*map(str, packages.with_extras(metadata, extras, python)), *spec.plan.requires)
        pip, beside = Pip(python, self.context), spec.beside
        requires += tuple(line for each in beside for line in wheel.requires(each))
        requires = packages.without(requires, [wheel.project_name(each) for each in (path, *beside)])
        name, reuse = wheel.project_name(path), spec.options.cache
        return [*dependencies.missing_wheels(name, requires, pip, self.scratch, reuse=reuse), *beside]

    def _install(self, staged: StagedWheels, in_place: InPlace | None) -> None:
        plan, python, force = self.spec.plan, self.spec.facts.python, self.spec.options.force
        project, journal = staged.projects[0], self.context.journal
        if plan.fallback and not force:  # the project may go by another name than its recipe
            installed.refuse_downgrade(project, plan, python, self.scratch, self.context)
        refuse_breaking_pins(staged, python, journal, force=force)
        entries = replacements(staged, python, journal, force=force)
        entries += in_place.replacements() if in_place else []

        def check() -> None:
            present = (each for site in (python.site, python.scheme["purelib"]) for each in packages.packages_in(site))
            package = next(each for each in present if each.name == project)
            self._refuse_shadowed(in_place.editable.contents if in_place else installed.contents_of(package), project)
            if in_place:
                in_place.verify(project)

        swap.install(entries, python.site, self.context, check)

    def _refuse_shadowed(self, contents: Contents, project: str) -> None:
        imports = verify.required_imports(self.spec.plan, contents, project)
        refuse_shadowed(contents, imports, self.spec.facts.python, self.scratch, self.context)
