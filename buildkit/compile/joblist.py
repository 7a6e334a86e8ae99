"""The jobs for what the planner has chosen: each with its fast command, and the project's own to fall back on."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from buildkit import files
from buildkit.compile import command, pch, unity
from buildkit.compile.jobs import Command, Job
from buildkit.compile.overlay import Needs
from buildkit.compile.scan import Prefix
from buildkit.compile.setting import Setting
from buildkit.compile.shards import Listing
from buildkit.compile.study import Study
from buildkit.compile.units import Unit

_FIRST = 1e6  # seconds, for a job that others wait for


class JobList:
    """Each `add_` method returns the number of its job."""

    def __init__(self, setting: Setting, study: Study, listings: dict[Unit, Listing]) -> None:
        self._setting, self._study, self._listings, self._tree = setting, study, listings, setting.tree
        self._overlays = study.slimmer.overlays
        self._commands = command.Commands(setting)
        self.jobs: list[Job] = []
        self.in_tree: list[Path] = []

    def add_header(self, unit: Unit, header: pch.Header, prefix: Prefix) -> int:
        study, compiler = self._study, self._setting.plan.compiler
        operators = study.slimmer.named_by_torch(study.scans[unit].outside[: prefix.files])
        overlay = self._overlays.folder(Needs(study.needs[unit].parts, operators))
        entry = self._setting.store / "headers" / files.digest(*study.stack, header, compiler and compiler.cxx)
        name = f"pch{len(self.jobs)}"
        source = generate(self._tree, f"{name}.h", "".join(f"#include {include}\n" for include in header.includes))
        (self._tree / f"{source}.gch").symlink_to(entry / "0.o")
        fast = self._commands.precompile(unit, overlay, header.flags, source, name)
        memory = self._setting.unit_memory // 2
        return self._add(
            Job(f"precompiled {header.includes[-1]}", "pch", entry, fast, (), seconds=_FIRST, memory=memory)
        )

    def add_unit(self, unit: Unit, header: int | None) -> int:
        job = self._plain([unit], header is not None)
        if header is not None:
            job = replace(job, after=(header,), seconds=job.seconds - 8)
        return self._add(self._accelerated(job, [unit], unit.source) if unit in self._study.scans else job)

    def add_group(self, members: list[Unit]) -> int:
        text = unity.group_source(members, self._study.scans, f"../{self._tree.name}")
        source = generate(self._tree, f"unity_{files.digest(text)[:8]}.cu", text)
        job = replace(self._plain(members, False), accelerators=("unity",))
        return self._add(self._accelerated(job, members, source, "-Xcompiler=-Wno-deprecated"))

    def add_shards(self, unit: Unit, count: int) -> int:
        """Adds a job for each shard. The one returned joins them, or compiles the whole file if any failed."""
        whole, numbers = self._plain([unit], count), []
        for at in range(count):
            source = f"{unit.source.removesuffix('.cu')}.buildkit{at}.cu"  # beside it, for its quoted includes
            shown = command.from_cwd(unit.source) if unit.has_line_info else unit.source
            _write_timeless(self._tree / source, self._listings[unit].shard(at, count, shown))
            self.in_tree.append(self._tree / source)
            name, seconds = f"{whole.name} ({at + 1} of {count})", whole.seconds / count + 30
            shard = replace(
                self._plain([unit], count, at), name=name, plain=(), seconds=seconds, accelerators=("shard",)
            )
            numbers.append(self._add(self._accelerated(shard, [unit], source)))
        objects = [self.jobs[number].entry / "0.o" for number in numbers]
        fast = command.join(self._setting.env["CC"], objects, self._tree.parent / "objects" / f"joined{unit.index}.o")
        return self._add(
            replace(whole, kind="join", fast=fast, after=tuple(numbers), accelerators=("joined",), seconds=0)
        )

    def _add(self, job: Job) -> int:
        self.jobs.append(job)
        return len(self.jobs) - 1

    def _plain(self, members: list[Unit], *variation: object) -> Job:
        first, scans = members[0], self._study.scans
        outputs = [self._tree.parent / "objects" / f"plain{unit.index}.o" for unit in members]
        weight = sum(self._listings[unit].weight for unit in members if unit in self._listings)
        size = sum(len(scans[unit].own.get(unit.source, "")) for unit in members if unit in scans)
        return Job(
            name=" + ".join(unit.source.removeprefix("../generated/") or unit.captured.module for unit in members),
            kind="cuda" if first.is_cuda else "cxx",
            entry=self._setting.store / "objects" / files.digest(list(map(self._study.identity, members)), *variation),
            fast=None,
            plain=tuple(
                Command(unit.captured.with_output(output), unit.captured.cwd, output)
                for unit, output in zip(members, outputs, strict=True)
            ),
            seconds=(30 if first.is_cuda else 12) + size / 20_000 + weight / 2_000,
            memory=self._setting.unit_memory // (1 if first.is_cuda else 2),
        )

    def _accelerated(self, job: Job, members: list[Unit], source: str, *flags: str) -> Job:
        study, first, name = self._study, members[0], job.entry.name[:16]
        if first not in study.needs:
            return replace(job, fast=self._commands.compile(first, flags, source, name, roomy=False))
        needs = Needs()
        for unit in members:
            needs |= study.needs[unit]
        roomy = any(path.endswith("/ATen/Functions.h") for path in study.scans[first].outside)
        before, used, second = [f"-I{self._overlays.folder(needs)}", *flags], ["slim"], None
        if study.slimmer.is_lean(study.scans[first]):
            used.append("lean")
            fuller = self._overlays.folder(needs | study.slimmer.boxed())
            second = self._commands.compile(first, [f"-I{fuller}", *flags], source, name, roomy=roomy)
        for header in job.after:
            operators = generate(self._tree, f"operators{len(self.jobs)}.h", self._overlays.operator_lines(needs))
            before += ["-Winvalid-pch", "-include", f"../generated/pch{header}.h", "-include", operators]
            used.append("pch")
        fast = self._commands.compile(first, before, source, name, roomy=roomy, precompiled=bool(job.after))
        return replace(job, fast=fast, second=second, accelerators=(*used, *job.accelerators))


def generate(tree: Path, name: str, text: str) -> str:
    """Write a source beside the tree. Returns its path as the compiler is told it."""
    _write_timeless(tree.parent / "generated" / name, text)
    return f"../generated/{name}"


def _write_timeless(path: Path, content: str | bytes) -> None:
    """Line information holds each file's time."""
    files.write(path, content)
    os.utime(path, (0, 0))
