"""The GraphPlanner: chooses each unit's accelerators, and makes the jobs of one graph."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from buildkit.base import files
from buildkit.compile.accelerators import pch
from buildkit.compile.accelerators.commands import Commands
from buildkit.compile.accelerators.overlay import BOXED, HeaderNeeds
from buildkit.compile.accelerators.unit_analysis import UnitAnalysis
from buildkit.compile.analysis.equivalence import reads_alike
from buildkit.compile.analysis.preprocess import host_compile, macros_after
from buildkit.compile.analysis.units import TORCH_INCLUDE, Unit
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.run.jobs import Command, Job

_FIRST = 1e6  # seconds, for a job that others wait for


@dataclass(frozen=True)
class Graph:
    """The jobs for some observed commands."""

    units: list[Unit]  # one for each command
    jobs: list[Job]
    job_of: dict[Unit, int]
    companions: dict[Unit, Unit]  # lean unit -> the added unit whose object it is linked with

    def entries_of(self, unit: Unit) -> tuple[str, ...]:
        """The names in the object cache of a unit's object, and of its companion's."""
        parts = filter(None, (unit, self.companions.get(unit)))
        return tuple(self.jobs[self.job_of[each]].entry.name for each in parts)

    def needing(self, units: Iterable[Unit]) -> Graph:
        """The graph in which the jobs of all other units are guesses."""
        sure = {self.job_of[each] for unit in units for each in filter(None, (unit, self.companions.get(unit)))}
        return replace(
            self, jobs=[replace(job, is_guess=at not in sure and job.kind != "pch") for at, job in enumerate(self.jobs)]
        )


@dataclass(frozen=True)
class _Precompiled:
    """A precompiled header's job, and the flags with which each of its units is shown to mean the same."""

    job: Job
    source: str
    flags: dict[Unit, list[str]]


