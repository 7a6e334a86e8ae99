"""What a Dask worker runs. It has its own variables and home, and keeps the blobs that it is sent in that cache."""

import os
import shutil
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from buildkit import __version__
from buildkit.base import files
from buildkit.base.context import Context
from buildkit.compile.command import ObservedCommand
from buildkit.compile.run.jobs import Command
from buildkit.compile.run.packed_job import PackedJob, Roots, blob_name, examine, located, moved
from buildkit.compile.run.worker import Worker
from buildkit.compile.trace.inputs import Fingerprints
from buildkit.model.compilation import Outcome

_FINGERPRINTS = Fingerprints()


@dataclass(frozen=True)
class Returned:
    """A worker's answer. With no outcome, this machine would not see what the sender sees."""

    outcome: Outcome | None = None
    content: bytes = b""
    said: str = ""


def _store() -> Path:
    return Context.create(os.environ).home.cache / "blobs"


def lacking(blobs: list[str]) -> list[str]:
    """Those that are not here, or not whole."""
    store = _store()
    return [name for name in blobs if not ((store / name).is_file() and blob_name(store / name, _FINGERPRINTS) == name)]


def keep(blobs: dict[str, bytes]) -> None:
    store = _store()
    for name, content in blobs.items():
        digest, _, rest = name.partition("-")
        if sha256(content).hexdigest() == digest:
            with files.atomic(store / name) as partial:
                partial.write_bytes(content)
                partial.chmod(0o555 if name.endswith("x") else 0o444)
                os.utime(partial, (int(rest[:-2]),) * 2)


def compile_packed(packed: PackedJob, version: str) -> Returned:
    """Lay the files out as the sender has them, check that the compile sees the same, and run it."""
    if version != __version__:
        return Returned(said=f"it has buildkit {__version__}, not {version}")
    context = Context.create(os.environ)
    with context.home.scratch() as scratch:
        _lay_out(packed, copies := (scratch, *(scratch / f"root{at}" for at in range(1, len(packed.roots)))))
        in_place = (scratch, *packed.roots[1:])  # as on a cluster whose nodes all have the toolkit
        choices = [in_place, copies] if in_place != copies and all(map(os.path.isdir, in_place)) else [copies]
        if not (command := next(filter(None, (_if_alike(packed, roots) for roots in choices)), None)):
            return Returned(said="its compiler, toolkit or system headers are not this machine's")
        result = Worker(replace(packed.job, fast=command), scratch / "0.job", context.env).wait()
        return Returned(result.outcome, result.made.read_bytes() if result.made else b"", result.said)


def _if_alike(packed: PackedJob, roots: Roots) -> Command | None:
    assert packed.job.fast
    command = moved(packed.job.fast, lambda text: located(text, roots))
    seen = examine(ObservedCommand(command.argv, command.cwd, command.env), roots, _FINGERPRINTS)
    return command if seen and seen.digest == packed.digest else None


def _lay_out(packed: PackedJob, roots: Roots) -> None:
    store = _store()
    for name in (*(str(roots[0] / name) for name in ("src", "tmp", "objects")), *packed.folders):
        os.makedirs(located(name, roots), exist_ok=True)
    for name, blob in packed.files.items():
        path = located(name, roots)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if not os.path.lexists(path):
            try:  # not a symbolic link, which nvcc and GCC would follow out of this folder
                os.link(store / blob, path)
            except OSError:
                shutil.copy2(store / blob, path)
