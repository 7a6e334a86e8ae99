"""Slim headers: the least of torch's headers under which a unit is shown to mean the same."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import files, schema
from buildkit.compile.accelerators.overlay import BOXED, INCLUDE, HeaderNeeds, Overlays
from buildkit.compile.analysis.equivalence import objection
from buildkit.compile.analysis.scan import Scan
from buildkit.compile.analysis.scanner import OVERLAYS, Scanner, Scans
from buildkit.compile.analysis.statements import WORD
from buildkit.compile.analysis.units import TORCH_INCLUDE, Unit

# Functions, the indented templates of at::symint, and the structs of at::_ops.
_DECLARED = re.compile(
    r"^(?:(?:inline|TORCH_API|  (?=\S.*\{$))[^(\n]*?(\w+)\(|struct (?:TORCH_API )?(\w+))", re.MULTILINE
)
_CALLED = re.compile(r"(?:at|torch)::(?:symint::)?(native::)?(\w+)")
_OPENS_TORCH = re.compile(r"namespace\s+(?:\w+\s*=\s*(?:::\s*)?)?torch\b(?!\s*::\s*\w+\s*;)")
_MENTION = re.compile(r"[-.>\w:$]+(?:\s*[(;])?")  # a name, with what the table's patterns look for around it
_FUNCTIONS, _NATIVE, _OPERATORS = range(3)


@dataclass(frozen=True)
class OperatorIndex:
    """For each of torch's operator umbrellas, the headers that declare each name."""

    declaring: tuple[dict[str, tuple[str, ...]], ...]


@dataclass(frozen=True)
class SlimChoice:
    """An overlay under which a unit means the same."""

    needs: HeaderNeeds
    bare: Scans  # its first pass under those parts with no operators, in which units can be seen to start alike
    is_lean: bool
    needs_companion: bool
    why_not_lean: str  # for a CUDA unit


