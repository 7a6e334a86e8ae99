"""Records and logs on disk: records/ID.json and records/ID.log."""

import getpass
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from buildkit.base import files, owners
from buildkit.base.errors import InputError
from buildkit.base.home import Home
from buildkit.model.record import Record
from buildkit.model.source import short_name
from buildkit.model.stored.record import RECORD, record_text


def new_id(name: str, started: datetime) -> str:
    """A build's id: its start time, its name, and four random digits."""
    stem = re.sub(r"[^a-z0-9]+", "-", short_name(name).lower())
    return f"{started:%Y%m%d-%H%M%S}-{stem.strip('-')[:40] or 'source'}-{os.urandom(2).hex()}"


def save(record: Record) -> None:
    """Write a record to its own file."""
    assert record.record
    files.write(record.record, record_text(record))


def load(path: Path) -> Record:
    """Read a record. One that was copied from another machine has its log beside it, if anywhere."""
    record = RECORD.read(path)
    logs = [path.with_suffix(".log"), path.with_name(f"{Path(record.id or '').name}.log")]
    return replace(record, record=path.absolute(), log=next((log.absolute() for log in logs if log.is_file()), None))


def is_running(record: Record) -> bool:
    """Whether its build is still going on, as far as this machine can tell."""
    mark = record.record and record.record.with_suffix(".running")
    return bool(mark and mark.exists() and not owners.is_left_over(mark, files.read_or_empty(mark)))


def paths(home: Home) -> list[Path]:
    """The record files, newest first. Within one second, they are ordered by when each was last written."""
    found = [path for path in files.entries(home.records) if path.suffix == ".json"]
    return sorted(found, key=lambda path: (path.name[:15], path.lstat().st_mtime_ns), reverse=True)


def readable(found: list[Path], damaged: list[InputError]) -> Iterator[Record]:
    """Yield each record that loads, and add the error of each that does not to `damaged`."""
    for path in found:
        try:
            yield load(path)
        except InputError as error:
            damaged.append(error)


def find(name: str, home: Home) -> Record:
    """The record that `name` means: a record's file, a saved page, `last`, an id, or the start of one."""
    if (path := Path(name).expanduser()).is_file() or name.lower().endswith(".json"):
        from buildkit.report.records import portable

        if found := path.is_file() and portable.read(path):
            return found
        if path.suffix.lower() in (".md", ".wiki", ".xml", ".html"):
            fix = "Make the page again with `buildkit report`, or give the record's own JSON file."
            raise InputError("record-invalid", f"{path} holds no record.", fix)
        return load(path)
    known = paths(home)
    matching = known[:1] if name.lower() == "last" else [path for path in known if path.stem.startswith(name.lower())]
    if len(matching) == 1:
        return load(matching[0])
    if matching:
        message = f"'{name}' starts {len(matching)} ids, such as {matching[0].stem} and {matching[1].stem}."
        raise InputError("record-ambiguous", message, "Give more of the id.")
    message = f"No build's id starts with '{name}'." if known else f"There are no builds in {home.records} yet."
    raise InputError("record-not-found", message, "`buildkit logs` lists them.")


def identity() -> tuple[str, str, str]:
    """The user, the host and the home folder: what a report leaves out."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = ""
    return user, platform.node(), os.path.expanduser("~")
