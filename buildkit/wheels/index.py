"""Static PEP 503 indexes of built wheels, one for each torch and CUDA stack."""

import re
from collections.abc import Iterable
from html import escape
from pathlib import Path
from urllib.parse import quote

from buildkit.base import files
from buildkit.base.errors import Notice
from buildkit.base.events import Journal
from buildkit.model.options import Mode
from buildkit.model.record import Record, Status
from buildkit.source import wheel_metadata

_MARK = '<meta name="generator" content="buildkit">'
_STACK = re.compile(r"torch[\d.]+-[a-z][\w.]*")


def stack_of(record: Record) -> str:
    """The name of a build's index, such as torch2.9.1-cu128."""
    assert record.plan
    return f"torch{record.plan.torch.release}-{record.plan.torch.variant}"


def write_index(records: Iterable[Record], root: Path, journal: Journal) -> list[Path]:
    """Add wheels to root/STACK/PROJECT/, and list all that is there. Of two wheels with one name, the first wins."""
    placed: dict[Path, Record] = {}
    for record in records:
        if record.status is not Status.SUCCEEDED or not record.wheel:
            continue
        source = record.wheel.path
        path = root / stack_of(record) / wheel_metadata.project_name(source) / source.name
        if kept := placed.get(path):
            if kept.inputs != record.inputs:
                message = f"{record.id} has the same file name as {kept.id} with other inputs, and is left out."
                fix = "Name the builds that you want, or use another --out."
                journal.warn(Notice("wheel-name-taken", message, fix))
        elif source.is_file() and files.sha256(source) == record.wheel.sha256:
            if not path.is_file() or files.sha256(path) != record.wheel.sha256:
                files.copy(source, path)
            placed[path] = record
        else:
            message = f"The wheel of {record.id} is gone, so it is left out."
            journal.warn(Notice("wheel-missing", message, "Build it again."))
    stacks = [path for path in files.entries(root) if path.is_dir() and _STACK.fullmatch(path.name)]
    if not stacks:
        return []
    for stack in stacks:
        projects = [path for path in files.entries(stack) if path.is_dir()]
        _write_listing(stack, [(f"{quote(path.name)}/", path.name, "") for path in projects])
        for project in projects:
            _write_listing(project, [_link(path) for path in _most_complete(sorted(project.glob("*.whl")))])
    _write_listing(root, [(f"{quote(path.name)}/", path.name, "") for path in stacks])
    return stacks


def _most_complete(wheels: list[Path]) -> list[Path]:
    """Keep each release only in its most complete mode, since pip would sort a `python` wheel above a `full` one."""

    def mode(path: Path) -> int:
        label = path.name.split("-")[1].rpartition(".")[2]
        return next((at for at, each in enumerate(Mode) if each.value == label), 0)

    def release(path: Path) -> str:
        return path.name.split("-")[1].partition("+")[0]

    best: dict[str, int] = {}
    for path in sorted(wheels, key=mode):
        best.setdefault(release(path), mode(path))
    return [path for path in wheels if mode(path) == best[release(path)]]


def _link(path: Path) -> tuple[str, str, str]:
    python = wheel_metadata.metadata(path).get("Requires-Python")
    attributes = f' data-requires-python="{escape(python)}"' if python else ""
    return f"{quote(path.name)}#sha256={files.sha256(path)}", path.name, attributes


def _write_listing(folder: Path, links: list[tuple[str, str, str]]) -> None:
    body = "".join(f'<a href="{href}"{attributes}>{escape(text)}</a><br>\n' for href, text, attributes in links)
    head = f'<meta charset="utf-8">{_MARK}<title>{escape(folder.name)}</title>'
    page = f"<!DOCTYPE html>\n<html><head>{head}</head><body>\n{body}</body></html>\n"
    files.write_if_changed(folder / "index.html", page, _MARK)
