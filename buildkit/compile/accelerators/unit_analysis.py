"""UnitAnalysis: finds out, one unit at a time, which edits of its command leave it the same program."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from buildkit import __version__
from buildkit.base import files
from buildkit.base.schema import DATA
from buildkit.compile.accelerators.overlay import BOXED
from buildkit.compile.accelerators.slim import SlimChoice, Slimmer
from buildkit.compile.analysis.equivalence import reads_alike
from buildkit.compile.analysis.preprocess import Preprocessed, host_compile
from buildkit.compile.analysis.scanner import Scanner, Scans
from buildkit.compile.analysis.units import TORCH_INCLUDE, Relocator, Unit
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.trace.build_trace import programs_of


@dataclass(frozen=True, eq=False)
class AnalysedUnit:
    """What is known of a unit before it is compiled. It holds none of the preprocessed text."""

    unit: Unit
    identity: str  # a digest of all that decides its object
    read: Preprocessed[None] | None = None  # None when the project's own command does not preprocess
    hashes: dict[str, str] = field(default_factory=dict)  # of its compiler and each file that it reads
    code_length: int = 0  # of the project's own text, and of the stack's headers
    headers_length: int = 0
    instantiations: int = 0  # the explicit ones
    is_tied: bool = False  # to this scratch copy, so that it is compiled as it was issued
    is_relocatable: bool = False
    slim: SlimChoice | None = None
    companion: ObservedCommand | None = None  # the compile whose object a lean unit is linked with
    note: str = ""  # for the log


class UnitAnalysis:
    """Each process that analyses has one, which keeps what it has read of the stack's headers."""

    def __init__(self, context: CompileContext) -> None:
        self.context, plan, tree = context, context.spec.plan, context.tree
        assert plan.compiler
        self.relocator = Relocator(tree, plan.torch.path / "include", context.spec.facts.python.include)
        toolkit = plan.toolkit.include_dirs if plan.toolkit else ()
        self.scanner = Scanner(tree, self.relocator, plan.compiler.cxx, toolkit)
        headers = (__version__, plan.torch.version, plan.torch.git, files.sha256(DATA / "headers.toml"))
        self.slimmer = Slimmer(self.scanner, context.store / "headers", files.digest(headers))
        self._stack = (headers, str(plan.compiler), plan.toolkit and plan.toolkit.version)
        self._scan_once = cache(self.scanner.scan)

    def analyse(self, index: int, command: ObservedCommand) -> AnalysedUnit:
        """Preprocess a command, and choose its edits."""
        analysed, original = self.read(index, command)
        return self.with_edits(analysed, original) if original else analysed

    def read(self, index: int, command: ObservedCommand) -> tuple[AnalysedUnit, Scans | None]:
        """The unit with no edit, and its text if it may get one."""
        original = self.scanner.scan(command)
        absolute = bool(original and self.scanner.uses_file_names(command, original))
        unit = self.relocator.unit(index, command, self._without_debug_info(command), absolute=absolute)
        if not original:
            return AnalysedUnit(unit, files.digest(self.context.tree, index)), None  # good for this build only
        is_tied, first = absolute and self.scanner.needs_real_path(command, original), original.passes[0]
        identity, hashes = self.identify(unit, original, is_tied=is_tied)
        read = Preprocessed[None]((), original.files, original.folders, original.names, original.steps)
        sizes = (len(first.code), first.headers_length, first.code.count("template void"))
        return AnalysedUnit(unit, identity, read, hashes, *sizes, is_tied=is_tied), None if is_tied else original

    def with_edits(self, analysed: AnalysedUnit, original: Scans) -> AnalysedUnit:
        """With the leanest overlay that is shown to be safe, or else with relocation alone if that is."""
        unit, note = analysed.unit, ""
        if self.slimmer.can_help(unit, original):
            choice, companion = self.slimmer.choose(unit, original), None
            if isinstance(choice, SlimChoice) and choice.needs_companion:
                companion = self._companion(unit, original)
                if not companion:
                    choice = self.slimmer.choose(unit, original, choice.needs.parts | {BOXED})
                    note = f"{unit.name} is not lean: its macros change what torch's factories call"
            if isinstance(choice, SlimChoice):
                if unit.is_cuda and choice.why_not_lean and not note:
                    note = f"{unit.name} is not lean: {choice.why_not_lean}"
                return replace(analysed, slim=choice, companion=companion, note=note)
            note = f"{unit.name} keeps all of torch's headers: {choice}"
        return replace(analysed, is_relocatable=not self.slimmer.objection(unit, original, []), note=note)

    def _companion(self, unit: Unit, original: Scans) -> ObservedCommand | None:
        """What the unit's own nvcc command makes of the companion, unless the unit's text changes torch's headers."""
        source = self.generate("make_variable.cpp", self.slimmer.overlays.table.lean.companion)
        stand_in, tree = replace(unit, source=source, flags=unit.shared_flags), self.context.tree
        read = self._scan_once(stand_in.command(tree, ["-x", "cu"]), 1)
        if not read or not reads_alike(read.passes[0], original.passes[0], TORCH_INCLUDE):
            return None
        return host_compile(stand_in.command(tree))

    def generate(self, name: str, text: str) -> str:
        """Write a source beside the tree. Returns its path as the compiler is told it."""
        path = Path(self.context.tree.parent, "generated", name)
        if not path.exists():
            with files.atomic(path) as partial:
                partial.write_bytes(text.encode("utf-8", "surrogateescape"))
                os.utime(partial, (0, 0))  # line information holds each file's time
        return f"../generated/{name}"

    def _without_debug_info(self, command: ObservedCommand) -> list[str]:
        """The arguments without the -g flags that stand in Python's own CFLAGS. One that anybody adds stays."""
        spec, words = self.context.spec, command.arguments
        pythons = spec.facts.python.cflags.split()
        is_wanted = spec.options.debug_info or any(
            "-g" in command.env.get(name, "").split() for name in ("CFLAGS", "CXXFLAGS")
        )
        for at in range(len(words)) if pythons and not is_wanted else ():
            if words[at : at + len(pythons)] == pythons:
                return words[:at] + [word for word in pythons if word != "-g"] + words[at + len(pythons) :]
        return words

    def identify(self, unit: Unit, read: Scans, *, is_tied: bool = False) -> tuple[str, dict[str, str]]:
        """A digest that units share if the compiler cannot tell them apart, and the hashes of the files in it."""
        context, command = self.context, unit.observed
        paths = [*map(str, programs_of(command)), *(os.path.join(command.cwd, name) for name in read.files)]
        # GCC's text shows all that -D, -U and -I do. nvcc also hands them to its last step, and clang leaves macros in
        # pragmas. A macro that holds a path stays, since the text's digest leaves out where torch is.
        is_all_shown = context.is_gcc and not unit.is_cuda
        shown = (flag for flag in unit.flags if not is_all_shown or not re.fullmatch(r"-[UI].+|-D[^/]+", flag))
        flags = [flag if flag[:2] == "-D" else context.places.name(flag) for flag in shown]
        steps = context.places.name(read.steps)
        cpu = context.cpu if "=native" in f"{flags}{steps}" else None
        hashes = [context.fingerprints.of(path) for path in paths]
        texts = [each.digest for each in read.passes] + ([str(context.tree)] if is_tied else [])
        variables = context.variables_of(command)
        identity = files.digest(self._stack, Path(unit.tool).name, flags, steps, variables, cpu, hashes, texts)
        return identity, dict(zip(paths, hashes, strict=True))
