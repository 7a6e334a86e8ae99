"""Where in a checkout each file of its wheel lies, or belongs. The backend's word counts, then the content."""

import os
from collections import defaultdict
from pathlib import Path, PurePosixPath

from buildkit.source.snapshot import Source

_EMPTY = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"  # the SHA-256 of no bytes


class Layout:
    """`members` has the hash of each file of the wheel. `homes` has each package's folder, as setuptools saw it."""

    def __init__(self, members: dict[PurePosixPath, str], homes: dict[str, str], source: Source) -> None:
        assert source.folder
        self._root, self._homes, self._hashes = source.folder, homes, source.snapshot.hashes
        self._project = source.project_in(source.folder)
        self._python = {name: digest for name, digest in members.items() if name.suffix == ".py"}
        self._alike: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for name, digest in self._hashes.items():
            if name.endswith(".py"):
                self._alike[name.rpartition("/")[2], digest].append(self._root / name)
        self.folders: dict[PurePosixPath, Path] = {}
        for folder in sorted({parent for name in members for parent in name.parents}, key=lambda each: each.parts):
            self.folders[folder] = self._place_of_folder(folder)
        self.files = {name: self._place_of_file(name) for name in members}

    def _place_of_folder(self, folder: PurePosixPath) -> Path:
        """Of the places that it may have, the one that holds the most of its Python files."""
        inside = {name.relative_to(folder): digest for name, digest in self._python.items() if folder in name.parents}
        if not folder.name:
            inside = {name: digest for name, digest in inside.items() if not name.parent.name}
        guesses = self._guesses(folder)
        if all(self._has(guesses[0] / name, digest) for name, digest in inside.items()):
            return next((each for each in guesses if inside or each.is_dir()), guesses[0])
        for name, digest in inside.items():
            found = (
                path.parents[len(name.parts) - 1] for path in self._alike[name.name, digest] if path.match(str(name))
            )
            guesses += (each for each in found if digest != _EMPTY or each.name == folder.name)

        def fit(place: Path) -> tuple[bool, int]:
            present = [name for name in inside if (place / name).is_file()]
            same = [name for name in present if self._has(place / name, inside[name])]
            return PurePosixPath("__init__.py") in present, len(present) + len(same)

        return max(dict.fromkeys(guesses), key=fit)

    def _guesses(self, folder: PurePosixPath) -> list[Path]:
        declared, guesses = self._homes.get(".".join(folder.parts)), []
        if declared is not None:
            guesses.append(Path(os.path.normpath(self._root / declared)))
        guesses.append(self.folders[folder.parent] / folder.name if folder.name else self._project)
        if folder.name and not folder.parent.name:
            guesses += (self._project / each / folder for each in ("src", "python", ""))
        return guesses

    def _place_of_file(self, name: PurePosixPath) -> Path:
        """A module that the build copies into its package from somewhere else is imported from there."""
        place, digest = self.folders[name.parent] / name.name, self._python.get(name, _EMPTY)
        elsewhere = self._alike[name.name, digest] if digest != _EMPTY and name.stem != "__init__" else []
        return elsewhere[0] if len(elsewhere) == 1 and not place.exists() else place

    def _has(self, path: Path, digest: str) -> bool:
        return path.is_relative_to(self._root) and self._hashes.get(path.relative_to(self._root).as_posix()) == digest
