"""What an install replaces in the target, as few and as large entries as other distributions' files allow."""

import filecmp
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.base.errors import InstallError, Notice
from buildkit.base.events import Journal
from buildkit.model.facts import Python
from buildkit.target import packages
from buildkit.target.packages import Package
from buildkit.wheels.stage import StagedWheels


@dataclass(frozen=True)
class Replacement:
    """A file or folder of the target that is taken out and put in with one rename each."""

    path: Path
    project: str
    new: dict[Path, Path]  # each file that it is to hold, and where that is staged
    kept: tuple[Path, ...]  # files in it that belong to no distribution, and stay


def replacements(staged: StagedWheels, python: Python, journal: Journal, *, force: bool) -> list[Replacement]:
    """In the order in which they go in: dependencies first, and of each, modules, packages, and last the metadata."""
    sites, roots = {python.scheme["purelib"], python.site}, set(python.scheme.values())
    present = [each for site in sites for each in packages.packages_in(site)]
    replaced = [each for each in present if each.name in staged.projects]
    old = {path: each.name for each in replaced for path in _files_of(each) if any(map(path.is_relative_to, roots))}
    new = staged.files()
    projects = old | {path: staged.owners[source] for path, source in new.items()}
    folders = cache(partial(_folders_down_to, sites))
    tops = {(*folders(path.parent), path)[0].name for path in projects}
    others = _owners([each for each in present if each not in replaced], tops, old)
    _refuse_overwriting(new, others, journal, force=force)
    unchanged = {path for path in projects.keys() & others.keys() if path not in new or _is_same(new[path], path)}
    shared = {parent for path in others for parent in path.parents}
    entries: dict[Path, list[Path]] = {}
    for path in sorted(projects.keys() - unchanged, key=str):
        entries.setdefault(next((each for each in folders(path.parent) if each not in shared), path), []).append(path)
    found = [
        Replacement(
            entry,
            min((projects[path] for path in paths), key=staged.projects.index),
            {path: new[path] for path in paths if path in new},
            tuple(path for path in files_in(entry) if path not in projects and path != entry),
        )
        for entry, paths in entries.items()
    ]

    def order(each: Replacement) -> tuple[bool, bool, bool]:
        return each.project == staged.projects[0], is_metadata(each.path), each.path not in projects

    return sorted([*_path_lists(replaced, staged), *found], key=order)


def warn_of_broken_pins(staged: StagedWheels, python: Python, journal: Journal) -> None:
    """The resolver keeps the pins of other packages, so one breaks only at the user's word."""
    present = packages.installed(python)
    for owner, pin in packages.broken_pins(staged.versions, present, python):
        name = canonicalize_name(pin.name)
        change = f"{name} from {present[name].version} to {staged.versions[name]}"
        message = f"This install changes {change}, but {owner.name} {owner.version} requires {pin}."
        journal.warn(Notice("dependency-conflict", message, f"{owner.name} may not work now."))


def is_metadata(path: Path) -> bool:
    """Whether its presence tells pip that a distribution is installed."""
    return path.suffix in (".dist-info", ".egg-info", ".egg-link", ".egg")


def files_in(path: Path) -> Iterator[Path]:
    """A file or a link itself, or those in a folder, without the bytecode that Python writes as it goes."""
    if os.path.isdir(path) and not path.is_symlink():
        for child in files.entries(path) if path.name != "__pycache__" else ():
            yield from files_in(child)
    elif os.path.lexists(path) and path.parent.name != "__pycache__":
        yield path


def _files_of(package: Package, mention: tuple[str, ...] = ("",)) -> Iterator[Path]:
    """A list of files may name a folder only as something that was made. Without a list, folders are all there is."""
    has_list = (package.info / "RECORD").is_file()
    listed = [Path(os.path.normpath(path)) for path in package.paths(mention)]
    for path in ([package.info] if mention == ("",) else []) + [
        each for each in listed if not (has_list and each.is_dir())
    ]:
        yield from files_in(path)


def _owners(others: list[Package], tops: set[str], old: dict[Path, str]) -> dict[Path, Package]:
    """The files of other distributions that may lie in these top-level entries."""
    found: dict[Path, Package] = {}
    for package in others:
        has_list = any((package.info / name).is_file() for name in ("RECORD", "installed-files.txt"))
        found |= {path: package for path in _files_of(package, tuple(tops)) if has_list or path not in old}
    return found


def _folders_down_to(sites: set[Path], folder: Path) -> list[Path]:
    """From the top-level entry that holds a folder down to that folder. Outside the site folders there are none."""
    return [each for each in (*reversed(folder.parents), folder) if not sites.isdisjoint(each.parents)]


def _is_same(staged: Path, present: Path) -> bool:
    return present.is_file() and filecmp.cmp(staged, present, shallow=False)


def _refuse_overwriting(new: dict[Path, Path], others: dict[Path, Package], journal: Journal, *, force: bool) -> None:
    taken: dict[Package, list[Path]] = {}
    for path in sorted(new.keys() & others.keys()):
        if not _is_same(new[path], path):
            taken.setdefault(others[path], []).append(path)
    for owner, paths in taken.items():
        more = f" and {len(paths) - 1} more files" if len(paths) > 1 else ""
        what = f"{paths[0]}{more}, which {owner.name} {owner.version} installed."
        if not force:
            fix = f"Nothing was changed. Uninstall {owner.name}, or add --force to overwrite them."
            raise InstallError("file-conflict", f"This install would overwrite {what}", fix)
        journal.warn(Notice("file-conflict", f"For --force, this install overwrites {what}"))


def _path_lists(replaced: list[Package], staged: StagedWheels) -> Iterator[Replacement]:
    """easy-install.pth without the lines of a replaced egg or `setup.py develop`, which Python would go on using."""
    for site in {each.info.parent for each in replaced}:
        links = [each.info for each in replaced if each.info.suffix == ".egg-link"]
        places = [files.read_or_empty(link).partition("\n")[0] for link in links] + [
            each.info.name for each in replaced
        ]
        gone = {os.path.normpath(site / place) for place in places}
        path = site / "easy-install.pth"
        lines = path.read_bytes().splitlines(keepends=True) if path.is_file() else []
        kept = [line for line in lines if os.path.normpath(site / os.fsdecode(line.strip())) not in gone]
        if kept != lines:
            source = staged.root.with_name(f"{files.digest(site)}.pth")
            files.write(source, b"".join(kept))
            yield Replacement(path, staged.projects[0], {path: source}, ())
