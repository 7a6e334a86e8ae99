"""Where buildkit keeps things, and the scratch folders of the processes that share that place."""

from __future__ import annotations

import getpass
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from buildkit.base import files, owners
from buildkit.base.claims import claimed

MADE_BY_US = ".buildkit"  # an empty file in a folder whose name and content would not show that
# nvcc hands paths to a shell and splits option values at commas; ninja expands `$`.
_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./+@~-]*")


@dataclass(frozen=True)
class Home:
    """The two folders in which buildkit keeps things."""

    cache: Path  # all of it can be made again
    data: Path  # records and toolkits

    @classmethod
    def at(cls, root: Path) -> Home:
        """A home that lies wholly under `root`."""
        root = root.expanduser().resolve()
        return cls(root / "cache", root)

    @classmethod
    def default(cls) -> Home:
        """The platform's usual cache and data folders, or a temporary one for a user who has no such place."""
        import platformdirs

        with suppress(RuntimeError):  # the home folder is unknown
            usual = (platformdirs.user_cache_path("buildkit", False), platformdirs.user_data_path("buildkit", False))
            if all(path.is_absolute() for path in usual) and (has_user_folder() or all(map(_can_be_made, usual))):
                return cls(*usual)
        return cls.at(temporary_folder() / "home")

    @property
    def records(self) -> Path:
        return self.data / "records"

    @property
    def toolkits(self) -> Path:
        return self.data / "toolkits"

    @property
    def compilers(self) -> Path:
        return self.data / "compilers"

    def python(self, version: str) -> Path:
        """Where a Python such as 3.11 lies once it has been fetched."""
        return self.data / "pythons" / version

    @property
    def swaps(self) -> Path:
        """Holds the name of each site folder in which an install from this home has begun and not ended."""
        return self.data / "swaps"

    def is_bundled(self, target: str) -> bool:
        """Whether it is a recipe that a bundle has brought."""
        return Path(target).expanduser().resolve().is_relative_to((self.data / "bundled").resolve())

    def claim(self, name: object, on_wait: Callable[[], None] | None = None) -> AbstractContextManager[None]:
        """Be the only process at work on whatever `name` stands for."""
        return claimed(self.cache / "claims" / files.digest(name), on_wait)

    def tool_cache(self, name: str) -> Path:
        """A folder in which another program keeps what it learns from a package index."""
        folder = self.cache / "repodata" / name
        if not folder.exists():
            files.write(folder / MADE_BY_US, "")
        files.touch(folder)
        return folder

    def salt(self) -> str:
        """A random text that never leaves this user's home. A digest with it in tells nothing about the rest."""
        path = self.data / f"salt-{_user()}"
        if not files.read_or_empty(path):
            with files.atomic(path) as partial:
                partial.touch(0o600)
                partial.write_text(os.urandom(16).hex())
        return path.read_text()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder, with a path that compilers can take. Those of dead processes are cleared first."""
        parent = self.cache / "scratch"
        if sys.platform == "win32":  # MSVC stops at 260 characters, and an object's path may hold this one twice
            parent = min(parent, Path(tempfile.gettempdir()).resolve() / "bk~", key=lambda path: len(str(path)))
        elif not is_plain(parent):
            parent = temporary_folder() / "scratch"
        parent.mkdir(parents=True, exist_ok=True)
        files.sweep(parent, prefix="")
        folder = parent / owners.new_name()
        try:
            folder.mkdir(0o700)
            yield folder.resolve()
        finally:
            files.remove(folder)


def has_user_folder() -> bool:
    """Whether the user has a home folder. A container's user may have none, or be given `/`."""
    folder = os.path.expanduser("~")
    return os.path.isdir(folder) and (os.path.dirname(folder) != folder or os.access(folder, os.W_OK))


def temporary_folder() -> Path:
    """This user's own folder among the temporary ones, at a plain path."""
    temporary = Path(tempfile.gettempdir()).resolve()
    folder = (temporary if is_plain(temporary) or sys.platform == "win32" else Path("/tmp")) / f"buildkit-{_user()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if sys.platform != "win32" and folder.lstat().st_uid != os.getuid():
        raise PermissionError(13, "Another user owns buildkit's temporary folder", str(folder))
    return folder


def _user() -> str:
    if sys.platform == "win32":
        return getpass.getuser()
    return str(os.getuid())


def _can_be_made(folder: Path) -> bool:
    return os.access(next(path for path in (folder, *folder.parents) if os.path.exists(path)), os.W_OK)


def is_plain(path: object) -> bool:
    """Whether nvcc and ninja can take this path as it is."""
    return bool(_PLAIN_PATH.fullmatch(str(path)))
