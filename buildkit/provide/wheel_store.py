"""The wheels of dependencies that have been fetched before. One that is damaged is dropped, never offered."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context


@dataclass(frozen=True)
class WheelStore:
    """The folder `dependencies` of the cache. NAME.sha256 holds the hash that a wheel had when it was found whole."""

    context: Context

    @property
    def folder(self) -> Path:
        return self.context.home.cache / "dependencies"

    def keep(self, wheel: Path) -> None:
        files.copy(wheel, self.folder / wheel.name)
        self.take(wheel.name)

    def take(self, name: str) -> Path | None:
        """The wheel of this name, if it is there and whole."""
        path = self.folder / name
        if not self._is_whole(path):
            return None
        self.context.journal.use(path, path.with_suffix(".sha256"))
        return path

    def without_damage(self) -> Path:
        """The folder, for pip, which would take a damaged wheel in place of the index's."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for path in self.folder.glob("*.whl"):
            if path.with_suffix(".sha256").exists() and not self._is_whole(path):  # any other may be the user's
                self.context.journal.note(f"{path} is damaged, and is dropped", "cache-damaged")
                files.discard(path)
        return self.folder

    def _is_whole(self, path: Path) -> bool:
        known = path.with_suffix(".sha256")
        try:
            if (found := files.sha256(path)) == files.read_or_empty(known):
                return True
            with zipfile.ZipFile(path) as wheel:
                if wheel.testzip() or not any(name.endswith(".dist-info/METADATA") for name in wheel.namelist()):
                    return False
        except (OSError, EOFError, ValueError, NotImplementedError, zipfile.BadZipFile, zlib.error):
            return False
        files.write(known, found)
        return True
