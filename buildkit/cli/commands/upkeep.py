"""`list`, `rebuild` and `remove`."""

import argparse
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.text import command_line
from buildkit.cli.commands.build import build_each
from buildkit.cli.options import options_from
from buildkit.cli.output import Output
from buildkit.report.extensions.fit import State
from buildkit.report.extensions.manifest import manifest_text
from buildkit.report.records.summary import describe_environment
from buildkit.workflows import remove as removing
from buildkit.workflows.listing import inventory
from buildkit.workflows.rebuild import plan_rebuild


def listing(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Show each extension and whether it fits, or print the buildkit.toml for them."""
    known = inventory(arguments.python, context)
    rows = [each.summary() for each in known.listed]
    if arguments.toml:
        described = [(row.name, row.mode, each.receipt) for row, each in zip(rows, known.listed, strict=True)]
        text = manifest_text(described, Path.cwd())
        out.result(text.rstrip(), {"schema": 1, "extensions": rows, "text": text})
        return
    out.document({"schema": 1, "extensions": rows})
    if out.as_json:
        return
    out.verdict("ok", f"Environment: {describe_environment(known.facts)}", "" if rows else "It has no torch extension.")
    for row, each in zip(rows, known.listed, strict=True):
        severity = {State.CURRENT: "ok", State.STALE: "warning", State.BROKEN: "error"}[row.state]
        why = row.why if row.state is not State.CURRENT else ""
        if each.fit.why.id == "module-not-importable":
            severity, why = "warning", f"{row.why}\n{each.fit.why.fix}"
        out.verdict(severity, f"{row.name} {row.version} is {row.state}.", why, f"Source: {row.source or 'not known'}")
    if any(each.is_buildable and each.fit.state is not State.CURRENT for each in known.listed):
        words = ["buildkit", "rebuild", *(["--python", arguments.python] if arguments.python else [])]
        out.text(f"To mend it:  {command_line(words)}")


def rebuild(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Build again what is stale or broken."""
    planned = plan_rebuild(arguments.names, options_from(arguments), context)
    if not (planned.requests or planned.skipped):
        out.verdict(
            "ok", "Nothing is stale or broken.", "To build it all the same, add --force." if arguments.names else ""
        )
    status = build_each(planned.requests, context, out, {"skipped": planned.skipped})
    for notice in planned.skipped:
        out.verdict("warning", notice.message, notice.fix)
    return status


def remove(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Uninstall extensions."""
    done = removing.remove(arguments.names, arguments.python, context)
    out.verdict("ok", f"Removed {', '.join(done.removed)}.", f"Environment: {done.environment}")
    out.document({"schema": 1, "removed": done.removed, "environment": done.environment})
