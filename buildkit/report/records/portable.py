"""A record as a page holds it: redacted, without what only its own machine needs, and safe from any wiki's markup."""

import html
import json
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from buildkit.base import schema
from buildkit.base.errors import InputError
from buildkit.base.secrets import masked
from buildkit.base.text import decode_file
from buildkit.model.compilation import Compilation
from buildkit.model.record import COMPILER_WARNING, Record
from buildkit.model.stored.record import RECORD
from buildkit.report.pages.redact import MARK, redactor

_START = re.compile(rf'\{{\s*"{MARK}"\s*:')
_LARGEST = 64 << 20
_BY_NAME = ("recipe", "inputs", "pins", "tools", "plan", "set_aside")  # where a word like the user's name is no name


def text_of(record: Record, *, redact: bool) -> str:
    """JSON in ASCII, with a line for each key. It has no character that HTML, XML or a code fence would act on."""
    warnings = tuple(each for each in record.warnings if each.id != COMPILER_WARNING)
    record = replace(
        record, commands=(), variables={}, compilation=Compilation(), warnings=warnings, compiler_warnings=()
    )
    document = dict(masked(schema.plain(replace(record, log=None, record=None, kept=None))))
    if redact:
        everything, homes = redactor(record.user, record.host, record.user_home), redactor("", "", record.user_home)

        def in_paths(text: str) -> str:
            return everything(text) if os.path.isabs(text) else homes(text)

        document = {
            key: _each_text(value, in_paths if key in _BY_NAME else everything) for key, value in document.items()
        }
        document |= {"user": "", "host": "", "user_home": "~"}
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in {MARK: 1, **document}.items())
    return "{\n" + re.sub(r"[<>&`]| (?= )", lambda found: f"\\u{ord(found[0]):04x}", ",\n".join(lines)) + "\n}"


def read(path: Path) -> Record | None:
    """The record in a saved page, of any format. None means that the file holds none."""
    with path.open("rb") as file:
        text = decode_file(file.read(_LARGEST))
    if text.startswith("{") and not _START.match(text):  # a wiki's API gives a page as a string of JSON
        text = "\n".join(json.loads(each) for each in re.findall(r'"(?:[^"\\]|\\.)*"', text) if MARK in each)
    text = re.sub(r"<[^<>]*>", "", html.unescape(html.unescape(text)).replace("<![CDATA[", "")).replace("\xa0", " ")
    if not (starts := [each.start() for each in _START.finditer(text)]):
        return None
    if len(starts) > 1:
        raise InputError(
            "record-ambiguous", f"{path} holds {len(starts)} records.", "Save the one report that you mean."
        )
    try:
        document = json.JSONDecoder().raw_decode(text, starts[0])[0]
    except (ValueError, RecursionError) as error:
        fix = "Save the page's source or its HTML, with the folded record whole."
        raise InputError("record-invalid", f"The record in {path} is damaged: {error}.", fix) from None
    if document.get("user_home") == "~":
        home = os.path.expanduser("~")
        document = _each_text(
            document, lambda each: re.sub(r"(?<![\w])~(?=[/\\]|$)|(?<=-[IL])~(?=/)", lambda _: home, each)
        )
    return replace(RECORD.from_document(document, path), record=path.absolute())


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
