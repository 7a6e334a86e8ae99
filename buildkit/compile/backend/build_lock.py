"""torch's FileBaton is a file that a killed process leaves, and on which the next one waits for ever."""

from __future__ import annotations

import importlib.util
import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any

_BEAT = 2  # seconds between two signs of life
_PATIENCE = 45  # seconds without one, after which a holder on another machine counts as gone
_GRACE = 1  # in which a new holder writes its machine's name


def mend(builder: Any) -> None:
    """Have each holder show that it lives, and each waiter take over from one that does not."""
    if not importlib.util.find_spec("torch.utils.file_baton"):
        return
    baton: Any = importlib.import_module("torch.utils.file_baton").FileBaton
    acquire, release = baton.try_acquire, baton.release

    def try_acquire(self: Any) -> bool:
        while not acquire(self):
            if not _wait_for_holder(self.lock_file_path) and not hasattr(self, "takes_its_turn"):
                return False
        self.buildkit_over = _show_life(self.lock_file_path, self.fd)
        return True

    def released(self: Any) -> None:
        getattr(self, "buildkit_over", threading.Event()).set()
        own, self.fd = self.fd, None  # torch would close it first, and then it would look left over
        try:
            release(self)
        finally:
            if own is not None:
                os.close(own)

    baton.try_acquire, baton.release = try_acquire, released
    # torch's waiters would load whatever the holder left, though it failed. The check that nothing is to do is quick.
    builder.FileBaton = type("FileBaton", (baton,), {"takes_its_turn": True})


def _machine() -> str:
    import platform

    return platform.node() or "unnamed"


def _locks(descriptor: int) -> bool:
    """Whether this process now holds the system's lock on a file."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def _show_life(path: str, descriptor: int) -> threading.Event:
    over = threading.Event()

    def beat() -> None:
        while not over.wait(_BEAT):
            with suppress(OSError):
                os.utime(path)

    is_locked = _locks(descriptor)
    with suppress(OSError), open(path, "r+", encoding="utf-8") as file:
        file.write(_machine() if is_locked else "unlocked")
    threading.Thread(target=beat, daemon=True).start()
    return over


def _wait_for_holder(path: str) -> bool:
    """Returns whether the holder had died, in which case its file has been removed."""
    since: dict[tuple[int, int], float] = {}
    while True:
        try:
            with open(path, encoding="utf-8", errors="replace") as file:
                holder, found = file.read(), os.fstat(file.fileno())
                silence = time.monotonic() - since.setdefault((found.st_ino, found.st_mtime_ns), time.monotonic())
                if not holder:  # a torch that did not run under buildkit
                    is_ours = path.startswith(os.environ.get("TORCH_EXTENSIONS_DIR", "\0"))  # so no other machine's
                    is_old = is_ours or max(silence, time.time() - found.st_mtime) > _PATIENCE
                    is_dead = silence > _GRACE and is_old and not _is_open_elsewhere(path)
                else:
                    is_dead = holder == _machine() or silence > _PATIENCE
                is_left = is_dead and (_locks(file.fileno()) or (holder != _machine() and silence > _PATIENCE))
                if is_left and os.path.samestat(found, os.stat(path)):
                    os.remove(path)
                    sys.stderr.write("! A killed run had left torch's build lock. It was cleared.\n")
                    return True
        except FileNotFoundError:
            return False
        time.sleep(0.1)


def _is_open_elsewhere(path: str) -> bool:
    """torch holds the file open. Another waiter has it open only for a moment."""
    import glob

    real, own = os.path.realpath(path), f"/proc/{os.getpid()}/"
    for link in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if not link.startswith(own) and os.readlink(link) == real:
                return True
    return False
