"""`sync`, `matrix`, `index` and `bundle`."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import BuildError, InputError, Notice, Refusal
from buildkit.base.events import Journal
from buildkit.base.text import command_line, size
from buildkit.cli.commands.build import build_each
from buildkit.cli.options import options_from
from buildkit.cli.output import Output
from buildkit.model.options import Options
from buildkit.report.pages.page import Link
from buildkit.report.records import store
from buildkit.wheels.index import write_index
from buildkit.workflows import bundle as bundles
from buildkit.workflows import matrix as matrices
from buildkit.workflows import sync as syncing
from buildkit.workflows.build import targets


def sync(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Build what buildkit.toml asks for, or with --check only say what is out of date."""
    path = syncing.find(arguments.manifest)
    requests = syncing.requests_for(path, options_from(arguments), context)
    if not arguments.check:
        return build_each(requests, context, out, {})
    states = []
    for request in requests:
        why = syncing.out_of_date(request, replace(context, journal=Journal()))
        state = f"is out of date: {why}" if why else "is up to date."
        out.verdict("error" if why else "ok", f"{request.target} {state}")
        states.append({"name": request.target, "in_sync": not why, "why": why})
    stale = ", ".join(str(state["name"]) for state in states if not state["in_sync"])
    drift = Notice("out-of-date", f"Out of date: {stale}.", "To mend it:  buildkit sync") if stale else None
    out.document({"schema": 1, "in_sync": not drift, "extensions": states, "error": drift})
    if drift:
        out.text(drift.fix)
    return Refusal.exit_code if drift else 0


def matrix(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Run the cells of a matrix, and show the grid."""
    options = Options(
        mode=arguments.mode, features=arguments.feature, jobs=arguments.jobs, from_source=arguments.from_source
    )
    options = replace(options, provision=True, install=False)
    pythons = arguments.python or [f"{sys.version_info.major}.{sys.version_info.minor}"]
    cells = matrices.cells(arguments.targets, pythons, arguments.torch, arguments.arch, options, context)
    folder = Path(arguments.out).expanduser().absolute()
    files.require_writable(folder)
    done = matrices.run(cells, folder, arguments.scheduler, context)
    grid = matrices.grid(done)
    rows = [[cell.text if isinstance(cell, Link) else cell for cell in row] for row in grid.rows]
    out.table([grid.header, *rows])
    skipped = sum(each.skipped for each in done)
    reports, wheels = folder / "reports", folder / "index"
    out.text(f"{len(done) - skipped} run, {skipped} done before. Reports: {reports}  Wheels: {wheels}")
    listed = []
    for each in done:
        stack = {"python": each.cell.python, "torch": each.cell.torch, "arch": each.cell.options.arch}
        listed.append({**stack, "skipped": each.skipped, "build": each.record.summary()})
    error = next((each.record.error for each in done if each.record.error), None)
    out.document({"schema": 1, "cells": listed, "reports": reports, "index": wheels, "error": error})
    return BuildError.exit_code if error else 0


def index(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Write a package index of the built wheels."""
    home, folder = context.home, Path(arguments.out).expanduser().absolute()
    records = [store.find(name, home) for name in arguments.ids] or store.readable(store.paths(home), [])
    stacks = write_index(records, folder, context.journal)
    if not stacks:
        raise InputError("record-not-found", "No build has left a wheel to index.", "Build something first.")
    commands = [f"pip install --extra-index-url {command_line([stack.as_uri()])} NAME==VERSION" for stack in stacks]
    out.verdict("ok", f"Wrote {folder}. Serve it with any web server, or use it in place:", *commands)
    out.document({"path": folder, "stacks": [stack.name for stack in stacks]})


def bundle(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Pack a bundle, or with --unpack take one into the home."""
    if arguments.unpack:
        paths = [Path(target).expanduser() for target in arguments.targets]
        commands = [command for path in paths for command in bundles.unpack(path, context.home)]
        out.verdict("ok", "The bundle is in buildkit's home. Build with:", *commands)
        out.document({"commands": commands})
        return
    path = Path(arguments.out or "buildkit-bundle.tar").expanduser().absolute()
    path = path / "buildkit-bundle.tar" if path.is_dir() else path
    files.require_writable(path.parent)
    made = bundles.create(
        targets.requests_for(arguments.targets, options_from(arguments), context),
        path,
        context,
        build=not arguments.no_build,
    )
    unpack = command_line(["buildkit", "bundle", "--unpack", path.name])
    out.verdict("ok", f"Wrote {path} ({size(path.stat().st_size)}).", f"On the other machine:  {unpack}")
    out.document({"path": path, "bundle": made})
