"""Wheels unpacked aside, laid out exactly as they will lie in the target."""

import filecmp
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
        return {self.anchor / path.relative_to(self.root): path for path in self.owners}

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
    files.remove(root)
    owners: dict[Path, str] = {}
    for each in (*dependencies, wheel):
        apart = root.with_name("unpacked")
        _unpack(each, python, apart, (notes or {}).get(each, {}))
        for source in _files_in(apart):
            path = root / source.relative_to(apart)
            if each == wheel and path in owners and not force and not filecmp.cmp(source, path, shallow=False):
                message = f"{wheel.name} would overwrite {path.name} of its dependency {owners[path]}."
                raise InstallError("file-conflict", message, "Nothing was changed. Add --force to use the project's.")
            path.parent.mkdir(parents=True, exist_ok=True)
            owners[source.replace(path)] = project_name(each)
        files.remove(apart)
    anchor = Path(python.site.anchor)
    sites = tuple(dict.fromkeys(root / python.scheme[key].relative_to(anchor) for key in ("platlib", "purelib")))
    versions = {project_name(each): each.name.split("-")[1] for each in (wheel, *dependencies)}
    return StagedWheels(root, anchor, sites, owners, versions)


def _files_in(root: Path) -> list[Path]:
    return sorted(path for path in root.rglob("*") if path.is_file() and path.parent.name != "__pycache__")


def _unpack(wheel: Path, python: Python, root: Path, notes: dict[str, bytes]) -> None:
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
        with WheelFile.open(wheel) as source, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            installer.install(source, destination, {"INSTALLER": b"buildkit\n", **notes})
    except (InstallerError, zipfile.BadZipFile, ValueError, KeyError) as error:
        raise InstallError("wheel-invalid", f"{wheel.name} is not a sound wheel: {error}", "Try --no-cache.") from None