class GraphPlanner:
    """One for a whole build, which may ask for several graphs."""

    def __init__(self, context: CompileContext) -> None:
        self._context, self._tree = context, context.tree
        self._commands = Commands(context)
        self.analysis = UnitAnalysis(context)
        self._slimmer = self.analysis.slimmer
        self._scan_once = cache(self.analysis.scanner.scan)

    def graph(self, commands: list[ObservedCommand]) -> Graph:
        """The choices depend on the sources alone, so that the wheel is the same for any job count or cache."""
        analysis = self.analysis
        units = analysis.read(commands)
        companions = self._companions(units)
        twins = analysis.twins([*units, *dict.fromkeys(companions.values())])
        shares_headers = self._context.is_gcc and not self._context.is_piecemeal
        headers = self._precompiled([each for each in twins if each in units]) if shares_headers else []
        jobs = [header.job for header in headers]
        job_of: dict[Unit, int] = {}
        for unit, same in twins.items():
            header = next((at for at, each in enumerate(headers) if unit in each.flags), None)
            job_of |= dict.fromkeys(same, len(jobs))
            jobs.append(self._job(unit) if header is None else self._job_after(unit, headers[header], header))
        return Graph(units, jobs, job_of, companions)

    def variables_for(self, command: ObservedCommand, needs: HeaderNeeds | None) -> dict[str, str]:
        """Write the overlay of a CUDA unit's earlier command, and return the variables to run that with."""
        if not needs:
            return command.env
        self._slimmer.flags(needs)
        return self._commands.huge_pages | command.env

    def _companions(self, units: list[Unit]) -> dict[Unit, Unit]:
        """For each lean unit that calls a factory, the C++ unit that ends the call. Without one it cannot stay lean."""
        analysis = self.analysis
        lean = [unit for unit in units if unit in analysis.slim and analysis.slim[unit].needs_companion]
        found = dict(zip(lean, analysis.for_each(self._companion, lean), strict=True))
        commands = {unit: command for unit, command in found.items() if command}
        alone = {unit: analysis.slim.pop(unit).needs.parts | {BOXED} for unit in lean if unit not in commands}
        analysis.widen(alone)
        distinct = list(dict.fromkeys(commands.values()))
        added = dict(zip(distinct, analysis.read(distinct), strict=True))
        return {unit: added[command] for unit, command in commands.items()}

    def _companion(self, unit: Unit) -> ObservedCommand | None:
        """What the unit's own nvcc command makes of the companion, unless the unit's text changes torch's headers."""
        source = self._generate("make_variable.cpp", self._slimmer.overlays.table.lean.companion)
        stand_in = replace(unit, source=source, flags=unit.shared_flags)
        read = self._scan_once(stand_in.command(self._tree, ["-x", "cu"]), 1)
        if not read or not reads_alike(read.passes[0], self.analysis.originals[unit].passes[0], TORCH_INCLUDE):
            return None
        return host_compile(stand_in.command(self._tree))

    def _precompiled(self, units: list[Unit]) -> list[_Precompiled]:
        """A unit that misses a header only because it needs fewer of torch's parts is given those parts too."""
        analysis = self.analysis
        slim = [unit for unit in units if unit.is_cxx and unit in analysis.slim]

        def choose() -> dict[Unit, pch.SharedStart]:
            return pch.choose_headers({unit: analysis.slim[unit].bare.passes[0] for unit in slim}, analysis.scanner)

        chosen = choose()
        offered = {start: analysis.slim[unit].needs.parts for unit, start in chosen.items()}
        wider = {}
        for unit, (start, parts) in itertools.product(slim, offered.items()):
            choice = analysis.slim[unit]
            if unit not in chosen and choice.needs.parts < parts and pch.starts_like(choice.bare.passes[0], start):
                wider[unit] = parts
        analysis.widen(wider)
        chosen = choose() if wider else chosen
        groups = {start: [unit for unit in chosen if chosen[unit] == start] for start in chosen.values()}
        return list(filter(None, itertools.starmap(self._header, self._merged(groups))))

    def _merged(self, groups: dict[pch.SharedStart, list[Unit]]) -> Iterable[tuple[pch.SharedStart, list[Unit]]]:
        """One group for those whose other include folders leave the header's text, files and macros the same."""

        def meaning(start: pch.SharedStart) -> object:
            if sum(each.digest == start.digest for each in groups) == 1:
                return start
            header = self._header_unit(start, groups[start][0], files.digest(start.digest, start.includes))
            identity = self._identity(header)
            return (identity, start.variables) if identity else start

        merged: dict[object, tuple[pch.SharedStart, list[Unit]]] = {}
        for start, units in groups.items():
            merged.setdefault(meaning(start), (start, []))[1].extend(units)
        return merged.values()

    def _header_unit(self, start: pch.SharedStart, first: Unit, name: str) -> Unit:
        needs = HeaderNeeds(self.analysis.slim[first].needs.parts, self._slimmer.named_by_torch(start.paths))
        source = self._generate(f"pch_{name}.h", "".join(f"#include {include}\n" for include in start.includes))
        header = replace(first, source=source, flags=(*self._slimmer.flags(needs), *start.flags, "-x", "c++-header"))
        return replace(header, observed=header.command(self._tree))

    def _identity(self, header: Unit) -> str | None:
        read = self.analysis.scanner.scan(header.command(self._tree, ["-dD"]))  # with its macros
        return self.analysis.identify(header, read) if read else None

    def _header(self, start: pch.SharedStart, units: list[Unit]) -> _Precompiled | None:
        analysis, overlays = self.analysis, self._slimmer.overlays
        header = self._header_unit(start, units[0], files.digest(start.digest, start.flags)[:8])
        source, empty = header.source, replace(header, source=os.devnull)
        if macros_after(empty.command(self._tree)) - macros_after(header.observed):
            return None  # behind a precompiled header, GCC defines the command's macros that it undefined again
        (self._tree / f"{source}.gch").unlink(missing_ok=True)  # an earlier graph's, as the comparison needs the text
        accepted: dict[Unit, list[str]] = {}
        fingerprint = self._context.fingerprints.of
        held = {fingerprint(self._tree / path) for path in start.paths}

        def verify(unit: Unit) -> None:
            own = analysis.slim[unit].needs
            lines = overlays.operator_lines(own)
            operators = self._generate(f"operators_{files.digest(lines)[:8]}.h", lines)
            before = [*self._slimmer.flags(own), "-include", source, "-include", operators]
            original = analysis.originals[unit]
            # Behind a precompiled header, `#pragma once` also skips any file with the content of one of its own.
            has_copy = not held.isdisjoint(map(fingerprint, analysis.scanner.own_files(unit.observed, original)))
            if not has_copy and not self._slimmer.objection(unit, original, before):
                accepted[unit] = before

        analysis.for_each(verify, units)
        if not accepted or not (identity := self._identity(header)):
            return None
        entry = self._context.store / "headers" / identity
        (self._tree / f"{source}.gch").symlink_to(entry / "0.o")
        fast, memory = self._commands.precompile(header, entry.name), self._context.unit_memory // 2
        job = Job(f"precompiled {start.includes[-1]}", "pch", entry, fast, None, seconds=_FIRST, memory=memory)
        return _Precompiled(job, source, accepted)

    def _job(self, unit: Unit, before: list[str] | None = None, *variation: object) -> Job:
        """The unit's job, which falls back on the project's own command."""
        analysis, choice = self.analysis, self.analysis.slim.get(unit)
        before = before or (self._slimmer.flags(choice.needs) if choice else [])
        accelerators = (
            ("slim", "lean")[: 1 + choice.is_lean]
            if choice
            else (("relocated",) if unit in analysis.relocatable else ())
        )
        output = self._tree.parent / "objects" / f"plain{unit.index}.o"
        plain = Command(unit.observed.with_output(output), unit.observed.cwd, output, unit.observed.env)
        roomy = bool(choice and any(name.endswith("/ATen/Functions.h") for name in choice.bare.files))
        edits = accelerators and self._commands.edits(unit, before, roomy=roomy)
        key = files.digest(analysis.identities[unit], edits, *variation)
        fast = self._commands.compile(unit, before, key, roomy=roomy) if accelerators else None

        return Job(
            name=unit.name,
            kind="cuda" if unit.is_cuda else "cxx",
            entry=self._context.store / "objects" / key,
            fast=fast,
            plain=plain,
            accelerators=accelerators,
            seconds=self._guess(unit),
            memory=self._context.unit_memory // (1 if unit.is_cuda else 2),
        )

    def _job_after(self, unit: Unit, header: _Precompiled, number: int) -> Job:
        job = self._job(unit, ["-Winvalid-pch", *header.flags[unit]], header.job.entry.name)
        return replace(job, after=(number,), accelerators=(*job.accelerators, "pch"))

    def _guess(self, unit: Unit) -> float:
        """Its time beside the others', from its text. A .cu file counts once for each explicit instantiation."""
        choice, original = self.analysis.slim.get(unit), self.analysis.originals.get(unit)
        if not original:
            return 30
        code, headers = original.passes[0].code, (choice.bare if choice else original).passes[0].headers
        reading = 1 + len(code) / 20_000 + sum(len(each.text) for each in headers) / 400_000
        kernels = len(files.read_or_empty(self._tree / unit.name)) * max(code.count("template void"), 1)
        return 2 * reading + kernels / 2_000 if unit.is_cuda else reading

    def _generate(self, name: str, text: str) -> str:
        """Write a source beside the tree. Returns its path as the compiler is told it."""
        path = Path(self._tree.parent, "generated", name)
        if not path.exists():
            files.write(path, text)
            os.utime(path, (0, 0))  # line information holds each file's time
        return f"../generated/{name}"
