"""Verifying a wheel, and swapping it into the target with the dependencies that it lacks."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.base.errors import Notice, near_miss
from buildkit.model.record import Record, Wheel
from buildkit.provide import dependencies
from buildkit.provide.pip import Pip
from buildkit.report.records.receipts import install_notes
from buildkit.target import packages, uv
from buildkit.target.packages import Package
from buildkit.wheels import installed, swap, verification
from buildkit.wheels import wheel as wheels
from buildkit.wheels.contents import Contents
from buildkit.wheels.editable.install import Editable
from buildkit.wheels.loader import loader
from buildkit.wheels.replacement import refuse_breaking_pins, replacements
from buildkit.wheels.shadowing import refuse_shadowed
from buildkit.wheels.stage import StagedWheels, stage
from buildkit.workflows.build import in_place
from buildkit.workflows.build.planned import ObtainedWheel, PlannedBuild
from buildkit.workflows.build.request import BuildRequest


@dataclass(frozen=True)
class VerifiedWheel:
    """A wheel whose modules load in the target."""

    wheel: ObtainedWheel
    modules: tuple[str, ...]
    imports: tuple[str, ...]  # by which its users reach it
    notes: dict[str, bytes]  # for its dist-info
    staged: StagedWheels | None = None  # unless it is installed already
    dependencies: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Installation:
    """What has been done to the target."""

    is_installed: bool
    is_unchanged: bool = False
    dependencies: tuple[str, ...] = ()


@contextmanager
def turn_at_target(wheel: ObtainedWheel) -> Iterator[Path]:
    """A scratch folder, while no other buildkit may change a target that this one is going to."""
    spec, context = wheel.build.spec, wheel.build.context
    will_change = spec.options.install and not wheel.package
    with (
        swap.exclusive(spec.facts.python.site, context) if will_change else nullcontext(),
        context.home.scratch() as scratch,
    ):
        yield scratch


def verify(wheel: ObtainedWheel, record: Record, request: BuildRequest, scratch: Path) -> VerifiedWheel:
    """Unpack a wheel aside with the dependencies that the target lacks, and load its modules there."""
    spec, context, python = wheel.build.spec, wheel.build.context, wheel.build.spec.facts.python
    notes = install_notes(record, request.entry, context)
    if package := wheel.package:  # it has loaded before, but something else may hide it now
        contents = _installed_contents(package, in_place.editable_of(wheel.build, wheel.entry))
        _refuse_shadowed(contents, package.name, wheel.build, scratch)
        return VerifiedWheel(wheel, tuple(sorted(contents.compiled)), contents.entries(package.name), notes)
    with context.journal.stage("verify"), loader(python, scratch, context) as waiting:
        extra = _dependencies(wheel, scratch) if spec.options.deps else []
        staged = stage(wheel.file.path, extra, python, scratch / "stage", force=spec.options.force, notes=notes)
        modules = verification.verify(spec, staged, waiting)
    return VerifiedWheel(wheel, modules, staged.contents().entries(staged.projects[0]), notes, staged, tuple(extra))


def _dependencies(wheel: ObtainedWheel, scratch: Path) -> list[Path]:
    spec, context, path = wheel.build.spec, wheel.build.context, wheel.file.path
    metadata, extras, python = wheels.metadata(path), spec.options.extras, spec.facts.python
    offered = sorted(map(canonicalize_name, metadata.get_all("Provides-Extra") or []))
    for extra in (each for each in extras if canonicalize_name(each) not in offered):
        context.journal.warn(
            Notice("unknown-extra", f"{spec.plan.name} has no extra '{extra}'.", near_miss(extra, offered))
        )
    requires = (*map(str, packages.with_extras(metadata, extras, python)), *spec.plan.requires)
    requires += tuple(line for each in spec.beside for line in wheels.requires(each))
    requires = packages.without(requires, [wheels.project_name(each) for each in (path, *spec.beside)])
    name, pip = wheels.project_name(path), Pip(python, context)
    return [*dependencies.missing_wheels(name, requires, pip, scratch, reuse=spec.options.cache), *spec.beside]


def install(verified: VerifiedWheel, scratch: Path) -> Installation:
    """Swap a verified wheel into the target, unless --no-install was given or it is there already."""
    wheel, staged = verified.wheel, verified.staged
    spec, context, python = wheel.build.spec, wheel.build.context, wheel.build.spec.facts.python
    if not staged:
        _renew_notes(verified)
        return Installation(is_installed=True, is_unchanged=True)
    if not spec.options.install:
        return Installation(is_installed=False)
    project, force, editable = staged.projects[0], spec.options.force, in_place.editable_of(wheel.build, wheel.entry)
    with context.journal.stage("install"):
        if spec.plan.fallback and not force:  # the project may go by another name than its recipe
            installed.refuse_downgrade(project, spec.plan, python, context)
        if editable:
            pointer = editable.pointer_wheel(scratch / "pointer")
            staged = stage(pointer, verified.dependencies, python, scratch / "stage", force=force, notes=verified.notes)
        refuse_breaking_pins(staged, python, context.journal, force=force)
        entries = replacements(staged, python, context.journal, force=force)
        entries += in_place.replacements(editable, wheel.build, scratch) if editable else []
        swap.install(entries, python.site, context, lambda: _check_install(wheel.build, project, editable, scratch))
    if notice := uv.keeping_notice(python, project):
        context.journal.warn(notice)
    return Installation(True, dependencies=tuple("==".join(each.name.split("-")[:2]) for each in verified.dependencies))


def _check_install(build: PlannedBuild, project: str, editable: Editable | None, scratch: Path) -> None:
    """Check that what the user will import is what has just been put in."""
    python = build.spec.facts.python
    present = (each for site in (python.site, python.scheme["purelib"]) for each in packages.packages_in(site))
    package = next(each for each in present if each.name == project)
    _refuse_shadowed(_installed_contents(package, editable), project, build, scratch)
    if editable:
        in_place.verify(editable, package, build, scratch)


def _installed_contents(package: Package, editable: Editable | None) -> Contents:
    return editable.contents(package) if editable else installed.contents_of(package)


def _refuse_shadowed(contents: Contents, project: str, build: PlannedBuild, scratch: Path) -> None:
    imports = verification.required_imports(build.spec.plan, contents, project)
    refuse_shadowed(contents, imports, build.spec.facts.python, scratch, build.context)


def _renew_notes(verified: VerifiedWheel) -> None:
    """The same wheel may have been asked for in another way this time."""
    package, build = verified.wheel.package, verified.wheel.build
    assert package
    python, notes = build.spec.facts.python, verified.notes.items()
    changed = {name: text for name, text in notes if files.read_or_empty(package.info / name) != text.decode()}
    if changed and package.info.parent in python.scheme.values():
        with suppress(OSError), swap.exclusive(python.site, build.context):  # it may be another user's
            installed.annotate(package, changed)


def copy_out(wheel: ObtainedWheel) -> Wheel | None:
    """Copy the wheel to the folder that --out names, if there is one."""
    if not (folder := wheel.build.spec.options.out):
        return None
    path = Path(folder).expanduser().absolute() / wheel.file.path.name
    files.copy(wheel.file.path, path)
    return replace(wheel.file, path=path)
