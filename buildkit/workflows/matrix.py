"""Extensions x Python x torch x architectures, on this machine or on a Dask cluster."""

import io
import itertools
import json
import re
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit import __version__
from buildkit.base import dask_client, files, schema
from buildkit.base.context import Context
from buildkit.base.errors import InputError, Notice
from buildkit.base.events import Progress
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.record import Record, Status, Wheel, blank
from buildkit.model.source import is_url
from buildkit.model.stored.record import record_text
from buildkit.plan.archs import parse_archs
from buildkit.report.pages import formats, wiki
from buildkit.report.pages.page import Link, Page, Table
from buildkit.report.pages.redact import cleaned
from buildkit.report.records import store
from buildkit.source.ignored import likely_needed
from buildkit.source.products import OUTPUT_MARK
from buildkit.source.recipes import lookup
from buildkit.source.recipes.projects import only_project
from buildkit.source.snapshot import from_folder
from buildkit.source.targets import Target, parse_target
from buildkit.wheels.index import write_index
from buildkit.workflows.matrix_cell import Cell, CellResult, run_cell, run_on_worker


@dataclass(frozen=True)
class CellOutcome:
    """A finished cell, and its build's record."""

    cell: Cell
    record: Record
    skipped: bool  # an earlier run had built it


def cells(
    targets: Sequence[str],
    pythons: Sequence[str],
    torches: Sequence[str],
    archs: Sequence[str],
    options: Options,
    context: Context,
) -> dict[str, Cell]:
    """Every cell of the matrix, by a key that changes with the recipe and with a local source."""
    pythons = _versions(pythons, r"3\.[0-9]{1,2}", "--python", "3.11")
    torches = _versions(torches, r"[0-9]+(\.[0-9]+){1,2}(\+[a-z0-9.]+)?", "--torch", "2.9.1 or 2.9.1+cu126")
    lists: list[str | None] = [";".join(map(str, parse_archs(each))) for each in archs]
    found = {}
    for target in lookup.in_dependency_order(targets, context.env):
        recipe = lookup.named_recipe(target, context.env)
        source, identity, subdirectory = _local_source(target, recipe, context)
        needed = [lookup.named_recipe(name, context.env) for name in (recipe.needs if recipe else ())]
        companions = tuple(filter(None, needed))
        name = recipe.name if recipe else target
        for python, torch, arch in itertools.product(pythons, torches, lists or [None]):
            cell = Cell(name, python, torch, replace(options, arch=arch), recipe, source, companions, subdirectory)
            decisive = replace(cell, source=None, options=replace(cell.options, jobs=None))
            found[files.digest(__version__, schema.plain(decisive), identity)] = cell
    return found


def _versions(given: Sequence[str], pattern: str, flag: str, example: str) -> list[str]:
    versions = [word for listed in given for word in re.split(r"[\s,;]+", listed.lower()) if word]
    for version in versions or [""]:
        if not re.fullmatch(pattern, version):
            raise InputError("bad-version", f"{flag} cannot be '{version}'.", f"Write it as {example}.")
    return list(dict.fromkeys(versions))


def _local_source(target: str, recipe: Recipe | None, context: Context) -> tuple[bytes | None, str | None, str | None]:
    """A source on this machine as an archive, its identity, and its project's subdirectory."""
    wanted = Target(recipe.source.path or "", None, recipe.source.subdirectory) if recipe else parse_target(target)
    if not wanted.place or wanted.versions or is_url(wanted.place):
        return None, None, None
    path, home, packed = Path(wanted.place).expanduser(), context.home, io.BytesIO()
    if path.is_file():
        return path.read_bytes(), files.sha256(path), wanted.subdirectory
    if recipe:
        source = from_folder(path, context, wanted.subdirectory)
    else:
        _, source = only_project(target, Options(), context).fetch(context)
    with home.scratch() as scratch, tarfile.open(fileobj=packed, mode="w:gz") as tar:
        source.copy_to_stand_alone(scratch / "source", likely_needed(source.ignored), context)
        tar.add(scratch / "source", "source")
        identity = files.digest(
            [each for each in files.hashes_in(scratch / "source") if not re.match(r"\.git/(index|objects)", each[0])]
        )
    return packed.getvalue(), identity, source.origin.subdirectory


