"""Hashing, and writes that either happen whole or not at all."""

import hashlib
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.base import owners
from buildkit.base.errors import InputError

if TYPE_CHECKING:
    import zipfile

PARTIAL = ".partial-"  # names that start so are never entries of a cache


def sha256(path: "Path | zipfile.Path") -> str:
    return hash_of(path, "sha256")


def hash_of(path: "Path | zipfile.Path", algorithm: str) -> str:
    total = hashlib.new(algorithm)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            total.update(block)
    return total.hexdigest()


def stamp(found: os.stat_result) -> tuple[int, ...]:
    """What any write to a file changes, even one that puts its date back."""
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def hashes_in(folder: Path) -> list[tuple[str, str]]:
    """The name and hash of each file in a folder, or of a file itself. Links are left out."""
    inside = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    paths = [folder] if folder.is_file() else sorted(inside)
    found = []
    for path in (each for each in paths if not each.is_symlink()):
        with suppress(FileNotFoundError):  # another process is writing bytecode
            found.append((path.relative_to(folder).as_posix(), sha256(path)))
    return found


def digest(*parts: object, full: bool = False) -> str:
    """A stable name for JSON-like values."""
    found = hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()
    return found if full else found[:32]


def remove(path: Path) -> None:
    """Delete a file, link or folder, even a read-only one. It need not exist."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # read-only files on Windows, and read-only folders anywhere
        for folder, folders, names in os.walk(path):
            for each in (os.path.join(folder, name) for name in folders + names):
                with suppress(OSError):
                    if not os.path.islink(each):
                        os.chmod(each, stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def discard(path: Path) -> None:
    """Delete an entry of a cache. It is renamed first, so that half of it is never found."""
    with suppress(FileNotFoundError):
        remove(path.rename(path.with_name(PARTIAL + owners.new_name())))


def sweep(folder: Path, prefix: str = PARTIAL) -> None:
    """Delete our unfinished entries of a folder that nobody is working on any more."""
    for path in folder.glob(f"{prefix}*"):
        if owners.names_owner(path.name.removeprefix(prefix)) and owners.is_left_over(path):
            with suppress(OSError):
                remove(path)


def require_writable(folder: Path) -> None:
    """Refuse a folder for results that cannot be made or written, before any work is done for it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError("bad-path", f"Cannot write in {folder}: {error.strerror}.", "Give another --out.") from None


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a name beside `path` to write a file or folder under, and rename it into place afterwards.

    When another process finishes the same folder first, its folder stays.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL + owners.new_name())
    try:
        yield partial
        try:
            os.replace(partial, path)
        except OSError:
            if not (partial.is_dir() and path.is_dir()):
                raise
    finally:
        remove(partial)


def write(path: Path, content: str | bytes) -> None:
    """Write a file, whole or not at all."""
    with atomic(path) as partial:
        partial.write_bytes(content.encode("utf-8", "surrogateescape") if isinstance(content, str) else content)


def write_if_changed(path: Path, content: str, mark: str = "") -> None:
    """Write a file unless it has this content already. One that lacks `mark` is somebody else's, and is refused."""
    if path.exists() and mark not in read_or_empty(path):
        raise InputError("file-exists", f"{path} exists, and buildkit did not write it.", "Give --out another folder.")
    if not path.is_file() or path.read_bytes() != content.encode():
        write(path, content)


def copy(source: Path, path: Path) -> None:
    """Copy a file, whole or not at all."""
    with atomic(path) as partial:
        shutil.copyfile(source, partial)


def read_or_empty(path: Path) -> str:
    """A file's text, or an empty string when it cannot be read."""
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def entries(folder: Path) -> list[Path]:
    """A folder's finished entries; none when it is missing or cannot be read."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith(PARTIAL))
    except OSError:
        return []


def disk_usage(path: Path) -> int:
    """The bytes that a file or folder holds."""
    found = [str(path)] + [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    total = 0
    for each in found:
        with suppress(OSError):  # another process may be pruning
            total += os.lstat(each).st_size
    return total


def touch(path: Path) -> None:
    """Mark a cache entry as used, which keeps it longest."""
    with suppress(OSError):
        os.utime(path)


def merge(source: Path, path: Path) -> None:
    """Move a file or folder to `path`. Into a folder that exists, only what it lacks is moved."""
    if path.is_dir() and not path.is_symlink():
        for child in entries(source):
            merge(child, path / child.name)
    elif not os.path.lexists(path):
        with atomic(path) as partial:
            shutil.move(source, partial)
