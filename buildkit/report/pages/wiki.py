"""A wiki section: a page for each build, and an index of what works on which stack."""

import re
from collections.abc import Iterable
from pathlib import Path

from buildkit.base import files
from buildkit.base.text import dotted, inert
from buildkit.model.record import Record, Status
from buildkit.report.pages.build_page import build_report
from buildkit.report.pages.page import Format, Heading, Link, Page, Paragraph, Table
from buildkit.report.pages.redact import cleaned, redactor


def page_name(record: Record) -> str:
    """The name of a build's page, without a suffix."""
    return re.sub(r"[^\w-]", "-", record.id or "build")


def outcome(record: Record) -> str:
    """A build's result in a word or two: its mode, or how it failed."""
    if record.status is not Status.SUCCEEDED or not record.plan:
        cause = f" ({record.error.id})" if record.error and record.status is Status.FAILED else ""
        return record.status.value + cause
    return f"{record.plan.mode}{' (fallback)' if record.plan.fallback else ''}"


def write_section(records: Iterable[Record], folder: Path, form: Format, *, redact: bool = True) -> Path:
    """Write a page for each build and the index, and return the index's path.

    Nothing in it depends on today's date, and a page that is already right is not touched.
    """
    rows: dict[tuple[str, str, str, str, str], list[tuple[str, Link]]] = {}
    for record in records:
        text = form.render(build_report(record, redact=redact))
        files.write_if_changed(folder / f"{page_name(record)}{form.suffix}", text)
        hide = redactor(record.user, record.host, record.user_home) if redact else inert
        name = f"setup {record.name}" if record.environment else record.name
        stack = (hide(name), " ".join(record.plan.features if record.plan else ()) or "-", *_stack(record))
        rows.setdefault(stack, []).append((record.started, Link(outcome(record), page_name(record))))
    ordered = sorted(rows.items())
    for _, builds in ordered:
        builds.sort(key=lambda each: (each[0], each[1].page), reverse=True)
    header = ("Extension", "Features", "torch", "Python", "Architectures", "Result", "Date")
    latest = tuple((*stack, builds[0][1], builds[0][0][:10]) for stack, builds in ordered)
    earlier = tuple((*stack, link, started[:10]) for stack, builds in ordered for started, link in builds[1:])
    blocks = (Paragraph("The latest build on each stack."), Table(header, latest))
    page = Page("What builds where", blocks + ((Heading("Earlier builds"), Table(header, earlier)) if earlier else ()))
    files.write_if_changed(folder / f"index{form.suffix}", form.render(cleaned(page, None)), mark=page.title)
    return folder / f"index{form.suffix}"


def _stack(record: Record) -> tuple[str, str, str]:
    if made := record.environment:
        return f"{made.stack.torch} {made.stack.variant}", made.stack.python, " ".join(made.archs) or "-"
    facts = record.facts
    torch = f"{facts.torch.release} {facts.torch.variant}" if facts and facts.torch else "-"
    archs = " ".join(record.plan.archs if record.plan else ())
    return torch, dotted(facts.python.version) if facts else "-", archs or "-"
