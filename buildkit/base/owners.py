"""Names that say which process made a file, so that others can tell when it is left over.

A home may be shared by many machines, and there neither a lock nor a local clock is evidence: on GPFS and Lustre
`flock` can be local to a node. So a file is left over only when its process is seen to be gone, or after a week.
"""

import hashlib
import os
import platform
import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

_NAME = re.compile(r"(?P<machine>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})-(?P<run>[0-9a-f]{4})[0-9a-f]{8}")
_RUN = os.urandom(2).hex()  # a restarted container gives out the same process ids again
_WEEK = 7 * 24 * 3600


@cache
def machine() -> str:
    """A digest of all within which a process id means one process."""
    parts = [platform.node()]
    with suppress(OSError):
        parts += [os.readlink("/proc/self/ns/pid"), Path("/proc/sys/kernel/random/boot_id").read_text()]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


def new_name() -> str:
    """A name that nothing else has, and that stands for this process."""
    return f"{machine()}-{os.getpid()}-{_RUN}{os.urandom(4).hex()}"


def names_owner(name: str) -> bool:
    """Whether a name starts with one that `new_name` gave."""
    return bool(_NAME.match(name))


def status(name: str) -> str:
    """How the process in a name is: `running`, `stopped`, `ended`, or `unknown` when it is another machine's."""
    found = _NAME.search(name)
    if not found or found["machine"] != machine():
        return "unknown"
    if int(found["pid"]) == os.getpid():
        return "running" if found["run"] == _RUN else "ended"
    import psutil

    try:
        state = psutil.Process(int(found["pid"])).status()
    except psutil.Error:  # /proc may hide other users' processes
        return "unknown" if psutil.pid_exists(int(found["pid"])) else "ended"
    return {psutil.STATUS_ZOMBIE: "ended", psutil.STATUS_STOPPED: "stopped"}.get(state, "running")


def is_left_over(path: Path, owner: str | None = None) -> bool:
    """Whether nobody can still be using a file. Its owner is in its name, unless one is given."""
    if status(owner or path.name) == "ended":
        return True
    with suppress(OSError):  # no two clocks are a week apart
        return time.time() - path.lstat().st_mtime > _WEEK
    return False
