"""One C++ or CUDA file as a port sees it: its code without comments and strings, its includes and its branches."""

from __future__ import annotations

import enum
import os
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

BOM = "\xef\xbb\xbf"
_OPAQUE = re.compile(
    r"//(?:[^\n\\]+|\\\r?\n|\\)*"
    r"|/\*[\s\S]*?\*/"
    r'|"(?:(?<=\bR")|(?<=[uUL8]R"))([^\s()\\]{0,16})\([\s\S]*?\)\1"'
    r'|"(?:[^"\\\n]|\\\r?[\s\S])*"'
    r"|'(?:(?<![0-9a-fA-F]')|(?<=u8'))(?:[^'\\\n]|\\.)*'"  # not the mark between digits
)
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)((?:.*\\\r?\n)*.*)\n?", re.MULTILINE)
_HEADER = re.compile(r'\s*(?:/\*.*?\*/\s*)?(<[^>\n]+>|"[^"\n]+")')
_CODE = re.compile(r"\S")
_ONE_MACRO = re.compile(r"(!?)\s*(?:defined\s*\(?\s*)?(\w+)\s*\)?")
_ABOUT_VERSIONS = re.compile(
    r"VERSION|_VER_|MAJOR|MINOR|_GE_|OLD_|NEW_|__has_include|__cplusplus|_WIN32|_MSC_VER|__linux|\b(TORCH|AT)_[A-Z]"
)
_WORDS_ONLY = "".join(char if char.isalnum() or char == "_" else " " for char in map(chr, range(256)))
_LINE_ENDS_ONLY = bytes(code if code in b"\r\n" else 32 for code in range(256)).decode("latin-1")


class Guard(enum.IntEnum):
    """How far the conditions around a place make it unsure that the compiler sees it."""

    NONE = 0
    OPTIONAL = 1  # under a switch of the project's, such as WITH_CUDA
    GUARDED = 2  # under the project's own test of a version
    DEAD = 3


@dataclass(frozen=True)
class Directive:
    """A line for the preprocessor, and the state after it."""

    word: str
    start: int
    end: int
    branches: tuple[int, ...]  # where each open branch began
    guard: Guard


@dataclass(frozen=True)
class Include:
    """An #include, with the span of its name and the brackets or quotes around that."""

    name: str
    start: int
    end: int
    guard: Guard


def blank(text: str) -> str:
    """The text at the same length, with its comments and the insides of its strings as spaces."""

    def spaces(found: re.Match[str]) -> str:
        inside = found[0].translate(_LINE_ENDS_ONLY)
        return inside if found[0][0] == "/" else f"{found[0][0]}{inside[2:]}{found[0][0]}"

    return _OPAQUE.sub(spaces, "   " + text[3:] if text.startswith(BOM) else text)


