"""One pass's preprocessed text, parted into the project's own code and the headers of the stack under it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256

_MARKER = re.compile(r'\n# \d+ "([^"\\\n]*(?:\\.[^"\\\n]*)*)"(?: ([12]))?[ 34]*(?=\n)')
_INCLUDE = re.compile(r'\n#(?:include|include_next|import) (<[^>\n]*>|"[^"\n]*")[^\n]*')
_BLANK = re.compile(r"\n\s*(?=\n|\Z)")


@dataclass(frozen=True)
class Header:
    """One inclusion of a header of the stack: torch's, CUDA's, Python's or the system's."""

    path: str
    text: str  # its own lines, without those of the headers that it includes
    position: tuple[int, int]  # how much of the project's code there is before its start, and before its end


@dataclass(frozen=True)
class Prefix:
    """The stack's headers that a unit has included at some point before its first line of code."""

    includes: tuple[str, ...]
    headers: int  # how many of Scan.headers they brought in


@dataclass(frozen=True)
class Scan:
    """What the compiler sees in one pass."""

    digest: str  # of all of it, with the names and line numbers of its files
    code: str  # everything that is not the stack's, in order, macros expanded
    headers: tuple[Header, ...]
    prefixes: tuple[Prefix, ...]
    includes: tuple[str, ...]  # each that the project's own code has, with its brackets or quotes

    @property
    def headers_length(self) -> int:
        return sum(len(each.text) for each in self.headers)

    def headers_digest(self) -> str:
        """A digest of the stack's headers as they were read, and of how the project's code asked for them."""
        names = {os.path.basename(each.path) for each in self.headers}
        asked = [each for each in self.includes if os.path.basename(each[1:-1]) in names]
        digest = sha256(repr((asked, self.prefixes)).encode())
        for header in self.headers:
            digest.update(f"{header.path}\0{header.text}\0".encode("utf-8", "surrogateescape"))
        return digest.hexdigest()


@dataclass
class _OpenFile:
    path: str
    is_stack: bool
    start: int
    pieces: list[str] = field(default_factory=list)


def parse(text: str, is_stack: Callable[[str], bool], digest: str) -> Scan:
    """Read the output of `-E -dI`. Files are followed by entering and leaving, which `#line` cannot feign."""
    code: list[str] = []
    headers: list[Header] = []
    prefixes: list[Prefix] = []
    includes: list[str] = []
    asked: list[str] = []
    stack, length, last_include = [_OpenFile("", False, 0)], 0, ""
    parts = _MARKER.split(text)
    for path, flag, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        if flag == "1":
            stack.append(_OpenFile(path, is_stack(path), length))
        elif flag == "2" and len(stack) > 1 and (left := stack.pop()).is_stack:
            headers.append(
                Header(left.path, sys.intern("".join(left.pieces)), (left.start, length))
            )  # units share most
            if last_include and not length and not any(each.is_stack for each in stack):
                includes.append(last_include)
                prefixes.append(Prefix(tuple(includes), len(headers)))
        if "\n#i" in body:
            if not stack[-1].is_stack:
                asked += (found := _INCLUDE.findall(body))
                last_include = found[-1] if found else ""
            body = _INCLUDE.sub("", body)
        if body and not body.isspace():
            if stack[-1].is_stack:
                stack[-1].pieces.append(body)
            else:
                code.append(_BLANK.sub("", body))
                length += len(code[-1])
    return Scan(digest, "".join(code), tuple(headers), tuple(prefixes), tuple(asked))
