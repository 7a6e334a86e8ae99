"""The commands on a build's page. Each is one that its reader can run, on another machine too."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from buildkit.base.secrets import without_login
from buildkit.model.record import Record
from buildkit.model.source import Kind, Origin, is_url
from buildkit.report.pages.page import Block, Code, Paragraph
from buildkit.source.recipes import catalogue


def commands(record: Record) -> Iterator[Block]:
    """The build's own command, and `replay` where that will take the page."""
    if record.error:
        yield Paragraph("This is the command that did not succeed:")
    yield Code(_from_remote(record).repeat_command())
    if record.private_variables:
        names = ", ".join(record.private_variables)
        yield Paragraph(f"setup.py may also have read these variables, whose values are not kept: {names}.")
    if not (record.environment or record.has_source_to_replay) or (record.error and not record.compilation.outcomes):
        return
    copy = _needs_copy(record)
    if copy:
        yield Paragraph(f"The source was a {copy.lower()} on that machine, so you need a copy of it.")
    yield Paragraph("To check that the stack and the wheel are the same too, save this page as a file, and run:")
    yield Code("buildkit replay PAGE" + (f" --source {copy}" if copy else ""))
    if record.unrepeatable:
        yield Paragraph(f"Another build may differ in its bytes: {record.unrepeatable}.")


def _needs_copy(record: Record) -> str:
    """FOLDER or FILE, where the source cannot be fetched again."""
    source = record.source
    if not source or source.kind in (Kind.GIT, Kind.SDIST) or is_url(source.location) or record.is_on_remote:
        return ""
    is_shipped = catalogue.find(record.target, {}) and not record.options.source and not record.target.endswith(".toml")
    return "" if is_shipped else "FOLDER" if source.kind is Kind.FOLDER else "FILE"


def _from_remote(record: Record) -> Record:
    """The record with no login in its addresses, and with a clean clone's remote in place of its folder."""
    options = replace(record.options, source=record.options.source and without_login(record.options.source))
    record = replace(record, target=without_login(record.target), options=options)
    clone, source = record.clone, record.source
    is_recipes_own = not options.source and catalogue.find(record.target, {})
    if not (clone and source and record.is_on_remote and is_url(clone.remote)) or is_recipes_own:
        return record
    inside = posixpath.normpath(posixpath.join(clone.folder, source.subdirectory or ""))
    address = clone.remote + ("" if inside == "." else f"#subdirectory={inside}")
    record = replace(
        record, source=Origin(Kind.GIT, clone.remote, commit=clone.commit), options=replace(options, editable=False)
    )
    if options.source:
        return replace(record, options=replace(record.options, source=address))
    return replace(record, target=address)
