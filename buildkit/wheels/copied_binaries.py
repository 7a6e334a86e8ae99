"""The binaries that a build only copied from its source into the wheel: vendored ones, and earlier builds' modules."""

from __future__ import annotations

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from buildkit.base import files
from buildkit.base.errors import Notice
from buildkit.model.recipe import Recipe
from buildkit.source import products, project
from buildkit.source.snapshot import Source
from buildkit.wheels import binary

if TYPE_CHECKING:
    from buildkit.compile.project.wheel_build import BackendResult


@dataclass(frozen=True)
class CopiedBinaries:
    """Each by its name in the wheel."""

    stale: tuple[str, ...]  # which are left out
    vendored: tuple[str, ...]  # which stay, and are not this build's to verify

    def notice(self) -> Notice | None:
        if not self.stale:
            return None
        message = f"An earlier build has left {', '.join(self.stale)} in the source. The wheel does not get that."
        return Notice("stale-module-left-out", message)


def copied_binaries(wheel: Path, built: BackendResult, source: Source, recipe: Recipe) -> CopiedBinaries:
    """Tell them apart. One that needs torch and is not known to be stale stays, and has to load like any module."""
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if binary.is_compiled(PurePath(name))]
        hashes = {name: files.sha256(zipfile.Path(archive, name)) for name in names}
    originals = _binaries_of(source) if set(hashes.values()) - built.linked else []
    copies = {}
    for name in (each for each in names if hashes[each] not in built.linked):
        alike = (path for path in originals if path.name == PurePath(name).name and files.sha256(path) == hashes[name])
        if original := next(alike, None):
            copies[name] = original
    if built.commands and not built.linked and len(copies) == len(names):  # CMake has made the same bytes again
        return CopiedBinaries((), ())

    modules = {binary.module_name(PurePath(name)) for name in names if name not in copies}
    modules.update(built.declared, *(each.modules for each in recipe.modes.values()))
    modules.update(*(each.modules for each in recipe.features.values()))
    modules.update(name for _, name in project.declared_modules(source.project))

    def is_stale(member: str) -> bool:
        name = binary.module_name(PurePath(member))
        is_projects = any(f".{name}".endswith(f".{each}") for each in modules)
        return is_projects or products.was_compiled(name.rpartition(".")[2], source.snapshot.left_out)

    stale = tuple(filter(is_stale, copies))
    return CopiedBinaries(
        stale, tuple(name for name in copies if name not in stale and not binary.links_to_torch(copies[name]))
    )


def _binaries_of(source: Source) -> list[Path]:
    paths = [Path(folder, name) for folder, _, names in os.walk(source.snapshot.tree) for name in names]
    paths += [source.ignored.root / name for name in source.ignored.names] if source.ignored else []
    return [path for path in paths if binary.is_compiled(path) and path.is_file()]
