"""The port of `long` for Windows, where it has 32 bits. Code from Linux means 64.

It starts only from a tensor that is read as `long`, which cannot be right on Windows. Then every `long` of the project
is widened, since any pointer may receive that tensor's data. Where some place cannot be, the port refuses.
"""

import re

from buildkit.base.errors import Notice
from buildkit.model.porting import Obstacle
from buildkit.port.cxx import CxxFile, Guard
from buildkit.port.cxx_ports import CxxPorts
from buildkit.port.edits import Edit
from buildkit.port.table import PortRule

_LONG = r"(?:const\s+)?(?<!long )(?:signed\s+)?long(?:\s+int)?(?:\s+const)?"
_READS_TENSOR = (
    rf"\b(?:(?:\w+_)?data(?:_ptr)?|\w*accessor\d*|item)\s*<\s*{_LONG}\s*[,>]"
    rf"|[(<]\s*{_LONG}\s*\*\s*[)>][^;,]*\bdata_ptr\s*\("
)
_SPECIFIERS = r"\b(?:unsigned|signed|long|int|double)(?:\s+(?:unsigned|signed|long|int|double))*\b"
_LITERAL = r"(?<![\w.])(?:0[xX][0-9a-fA-F']+|\d[\d']*)[uU]?(?P<suffix>[lL])[uU]?\b"
_WIDER = {"LONG_MAX": "LLONG_MAX", "LONG_MIN": "LLONG_MIN", "ULONG_MAX": "ULLONG_MAX", "labs": "llabs", "atol": "atoll"}
_WIDER |= {"strtol": "strtoll", "strtoul": "strtoull", "lround": "llround", "lrint": "llrint"}
_WIDER |= {"PyLong_AsLong": "PyLong_AsLongLong", "PyLong_FromLong": "PyLong_FromLongLong"}
# These take a `long` through `...`, by a letter of their format.
_BY_FORMAT = r'scanf\s*\([^;]*"[^"]*%l[diux]|(?:PyArg_Parse\w*|Py_BuildValue)\s*\([^;"]*"[^":;]*[lk]'
_PRINTED = re.compile(r"%[-+ #0-9.]*(?P<length>l)[diuxX]")
_LIBRARY = re.compile(r"(?i)(^|/)((third|3rd)[_-]?party|extern(al)?|vendor|cub|thrust|glm|eigen|cutlass|pybind11)/")


def widen_long(rule: PortRule, ports: CxxPorts) -> list[Obstacle]:
    """Make the edits, or return the one obstacle that says why they cannot be made."""
    own = [each for each in ports.files(proven=True) if not _LIBRARY.search(each.name)]
    built = ports.files(proven=ports.proof.shows(rule.sign))
    reads = [(file, each.start()) for file in own if file in built for each in file.find(_READS_TENSOR, Guard.OPTIONAL)]
    if not reads:
        return []
    if unsure := [f"{file.name}:{file.line_of(at)}" for file in own for at in _unsure_places(file)]:
        file, at = reads[0]
        message = f"{file.name}:{file.line_of(at)} reads a tensor as long, which has 32 bits on Windows. "
        message += f"It cannot be ported, as these lines may rely on that size: {', '.join(dict.fromkeys(unsure))}."
        fix = "Write int64_t for long wherever a tensor's data is meant, or build it under WSL."
        return [Obstacle(Notice(rule.cause, message, fix), certain=True)]
    for file in own:
        for edit in _edits(file):
            ports.changes.edit(rule, file.name, edit)
            for name, at in ports.places_for_include(file, edit.start) if edit.text.endswith("int64_t") else ():
                ports.changes.include(name, at, "stdint.h")
    return []


def _longs(file: CxxFile) -> list[re.Match[str]]:
    found = file.find(_SPECIFIERS, Guard.GUARDED)
    return [each for each in found if each[0].split().count("long") == 1 and "double" not in each[0]]


def _unsure_places(file: CxxFile) -> list[int]:
    """Where a format gives the size, and each `long` of a file that has code of its own for Windows."""
    by_format = [each.start() for each in re.finditer(_BY_FORMAT, file.text) if file.code[each.start()] != " "]
    knows_windows = not file.words.isdisjoint(("_WIN32", "_WIN64", "_MSC_VER"))
    return sorted([*by_format, *(each.start() for each in _longs(file) if knows_windows)])


def _edits(file: CxxFile) -> list[Edit]:
    edits = [Edit(*each.span(), "uint64_t" if "unsigned" in each[0] else "int64_t") for each in _longs(file)]
    edits += [Edit(*each.span("suffix"), "LL") for each in file.find(_LITERAL, Guard.GUARDED)]
    names = file.find(rf"(?<![\w.>])(?:{'|'.join(_WIDER)})\b", Guard.GUARDED)
    edits += [Edit(*each.span(), _WIDER[each[0]]) for each in names]
    for call in file.find(r"printf\s*\([^;]*", Guard.GUARDED):
        edits += [Edit(*each.span("length"), "ll") for each in _PRINTED.finditer(file.text, *call.span())]
    return edits
