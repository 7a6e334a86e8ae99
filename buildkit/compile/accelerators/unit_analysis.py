"""UnitAnalysis: what is known of a build's units before they are compiled."""

from __future__ import annotations

import gc
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from buildkit import __version__
from buildkit.base import files
from buildkit.base.events import Progress
from buildkit.base.schema import DATA
from buildkit.compile.accelerators.slim import SlimChoice, Slimmer
from buildkit.compile.analysis.scanner import Scanner, Scans
from buildkit.compile.analysis.units import Relocator, Unit
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.trace.build_trace import programs_of

T = TypeVar("T")
R = TypeVar("R")


class UnitAnalysis:
    """Each unit's preprocessing under the project's own command, and the edits that are shown to leave it the same."""

    def __init__(self, context: CompileContext) -> None:
        self._context, plan, tree = context, context.spec.plan, context.tree
        assert plan.compiler
        torch_include = plan.torch.path / "include"
        self.relocator = Relocator(tree, torch_include, context.spec.facts.python.include)
        self.scanner = Scanner(
            tree, self.relocator, plan.compiler.cxx, plan.toolkit.include_dirs if plan.toolkit else ()
        )
        headers = (__version__, plan.torch.version, plan.torch.git, files.sha256(DATA / "headers.toml"))
        self.slimmer = Slimmer(self.scanner, context.store / "headers" / f"{files.digest(headers)}.json")
        self._stack = (headers, str(plan.compiler), plan.toolkit and plan.toolkit.version)
        self.originals: dict[Unit, Scans] = {}  # of the units that preprocess
        self.relocatable: set[Unit] = set()
        self.slim: dict[Unit, SlimChoice] = {}
        self.identities: dict[Unit, str] = {}
        self.tied: set[Unit] = set()  # to this scratch copy, so that they are compiled as they were issued
        self._numbers = itertools.count()

    def read(self, commands: Iterable[ObservedCommand]) -> list[Unit]:
        """Analyse commands, and return a unit for each."""
        return self.for_each(lambda each: self._read(*each), [(next(self._numbers), each) for each in commands])

    def widen(self, parts: dict[Unit, frozenset[str]]) -> None:
        """Give slim units at least these of torch's parts."""

        def choose(unit: Unit) -> None:
            if isinstance(choice := self.slimmer.choose(unit, self.originals[unit], parts[unit]), SlimChoice):
                self.slim[unit] = choice

        self.for_each(choose, parts)

    def for_each(self, action: Callable[[T], R], items: Collection[T]) -> list[R]:
        """Do something that preprocesses, on all cores. There is a thread to spare, as some wait for the GIL."""
        pool, results, collects = ThreadPoolExecutor(self._context.spec.plan.jobs + 1), [], gc.isenabled()
        gc.disable()  # it makes millions of objects and no cycles, and each collection would visit them all
        try:
            for result in pool.map(action, items):
                results.append(result)
                self._context.journal.emit(Progress(f"reading headers, {len(results)} of {len(items)}"))
        finally:
            pool.shutdown(cancel_futures=True)
            if collects:
                gc.enable()
        return results

    def _read(self, index: int, command: ObservedCommand) -> Unit:
        original = self.scanner.scan(command)
        absolute = bool(original and self.scanner.uses_file_names(command, original))
        unit = self.relocator.unit(index, command, self._without_debug_info(command), absolute=absolute)
        if not original:
            self.identities[unit] = files.digest(self._context.tree, index)  # good for this build only
            return unit
        if absolute and self.scanner.needs_real_path(command, original):
            self.tied.add(unit)
        self.originals[unit], self.identities[unit] = original, self.identify(unit, original)
        if unit in self.tied:
            return unit
        may_precompile = unit.is_cxx and any("/ATen/" in name for name in original.files)  # which needs an overlay
        if may_precompile or self.slimmer.can_help(original):
            if isinstance(choice := self.slimmer.choose(unit, original), SlimChoice):
                self.slim[unit] = choice
                if unit.is_cuda and choice.why_not_lean:
                    self._context.journal.note(f"{unit.name} is not lean: {choice.why_not_lean}")
                return unit
            self._context.journal.note(f"{unit.name} keeps all of torch's headers: {choice}")
        if not self.slimmer.objection(unit, original, []):
            self.relocatable.add(unit)
        return unit

    def _without_debug_info(self, command: ObservedCommand) -> list[str]:
        """The arguments without the -g flags that stand in Python's own CFLAGS. One that anybody adds stays."""
        spec, words = self._context.spec, command.arguments
        pythons = spec.facts.python.cflags.split()
        is_wanted = spec.options.debug_info or any(
            "-g" in command.env.get(name, "").split() for name in ("CFLAGS", "CXXFLAGS")
        )
        for at in range(len(words)) if pythons and not is_wanted else ():
            if words[at : at + len(pythons)] == pythons:
                return words[:at] + [word for word in pythons if word != "-g"] + words[at + len(pythons) :]
        return words

    def identify(self, unit: Unit, read: Scans) -> str:
        """A digest of all that decides a unit's object. Units that the compiler cannot tell apart have the same."""
        context, command = self._context, unit.observed
        paths = [*map(str, programs_of(command)), *(os.path.join(command.cwd, name) for name in read.files)]
        # GCC's text shows all that -D, -U and -I do. nvcc also hands them to its last step, and clang leaves macros in
        # pragmas. A macro that holds a path stays, since the text's digest leaves out where torch is.
        is_all_shown = context.is_gcc and not unit.is_cuda
        shown = (flag for flag in unit.flags if not is_all_shown or not re.fullmatch(r"-[UI].+|-D[^/]+", flag))
        flags = [flag if flag[:2] == "-D" else context.places.name(flag) for flag in shown]
        steps = context.places.name(read.steps)
        cpu = context.cpu if "=native" in f"{flags}{steps}" else None
        hashes = [context.fingerprints.of(path) for path in paths]
        texts = [each.digest for each in read.passes] + ([str(context.tree)] if unit in self.tied else [])
        return files.digest(
            self._stack, Path(unit.tool).name, flags, steps, context.variables_of(command), cpu, hashes, texts
        )

    def twins(self, units: Iterable[Unit]) -> dict[Unit, list[Unit]]:
        """The units to compile, each with all those that its object serves."""
        alike: dict[str, list[Unit]] = {}
        for unit in units:
            alike.setdefault(self.identities[unit], []).append(unit)
        return {same[0]: same for same in alike.values()}
