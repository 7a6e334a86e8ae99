"""Verifying a wheel, and swapping it into the target with the dependencies that it lacks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import files, schema
from buildkit.base.context import Context
from buildkit.base.errors import Notice
from buildkit.model.record import Wheel
from buildkit.model.spec import BuildSpec
from buildkit.target import packages, uv
from buildkit.target.packages import Package
from buildkit.wheels import import_survey, installed, swap, verification
from buildkit.wheels.contents import Contents
from buildkit.wheels.editable.install import Editable
from buildkit.wheels.loader import Loader, loader
from buildkit.wheels.replacement import replacements, warn_of_broken_pins
from buildkit.wheels.shadowing import refuse_shadowed
from buildkit.wheels.stage import StagedWheels, stage
from buildkit.workflows.build import in_place
from buildkit.workflows.build.dependencies import Dependencies
from buildkit.workflows.build.planned import ObtainedWheel, PlannedBuild


@dataclass(frozen=True)
class VerifiedWheel:
    """A wheel whose modules load in the target."""

    wheel: ObtainedWheel
    modules: tuple[str, ...]
    imports: tuple[str, ...]  # by which its users reach it
    notes: dict[str, bytes]  # for its dist-info
    dependencies: Dependencies
    staged: StagedWheels | None = None  # unless it is installed already


@dataclass(frozen=True)
class Installation:
    """What has been done to the target."""

    is_installed: bool
    is_unchanged: bool = False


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


def start_loader(wheel: ObtainedWheel, scratch: Path) -> AbstractContextManager[Loader | None]:
    """Have the target import torch from now on, if the wheel is to be loaded."""
    return nullcontext() if wheel.package else loader(wheel.build.spec.facts.python, scratch, wheel.build.context)


def verify(
    wheel: ObtainedWheel, needed: Dependencies, notes: dict[str, bytes], waiting: Loader | None, scratch: Path
) -> VerifiedWheel:
    """Unpack a wheel aside with the dependencies that the target lacks, and load its modules there."""
    spec, context = wheel.build.spec, wheel.build.context
    if package := wheel.package:  # it has loaded before, but something else may hide it now
        contents = _installed_contents(package, in_place.editable_of(wheel.build, wheel.entry))
        _refuse_shadowed(contents, package.name, wheel.build, scratch)
        notes |= _noted(_surveyed_again(contents, wheel.build, scratch), context) if _had_problems(package) else {}
        return VerifiedWheel(wheel, tuple(sorted(contents.compiled)), contents.entries(package.name), notes, needed)
    assert waiting
    with context.journal.stage("verify"):
        staged = _staged(wheel.file.path, notes, needed, spec, scratch)
        modules, problems = verification.verify(spec, staged, waiting, context.env)
    notes |= _noted(problems, context) if problems else {}
    return VerifiedWheel(wheel, modules, staged.contents().entries(staged.projects[0]), notes, needed, staged)


def _had_problems(package: Package) -> bool:
    return bool(import_survey.noted(package))


def _surveyed_again(contents: Contents, build: PlannedBuild, scratch: Path) -> list[Notice]:
    """The user may have installed what was lacking."""
    survey = import_survey.Survey.of_wheel(contents)
    with loader(build.spec.facts.python, scratch, build.context) as waiting:
        return survey.problems(waiting.load({}, statements=survey.statements), build.context.env)


def _noted(problems: list[Notice], context: Context) -> dict[str, bytes]:
    """Announce what does not import, and give the note that keeps it for `list` and the next build."""
    for problem in problems:
        context.journal.warn(problem)
    return {import_survey.NOTE: schema.to_json(import_survey.Problems(tuple(problems))).encode()}


def _staged(path: Path, notes: dict[str, bytes], needed: Dependencies, spec: BuildSpec, scratch: Path) -> StagedWheels:
    others = [*needed.wheels, *(spec.beside if spec.options.deps else ())]
    every_note = {**needed.wheels, path: notes}
    return stage(path, others, spec.facts.python, scratch / "stage", force=spec.options.force, notes=every_note)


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
            staged = _staged(pointer, verified.notes, verified.dependencies, spec, scratch)
        warn_of_broken_pins(staged, python, context.journal)
        entries = replacements(staged, python, context.journal, force=force)
        entries += in_place.replacements(editable, wheel.build, scratch) if editable else []
        swap.install(entries, python.site, context, lambda: _check_install(wheel.build, project, editable, scratch))
        if (note := verified.notes.get(import_survey.NOTE)) and not editable:  # it was staged before that was known
            installed.annotate(packages.installed(python)[project], {import_survey.NOTE: note})
    if notice := uv.keeping_notice(python, project):
        context.journal.warn(notice)
    return Installation(is_installed=True)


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
