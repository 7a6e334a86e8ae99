"""`logs`, `report` and `diff`."""

import argparse
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import InputError
from buildkit.base.text import duration
from buildkit.cli.output import Output
from buildkit.model.record import Record
from buildkit.report.explain.logfile import pieces
from buildkit.report.pages import formats, wiki
from buildkit.report.pages.build_page import build_report, log_excerpt
from buildkit.report.records import store
from buildkit.report.records.compare import differences


def logs(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """List the builds, or print the log of one."""
    home = context.home
    if arguments.id:
        _print_log(store.find(arguments.id, home), out)
        return
    paths, damaged = store.paths(home), list[InputError]()
    records = list(store.readable(paths[: arguments.limit], damaged))
    out.document({"builds": [record.summary() for record in records], "total": len(paths)})
    if not out.as_json:
        out.table([_row(record) for record in records] or [("There are no builds yet.",)])
        if len(paths) > arguments.limit:
            out.text(f"{len(paths) - arguments.limit} older builds: raise --limit to see them.")
    _warn_of(damaged, out)


def _row(record: Record) -> tuple[object, ...]:
    plan = record.plan
    status = "running" if store.is_running(record) else record.status.value
    mode = f"{plan.mode}{' (fallback)' if plan.fallback else ''}" if plan else "-"
    return record.id, status, mode, f"torch {plan.torch.version}" if plan else "-", duration(record.seconds)


def _print_log(record: Record, out: Output) -> None:
    if not record.log:
        message = f"The log of {record.id} is not beside its record."
        raise InputError("log-not-found", message, "Copy the .log file too.")
    if out.as_json:
        out.document(record.summary() | {"text": log_excerpt(record.log)})
        return
    with record.log.open("rb") as file:
        for piece in pieces(file):
            out.text(piece.removesuffix("\n"))


def _warn_of(damaged: list[InputError], out: Output) -> None:
    for error in damaged:
        out.verdict("warning", f"Skipped: {error.message}", aside=True)


def report(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Write one build's report, or with --all a wiki section."""
    home, form, redact = context.home, formats.named(arguments.format), not arguments.no_redact
    path = arguments.out and Path(arguments.out).expanduser()
    if arguments.all:
        if not path or arguments.id:
            fix = "Use:  buildkit report --all --out DIR"
            raise InputError("bad-arguments", "--all takes no ID, and needs a folder.", fix)
        if form.name == "json":
            raise InputError("bad-arguments", "--format json is for one build.", "For a list:  buildkit logs --json")
        damaged: list[InputError] = []
        index = wiki.write_section(store.readable(store.paths(home), damaged), path, form, redact=redact)
        _warn_of(damaged, out)
        out.result(f"Wrote {index} and a page for each build.", {"index": index})
        return
    record = store.find(arguments.id or "last", home)
    text = form.render(build_report(record, redact=redact))
    if path:
        path = path / f"{record.id}{form.suffix}" if path.is_dir() else path
        files.write(path, text)
    document = {"id": record.id, "format": form.name, "text": text, "path": path or None}
    out.result(f"Wrote {path}." if path else text.rstrip("\n"), document)


def diff(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Show how two builds differ."""
    first, second = (store.find(name, context.home) for name in arguments.ids)
    found = differences(first, second)
    out.document({"a": first.id, "b": second.id, "differences": found})
    out.text(f"A: {first.id}\nB: {second.id}")
    for matters, title in ((True, "What changes the result:"), (False, "What else differs:")):
        section = [each for each in found if each.matters is matters]
        out.text(f"\n{title}" if section else f"\n{title} nothing.")
        for each in section:
            out.text(f"  {each.name}\n    A: {each.a or '(none)'}\n    B: {each.b or '(none)'}")