def run(wanted: dict[str, Cell], out: Path, scheduler: str | None, context: Context) -> list[CellOutcome]:
    """Run the cells that are not done, and write the reports and the index.

    Each result is stored as it arrives, so a rerun picks up where this one stopped.
    """
    done = {}
    for key, cell in wanted.items():
        if (record := _saved_record(out, key)) and not record.error:
            done[key] = CellOutcome(cell, record, True)
    waiting = {key: cell for key, cell in wanted.items() if key not in done}
    journal = context.journal
    files.write(out / OUTPUT_MARK, "")
    with journal.stage("matrix"):
        results = _on_dask(waiting, scheduler, context) if scheduler and waiting else _locally(waiting, context)
        for key, result in results:
            _save_result(out / "cells" / key, result)
            record = _saved_record(out, key)
            assert record
            done[key] = CellOutcome(wanted[key], record, False)
            item = f"{record.name}, {_stack_name(wanted[key])}: {wiki.outcome(record)}"
            journal.emit(Progress(item, len(done), len(wanted)))
    ordered = [done[key] for key in wanted]
    records, markdown = [each.record for each in ordered], formats.named("markdown")
    wiki.write_section(records, out / "reports", markdown)
    page = cleaned(Page("Build matrix", (grid(ordered),)), None)
    files.write_if_changed(out / "reports" / "grid.md", markdown.render(page))
    widest_first = sorted(records, key=lambda record: -len(record.plan.archs if record.plan else ()))
    write_index(widest_first, out / "index", journal)
    return ordered


def _locally(waiting: dict[str, Cell], context: Context) -> Iterator[tuple[str, CellResult]]:
    """Run the cells one after another, since each build uses every core."""
    for key, cell in waiting.items():
        yield key, run_cell(cell, context)


def _on_dask(waiting: dict[str, Cell], address: str, context: Context) -> Iterator[tuple[str, CellResult]]:
    """Run the cells on Dask workers. The scheduler itself runs a lost worker's cell again."""
    client = dask_client.connect(address, min(30, context.stall_seconds))
    import distributed

    with client:
        futures = {client.submit(run_on_worker, cell, pure=False): key for key, cell in waiting.items()}
        for future in distributed.as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
            try:
                result = future.result()
            except Exception as error:  # every worker that took it died, or has no buildkit
                cell, key = waiting[futures[future]], futures[future]
                lost = Notice("worker-lost", f"No worker finished this cell: {error}", "See the workers' logs.")
                failed = replace(blank(cell.target, cell.options), id=key, status=Status.FAILED, error=lost)
                result = CellResult(record_text(failed), b"", None)
            yield futures[future], result


def _save_result(folder: Path, result: CellResult) -> None:
    files.remove(folder)
    with files.atomic(folder) as partial:
        files.write(partial / "record.json", result.record)
        files.write(partial / "record.log", result.log)
        if result.wheel:
            files.write(partial / Path(json.loads(result.record)["wheel"]["path"]).name, result.wheel)


def _saved_record(out: Path, key: str) -> Record | None:
    folder = out / "cells" / key
    try:
        record = store.load(folder / "record.json")
    except InputError:
        return None
    if record.error or not record.wheel:
        return record
    path = folder / record.wheel.path.name
    return replace(record, wheel=Wheel(path, record.wheel.sha256)) if path.is_file() else None


def _stack_name(cell: Cell) -> str:
    return f"Python {cell.python}, torch {cell.torch}" + (f", {cell.options.arch}" if cell.options.arch else "")


def grid(done: Sequence[CellOutcome]) -> Table:
    """The table of results: a row for each stack, and a column for each extension."""
    names = list(dict.fromkeys(each.cell.target for each in done))
    links = {}
    for each in done:
        links[_stack_name(each.cell), each.cell.target] = Link(wiki.outcome(each.record), wiki.page_name(each.record))
    stacks = dict.fromkeys(stack for stack, _ in links)
    return Table(("Stack", *names), tuple((stack, *(links[stack, name] for name in names)) for stack in stacks))
