"""The overlay: copies of the installed torch's umbrella headers, without what a unit does not need."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.base import files, schema
from buildkit.base.schema import DATA
from buildkit.compile.analysis.scanner import OVERLAYS, Scanner
from buildkit.compile.analysis.units import TORCH_INCLUDE

BOXED = "boxed"  # the part that a lean unit goes without
INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]*<([^>\n]+)>.*\n", re.MULTILINE)
_FACTORY = re.compile(r"^inline at::Tensor (\w+?)(?:_symint)?\(.*?^\}\n", re.MULTILINE | re.DOTALL)
_API = "torch/csrc/api/include"


@dataclass(frozen=True)
class OptionalPart:
    name: str
    when: str
    umbrella: str
    includes: tuple[str, ...]
    with_body: bool = False
    instead: tuple[str, ...] = ()  # lighter headers, where the compiler has the first


@dataclass(frozen=True)
class HeaderCut:
    header: str
    includes: tuple[str, ...]
    instead: tuple[str, ...] = ()  # light headers that came with those
    rewrite: dict[str, str] = field(default_factory=dict)  # pattern -> what stands in its place


@dataclass(frozen=True)
class LeanTable:
    when_not: str
    beside: tuple[str, ...]
    witness: str
    cuts: tuple[HeaderCut, ...]
    factories: str
    companion: str
    forwarder: str


@dataclass(frozen=True)
class HeaderTable:
    operator_umbrellas: tuple[str, ...]
    handwritten_operators: tuple[str, ...]
    parts: tuple[OptionalPart, ...]
    implied: dict[str, str]
    lean: LeanTable


@dataclass(frozen=True)
class HeaderNeeds:
    parts: frozenset[str] = frozenset()
    operators: frozenset[str] = frozenset()  # headers


class Overlays:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.table = schema.load_table(HeaderTable, DATA / "headers.toml")

    def read(self, name: str) -> str:
        """One of torch's own headers, without its comments."""
        return self._scanner.code(self._path(name))

    def _path(self, name: str) -> str:
        return f"{TORCH_INCLUDE}/{_API}/{name}" if self._in_api(name) else f"{TORCH_INCLUDE}/{name}"

    def folder(self, needs: HeaderNeeds) -> str:
        """As the compiler is told it."""
        name = f"{OVERLAYS}/{files.digest(sorted(needs.parts), sorted(needs.operators))[:12]}"
        folder = Path(os.path.normpath(self._scanner.tree / name))
        if not folder.is_dir():
            with files.atomic(folder) as partial:
                partial.mkdir()
                for header, text in self._headers(needs).items():
                    (partial / header).parent.mkdir(parents=True, exist_ok=True)
                    (partial / header).write_text(text, encoding="utf-8")
                    os.utime(partial / header, (0, 0))  # line information holds each file's time
        return name

    def operator_lines(self, needs: HeaderNeeds) -> str:
        """For a unit whose umbrellas came from a precompiled header: the operators that it needs on top."""
        return "".join(
            f"#ifdef {_guard(umbrella)}\n"
            + _include_lines([name for name in INCLUDE.findall(self.read(umbrella)) if name in needs.operators])
            + "#endif\n"
            for umbrella in self.table.operator_umbrellas
        )

    def _headers(self, needs: HeaderNeeds) -> dict[str, str]:
        table, headers = self.table, {}
        kept = needs.operators | set(table.handwritten_operators)
        for umbrella in table.operator_umbrellas:
            text = self.read(umbrella)
            unused = {name for name in INCLUDE.findall(text) if name.startswith("ATen/ops/")} - kept
            headers[umbrella] = _without(text, unused)
        for umbrella in {part.umbrella for part in table.parts}:
            parts = [part for part in table.parts if part.umbrella == umbrella]
            dropped = [part for part in parts if part.name not in needs.parts]
            staying = {name for part in parts if part not in dropped for name in part.includes}
            text = self.read(umbrella)
            if any(part.with_body for part in dropped):
                text = _include_lines(INCLUDE.findall(text))
            for part in dropped:
                text = _lightened(text, part) if part.instead else _without(text, set(part.includes) - staying)
            headers[umbrella] = text
        implied = sorted({table.implied[name] for name in needs.parts if name in table.implied})
        headers["ATen/ATen.h"] = self.read("ATen/ATen.h") + _include_lines(implied)
        if BOXED not in needs.parts:
            headers |= self._lean(headers, kept)
        # A guard, not `#pragma once`: a precompiled header may hold another overlay's copy of the file.
        guarded = {}
        for name, text in headers.items():
            if self.read(name):  # `#line` keeps the file names and line numbers that torch's checks report
                start = f'#ifndef {_guard(name)}\n#define {_guard(name)}\n#line 1 "{self._path(name)}"\n'
                guarded[name] = f"{start}{text.replace('#pragma once', '')}\n#endif\n"
        return guarded | {f"{_API}/{name}": _include_lines([name]) for name in guarded if self._in_api(name)}

    def _lean(self, slim: dict[str, str], operators: frozenset[str]) -> dict[str, str]:
        lean, headers = self.table.lean, {}
        for cut in lean.cuts:
            text = _without(slim.get(cut.header) or self.read(cut.header), set(cut.includes))
            for pattern, replacement in cut.rewrite.items():
                text = re.sub(pattern, replacement, text)
            headers[cut.header] = text + _include_lines(cut.instead)
        # torch::zeros goes only where at::zeros has gone, which would otherwise stand in for it.
        gone = set(INCLUDE.findall(self.read(self.table.operator_umbrellas[0]))) - operators
        opening = "namespace torch {"
        headers[lean.factories] = headers[lean.factories].replace(opening, opening + lean.forwarder, 1)
        headers[lean.factories] = _FACTORY.sub(
            lambda found: "\n" * found[0].count("\n") if f"ATen/ops/{found[1]}.h" in gone else found[0],
            headers[lean.factories],
        )
        return headers

    def _in_api(self, name: str) -> bool:
        return (self._scanner.tree / TORCH_INCLUDE / _API / name).is_file()


def _guard(name: str) -> str:
    return "BUILDKIT_SLIM_" + re.sub(r"\W", "_", name).upper()


def _include_lines(names: Sequence[str]) -> str:
    return "".join(f"#include <{name}>\n" for name in names)


def _without(text: str, names: set[str]) -> str:
    return INCLUDE.sub(lambda found: "\n" if found[1] in names else found[0], text)


def _lightened(text: str, part: OptionalPart) -> str:
    choice = f"#if __has_include(<{part.instead[0]}>)\n{_include_lines(part.instead)}#else\n{{}}#endif\n"

    def lighten(found: re.Match[str]) -> str:
        following = text.count("\n", 0, found.end()) + 1
        return f"{choice.format(found[0])}#line {following}\n" if found[1] in part.includes else found[0]

    return INCLUDE.sub(lighten, text)
