"""The distributions installed in the target, read from disk without importing them."""

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.model.facts import CudaWheel, Python

_INFO = re.compile(r"(?P<name>[^-]+)(?:-(?P<version>[^-]+))?.*\.(?:dist-info|egg-info|egg)|(?P<link>.+)\.egg-link")


@dataclass(frozen=True)
class Package:
    """One installed distribution. `info` is its dist-info, egg-info or egg."""

    name: str
    version: str
    info: Path

    @property
    def metadata(self) -> Message:
        names = ("METADATA", "PKG-INFO", "EGG-INFO/PKG-INFO", "")
        return HeaderParser().parsestr(next(filter(None, (files.read_or_empty(self.info / n) for n in names)), ""))

    def paths(self, mention: tuple[str, ...] = ("",)) -> list[Path]:
        """Its files and folders, by whichever list its installer left. `mention` narrows a long list quickly."""
        site = self.info.parent
        if record := files.read_or_empty(self.info / "RECORD"):
            lines = [line for part in mention if part in record for line in record.splitlines() if part in line]
            return [site / name for name, _, _ in record_rows(lines)]
        if listed := files.read_or_empty(self.info / "installed-files.txt"):
            return [self.info / line for line in listed.splitlines() if line and not line.endswith("/")]
        tops = [top for top in files.read_or_empty(self.info / "top_level.txt").split() if top.isidentifier()]
        return [path for top in tops for path in _importable_as(site / top)]

    def code_elsewhere(self) -> dict[str, Path]:
        """The packages and modules of an egg or an editable install, by the paths that a wheel would give them."""
        roots, found = [self.info] if self.info.suffix == ".egg" else [], {}
        listings = [self.info] if self.info.suffix == ".egg-link" else self.paths((".pth", "__editable__"))
        for path in (each for each in listings if each.suffix in (".pth", ".py", ".egg-link")):
            text = files.read_or_empty(path)
            if path.suffix in (".pth", ".egg-link"):
                roots += [path.parent / line for line in text.splitlines()[: 1 if path == self.info else None] if line]
            elif mapping := re.search(r"^MAPPING\b[^=]*= *(\{.*\})$", text, re.MULTILINE):  # setuptools' finder
                for name, place in ast.literal_eval(mapping[1]).items():
                    for each in _importable_as(Path(place)):
                        found[name.replace(".", "/") + each.name.removeprefix(Path(place).name)] = each
        infos = [self.info, *(each for root in roots for each in root.glob("*.egg-info")), self.info / "EGG-INFO"]
        tops = {top for each in infos if roots for top in files.read_or_empty(each / "top_level.txt").split()}
        for path in (each for root in roots for each in files.entries(root)):
            if os.path.isfile(path) or os.path.isfile(path / "__init__.py") or path.name in tops:
                found[path.name] = path
        return found


def binaries_folder(name: str) -> str:
    """The folder in the site folder where an editable install of ours keeps this environment's own binaries."""
    return f"__editable___{name.replace('-', '_')}_binaries"


def _importable_as(stem: Path) -> list[Path]:
    return [path for path in (stem, *stem.parent.glob(f"{stem.name}.*")) if path.exists() and "-" not in path.suffix]


def record_rows(lines: list[str]) -> Iterator[tuple[str, str, str]]:
    """The path, hash and size in each line of a RECORD file. Lines that another installer has damaged are skipped."""
    from installer.records import InvalidRecordEntry, parse_record_file

    for line in lines:
        with suppress(InvalidRecordEntry):
            yield from parse_record_file([line])


def installed(python: Python) -> dict[str, Package]:
    """The target's packages by canonical name. Of two with one name, it has the one that Python finds first."""
    found: dict[str, Package] = {}
    for folder in python.search_path:
        for package in packages_in(folder):
            found.setdefault(package.name, package)
    return found


def packages_in(folder: Path) -> list[Package]:
    """The packages in one folder."""
    matches = [(path, found) for path in files.entries(folder) if (found := _INFO.fullmatch(path.name))]
    return [Package(canonicalize_name(m["name"] or m["link"]), m["version"] or "0", path) for path, m in matches]


