"""Claims: one process at a time, across machines and users, with no lock of the system's and nothing left behind.

A claim is a folder. A process puts its name there, and holds the claim if it then finds no other.
"""

import os
import random
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from buildkit.base import files, owners, process

_HOLDER = "held-by-"
_BEAT = 2  # seconds between two signs of life
PATIENCE = 45  # seconds without one, after which a holder counts as gone


@contextmanager
def claimed(folder: Path, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold a claim. What an earlier holder left in the folder stays there."""
    mine, over = folder / f"{_HOLDER}{owners.new_name()}", threading.Event()

    def show_life() -> None:
        while not over.wait(_BEAT):
            files.touch(mine)

    try:
        _take(mine, on_wait)
        threading.Thread(target=show_life, daemon=True).start()
        yield
    finally:
        over.set()
        with suppress(OSError):
            mine.unlink(missing_ok=True)
            folder.rmdir()


def _take(mine: Path, on_wait: Callable[[], None] | None) -> None:
    first_seen: dict[tuple[str, int], float] = {}
    while True:
        for holder in _other_holders(mine):
            if _is_gone(holder, first_seen):
                holder.unlink(missing_ok=True)
        if not _other_holders(mine):
            with suppress(FileNotFoundError):  # the last holder has just removed the folder
                _make_like_its_parent(mine.parent)
                mine.touch()
                if not _other_holders(mine):
                    return
                mine.unlink()
        elif on_wait:
            on_wait()
            on_wait = None
        process.raise_if_stopped()
        time.sleep(random.uniform(0.01, 0.2))


def _other_holders(mine: Path) -> list[Path]:
    return [path for path in files.entries(mine.parent) if path.name.startswith(_HOLDER) and path != mine]


def _is_gone(holder: Path, first_seen: dict[tuple[str, int], float]) -> bool:
    """Whether its process has ended, or has been watched for long enough without a sign of life."""
    try:
        with holder.open("rb") as file:  # opening makes NFS ask the server
            sign = (holder.name, os.fstat(file.fileno()).st_mtime_ns)
    except PermissionError:
        sign = (holder.name, holder.stat().st_mtime_ns)
    except FileNotFoundError:
        return False
    silence = time.monotonic() - first_seen.setdefault(sign, time.monotonic())
    return owners.is_left_over(holder) or (silence > PATIENCE and owners.status(holder.name) != "stopped")


def _make_like_its_parent(folder: Path) -> None:
    """Whoever may write beside the folder may write in it, whatever this user's umask."""
    with suppress(OSError):
        folder.rmdir()  # an empty one may be another user's, who was stopped before opening it up
    folder.mkdir(parents=True, exist_ok=True)
    parent = folder.parent.stat()
    for user in (parent.st_uid, -1) if hasattr(os, "chown") else ():
        with suppress(OSError):
            getattr(os, "chown")(folder, user, parent.st_gid)  # noqa: B009
    with suppress(OSError):
        folder.chmod(stat.S_IMODE(parent.st_mode) & ~stat.S_ISVTX | stat.S_IRWXU)
