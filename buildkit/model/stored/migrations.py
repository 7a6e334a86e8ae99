"""The one place where an older file becomes today's."""

from collections.abc import Callable
from typing import Any

Document = dict[str, Any]

# For each format, the steps from version 1 to 2, from 2 to 3, and so on.
MIGRATIONS: dict[str, tuple[Callable[[Document], Document], ...]] = dict.fromkeys(
    ("recipe", "manifest", "record", "provenance", "cache-entry", "bundle", "receipt", "environment"), ()
)


def newest_version(name: str) -> int:
    """The version of a format that this release writes."""
    return len(MIGRATIONS[name]) + 1


def migrate(name: str, document: Document, version: int) -> Document:
    """A document of that version, as the newest version would have it."""
    for number, step in enumerate(MIGRATIONS[name][version - 1 :], version + 1):
        document = step(document) | {"schema": number}
    return document
