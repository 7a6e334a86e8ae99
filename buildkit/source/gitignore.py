"""Which of a folder's paths git ignores: by git itself in a repository, and by the .gitignore files elsewhere."""

import os
from pathlib import Path
from typing import Any

from buildkit.base.process import Environment
from buildkit.base.text import decode_file
from buildkit.source.checkout import ask_git


class IgnoreRules:
    """The rules for one folder. Call `enter` for each subfolder, parents first, before asking about what it holds."""

    def __init__(self, root: Path, env: Environment) -> None:
        self._root, self._env = root, env
        self._listed: dict[Path, set[Path]] = {}  # for each repository, what git names
        self._patterns: dict[Path, Any] = {}  # for each folder outside one

    def enter(self, folder: Path) -> None:
        places = (folder, *folder.parents) if folder == self._root else (folder,)
        if (
            any(os.path.exists(each / ".git") for each in places)
            and (listed := _listed_by_git(folder, self._env)) is not None
        ):
            self._listed[folder] = listed
        elif self._listed.keys().isdisjoint(folder.parents) and os.access(folder / ".gitignore", os.R_OK):
            self._patterns[folder] = _read_patterns(folder / ".gitignore")

    def ignores(self, path: Path) -> bool:
        for folder in path.parents:
            if folder in self._listed:
                return path in self._listed[folder]
            if folder in self._patterns:
                name = path.relative_to(folder).as_posix() + ("/" if os.path.isdir(path) else "")
                if (verdict := self._patterns[folder].check_file(name).include) is not None:
                    return bool(verdict)
            if folder == self._root:
                break
        return False


def _listed_by_git(folder: Path, env: Environment) -> set[Path] | None:
    """None when git has no answer, or ignores the whole folder, which is then no part of that repository."""
    listing = ask_git(folder, env, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z")
    if listing is None:
        return None
    listed = {folder / os.fsdecode(name) for name in listing.split(b"\0") if name}
    return None if folder in listed else listed


def _read_patterns(path: Path) -> Any:
    from pathspec import GitIgnoreSpec

    def is_valid(line: str) -> bool:
        try:
            return GitIgnoreSpec.from_lines([line]) is not None
        except ValueError:  # git passes over such a line too
            return False

    lines = decode_file(path.read_bytes()).split("\n") if path.is_file() else []
    return GitIgnoreSpec.from_lines(filter(is_valid, lines))
