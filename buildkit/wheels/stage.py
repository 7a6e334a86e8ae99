"""Wheels unpacked aside, laid out exactly as they will lie in the target."""

import filecmp
import os
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.base import files
from buildkit.base.errors import InstallError
from buildkit.base.text import dotted
from buildkit.model.facts import Python
from buildkit.source.wheel_metadata import project_name
from buildkit.wheels.contents import Contents


@dataclass(frozen=True)
class StagedWheels:
    """A built wheel and its dependencies, unpacked under `root`."""

    root: Path
    anchor: Path  # the target's file system root, which `root` stands for
    sites: tuple[Path, ...]
    owners: dict[Path, str]  # each staged file's project
    versions: dict[str, str]  # of each project, the built one first

    @property
    def projects(self) -> tuple[str, ...]:
        return tuple(self.versions)

    def files(self) -> dict[Path, Path]:
        """Each staged file, by its place in the target."""
        start = len(str(self.root)) + 1
        return {self.anchor / str(path)[start:]: path for path in self.owners}

    def contents(self) -> Contents:
        """What the built wheel, as opposed to its dependencies, has in the site folders."""
        return Contents.of([path for path, owner in self.owners.items() if owner == self.projects[0]], self.sites)


def stage(
    wheel: Path,
    dependencies: Sequence[Path],
    python: Python,
    root: Path,
    *,
    force: bool = False,
    notes: Mapping[Path, dict[str, bytes]] | None = None,
) -> StagedWheels:
    """Unpack a wheel and its dependencies under `root`. `notes` are files to add to each one's dist-info.

    Only with `force` may one overwrite a file of another's.
    """
    from concurrent.futures import ThreadPoolExecutor

    files.remove(root)
    apart = {each: root.with_name(f"unpacked-{at}") for at, each in enumerate((*dependencies, wheel))}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        unpacked = list(pool.map(lambda each: _unpack(each, python, apart[each], (notes or {}).get(each, {})), apart))
    owners: dict[Path, str] = {}
    for (each, folder), names in zip(apart.items(), unpacked, strict=True):
        paths = {name: root / name for name in names}
        for name in (name for name, path in paths.items() if each == wheel and not force and path in owners):
            if not filecmp.cmp(folder / name, root / name, shallow=False):
                message = f"{wheel.name} would overwrite {paths[name].name} of its dependency {owners[paths[name]]}."
                raise InstallError("file-conflict", message, "Nothing was changed. Add --force to use the project's.")
        owners |= dict.fromkeys(paths.values(), project_name(each))
        _move_over(folder, root)
    anchor = Path(python.site.anchor)
    sites = tuple(dict.fromkeys(root / python.scheme[key].relative_to(anchor) for key in ("platlib", "purelib")))
    versions = {project_name(each): each.name.split("-")[1] for each in (wheel, *dependencies)}
    return StagedWheels(root, anchor, sites, owners, versions)


def _move_over(source: Path, destination: Path) -> None:
    """Move a file or folder. Two folders are merged, and a file replaces another."""
    if source.is_dir() and destination.is_dir():
        for child in source.iterdir():
            _move_over(child, destination / child.name)
        source.rmdir()
    else:
        source.replace(destination)


def _unpack(wheel: Path, python: Python, root: Path, notes: dict[str, bytes]) -> list[str]:
    """Returns the files' paths from `root`."""
    import installer
    from installer.destinations import SchemeDictionaryDestination
    from installer.exceptions import InstallerError
    from installer.sources import WheelFile

    headers = python.prefix / "include" / "site" / f"python{dotted(python.version)}" / project_name(wheel)
    destination = SchemeDictionaryDestination(
        {key: str(path) for key, path in (python.scheme | {"headers": headers}).items()},
        str(python.executable),
        "win-amd64" if python.system == "win32" else "posix",
        destdir=str(root),
        overwrite_existing=True,
    )
    try:
        with WheelFile.open(wheel) as source:
            installer.install(source, destination, {"INSTALLER": b"buildkit\n", **notes})
    except (InstallerError, zipfile.BadZipFile, ValueError, KeyError) as error:
        raise InstallError("wheel-invalid", f"{wheel.name} is not a sound wheel: {error}", "Try --no-cache.") from None
    folders = ((os.path.relpath(folder, root), names) for folder, _, names in os.walk(root))
    return sorted(os.path.join(folder, name) for folder, names in folders for name in names)
