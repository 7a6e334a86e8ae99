"""Finding the project and the submodules in a tree."""

import configparser
import os
from pathlib import Path

from buildkit.base import files
from buildkit.base.errors import SourceError, near_miss
from buildkit.model.source import IgnoredFiles
from buildkit.source.products import is_litter
from buildkit.source.project import PROJECT_FILES

ALL_SUBMODULES = "*"
MAX_DEPTH = 4  # of folders around a project


def subfolder(top: Path, subdirectory: str, name: object) -> Path:
    """The folder that `#subdirectory=` names."""
    folder = top / subdirectory
    if not folder.is_dir() or not folder.resolve().is_relative_to(top.resolve()):
        there = (path.parent.relative_to(top) for depth in range(4) for path in top.glob("*/" * depth + "setup.py"))
        fix = near_miss(subdirectory, (path.as_posix() for path in there))
        raise SourceError("subdirectory-not-found", f"{name} has no folder {subdirectory}.", fix)
    return folder


def unwrapped(folder: Path, subdirectory: str) -> Path:
    """An archive's top: inside the single folders that it was wrapped in, as far as `subdirectory` is still there."""
    levels = [folder]
    while (
        len(inside := [each for each in files.entries(levels[-1]) if not is_litter(each.name)]) == 1
        and inside[0].is_dir()
        and not inside[0].is_symlink()
    ):
        levels.append(inside[0])
    return next((each for each in reversed(levels) if (each / subdirectory).is_dir()), levels[-1])


def project_root(folder: Path, name: object) -> Path:
    """The one folder with a setup.py that is nearest the top."""
    level = [folder]
    for _ in range(MAX_DEPTH + 1):
        roots = [path for path in level if any(os.path.isfile(path / marker) for marker in PROJECT_FILES)]
        if len(roots) == 1:
            return roots[0]
        if roots:
            listed = ", ".join(str(path.relative_to(folder)) for path in roots[:8])
            raise SourceError("source-ambiguous", f"{name} holds several projects: {listed}.", "Give one's folder.")
        level = [p for path in level for p in files.entries(path) if os.path.isdir(p) and not is_litter(p.name)]
        level = [path for path in level if not path.is_symlink() and not os.path.exists(path / "pyvenv.cfg")]
    fix = "Check that it is the project's source, not a wheel or a part of it."
    raise SourceError("source-not-a-project", f"{name} has no setup.py or pyproject.toml.", fix)


def declared_submodules(root: Path) -> dict[str, str]:
    """The URL of each submodule in .gitmodules, by its path."""
    parser = configparser.ConfigParser(strict=False, interpolation=None)
    lines = files.read_or_empty(root / ".gitmodules").lstrip("\ufeff").splitlines()
    try:
        parser.read_string("\n".join(map(str.strip, lines)))
    except configparser.Error:
        return {}
    return {part["path"].strip('"'): part.get("url", "").strip('"') for part in parser.values() if "path" in part}


def empty_submodules(root: Path) -> list[str]:
    """The declared submodules that hold no file, those of other submodules too."""
    found: list[str] = []
    for path in (each for each in declared_submodules(root) if (root / each).resolve() != root.resolve()):
        if any(each.name != ".git" for each in files.entries(root / path)):
            found += (f"{path}/{inner}" for inner in empty_submodules(root / path) if ".." not in path)
        else:
            found.append(path)
    return found


def require_submodules(root: Path, needed: tuple[str, ...], ignored: IgnoredFiles | None, name: object) -> None:
    """Refuse a source in which a needed submodule is empty. The user may have put it there in an ignored folder."""
    set_apart = [f"{each}/" for each in (ignored.names if ignored else ())]
    for path in (each for each in needed if each != ALL_SUBMODULES):
        if not files.entries(root / path) and not any(each.startswith(f"{path}/") for each in set_apart):
            url = declared_submodules(root).get(path)
            where = f"download {url} into {path}" if url else f"fill {path}"
            fix = f"Build from git, or unpack the source, {where}, and give that folder as --source."
            message = f"{name} lacks the submodule {path}, which this build needs. A site's zip never has submodules."
            raise SourceError("submodules-missing", message, fix)
