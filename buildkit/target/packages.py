"""The distributions installed in the target, read from disk without importing them."""

import ast
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.model.facts import CudaWheel, Python
from buildkit.model.stored.receipt import RECEIPT, RECEIPT_NAME

FOLLOW_TORCH = ("torchvision", "torchaudio", "torchtext")  # each release is for one release of torch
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

    @cached_property
    def requires(self) -> list[str]:
        """Its requirements, with those of its extras. An old pin that its install has set aside does not count."""
        with suppress(OSError, ValueError, TypeError):  # its metadata is damaged
            lines = Distribution.at(self.info).requires or []
            if not self.set_aside:
                return lines
            parts = (str(Requirement(line)).partition(";") for line in lines)
            return [self.set_aside.get(wanted, wanted) + mark + marker for wanted, mark, marker in parts]
        return []

    @cached_property
    def set_aside(self) -> dict[str, str]:
        """Each old pin that buildkit set aside to install it, and the requirement in its place."""
        receipt = RECEIPT.read_or_none(self.info / RECEIPT_NAME)
        return receipt.set_aside if receipt else {}

    @property
    def direct_url(self) -> dict[str, Any]:
        """Its direct_url.json. It is empty where there is none, or a damaged one."""
        with suppress(ValueError, TypeError):
            document = dict(json.loads(files.read_or_empty(self.info / "direct_url.json")))
            return document if isinstance(document.get("url"), str) else {}
        return {}

    @property
    def is_from_index(self) -> bool:
        """Whether pip or the like took it from a package index as it was, so that another release may replace it."""
        is_built = "+" in self.version or (self.info / RECEIPT_NAME).exists()
        is_condas = files.read_or_empty(self.info / "INSTALLER").startswith("conda")
        return self.info.suffix == ".dist-info" and not (is_built or is_condas or self.direct_url)

    @property
    def file_hash(self) -> str | None:
        """The SHA-256 of the file that it was installed from, if that was given by its address."""
        return str((self.direct_url.get("archive_info") or {}).get("hashes", {}).get("sha256", "")) or None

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


def with_extras(name: str, lines: list[str], extras: Iterable[str], python: Python) -> list[Requirement]:
    """A package's requirements with some extras, and with those of its own that they name in turn."""
    found, wanted = {}, ["", *extras]
    for extra in wanted:
        for each in applicable(lines, python, extra):
            if name_in(each.name) == name:
                wanted += sorted(each.extras.difference(wanted))
            else:
                found[str(each)] = each
    return list(found.values())


def applicable(lines: list[str], python: Python, extra: str = "") -> list[Requirement]:
    """Parse requirements, and keep the valid ones whose markers hold for this Python."""
    found = []
    for line in lines:
        only_for = re.search(r"(?:;| and) *extra *== *['\"]([\w.-]+)['\"]$", line)  # the most of some packages' lines
        if (
            only_for
            and canonicalize_name(only_for[1]) != canonicalize_name(extra)
            and " or " not in line.rpartition(")")[2]
        ):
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
    """The packages that are never changed: torch, those that it pins, and what those pin in turn."""
    held = [Requirement("torch")] if "torch" in present else []
    for each in held:
        name = name_in(each.name)
        own = with_extras(name, present[name].requires, each.extras, python)
        held += [pin for pin in own if "==" in str(pin.specifier) and satisfies(present, pin) and pin not in held]
    return {name_in(each.name) for each in held}


def closure(
    wanted: Iterable[Requirement], present: dict[str, Package], python: Python, *, deep: bool = True
) -> tuple[dict[str, Package], list[Requirement]]:
    """The packages that meet these requirements and their own in turn, and the requirements that are not met.

    torch and what it pins count as met in any version.
    """
    waiting, seen, have, unmet = list(wanted), set(), {}, []
    for each in waiting:
        name = name_in(each.name)
        if not satisfies(present, each):
            unmet.append(each)
        elif name != "torch" and (name, *sorted(each.extras)) not in seen:
            seen.add((name, *sorted(each.extras)))
            have[name] = present[name]
            waiting += with_extras(name, present[name].requires, each.extras, python) if deep else []
    held = held_by_torch(present, python) if unmet else ()
    return have, [each for each in unmet if name_in(each.name) not in held]


def unmet(package: Package, extras: Iterable[str], python: Python, more: Iterable[str] = ()) -> list[Requirement]:
    """What an installed package requires, with `more`, and the target does not meet."""
    wanted = with_extras(package.name, [*package.requires, *more], extras, python)
    return closure(wanted, installed(python), python)[1]


def broken_pins(
    coming: dict[str, str], present: dict[str, Package], python: Python
) -> list[tuple[Package, Requirement]]:
    """The requirements of installed packages that hold today, and would not with the versions that are coming."""
    moving = {name: version for name, version in coming.items() if name in present}
    owners = [each for name, each in present.items() if moving and name not in coming]
    return [
        (owner, pin)
        for owner in owners
        for pin in applicable([line for line in owner.requires if name_in(line) in moving], python)
        if satisfies(present, pin) and not pin.specifier.contains(moving[name_in(pin.name)], prereleases=True)
    ]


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
