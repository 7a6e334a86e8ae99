"""One cell of a matrix, run on whichever machine it lands on. All that it returns is plain data."""

import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, Interrupted, as_error
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.record import Record, blank
from buildkit.model.stack import Environment, Host, Stack, Wish
from buildkit.model.stored.environment import ENVIRONMENT
from buildkit.model.stored.record import record_text
from buildkit.plan.stack import choose_stack
from buildkit.provide import torch_wheels
from buildkit.provide.interpreters import python_in
from buildkit.provide.uv import Uv
from buildkit.source import archive
from buildkit.source.targets import Target
from buildkit.target.interpreter import probe_python
from buildkit.workflows.build import path as building
from buildkit.workflows.build.record import recording
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.setup import environment as making
from buildkit.workflows.setup.request import SYSTEM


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
    """Make an environment with that Python and torch, as `setup` would, if there is none. Returns its Python."""
    folder = context.home.data / "environments" / f"python{version}-torch{torch}"
    with context.home.claim(folder):
        if not (folder / "complete").exists():
            made = Environment(ENVIRONMENT.version, _stack(version, torch, context))
            python = making.make(folder, made, context, anew=True)
            making.install_torch(made, (), (), Uv(python, context))
            (folder / "complete").touch()
    return python_in(folder)


def _stack(version: str, torch: str, context: Context) -> Stack:
    """With no label, it is the build that the user's package indexes have."""
    release, _, variant = torch.partition("+")
    host = Host(SYSTEM, torch=release, variant=variant or None, python=version)
    if not variant:
        builds = torch_wheels.builds_on_own_indexes(Uv(probe_python(Path(sys.executable), context.env), context))
        host = replace(host, builds=builds)
    return choose_stack(Wish(), host)
