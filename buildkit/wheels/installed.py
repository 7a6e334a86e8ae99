"""What the target has of a project now."""

import os
import re
import zipfile
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import Refusal
from buildkit.model.facts import Python
from buildkit.model.options import Mode
from buildkit.model.plan import Plan
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.provenance import PROVENANCE, PROVENANCE_NAME, Provenance
from buildkit.model.stored.receipt import RECEIPT_NAME
from buildkit.target import packages
from buildkit.target.packages import Package
from buildkit.wheels import binary
from buildkit.wheels.contents import Contents
from buildkit.wheels.loader import load_all


def modules_of(package: Package, python: Python) -> dict[str, Path]:
    """An installed package's compiled modules, by import name, wherever its installer has left them."""
    site = package.info.parent
    own = site / packages.binaries_folder(package.name)  # a checkout's may be another environment's
    listed = {os.path.relpath(path, own if own.is_dir() else site): path for path in package.paths((".so", ".pyd"))}
    listed = listed if own.is_dir() else package.code_elsewhere() | listed
    vendored = provenance.vendored if (provenance := provenance_of(package)) else ()
    others = re.compile(rf"\.cp(ython-)?(?!{python.tag[2:]})\d")  # a checkout keeps those of earlier Pythons
    found = {}
    for name, place in sorted(listed.items()):
        for path in place.rglob("*") if os.path.isdir(place) else [place]:
            member = Path(name, path.relative_to(place))
            is_module = binary.is_compiled(path) and not others.search(path.name) and member.as_posix() not in vendored
            if is_module and os.path.isfile(path) and not name.startswith(".."):
                found[binary.module_name(member)] = path.resolve()
    return found


def contents_of(package: Package) -> Contents:
    """The files of a package that was installed from a wheel."""
    return Contents.of((Path(os.path.normpath(path)) for path in package.paths()), [package.info.parent])


def provenance_of(package: Package) -> Provenance | None:
    """How buildkit built this package, if it did."""
    return PROVENANCE.read_or_none(package.info / PROVENANCE_NAME)


def is_ours(package: Package) -> bool:
    """Whether buildkit has built it, or installed it at the user's word."""
    return any((package.info / name).is_file() for name in (PROVENANCE_NAME, RECEIPT_NAME))


def mode_of(modules: Collection[Path]) -> Mode:
    """What kind of build has these compiled files."""
    return Mode.FULL if any(map(binary.gpu_code, modules)) else Mode.CPP if modules else Mode.PYTHON


def annotate(package: Package, notes: dict[str, bytes]) -> None:
    """Bring the installer's own files in a dist-info up to date. RECORD may list a file without its hash."""
    names = [f"{package.info.name}/{name}" for name in notes]
    rows = [row for row in files.read_or_empty(package.info / "RECORD").splitlines() if row.split(",")[0] not in names]
    files.write(package.info / "RECORD", "".join(f"{row}\n" for row in (*rows, *(f"{name},," for name in names))))
    for name, text in notes.items():
        files.write(package.info / name, text)


def is_whole(package: Package, spec: BuildSpec) -> bool:
    """Whether its files are unchanged, and its dependencies are met."""
    plan, python, options = spec.plan, spec.facts.python, spec.options
    rows = packages.record_rows(files.read_or_empty(package.info / "RECORD").splitlines())
    if not all(_is_unchanged(package.info.parent, row) for row in rows):
        return False
    return not options.deps or not packages.unmet(package, options.extras, python, plan.requires)


def _is_unchanged(site: Path, row: tuple[str, str, str]) -> bool:
    """Whether a file is as its row of RECORD says."""
    from installer.records import InvalidRecordEntry, RecordEntry

    with suppress(OSError, InvalidRecordEntry), (site / row[0]).open("rb") as file:
        return RecordEntry.from_elements(*row).validate_stream(file)
    return not row[1]


def refuse_downgrade(distribution: str, plan: Plan, python: Python, context: Context) -> None:
    """Refuse an automatic fallback that would replace a working install that has more than it would."""
    package, scratch = packages.installed(python).get(canonicalize_name(distribution)), context.lasting_scratch()
    if package and package.info.suffix == ".egg" and zipfile.is_zipfile(package.info):
        with zipfile.ZipFile(package.info) as egg:
            egg.extractall(scratch / package.info.name)
        package = replace(package, info=scratch / package.info.name)
    modules = modules_of(package, python) if package else {}
    if plan.mode is Mode.CPP:
        modules = {name: path for name, path in modules.items() if binary.gpu_code(path)}
    if modules and not all(each.error for each in load_all({**modules}, python, scratch, context).values()):
        reason = plan.reasons[0]
        working = f"{distribution} is installed with working compiled modules"
        message = f"{working}, and this build would be {plan.mode.label}: {reason.message}"
        fix = f"Nothing was changed. To replace it all the same, add --force.\n{reason.fix}"
        raise Refusal("would-replace-compiled-install", message, fix)
