"""Turning a failed build's bare error into its first real compiler error and, where it is known, its cause."""

from collections.abc import Callable
from typing import IO

from buildkit.base.errors import BuildError, BuildkitError, InstallError, Unportable
from buildkit.base.text import DIAGNOSTIC
from buildkit.model.record import Cause, Record


def is_projects_fault(error: BuildkitError) -> bool:
    """Whether the project failed to compile or to import, so that its own output holds the cause."""
    return isinstance(error, BuildError) or (isinstance(error, InstallError) and error.id == "import-failed")


def diagnosed(
    error: BuildkitError, open_log: Callable[[], IO[bytes]], record: Record
) -> tuple[BuildkitError, tuple[Cause, ...]]:
    """The error with what its log adds to it, and the causes found there."""
    if not is_projects_fault(error):
        return error, ()
    from buildkit.report.explain import signatures  # late, so that a build with nothing to do stays quick
    from buildkit.report.explain.causes import explain_log

    with open_log() as file:
        found = explain_log(file, lambda: record.facts, target=record.target)
    message = error.message
    if found.first_error and isinstance(error, BuildError) and not DIAGNOSTIC.search(message):
        message += f"\n{found.first_error}"
    if not found.causes or isinstance(error, Unportable):
        whole = "the compiler's whole output" if isinstance(error, BuildError) else "the traceback"
        return type(error)(error.id, message, error.fix or f"The log has {whole}."), found.causes
    naming = [cause for cause in found.causes if not signatures.table().entry(cause.id).only_explains]
    root = (naming or found.causes)[0]
    id, fix = (root.id, root.fix) if naming else (error.id, error.fix or root.fix)
    return type(error)(id, f"{message}\n{root.message}", fix), found.causes
