"""A page as plain blocks. Every string in one is text: each format escapes all of it."""

from collections.abc import Callable
from dataclasses import dataclass

from buildkit.model.compilation import Outcome

RECORD_TITLE = "The record, for buildkit replay"


@dataclass(frozen=True)
class Heading:
    """The title of a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """A run of text."""

    text: str
    tone: str = ""  # ok, warning or error, for the outcome


@dataclass(frozen=True)
class Bullets:
    """A list with no order."""

    items: tuple[str, ...]


@dataclass(frozen=True)
class Link:
    """A table cell that leads to another page."""

    text: str
    page: str  # a file in the same folder, without its suffix


@dataclass(frozen=True)
class Table:
    """Rows of cells under a header."""

    header: tuple[str, ...]
    rows: tuple[tuple[str | Link, ...], ...]


@dataclass(frozen=True)
class Code:
    """Text that is shown exactly as it is."""

    text: str
    folded: str = ""  # the title that it is folded under


@dataclass(frozen=True)
class Timeline:
    """A chart of when each compile job ran. Only HTML draws it."""

    outcomes: tuple[Outcome, ...]


Block = Heading | Paragraph | Bullets | Table | Code | Timeline


@dataclass(frozen=True)
class Page:
    """A title and its blocks."""

    title: str
    blocks: tuple[Block, ...]


@dataclass(frozen=True)
class Format:
    """A way to write a page, and the suffix of its files."""

    name: str
    suffix: str
    render: Callable[[Page], str]
