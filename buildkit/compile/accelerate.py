"""Turn captured commands into jobs, with each accelerator wherever it is safe."""

from __future__ import annotations

import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit import __version__, files
from buildkit.compile import command, pch, shards, unity
from buildkit.compile.jobs import Command, Job
from buildkit.compile.overlay import BOXED, Needs
from buildkit.compile.scan import Prefix, Scan, Scanner, is_own
from buildkit.compile.slim import Slimmer
from buildkit.compile.units import Captured, Relocator, Unit
from buildkit.journal import Journal, Progress
from buildkit.plan.model import Plan
from buildkit.tables import DATA

_COMPILER_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "SOURCE_DATE_EPOCH")
_FIRST = 1e6  # seconds, for a job that others wait for


@dataclass(frozen=True)
class Setting:
    plan: Plan
    tree: Path
    env: dict[str, str]
    store: Path  # holds objects/, headers/ and costs/
    debug_flags: int  # how many -g to drop
    use_wrapper: bool
    unit_memory: int
    cpu: str


@dataclass(frozen=True)
class Graph:
    jobs: list[Job]
    places: dict[int, tuple[int, int]]  # unit -> its job, and its place among that job's sources
    companions: dict[int, int]  # lean unit -> the added unit whose object it is linked with
    in_tree: list[Path]  # sources made beside the project's own, which must not reach its wheel
    line_info: bool


