"""The table of known failures, and a search for its patterns that stays quick on a huge log."""

import enum
import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from buildkit.base.schema import DATA, load_table

_LONGEST_CONTEXT = 1000
_WORDS = bytes(code if chr(code).isalpha() or code > 127 else 32 for code in range(256))


class Weight(enum.IntEnum):
    """How much a match proves, from the most to the least."""

    SIGN = 0
    HINT = 1
    CLOSING = 2


@dataclass(frozen=True)
class Case:
    """A pattern that counts only when one clue is in the log, or another is not."""

    sign: str
    seen: str | None = None
    unseen: str | None = None


@dataclass(frozen=True)
class Signature:
    """One known failure: its message, its fix, and the patterns that show it."""

    id: str
    message: str = ""  # empty in a second entry for one id, which only gives some patterns a later turn
    fix: str = ""
    signs: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    closing: tuple[str, ...] = ()
    cases: tuple[Case, ...] = ()
    fetches_toolkit: bool = False
    only_explains: bool = False

    def weighted(self) -> Iterator[tuple[Case, Weight]]:
        """Yield each pattern with its weight."""
        yield from ((case, Weight.SIGN) for case in self.cases)
        for patterns, weight in zip((self.signs, self.hints, self.closing), Weight, strict=True):
            yield from ((Case(pattern), weight) for pattern in patterns)


@dataclass(frozen=True)
class FailureTable:
    """The content of data/failures.toml."""

    clues: dict[str, tuple[str, ...]]
    causes: tuple[Signature, ...]

    def entry(self, id: str) -> Signature:
        """The signature that has this id's message."""
        return next(entry for entry in self.causes if entry.id == id and entry.message)

    def patterns(self) -> set[str]:
        """Every pattern of the causes and the clues."""
        signs = {case.sign for entry in self.causes for case, _ in entry.weighted()}
        return signs.union(*self.clues.values())


@cache
def table() -> FailureTable:
    """The table of known failures, read once."""
    return load_table(FailureTable, DATA / "failures.toml")


@dataclass(frozen=True)
class Pattern:
    """A regular expression that is tried only near the literal text that it needs."""

    source: str

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.source, re.MULTILINE)

    @cached_property
    def anchors(self) -> tuple[str, ...]:
        """Literal text that every match holds one of: the longest run, or the choices of a group if they are longer."""
        # Each class becomes NUL, and each escaped character moves to the private use area, where it means nothing.
        escapes = r"\\[a-zA-Z]|\[(?:\\.|[^\]\\])*\]|\\(.)"
        marked = re.sub(escapes, lambda found: chr(0xE000 + ord(found[1])) if found[1] else "\0", self.source)
        choices = []
        for group in re.finditer(r"\((?!\?)([^()]*)\)(?![?*{])", marked):
            before = marked[: group.start()]
            if before.count("(") == before.count(")"):
                choices.append([_longest_run(choice) for choice in group[1].split("|")])
        while "(" in marked:
            marked = re.sub(r"\([^()]*\)", "\0", marked)
        return tuple(max([[_longest_run(marked)], *choices], key=lambda texts: min(len(t.encode()) for t in texts)))

    @cached_property
    def needs(self) -> list[list[bytes]]:
        """The words of each anchor."""
        return [anchor.encode().translate(_WORDS).split() for anchor in self.anchors]

    def matches(self, text: str, vocabulary: bytes) -> Iterator[tuple[int, re.Match[str]]]:
        """The matches in `text`, in order, with the places of their anchors. A match may run on over a few lines."""
        needs = zip(self.anchors, self.needs, strict=True)
        possible = [anchor for anchor, words in needs if all(word in vocabulary for word in words)]
        yield from heapq.merge(*(self._search_near(anchor, text) for anchor in possible), key=lambda each: each[0])

    def _search_near(self, anchor: str, text: str) -> Iterator[tuple[int, re.Match[str]]]:
        at, done = text.find(anchor), 0
        while at >= 0:
            start = max(text.rfind("\n", max(at - _LONGEST_CONTEXT, 0), at) + 1, at - _LONGEST_CONTEXT)
            # The line before too.
            start = max(text.rfind("\n", max(start - 300, 0), max(start - 1, 0)) + 1, start - 300)
            end = min(at + 8 * _LONGEST_CONTEXT, len(text))
            line_end = text.find("\n", end, end + _LONGEST_CONTEXT) + 1 or end + _LONGEST_CONTEXT
            for match in self.regex.finditer(text, max(start, done), line_end):
                done = match.end()
                if (place := text.find(anchor, match.start(), done)) >= 0:  # else it is another anchor's
                    yield place, match
            at = text.find(anchor, max(end - _LONGEST_CONTEXT, at + 1))


def _longest_run(marked: str) -> str:
    runs = re.split(r"[\0.^$]|.?(?:[?*]|\{[\d,]*\})\??|\+\??", re.sub(r"\.([?*+]|\{[\d,]*\})", "\0", marked))
    longest = max(runs, key=lambda run: len(run.encode()))
    return "".join(chr(ord(char) - 0xE000) if "\ue000" <= char < "\ue100" else char for char in longest)


def vocabulary_of(text: str) -> bytes:
    """Each word of a text once. Most patterns need a word that is not there, and so cost no search."""
    return b" ".join(set(text.encode().translate(_WORDS).split()))
