"""What the target has of a project now."""

from __future__ import annotations

import base64
import csv
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit import files, schema
from buildkit.errors import Refusal
from buildkit.install import binary
from buildkit.install.loader import load_all
from buildkit.install.verify import compiled_modules
from buildkit.install.wheel import PROVENANCE, Provenance
from buildkit.journal import Journal
from buildkit.options import Mode
from buildkit.plan.model import Plan
from buildkit.probe import packages
from buildkit.probe.facts import Python
from buildkit.probe.packages import Package


def modules_of(package: Package) -> dict[str, Path]:
    listed = [package.info] if package.info.suffix == ".egg" else package.paths((".so", ".pyd"))
    site = package.info if package.info.suffix == ".egg" else package.info.parent
    paths = [each for path in listed for each in (path.rglob("*") if path.is_dir() else [path])]
    return compiled_modules([path.resolve() for path in paths if binary.is_compiled(path)], [site.resolve()])


def provenance_of(package: Package) -> Provenance | None:
    return schema.read_own(Provenance, package.info / PROVENANCE)


def intact(distribution: str, plan: Plan, python: Python) -> tuple[Package, Provenance] | None:
    """The installed project, if buildkit built it, its files are unchanged and its dependencies are there."""
    present = packages.installed(python)
    package = present.get(canonicalize_name(distribution))
    if not package or not (provenance := provenance_of(package)):
        return None
    for name, hashed, *_ in filter(None, csv.reader(files.read_or_empty(package.info / "RECORD").splitlines())):
        path = package.info.parent / name
        expected = base64.urlsafe_b64decode(hashed.removeprefix("sha256=") + "=").hex() if hashed else None
        if expected and not (path.is_file() and files.sha256(path) == expected):
            return None
    wanted = packages.requirements(package.metadata, python) + packages.applicable(list(plan.requires), python)
    return (
        (package, provenance) if all(canonicalize_name(each.name) in {*present, "torch"} for each in wanted) else None
    )


def refuse_downgrade(distribution: str, plan: Plan, python: Python, scratch: Path, journal: Journal) -> None:
    """An automatic fallback must not replace a working install that has more than it would."""
    package = packages.installed(python).get(canonicalize_name(distribution))
    modules = modules_of(package) if package else {}
    if plan.mode is Mode.CPP:
        modules = {name: path for name, path in modules.items() if binary.gpu_code(path)}
    if modules and not all(each.error for each in load_all({**modules}, python, scratch, journal).values()):
        reason = plan.reasons[0]
        message = (
            f"{distribution} is installed with working compiled modules, "
            f"and this build would be {plan.mode.label}: {reason.message}"
        )
        raise Refusal(
            "would-replace-compiled-install",
            message,
            f"Nothing was changed. To replace it all the same, add --force.\n{reason.fix}",
        )
