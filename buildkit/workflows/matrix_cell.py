"""One cell of a matrix, run on whichever machine it lands on. All that it returns is plain data."""

import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import files, process
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, Interrupted, Refusal, as_error
from buildkit.base.text import dotted, numbers
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.record import Record, blank
from buildkit.model.stored.record import record_text
from buildkit.model.torch_table import wheel_index
from buildkit.provide.toolkits import conda
from buildkit.provide.toolkits.provision import fetch_once
from buildkit.provide.uv import Uv
from buildkit.source import archive
from buildkit.source.targets import Target
from buildkit.target.interpreter import probe_python
from buildkit.workflows.build import path as building
from buildkit.workflows.build.record import recording
from buildkit.workflows.build.request import BuildRequest


@dataclass(frozen=True)
class Cell:
    """One extension on one Python and torch, with all that a worker needs to build it."""

    target: str
    python: str
    torch: str
    options: Options
    recipe: Recipe | None = None
    source: bytes | None = None  # a local source as a tar file, since workers share no disk
    companions: tuple[Recipe, ...] = ()  # what it imports, to be installed first
    subdirectory: str | None = None  # of the project in that source


@dataclass(frozen=True)
class CellResult:
    """The contents of a cell's record, log and wheel."""

    record: str
    log: bytes
    wheel: bytes | None


def run_on_worker(cell: Cell) -> CellResult:
    """The entry point on a Dask worker, which has its own variables and home."""
    return run_cell(cell, Context.create(os.environ))


def run_cell(cell: Cell, context: Context) -> CellResult:
    """Build one cell. A failure comes back in the record, and is not raised."""
    try:
        with ExitStack() as cleanup:
            record = _build(cell, replace(context, cleanup=cleanup))
    except (BuildkitError, OSError) as raised:
        if isinstance(raised, Interrupted):
            raise
        record = _record_of(as_error(raised), cell, context)
    # The source lay in a scratch folder, which a report's command must not name.
    record = replace(record, target=cell.target, options=replace(record.options, source=None))
    wheel = record.wheel.path.read_bytes() if record.wheel and not record.error else None
    return CellResult(record_text(record), record.log.read_bytes() if record.log else b"", wheel)


def _record_of(error: BuildkitError, cell: Cell, context: Context) -> Record:
    """The record of a failed cell.

    A cell that failed before its build began gets a record too, so that the grid can link to a page.
    """
    if isinstance(error.record, Record):
        return error.record
    start = replace(blank(cell.target, cell.options), recipe=cell.recipe)
    with suppress(BuildkitError), recording(start, cell.target, context) as done:
        raise error
    return done.record()


def _build(cell: Cell, context: Context) -> Record:
    with context.journal.stage("environment"):
        python = environment(cell.python, cell.torch, context)
    options = replace(cell.options, python=str(python))
    for recipe in cell.companions:
        building.build(BuildRequest(recipe.name, replace(options, install=True, features=()), recipe), context)
    with context.home.scratch() as scratch:
        target = cell.target
        if cell.source:
            (scratch / "source.tar").write_bytes(cell.source)
            archive.unpack_source(
                scratch / "source.tar", scratch / "source", cell.target, subdirectory=cell.subdirectory or "."
            )
            place = str(Target(str(scratch / "source"), subdirectory=cell.subdirectory))
            target, options = (target, replace(options, source=place)) if cell.recipe else (place, options)
        return building.build(BuildRequest(target, options, cell.recipe), context).record


def environment(version: str, torch: str, context: Context) -> Path:
    """Make a venv with that torch if there is none, and return its Python.

    A venv cannot be renamed into place, so a mark says that it is complete.
    """
    env = context.env
    folder = context.home.data / "environments" / f"python{version}-torch{torch}"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    with context.home.claim(folder):
        if not (folder / "complete").exists():
            files.remove(folder)
            result = context.journal.run([_interpreter(version, context), "-m", "venv", "--without-pip", folder], env)
            if not result.ok:
                message = f"Cannot make a Python {version} environment: {result.last()}"
                raise Refusal("python-not-found", message, "See the log.")
            release, _, variant = torch.partition("+")
            wanted = f"torch=={torch}" if len(numbers(release)) == 3 else f"torch=={release}.*"
            index = [("extra-index-url", wheel_index(variant, env.get("BUILDKIT_TORCH_MIRROR")))] if variant else []
            uv = Uv(probe_python(python, env), replace(context, index_options=tuple(index)))
            uv.install([wanted], doing=f"install torch {torch} for Python {version}")
            (folder / "complete").touch()
    return python


def _interpreter(version: str, context: Context) -> Path:
    """A Python of this version: one that is installed, or else conda-forge's."""
    pyenv = Path(context.env.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    from_pyenv = sorted(pyenv.glob(f"versions/{version}.*/bin/python"))
    found = [sys.executable, process.which(f"python{version}", context.env), *from_pyenv]
    for path in filter(None, found):
        if dotted(process.run([path, "-V"], env=context.env, timeout=60).output.removeprefix("Python")) == version:
            return Path(path)
    final = context.home.data / "pythons" / version
    fetch_once(final, lambda partial: conda.install([f"python={version}"], partial, final, context), context)
    return final / ("python.exe" if sys.platform == "win32" else "bin/python")
