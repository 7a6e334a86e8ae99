"""One error line of a compiler, a linker, the loader or Python, read into what is missing and whose that is."""

import ctypes
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from buildkit.base.schema import DATA, load_table
from buildkit.port.errors import COMPILER_ERROR

PROJECT = "project"
_OWNED_AS = {"reference": "symbol", "shared": "library", "dll": "module", "attribute": "module"}
# Where the words of a message are not known, its names are: a header, a scope and its member, or one of torch's macros.
_IN_ANY_LANGUAGE = (
    ("header", r"^[^:']*: (?P<name>[\w./+-]+\.(?:h|hpp|cuh)) ?: "),
    ("name", r"^[^']*'(?P<name>\w+)'[^']*'(?P<scope>(?:at|c10|torch|cub|thrust|std)(?:::\w+)*)'[^']*$"),
    ("name", r"^[^']*'(?P<name>(?:AT_|C10_|TORCH_|TH[A-Z]|cuda[A-Z]|u?int\d+_t|FLT_)\w*)'[^']*(?:$|[;；])"),
)
_FRAME = re.compile(r"File '([^']+)', line \d+")


@dataclass(frozen=True)
class Rule:
    """The conditions of a verdict. One that is empty always holds."""

    kind: str
    id: str
    says: str = ""  # in this and in `fix`, {name} is what is missing
    fix: str = ""
    owner: str = ""
    place: str = ""
    name: str = ""  # patterns, to be found in the name and in the line
    text: str = ""
    seen: str = ""  # clues of failures.toml
    unseen: str = ""
    releases: str = ""  # whether `every` release in the history of names has it, or `none`
    is_guess: bool = False  # whether it holds only for a log's first error, since later ones may merely follow from it


@dataclass(frozen=True)
class DiagnosticTable:
    """The content of data/diagnostics.toml."""

    wordings: dict[str, tuple[str, ...]]
    owners: dict[str, dict[str, str]]
    places: dict[str, str]
    rules: tuple[Rule, ...]


@cache
def table() -> DiagnosticTable:
    return load_table(DiagnosticTable, DATA / "diagnostics.toml")


@dataclass(frozen=True)
class Diagnostic:
    """What one line says. Of the kind `error`, nothing is missing."""

    kind: str
    name: str  # with its namespace or module, and demangled
    owner: str
    place: str  # whose file it is in; `checkout` for a package's own Python file that is not installed. May be empty
    file: str
    text: str  # the whole line
    before: str = ""  # the line above it


def read(line: str, before: str) -> Diagnostic:
    """`before` is the end of the log above the line, where Python has its traceback."""
    text, vocabulary = plainly_quoted(line).strip(), table()
    located = COMPILER_ERROR.match(text)
    file = re.sub(r"[\\/]+", "/", located["file"]) if located else ""
    place = next((whose for whose, pattern in vocabulary.places.items() if re.search(pattern, file)), PROJECT)
    place = place if file else ""
    matches = ((kind, re.search(each, text)) for kind, patterns in vocabulary.wordings.items() for each in patterns)
    kind, found = next((each for each in matches if each[1]), ("error", None))
    if not found and located and located["translated"]:
        matches = ((kind, re.search(each, located["text"])) for kind, each in _IN_ANY_LANGUAGE)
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
    return Diagnostic(kind, name, owner, place, file, text, before.rstrip().rpartition("\n")[2])


def plainly_quoted(text: str) -> str:
    return re.sub(r'["`‘’“”„「」]|(?<=[\s:])[«»]\s?|\s?[«»]', "'", text).replace("：", ": ")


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