class Slimmer:
    """The table in data/headers.toml only proposes an overlay. `objection` decides."""

    def __init__(self, scanner: Scanner, index_file: Path) -> None:
        self._scanner = scanner
        self.overlays = Overlays(scanner)
        self._table = self.overlays.table
        self._index = schema.read_own(OperatorIndex, index_file) or self._make_index(index_file)
        self._factories = {
            name for name, _ in _DECLARED.findall(self.overlays.read(self._table.lean.factories)) if name
        }
        umbrellas = (*self._table.operator_umbrellas, *(part.umbrella for part in self._table.parts))
        self._replaced = tuple(f"/{name}" for name in (*umbrellas, *(cut.header for cut in self._table.lean.cuts)))
        self._named: dict[str, set[str]] = {}

    def can_help(self, original: Scans) -> bool:
        """Whether the unit reads any header that an overlay has its own copy of."""
        return any(name.endswith(self._replaced) for name in original.files)

    def choose(self, unit: Unit, original: Scans, least: frozenset[str] = frozenset()) -> SlimChoice | str:
        """The leanest of three overlays that passes, or the objection to the fullest."""
        code = "\n".join(dict.fromkeys(each.code for each in original.passes))
        # Each only once, since with a template library the code is megabytes long.
        mentions = "\n".join(set(_MENTION.findall("::".join(map(str.strip, code.split("::"))))))
        words = set(WORD.findall(mentions))
        guess = least | self._parts(mentions, words, opens_torch=bool(_OPENS_TORCH.search(code)))
        guess |= set() if unit.is_cuda else {BOXED}  # C++ gains more by precompiling
        why, named = "", re.search(self._table.lean.when_not, mentions)
        reason = (
            f"it uses {named[0].strip('.->:( ') if named else ', '.join(sorted(guess - {BOXED}))}"
            if BOXED in guess
            else ""
        )
        for parts in dict.fromkeys(
            [guess, guess | {BOXED}, frozenset([BOXED, *(each.name for each in self._table.parts)])]
        ):
            bare = self._scanner.scan(unit.command(self._scanner.tree, self.flags(HeaderNeeds(parts))), limit=1)
            if not bare or (BOXED not in parts and f"{TORCH_INCLUDE}/{self._table.lean.witness}" in bare.files):
                why = f"it includes {self._table.lean.witness}" if bare else "it does not preprocess with fewer headers"
                reason = reason or why
                continue
            needs = HeaderNeeds(parts, self._operators(words) | self.named_by_torch(bare.files))
            why = self.objection(unit, original, self.flags(needs)) or ""
            reason = reason or why
            if not why:
                cut = {each.header for each in self._table.lean.cuts}
                is_lean = BOXED not in parts and any(
                    path.split("/", 3)[-1] in cut for path in bare.files if path.startswith(OVERLAYS)
                )
                has_factories = any(name.endswith(self._table.lean.factories) for name in original.files)
                calls_one = has_factories and not self._factories.isdisjoint(words)  # at::zeros is not torch::zeros
                return SlimChoice(needs, bare, is_lean, is_lean and calls_one, reason)
        return why

    def flags(self, needs: HeaderNeeds) -> list[str]:
        return [f"-I{self.overlays.folder(needs)}"]

    def objection(self, unit: Unit, original: Scans, before: Sequence[str]) -> str | None:
        """Why the relocated command, with these flags in front, might not give what the project's own gives."""
        edited = self._scanner.scan(unit.command(self._scanner.tree, before))
        return objection(
            original, edited and replace(edited, passes=tuple(map(self._without_companion, edited.passes)))
        )

    def _without_companion(self, scan: Scan) -> Scan:
        """The scan as if the lean factories made their call into autograd themselves."""
        lean, headers = self._table.lean, list(scan.headers)
        for at, header in enumerate(headers):
            if header.path.endswith(lean.factories):
                headers[at] = replace(header, text=header.text.replace(lean.forwarder, "").replace("buildkit_", ""))
        return replace(scan, headers=tuple(headers))

    def _parts(self, mentions: str, words: set[str], *, opens_torch: bool) -> frozenset[str]:
        """The optional parts that this code seems to use."""
        torch = r"(?:\btorch::|\b)" if opens_torch else r"\btorch::"
        patterns = {part.name: part.when for part in self._table.parts} | {BOXED: self._table.lean.when_not}
        parts = {name for name, when in patterns.items() if re.search(when.replace("{torch}", torch), mentions)}
        parts |= self._table.implied.keys() & words
        return frozenset(parts | {BOXED} if parts.difference(self._table.lean.beside) else parts)

    def _operators(self, words: set[str]) -> frozenset[str]:
        found: set[str] = set()
        for kind, declaring in enumerate(self._index.declaring):
            if (
                kind == _FUNCTIONS
                or (kind == _NATIVE and "native" in words)
                or (kind == _OPERATORS and "_ops" in words)
            ):
                found.update(header for word in words & declaring.keys() for header in declaring[word])
        return frozenset(found)

    def named_by_torch(self, paths: Iterable[str]) -> frozenset[str]:
        """The operator headers that these headers of torch's need."""
        found: set[str] = set()
        for path in paths:
            if path.startswith((TORCH_INCLUDE, OVERLAYS)) and "/ATen/ops/" not in path:
                if path not in self._named:
                    self._named[path] = _called(self._scanner.code(path), self._index.declaring)
                found |= self._named[path]
        return frozenset(found)

    def _make_index(self, path: Path) -> OperatorIndex:
        declaring = []
        for umbrella in self._table.operator_umbrellas:
            names: dict[str, tuple[str, ...]] = {}
            for header in INCLUDE.findall(self.overlays.read(umbrella)):
                file = self._scanner.tree / TORCH_INCLUDE / header
                text = files.read_or_empty(file) if header.startswith("ATen/ops/") else ""
                for name in {function or struct for function, struct in _DECLARED.findall(text)}:
                    names[name] = (*names.get(name, ()), header)
            declaring.append(names)
        index = OperatorIndex(tuple(declaring))
        files.write(path, schema.to_json(index))
        return index


def _called(code: str, declaring: Sequence[dict[str, tuple[str, ...]]]) -> set[str]:
    return {header for native, name in set(_CALLED.findall(code)) for header in declaring[bool(native)].get(name, ())}