class Accelerator:
    def __init__(self, setting: Setting, journal: Journal) -> None:
        self.setting, self.journal, self.tree = setting, journal, setting.tree
        torch, toolkit = setting.plan.torch, setting.plan.toolkit
        self._relocator = Relocator(self.tree, torch.path / "include")
        self._scanner = Scanner(self.tree, setting.env)
        self._torch = (__version__, torch.version, torch.git, files.sha256(DATA / "headers.toml"))
        self._slimmer = Slimmer(self._scanner, setting.store / "headers" / f"{files.digest(self._torch)}.json")
        self._overlays = self._slimmer.overlays
        self._tools = (
            str(setting.plan.compiler),
            toolkit and toolkit.version,
            [setting.env.get(n) for n in _COMPILER_VARIABLES],
        )
        self._commands = command.Commands(setting.plan, self.tree, setting.env, use_wrapper=setting.use_wrapper)
        self._scans: dict[Unit, Scan] = {}
        self._needs: dict[Unit, Needs] = {}
        self._listings: dict[Unit, shards.Listing] = {}
        self._jobs: list[Job] = []
        self._in_tree: list[Path] = []

    def graph(self, captured: list[Captured]) -> Graph:
        units = [self._relocator.unit(at, each) for at, each in enumerate(captured)]
        units = [unit.without_debug_info(self.setting.debug_flags) for unit in units]
        self._study_all(dict.fromkeys(units, frozenset()), shown=True)
        companions = self._companions(units)
        units += dict.fromkeys(companions.values())
        headers = self._choose_headers(units)
        twins = self._twins(units)
        lone = {unit for unit, same in twins.items() if len(same) == 1 and unit in self._needs}
        cuda = [unit for unit in twins if unit.is_cuda and unit in self._scans and self._is_in_tree(unit)]
        self._listings = {unit: shards.read_listing(self.tree / unit.source) for unit in cuda}
        counts = shards.choose_shards(self._listings, self._scans)
        groups = unity.choose_groups(self._scans, lone - counts.keys(), self._scanner) if self._commands.is_gcc else []
        grouped = {unit for group in groups for unit in group}
        header_jobs: dict[pch.Header, int] = {}
        for unit, (header, prefix) in headers.items():
            if header not in header_jobs:
                header_jobs[header] = self._add(self._header_job(unit, header, prefix))
        places: dict[int, tuple[int, int]] = {}
        for members in groups + [[unit] for unit in twins if unit not in grouped]:
            first = members[0]
            if first in counts:
                number = self._add(self._sharded_job(first, counts[first]))
            else:
                number = self._add(self._job(members, header_jobs[headers[first][0]] if first in headers else None))
            places |= {twin.index: (number, at) for at, unit in enumerate(members) for twin in twins[unit]}
        joined = {unit.index: companion.index for unit, companion in companions.items()}
        return Graph(self._jobs, places, joined, self._in_tree, any(unit.has_line_info for unit in units))

    def _add(self, job: Job) -> int:
        self._jobs.append(job)
        return len(self._jobs) - 1

    def _is_in_tree(self, unit: Unit) -> bool:
        """Not reached through a link or an absolute path, where a shard would be written among the user's files."""
        return is_own(unit.source) and (self.tree / unit.source).parent.resolve().is_relative_to(self.tree.resolve())

    def _study_all(self, least: dict[Unit, frozenset[str]], *, shown: bool = False) -> None:
        """Each unit, with at least these of torch's parts."""
        pool = ThreadPoolExecutor(self.setting.plan.jobs)
        try:
            for done, _ in enumerate(pool.map(self._study, least, least.values()), 1):
                if shown:
                    self.journal.emit(Progress(f"reading headers, {done} of {len(least)}"))
        finally:
            pool.shutdown(cancel_futures=True)

    def _study(self, unit: Unit, least: frozenset[str]) -> None:
        if unit.source and (found := self._slimmer.study(unit, least)):
            self._scans[unit], self._needs[unit] = found
        elif unit.source and unit not in self._scans and (scan := self._scanner.scan(unit)):
            self._scans[unit] = scan

    def _companions(self, units: list[Unit]) -> dict[Unit, Unit]:
        """For each lean unit that calls a factory, the unit that ends the call, with its extension's C++ flags."""
        added: dict[tuple[str, tuple[str, ...]], Unit] = {}
        chosen = {}
        for unit in units:
            if unit in self._needs and self._slimmer.needs_companion(self._scans[unit]):
                peers = (each for each in units if each.is_cxx and each.captured.module == unit.captured.module)
                like = next(peers, unit)
                source = self._write("make_variable.cpp", self._overlays.table.lean.companion)
                companion = like.for_source(len(units) + len(added), source, self.tree)
                chosen[unit] = added.setdefault((like.tool, like.shared_flags), companion)
        self._study_all(dict.fromkeys(added.values(), frozenset([BOXED])))
        return chosen

    def _twins(self, units: list[Unit]) -> dict[Unit, list[Unit]]:
        """Units that the compiler cannot tell apart are compiled once."""
        alike: dict[str, list[Unit]] = {}
        for unit in units:
            alike.setdefault(self._identity(unit), []).append(unit)
        return {same[0]: same for same in alike.values()}

    def _choose_headers(self, units: list[Unit]) -> dict[Unit, tuple[pch.Header, Prefix]]:
        """A unit that misses a header only because it needs fewer of torch's parts is given those parts too."""

        def choose() -> dict[Unit, tuple[pch.Header, Prefix]]:
            slim = {unit: self._scans[unit] for unit in self._twins(units) if unit in self._needs}
            return pch.choose_headers(slim, self._scanner) if self._commands.is_gcc else {}

        chosen = choose()
        wider: dict[Unit, frozenset[str]] = {}
        offered = {header: self._needs[unit].parts for unit, (header, _) in chosen.items()}
        for unit, same in self._twins(units).items():
            if unit.is_cxx and unit in self._needs and unit not in chosen:
                for header, parts in offered.items():
                    if self._needs[unit].parts < parts and pch.starts_like(self._scans[unit], header):
                        wider |= dict.fromkeys(same, parts)
        self._study_all(wider)
        return choose() if wider else chosen

    def _identity(self, unit: Unit) -> str:
        """All that decides a unit's object."""
        scan = self._scans.get(unit)
        if not scan or any("incbin" in code for code in scan.own.values()):
            return files.digest(self.tree, unit.index)  # unknown inputs: good for this build only
        needs = self._needs.get(unit)
        overlay = needs and (sorted(needs.parts), sorted(needs.operators))
        cpu = self.setting.cpu if any("=native" in flag for flag in unit.flags) else None
        if unit.is_cuda:  # the scan saw only one of nvcc's passes
            flags = [flag for flag in unit.flags if flag != self.setting.env.get("CC")]
            inputs: object = [(path, self._scanner.fingerprint(path)) for path in scan.reachable]
        else:
            flags, inputs = [flag for flag in unit.flags if not re.match(r"-[DUI].", flag)], Path(unit.tool).name
        return files.digest(self._torch, self._tools, scan.digest, overlay, flags, inputs, cpu)

    def _header_job(self, unit: Unit, header: pch.Header, prefix: Prefix) -> Job:
        operators = self._slimmer.named_by_torch(self._scans[unit].outside[: prefix.files])
        overlay, compiler = self._overlays.folder(Needs(self._needs[unit].parts, operators)), self.setting.plan.compiler
        entry = (
            self.setting.store / "headers" / files.digest(self._torch, self._tools, header, compiler and compiler.cxx)
        )
        name = f"pch{len(self._jobs)}"
        source = self._write(f"{name}.h", "".join(f"#include {include}\n" for include in header.includes))
        (self.tree / f"{source}.gch").symlink_to(entry / "0.o")
        fast = self._commands.precompile(unit, overlay, header.flags, source, name)
        memory = self.setting.unit_memory // 2
        return Job(f"precompiled {header.includes[-1]}", "pch", entry, fast, (), seconds=_FIRST, memory=memory)

    def _plain_job(self, members: list[Unit], *variation: object) -> Job:
        first = members[0]
        outputs = [self.tree.parent / "objects" / f"plain{unit.index}.o" for unit in members]
        weight = sum(self._listings[unit].weight for unit in members if unit in self._listings)
        size = sum(len(self._scans[unit].own.get(unit.source, "")) for unit in members if unit in self._scans)
        return Job(
            name=" + ".join(unit.source.removeprefix("../generated/") or unit.captured.module for unit in members),
            kind="cuda" if first.is_cuda else "cxx",
            entry=self.setting.store / "objects" / files.digest(list(map(self._identity, members)), *variation),
            fast=None,
            plain=tuple(
                Command(unit.captured.with_output(output), unit.captured.cwd, output)
                for unit, output in zip(members, outputs, strict=True)
            ),
            seconds=(30 if first.is_cuda else 12) + size / 20_000 + weight / 2_000,
            memory=self.setting.unit_memory // (1 if first.is_cuda else 2),
        )

    def _job(self, members: list[Unit], header: int | None) -> Job:
        job = self._plain_job(members, header is not None)
        if members[0] not in self._scans:
            return job
        if len(members) == 1:
            job = job if header is None else replace(job, after=(header,), seconds=job.seconds - 8)
            return self._accelerated(job, members, members[0].source)
        text = unity.group_source(members, self._scans, f"../{self.tree.name}")
        source = self._write(f"unity_{files.digest(text)[:8]}.cu", text)
        return self._accelerated(replace(job, accelerators=("unity",)), members, source, "-Xcompiler=-Wno-deprecated")

    def _sharded_job(self, unit: Unit, count: int) -> Job:
        """Adds a job for each shard. The one returned joins them, or compiles the whole file if any failed."""
        whole, numbers = self._plain_job([unit], count), []
        for at in range(count):
            source = f"{unit.source.removesuffix('.cu')}.buildkit{at}.cu"  # beside it, for its quoted includes
            shown = command.from_cwd(unit.source) if unit.has_line_info else unit.source
            _write_timeless(self.tree / source, self._listings[unit].shard(at, count, shown))
            self._in_tree.append(self.tree / source)
            shard = self._plain_job([unit], count, at)
            name, seconds = f"{whole.name} ({at + 1} of {count})", whole.seconds / count + 30
            shard = replace(shard, name=name, plain=(), seconds=seconds, accelerators=("shard",))
            numbers.append(self._add(self._accelerated(shard, [unit], source)))
        objects = [self._jobs[number].entry / "0.o" for number in numbers]
        fast = command.join(self.setting.env["CC"], objects, self.tree.parent / "objects" / f"joined{unit.index}.o")
        return replace(whole, kind="join", fast=fast, after=tuple(numbers), accelerators=("joined",), seconds=0)

    def _accelerated(self, job: Job, members: list[Unit], source: str, *flags: str) -> Job:
        first, name = members[0], job.entry.name[:16]
        if first not in self._needs:
            return replace(job, fast=self._commands.compile(first, flags, source, name, roomy=False))
        needs = Needs()
        for unit in members:
            needs |= self._needs[unit]
        roomy = any(path.endswith("/ATen/Functions.h") for path in self._scans[first].outside)
        before, used, second = [f"-I{self._overlays.folder(needs)}", *flags], ["slim"], None
        if self._slimmer.is_lean(self._scans[first]):
            used.append("lean")
            fuller = self._overlays.folder(needs | self._slimmer.boxed())
            second = self._commands.compile(first, [f"-I{fuller}", *flags], source, name, roomy=roomy)
        for header in job.after:
            operators = self._write(f"operators{len(self._jobs)}.h", self._overlays.operator_lines(needs))
            before += ["-Winvalid-pch", "-include", f"../generated/pch{header}.h", "-include", operators]
            used.append("pch")
        fast = self._commands.compile(first, before, source, name, roomy=roomy)
        return replace(job, fast=fast, second=second, accelerators=(*used, *job.accelerators))

    def _write(self, name: str, text: str) -> str:
        _write_timeless(self.tree.parent / "generated" / name, text)
        return f"../generated/{name}"


def _write_timeless(path: Path, content: str | bytes) -> None:
    """Line information holds each file's time."""
    files.write(path, content)
    os.utime(path, (0, 0))
