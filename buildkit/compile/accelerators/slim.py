"""Slim headers: the least of torch's headers under which a unit is shown to mean the same."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from buildkit.base import files, schema
from buildkit.base.claims import claimed
from buildkit.compile.accelerators import pch
from buildkit.compile.accelerators.overlay import BOXED, INCLUDE, HeaderNeeds, Overlays
from buildkit.compile.analysis.equivalence import objection
from buildkit.compile.analysis.scan import Scan
from buildkit.compile.analysis.scanner import OVERLAYS, Scanner, Scans
from buildkit.compile.analysis.statements import WORD
from buildkit.compile.analysis.units import TORCH_INCLUDE, Unit

T = TypeVar("T")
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
class KeptHeaders:
    """What is left of a unit's headers under some parts and no operators. Units that include the same share it."""

    operators: tuple[str, ...]  # those that these headers need
    length: int
    has_witness: bool  # whether it reads what a lean unit goes without
    has_cuts: bool  # whether it reads a header that the lean overlay shortens
    first_includes: tuple[tuple[str, ...], ...]  # of each opening, however short
    openings: tuple[pch.Opening, ...]


@dataclass(frozen=True)
class SlimChoice:
    """An overlay for a unit."""

    needs: HeaderNeeds
    flags: tuple[str, ...]
    kept: KeptHeaders
    is_lean: bool
    needs_companion: bool
    why_not_lean: str  # for a CUDA unit


class Slimmer:
    """The table in data/headers.toml only proposes an overlay. `objection` decides.

    What it learns of torch's headers is kept in `folder`, for every later build with the torch that `torch` names.
    """

    def __init__(self, scanner: Scanner, folder: Path, torch: str) -> None:
        self._scanner, self._folder, self._torch = scanner, folder, torch
        self.overlays = Overlays(scanner)
        self._table = self.overlays.table
        umbrellas = (*self._table.operator_umbrellas, *(part.umbrella for part in self._table.parts))
        self._replaced = tuple(f"/{name}" for name in (*umbrellas, *(cut.header for cut in self._table.lean.cuts)))
        self._named: dict[str, set[str]] = {}

    @cached_property
    def _index(self) -> OperatorIndex:
        index = self._learnt(OperatorIndex, self._torch, self._make_index)
        assert index
        return index

    @cached_property
    def _factories(self) -> set[str]:
        return {name for name, _ in _DECLARED.findall(self.overlays.read(self._table.lean.factories)) if name}

    def can_help(self, unit: Unit, original: Scans) -> bool:
        """Whether the unit reads a header of which an overlay has a copy, or may share a precompiled one."""
        return any(name.endswith(self._replaced) or (unit.is_cxx and "/ATen/" in name) for name in original.files)

    def choose(self, unit: Unit, original: Scans, least: frozenset[str] = frozenset()) -> SlimChoice | str:
        """The leanest of three overlays that passes, or the objection to the fullest."""
        objections = []
        for choice in self._proposals(unit, original, least):
            why = choice if isinstance(choice, str) else self.objection(unit, original, choice.flags)
            if why:
                objections.append(why)
            elif isinstance(choice, SlimChoice):
                return replace(choice, why_not_lean=choice.why_not_lean or "".join(objections[:1]))
        return objections[-1]

    def propose(self, unit: Unit, original: Scans, least: frozenset[str] = frozenset()) -> SlimChoice | None:
        """The first overlay that `choose` would try. It has not been compared."""
        return next((each for each in self._proposals(unit, original, least) if isinstance(each, SlimChoice)), None)

    def _proposals(self, unit: Unit, original: Scans, least: frozenset[str]) -> Iterator[SlimChoice | str]:
        """Three overlays, each fuller than the last, or why one is not worth a comparison."""
        code, lean = "\n".join(dict.fromkeys(each.code for each in original.passes)), self._table.lean
        # Each only once, since with a template library the code is megabytes long.
        mentions = "\n".join(sorted(set(_MENTION.findall("::".join(map(str.strip, code.split("::")))))))
        words = set(WORD.findall(mentions))
        guess = least | self._parts(mentions, words, opens_torch=bool(_OPENS_TORCH.search(code)))
        guess |= set() if unit.is_cuda else {BOXED}  # C++ gains more by precompiling
        named = re.search(lean.when_not, mentions)
        used = named[0].strip(".->:( ") if named else ", ".join(sorted(guess - {BOXED}))
        has_factories = any(name.endswith(lean.factories) for name in original.files)
        calls_factory = has_factories and not self._factories.isdisjoint(words)  # at::zeros is not torch::zeros
        every = frozenset([BOXED, *(each.name for each in self._table.parts)])
        included = original.passes[0].headers_digest()
        for parts in dict.fromkeys([guess, guess | {BOXED}, every]):
            self.flags(HeaderNeeds(parts))  # which writes the files that its openings name
            key = files.digest(self._torch, included, sorted(parts))
            if not (kept := self._learnt(KeptHeaders, key, partial(self._kept, unit, parts))):
                yield "it does not preprocess with fewer headers"
            elif BOXED not in parts and kept.has_witness:
                yield f"it includes {lean.witness}"
            else:
                needs = HeaderNeeds(parts, self._operators(words).union(kept.operators))
                is_lean, reason = BOXED not in parts and kept.has_cuts, f"it uses {used}" if BOXED in guess else ""
                yield SlimChoice(needs, tuple(self.flags(needs)), kept, is_lean, is_lean and calls_factory, reason)

    def _kept(self, unit: Unit, parts: frozenset[str]) -> KeptHeaders | None:
        if not (bare := self._scanner.scan(unit.command(self._scanner.tree, self.flags(HeaderNeeds(parts))), limit=1)):
            return None
        lean, scan = self._table.lean, bare.passes[0]
        overlaid = {path.split("/", 3)[-1] for path in bare.files if path.startswith(OVERLAYS)}
        return KeptHeaders(
            operators=tuple(sorted(self.named_by_torch(bare.files))),
            length=scan.headers_length,
            has_witness=f"{TORCH_INCLUDE}/{lean.witness}" in bare.files,
            has_cuts=any(each.header in overlaid for each in lean.cuts),
            first_includes=tuple(pch.bracketed(each.includes) for each in scan.prefixes),
            openings=tuple(pch.openings(scan)),
        )

    def _learnt(self, kind: type[T], key: str, learn: Callable[[], T | None]) -> T | None:
        """What was kept under this key. If nothing was, one analyst learns it while the others wait."""
        path = self._folder / f"{key}.json"
        with nullcontext() if path.exists() else claimed(self._scanner.tree.parent / f"learning-{key}"):
            if found := schema.read_own(kind, path):
                files.touch(path)
            elif found := learn():
                files.write(path, schema.to_json(found))
        return found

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

    def _make_index(self) -> OperatorIndex:
        declaring = []
        for umbrella in self._table.operator_umbrellas:
            names: dict[str, tuple[str, ...]] = {}
            for header in INCLUDE.findall(self.overlays.read(umbrella)):
                file = self._scanner.tree / TORCH_INCLUDE / header
                text = files.read_or_empty(file) if header.startswith("ATen/ops/") else ""
                for name in {function or struct for function, struct in _DECLARED.findall(text)}:
                    names[name] = (*names.get(name, ()), header)
            declaring.append(names)
        return OperatorIndex(tuple(declaring))


def _called(code: str, declaring: Sequence[dict[str, tuple[str, ...]]]) -> set[str]:
    return {header for native, name in set(_CALLED.findall(code)) for header in declaring[bool(native)].get(name, ())}
