"""The pure-Python packages that buildkit is installed with, which can serve the target with no network."""

import csv
import importlib.metadata
import io
import shutil
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from buildkit.base.text import dotted
from buildkit.model.facts import Python

Distribution = importlib.metadata.Distribution
_OFFERED = ("packaging", "pip", "setuptools", "wheel")
_INSTALLERS_OWN = ("INSTALLER", "REQUESTED", "RECORD", "direct_url.json")


def find(requirement: Requirement, python: Python) -> Distribution | None:
    """buildkit's own copy of a package, if it meets the requirement and runs on the target too."""
    name = canonicalize_name(requirement.name)
    found = next(iter(importlib.metadata.distributions(name=name)), None) if name in _OFFERED else None
    if not found or not found.files or not requirement.specifier.contains(found.version, prereleases=True):
        return None
    needs = found.metadata.get_all("Requires-Python") or [""]
    return found if dotted(python.version, 3) in SpecifierSet(needs[0]) else None


def _files(distribution: Distribution) -> list[importlib.metadata.PackagePath]:
    return [each for each in distribution.files or () if ".." not in each.parts and Path(each.locate()).is_file()]


def copy(distribution: Distribution, folder: Path) -> None:
    for file in _files(distribution):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file.locate(), folder / file)  # with its time, so its bytecode stays valid


def as_wheels(requirements: list[str], python: Python, folder: Path) -> list[Path]:
    """Wheels of those that meet any of these requirements."""
    found = filter(None, (find(Requirement(line), python) for line in requirements))
    return [_as_wheel(each, folder) for each in found]


def _as_wheel(distribution: Distribution, folder: Path) -> Path:
    """Pack it again, into a folder that exists."""
    stem, record = f"{distribution.name}-{distribution.version}", io.StringIO()
    rows, path = csv.writer(record, lineterminator="\n"), folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for file in _files(distribution):
            if file.suffix != ".pyc" and not (file.parent.name == f"{stem}.dist-info" and file.name in _INSTALLERS_OWN):
                wheel.writestr(zipfile.ZipInfo(file.as_posix()), file.read_binary())
                rows.writerow([file.as_posix(), file.hash and f"{file.hash.mode}={file.hash.value}", file.size])
        rows.writerow([f"{stem}.dist-info/RECORD", "", ""])
        wheel.writestr(zipfile.ZipInfo(f"{stem}.dist-info/RECORD"), record.getvalue())
    return path
