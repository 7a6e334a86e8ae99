"""The record file, records/ID.json: the keys of `--json`, then every field of Record."""

import json

from buildkit.base import schema
from buildkit.base.secrets import masked
from buildkit.model.record import Record
from buildkit.model.stored.format import FileFormat

RECORD = FileFormat("record", Record)


def record_text(record: Record) -> str:
    """What a record's file holds, with secrets masked."""
    return json.dumps(record.summary() | masked(schema.plain(record)), indent=2) + "\n"