@dataclass(frozen=True, eq=False)
class CxxFile:
    """`text` has a character for each byte, so that no encoding is assumed and none is harmed."""

    name: str
    text: str
    platform: Mapping[str, bool] = field(default_factory=dict)  # whether each platform's macro is defined

    @cached_property
    def code(self) -> str:
        return blank(self.text)

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(self.code.translate(_WORDS_ONLY).split())

    @cached_property
    def directives(self) -> list[Directive]:
        lines, found = list(_DIRECTIVE.finditer(self.code)), []
        open_branches: list[tuple[int, Guard, Guard]] = []  # the start, its guard, and that of the branches after it
        for at, line in enumerate(lines):
            word = line[1]
            later = open_branches.pop()[2] if word in ("elif", "else", "endif") and open_branches else Guard.NONE
            if word in ("if", "ifdef", "ifndef", "elif"):
                own, rest = self._guards(word, line[2].strip(), lines[at + 1][0] if at + 1 < len(lines) else "")
                open_branches.append((line.start(), max(later, own), max(later, rest)))
            elif word == "else":
                open_branches.append((line.start(), later, later))
            guard = max((each[1] for each in open_branches), default=Guard.NONE)
            found.append(Directive(word, line.start(), line.end(), tuple(each[0] for each in open_branches), guard))
        return found

    def _guards(self, word: str, condition: str, next_directive: str) -> tuple[Guard, Guard]:
        """The guard of a branch, and of those that follow it."""
        holds = None
        if simple := _ONE_MACRO.fullmatch(condition):
            negated = bool(simple[1]) != (word == "ifndef")
            if negated and re.fullmatch(rf"\s*#\s*define\s+{simple[2]}\s*1?\s*", next_directive):
                holds = True  # an include guard
            elif simple[2] in (known := {"0": False, "1": True, **self.platform}):
                holds = negated != known[simple[2]]
        if holds is not None:
            return (Guard.NONE, Guard.DEAD) if holds else (Guard.DEAD, Guard.NONE)
        guard = Guard.GUARDED if _ABOUT_VERSIONS.search(condition) else Guard.OPTIONAL
        return guard, guard

    @cached_property
    def includes(self) -> list[Include]:
        found = []
        for each in (each for each in self.directives if each.word == "include" and each.guard is not Guard.DEAD):
            if name := _HEADER.match(self.text, self.code.index("include", each.start) + len("include")):
                found.append(
                    Include(os.fsdecode(name[1][1:-1].replace("\\", "/").encode("latin-1")), *name.span(1), each.guard)
                )
        return found

    def directive_before(self, place: int) -> Directive:
        at = bisect_right(self.directives, place, key=lambda each: each.start)
        return self.directives[at - 1] if at else Directive("", 0, 0, (), Guard.NONE)

    def guard_at(self, place: int) -> Guard:
        return self.directive_before(place).guard

    def is_in_macro(self, place: int) -> bool:
        last = self.directive_before(place)
        return last.word == "define" and place < last.end

    def find(self, pattern: str, most: Guard) -> Iterator[re.Match[str]]:
        """The matches in code that is guarded no more than this, apart from #include, #if and their like."""
        for found in re.finditer(pattern, self.code):
            last = self.directive_before(found.start())
            if last.guard <= most and (found.start() >= last.end or last.word == "define"):
                yield found

    def mentions(self, texts: tuple[str, ...]) -> bool:
        return any(each in self.code for each in texts)

    def uses(self, name: str, most: Guard) -> Iterator[re.Match[str]]:
        """Each use of a name that is no member, and is in no other namespace than its own. A leading :: is included."""
        for found in self.find(rf"{name}\b", most):
            start = found.start() - 2 * self.code.endswith("::", 0, found.start())
            if use := re.compile(rf"(?<![\w.:])(?<!->)(?:::)?{name}").match(self.code, start):
                yield use

    def line_of(self, place: int) -> int:
        return self.text.count("\n", 0, place) + 1

    @cached_property
    def _without_directives(self) -> str:
        return _DIRECTIVE.sub(lambda found: " " * len(found[0]), self.code)

    def is_global(self, place: int) -> bool:
        """Whether a place is outside every class, function and named namespace."""
        depth: list[bool] = []
        for brace in re.finditer(r'(\bnamespace\s*|\bextern\s*" *"\s*)?\{|\}', self._without_directives[:place]):
            depth = depth[:-1] if brace[0] == "}" else [*depth, bool(brace[1])]
        return all(depth)

    def is_between_declarations(self, place: int) -> bool:
        """Whether an #include may stand here."""
        ends, are_complete = self._statement_ends
        at = bisect_right(ends, place - 1)
        return are_complete[at - 1] and not _CODE.search(self._without_directives, ends[at - 1] + 1, place)

    @cached_property
    def _statement_ends(self) -> tuple[list[int], list[bool]]:
        """The place of the start and of each brace and semicolon, and whether all braces are closed there."""
        ends, are_complete, depth = [-1], [True], 0
        for found in re.finditer("[{};]", self._without_directives):
            depth += (found[0] == "{") - (found[0] == "}")
            ends.append(found.start())
            are_complete.append(depth == 0)
        return ends, are_complete
