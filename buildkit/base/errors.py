"""The one error family, and the notice that reasons, warnings and repairs share with it."""

import difflib
import errno
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Notice:
    """A reason, warning or repair: its id, what happened, and what to do."""

    id: str
    message: str
    fix: str = ""


class BuildkitError(Exception):
    """An error that says what happened and what to do next. Each subclass is an exit code."""

    exit_code = 1
    record: Any = None  # the failed build's Record, which this room cannot name

    def __init__(self, id: str, message: str, fix: str = "") -> None:
        super().__init__(id, message, fix)
        self.id, self.message, self.fix = id, message, fix

    def __str__(self) -> str:
        return self.message

    @property
    def notice(self) -> Notice:
        return Notice(self.id, self.message, self.fix)


class InputError(BuildkitError):
    """An argument, a setting or a file of the user's is wrong."""

    exit_code = 2


class BadOption(InputError, ValueError):
    """A value given to the Python API is wrong."""


class Refusal(BuildkitError):
    """The environment cannot do what was asked."""

    exit_code = 3


class SourceError(BuildkitError):
    """The source could not be fetched or unpacked."""

    exit_code = 4


class BuildError(BuildkitError):
    """The project did not compile."""

    exit_code = 5


class Unportable(BuildError):
    """The project did not compile, for a known reason that no port can mend."""


class InstallError(BuildkitError):
    """The wheel could not be verified or installed."""

    exit_code = 6


class Interrupted(BuildkitError):
    """The user or a signal stopped the work."""

    exit_code = 130

    def __init__(self, id: str = "interrupted", message: str = "Interrupted.", fix: str = "") -> None:
        super().__init__(id, message, fix or "Run the same command again: finished work is kept.")


def as_error(raised: BaseException) -> BuildkitError:
    """Put any exception in the family. What is left as the base class is a bug in buildkit."""
    if isinstance(raised, BuildkitError):
        return raised
    if isinstance(raised, KeyboardInterrupt):
        return Interrupted()
    if isinstance(raised, RuntimeError) and "home directory" in str(raised):  # pathlib's word for ~nobody
        message = "A path starts with ~, and that home folder is unknown."
        return InputError("bad-path", message, "Write the path in full.")
    if getattr(raised, "errno", None) == errno.ELOOP or str(raised).startswith("Symlink loop"):  # pathlib's again
        where = getattr(raised, "filename", None) or str(raised).partition(" from ")[2]
        return InputError("bad-path", f"The symbolic links at {where} go round in a loop.", "Mend or remove that link.")
    if isinstance(raised, ValueError) and "embedded null" in str(raised):
        return InputError("bad-path", "A path or a setting holds a NUL character.", "Take it out.")
    if isinstance(raised, OSError) and raised.errno == errno.ENAMETOOLONG:
        message = f"This is too long for a file's name: {str(raised.filename)[:80]}..."
        return InputError("bad-path", message, "Give a file. `explain -` reads pasted text.")
    if isinstance(raised, OSError) and raised.errno is not None:
        where = f" at {raised.filename}" if raised.filename else ""
        if raised.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            fix = "Free some space (`buildkit cache prune`), or point BUILDKIT_HOME at a larger disk."
            return Refusal("disk-full", f"The disk is full{where}.", fix)
        fix = "Check that path and its permissions. BUILDKIT_HOME moves everything that buildkit keeps."
        return Refusal("file-system-error", f"{raised.strerror}{where}.", fix)
    message = f"This is a bug in buildkit: {type(raised).__name__}: {raised}"
    return BuildkitError("internal-error", message, "Please report it, with the traceback.")


def near_miss(word: str, known: Iterable[str]) -> str:
    """The fix for a wrong name: the known one that it is a slip of or the start of, or else all of them."""
    names, typed = {name.lstrip("-"): name for name in sorted(known)}, word.lower().lstrip("-")
    close = difflib.get_close_matches(typed, names, n=1, cutoff=0.75 if len(typed) <= 4 else 0.8)
    started = [name for name in names if len(typed) > 2 and name.startswith(typed)]
    close += started if len(started) == 1 else []
    return f"Did you mean '{names[close[0]]}'?" if close else f"Known: {', '.join(names.values()) or 'none'}."