def requirements(metadata: Message, python: Python) -> list[Requirement]:
    """A package's requirements that apply to this Python with no extras."""
    return applicable(metadata.get_all("Requires-Dist") or [], python)


def with_extras(metadata: Message, extras: Iterable[str], python: Python) -> list[Requirement]:
    """A package's requirements with some extras, and with those of its own that they name in turn."""
    found, wanted, name = {}, ["", *extras], canonicalize_name(metadata.get("Name", ""))
    for extra in wanted:
        for each in applicable(metadata.get_all("Requires-Dist") or [], python, extra):
            if canonicalize_name(each.name) == name:
                wanted += sorted(each.extras.difference(wanted))
            else:
                found[str(each)] = each
    return list(found.values())


def without(lines: Iterable[str], names: Collection[str]) -> tuple[str, ...]:
    """The requirements that are not for one of these projects."""
    return tuple(line for line in lines if name_in(line) not in names)


def applicable(lines: list[str], python: Python, extra: str = "") -> list[Requirement]:
    """Parse requirements, and keep the valid ones whose markers hold for this Python."""
    found = []
    for line in lines:
        if not extra and re.search(r"; *extra *== *['\"][\w.-]+['\"]$", line):  # the most of some packages' lines
            continue
        try:
            requirement = Requirement(line)
            applies = not requirement.marker or requirement.marker.evaluate(python.markers() | {"extra": extra})
        except ValueError:  # a bad requirement, or a marker that compares what cannot be
            continue
        if applies:
            requirement.marker = None
            found.append(requirement)
    return found


def satisfies(packages: dict[str, Package], requirement: Requirement) -> bool:
    """Whether one of these packages meets the requirement."""
    package = packages.get(canonicalize_name(requirement.name))
    try:
        return package is not None and requirement.specifier.contains(package.version, prereleases=True)
    except ValueError:  # a version from before PEP 440
        return not requirement.specifier


def held_by_torch(present: dict[str, Package], python: Python) -> set[str]:
    """The packages that are never changed: torch, and those that it pins."""
    own = requirements(present["torch"].metadata, python) if "torch" in present else []
    return {"torch", *(name_in(each.name) for each in own if "==" in str(each.specifier) and satisfies(present, each))}


def unmet(wanted: Iterable[Requirement], python: Python) -> list[Requirement]:
    """The requirements that the target does not meet: of these, and of what the installed ones require in turn."""
    present, waiting, seen, found = installed(python), list(wanted), set(), []
    for each in waiting:
        name = name_in(each.name)
        if not satisfies(present, each):
            found.append(each)
        elif name != "torch" and (name, *sorted(each.extras)) not in seen:
            seen.add((name, *sorted(each.extras)))
            waiting += with_extras(present[name].metadata, each.extras, python)
    held = held_by_torch(present, python) if found else ()
    return [each for each in found if name_in(each.name) not in held]


def pins_on(
    names: Collection[str], owners: Iterable[Package], present: dict[str, Package], python: Python
) -> list[tuple[Package, Requirement]]:
    """The limits that these owners set on the versions of the named packages, and that hold today."""
    found = []
    for owner in owners:
        lines: list[str] = []
        with suppress(OSError, ValueError, TypeError):  # its metadata is damaged
            lines = Distribution.at(owner.info).requires or []
        for requirement in applicable([line for line in lines if name_in(line) in names], python):
            if requirement.specifier and satisfies(present, requirement):
                found.append((owner, requirement))
    return found


def name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def cuda_wheels(packages: dict[str, Package]) -> tuple[CudaWheel, ...]:
    """The nvidia-* packages that hold headers, libraries or programs.

    CUDA 11 and 12 wheels end in -cu12 and have a folder each; from 13 on most share nvidia/cu13.
    """
    found = []
    for package in packages.values():
        if not package.name.startswith("nvidia-"):
            continue
        record = files.read_or_empty(package.info / "RECORD")
        for folder in sorted(set(re.findall(r"^nvidia/(\w+)/(?:include|lib|bin)/", record, re.MULTILINE))):
            if major := re.search(r"cu(\d\d)$", folder) or re.search(r"-cu(\d\d)$", package.name):
                root = package.info.parent / "nvidia" / folder
                found.append(CudaWheel(package.name, package.version, int(major[1]), root))
    return tuple(found)
