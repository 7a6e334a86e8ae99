"""The names of torch and CUDA that a source uses, and that some releases lack."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from buildkit.port import history
from buildkit.port.cxx import CxxFile, Guard
from buildkit.port.history import Span
from buildkit.port.python_file import PythonFile
from buildkit.port.table import table

_TORCH = r"(?:at|c10|torch)(?:::\w+)+|(?:AT|C10|TORCH)_[A-Z0-9_]+\b"
_CUDA = r"(?:cub|thrust)(?:::\w+)+|cu(?:da|blas|sparse|solver|rand|fft)[A-Z]\w+"
_NAME = rf"(?<![\w:.>])(?:::)?(?:(?P<torch>{_TORCH})|(?P<cuda>{_CUDA}))"
_TORCH_HEADER = re.compile(r"(ATen|c10|torch|TH\w*|caffe2)/")


@dataclass(frozen=True)
class Use:
    """One place at which a name is used."""

    span: Span
    file: str
    line: int
    guard: Guard

    @property
    def is_header(self) -> bool:
        return self.span.name.startswith("<")


def in_cxx(files: Iterable[CxxFile]) -> Iterator[Use]:
    """The first use of each name in each file. A name that the project defines anywhere is its own."""
    files = list(files)
    own = {name for file in files for name in re.findall(r"#\s*define\s+(\w+)", file.code)}
    extended = {
        name for file in files for name in re.findall(r"namespace\s+(at|c10|torch|cub|thrust)\b(?!\s*;)", file.code)
    }
    has_own_copy = {each for each in ("cub", "thrust") if any(f"{each}/" in file.name for file in files)}
    for file in files:
        first: dict[tuple[str, str], int] = {}
        for each in (each for each in file.includes if each.guard <= Guard.OPTIONAL):
            first.setdefault(("torch" if _TORCH_HEADER.match(each.name) else "cuda", f"<{each.name}>"), each.start)
        for found in (each for each in file.find(_NAME, Guard.OPTIONAL) if not file.is_in_macro(each.start())):
            first.setdefault((str(found.lastgroup), found[str(found.lastgroup)]), found.start())
        for (part, name), at in first.items():
            is_own = name in own or re.split("::|/", name.lstrip("<"))[0] in has_own_copy
            if not is_own and (span := _span(part, name)):
                last = name.rpartition("::")[2]
                if name.partition("::")[0] not in extended or not any(_declares(each, last) for each in files):
                    yield Use(span, file.name, file.line_of(at), file.guard_at(at))


def _declares(file: CxxFile, name: str) -> bool:
    return name in file.words and bool(re.search(rf"(?:struct|class|using|\w[&*>]*)\s+{name}\s*[({{=:]", file.code))


def in_python(files: Iterable[PythonFile]) -> Iterator[Use]:
    """Each use that no `try` and no test of a version guards."""
    for file in (each for each in files if "torch" in each.text):
        used = [
            (file.dotted(node), node.lineno, guard) for node, guard in file.nodes if isinstance(node, ast.Attribute)
        ]
        used += [(name, node.lineno, guard) for name, node, guard in file.imports()]
        guarded = {name for name, _, guard in used if guard > Guard.OPTIONAL} | file.assigned
        for name, line, guard in used:
            if name.startswith("torch.") and name not in guarded and (span := _span("torch", name)):
                yield Use(span, file.name, line, guard)


def _span(part: str, name: str) -> Span | None:
    """None for a name that every release or none has, whose first release is unsure, or that a port deals with."""
    span = history.table(part).span(name)
    return span if span and not (span.is_everywhere or span.is_native or table().lists(name)) else None
