"""Text: decoding it, making it inert, and writing commands, versions and sizes."""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterable, Sequence

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]")
DIAGNOSTIC = re.compile(r"^\S.*:\d+: (error|warning|note): ", re.MULTILINE)  # a line that editors follow to its file
_ENCODINGS = ["utf_8", "gb18030", "utf_16", "utf_16_le", "utf_16_be"]


def encoding_of(data: bytes) -> str:
    """Detect the encoding: UTF-8, GBK as on Chinese systems, or UTF-16 as Notepad and PowerShell write it."""
    from charset_normalizer import from_bytes

    # Its own ranking takes short UTF-8 such as "né" for GBK, so it only rules encodings out, and ranks UTF-16's orders.
    candidates = _ENCODINGS if b"\0" in data else _ENCODINGS[:3]
    matches = from_bytes(data, cp_isolation=candidates, threshold=2.5, preemptive_behaviour=False)
    return min((each.encoding for each in matches), key=lambda name: min(_ENCODINGS.index(name), 2), default="utf_8")


def decode(data: bytes) -> str:
    """Bytes as text, without a byte order mark."""
    return data.decode(encoding_of(data), "replace").removeprefix("\ufeff")


def decode_file(data: bytes) -> str:
    """A file's bytes as text, with \\n for each line end."""
    return re.sub(r"\r\n?", "\n", decode(data))


def inert(text: str) -> str:
    """Drop escape sequences and control characters, so that the text cannot act on a terminal or break XML."""
    return _CONTROLS.sub("", _ESCAPES.sub("", text))


def command_line(argv: Iterable[object]) -> str:
    """A command as the user would type it in this system's shell."""
    words = [str(word) for word in argv]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def numbers(version: str) -> tuple[int, ...]:
    """The leading dotted numbers of a version: '2.7.0.dev1+cu126' gives (2, 7, 0)."""
    found = re.match(r"\s*v?([0-9]{1,12}(?:\.[0-9]{1,12})*)", version)
    return tuple(map(int, found[1].split("."))) if found else ()


def dotted(version: str, parts: int = 2) -> str:
    """The first numbers of a version, as text: '12.8.93' gives '12.8'."""
    return ".".join(map(str, numbers(version)[:parts]))


def size(count: float) -> str:
    """A number of bytes, written for people."""
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def duration(seconds: float) -> str:
    """A number of seconds, written for people."""
    return f"{seconds:.1f} s" if seconds < 60 else f"{int(seconds // 60)} min {int(seconds % 60)} s"


def roughly(seconds: float) -> str:
    """An estimated time, with no more digits than it deserves."""
    if seconds < 90:
        return f"{max(1, round(seconds / 10)) * 10} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


def some_of(names: Sequence[str], most: int = 5) -> str:
    """The first few of a list, and how many more it has."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def aligned(rows: Sequence[Sequence[object]]) -> list[str]:
    """Rows as lines, in aligned columns."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
