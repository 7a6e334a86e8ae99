"""One error line of a compiler, a linker, the loader or Python, read into what is missing and whose that is."""

import ctypes
import re
from contextlib import suppress
from dataclasses import dataclass

from buildkit.port.errors import COMPILER_ERROR

PROJECT = "project"
_OWNED_AS = {"reference": "symbol", "shared": "library", "dll": "module", "attribute": "module"}
_FRAME = re.compile(r"File '([^']+)', line \d+")


@dataclass(frozen=True)
class Vocabulary:
    """The first part of data/diagnostics.toml."""

    wordings: dict[str, tuple[str, ...]]
    owners: dict[str, dict[str, str]]
    places: dict[str, str]


@dataclass(frozen=True)
class Diagnostic:
    """What one line says. Of the kind `error`, nothing is missing."""

    kind: str
    name: str  # with its namespace or module, and demangled
    owner: str
    place: str  # whose file it is in; `checkout` for a package's own Python file that is not installed. May be empty
    file: str
    text: str  # the whole line


def read(line: str, before: str, vocabulary: Vocabulary) -> Diagnostic:
    """`before` is the end of the log above the line, where Python has its traceback."""
    text = plainly_quoted(line).strip()
    located = COMPILER_ERROR.match(text)
    file = re.sub(r"[\\/]+", "/", located["file"]) if located else ""
    place = next((whose for whose, pattern in vocabulary.places.items() if re.search(pattern, file)), PROJECT)
    place = place if file else ""
    matches = ((kind, re.search(each, text)) for kind, patterns in vocabulary.wordings.items() for each in patterns)
    kind, found = next((each for each in matches if each[1]), ("error", None))
    if not found:
        return Diagnostic(kind, "", PROJECT, place, file, text)
    parts = found.groupdict()
    written = ("." if kind == "attribute" else "::").join(filter(None, (parts.get("scope"), parts["name"])))
    name = demangle(written) if written.startswith("_Z") else written
    spellings = (written.rpartition("/")[2],) if kind == "shared" else (written, name)
    owners = vocabulary.owners.get(_OWNED_AS.get(kind, kind), {}).items()
    owner = next((whose for whose, pattern in owners if any(re.match(pattern, each) for each in spellings)), PROJECT)
    if kind == "module" and (frames := _FRAME.findall(plainly_quoted(before))):
        folders = re.split(r"[\\/]+", frames[-1])[:-1]
        is_installed = any(each.endswith(("-packages", ".egg")) for each in folders)
        place = "checkout" if name.partition(".")[0] in folders and not is_installed else ""
    return Diagnostic(kind, name, owner, place, file, text)


def plainly_quoted(text: str) -> str:
    return re.sub('["`‘’“”]', "'", text).replace("：", ": ")


def demangle(symbol: str) -> str:
    """A C++ symbol's readable name. With no C++ runtime to ask, it lacks its parameters."""
    with suppress(OSError, AttributeError):
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        function.restype = ctypes.c_char_p
        if name := function(symbol[:1000].encode(), None, None, ctypes.byref(ctypes.c_int())):
            return str(name.decode())
    rest, parts = re.sub(r"^_ZN?K?", "", symbol), []
    while length := re.match(r"[1-9]\d{0,3}", rest):
        parts.append(rest[length.end() : length.end() + int(length[0])])
        rest = rest[length.end() + int(length[0]) :]
    return "::".join(parts) or symbol
