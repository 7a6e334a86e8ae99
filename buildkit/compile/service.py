"""The compile service: answers for each compile and link that setuptools, CMake or a running program is about to start.

Whoever asks, a command gets the same repairs, accelerators and object cache, and is entered in the same trace.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from buildkit.base import files, process
from buildkit.base.errors import BuildError, Notice
from buildkit.compile.analysis.preprocess import preprocess
from buildkit.compile.backend import flags
from buildkit.compile.backend.stamps import is_ninja_build
from buildkit.compile.channel import Answer, Request
from buildkit.compile.command import ObservedCommand, ninja_commands
from buildkit.compile.context import CompileContext
from buildkit.compile.project.environment import ninja_folder
from buildkit.compile.run.pool import Objects, Pool
from buildkit.compile.run.unit_compiler import UnitCompiler
from buildkit.compile.trace.build_trace import BuildTrace
from buildkit.model.compilation import Compilation
from buildkit.model.stored.cache_entry import OutsideInputs

_DONE, _FAILED, _RUN_IT, _UNKNOWN = Answer(0), Answer(1), Answer(), Answer(is_traced=False)
# These write files beside the object or read some that no dependency file lists.
_SIDE_FILES = re.compile(
    r"--?(keep|save-temps|coverage)|-gsplit-dwarf|-f(auto-)?profile|-ftest-coverage|-f(dump|stack-usage)"
)


class CompileService:
    """With `dry`, it only enters the commands in the trace, and leaves stand-ins for what they would make."""

    def __init__(
        self, context: CompileContext, trace: BuildTrace, repairs: dict[str, Any], *, dry: bool = False
    ) -> None:
        self._context, self._trace, self._repairs, self._dry = context, trace, repairs, dry
        self._pool = Pool(self._compile, trace, context.journal)
        self._lost_sight = False
        self._slimmed: set[str] = set()  # the objects that lack some of their headers, and what is linked from them
        self._linked: set[str] = set()
        self.compilation = Compilation()
        self.compiles: tuple[ObservedCommand, ...] = ()  # all that were issued
        self.error: BuildError | None = None  # of the last compile, if that failed

    @cached_property
    def _compiler(self) -> UnitCompiler:
        return UnitCompiler(self._context, self._trace)

    def answer(self, requests: list[Request]) -> list[Answer]:
        """An answer for each request. CMake's are compiled together."""
        by_cmake = [each.command for each in requests if each.kind == "cmake"]
        answers = iter(self._for_cmake(by_cmake))
        return [next(answers) if each.kind == "cmake" else self._for_setuptools(each) for each in requests]

    def carry_out(self, commands: Sequence[ObservedCommand]) -> BuildError | None:
        """Repair and run all the commands of a running program: first the compiles, and then what links."""
        commands = [self._repaired(each, self._repairs) for each in commands]
        compiles = [each for each in commands if each.source]
        status = self._start_compiles(compiles).status
        is_done = self._run_together(compiles) if status is None else status == 0
        if is_done and all(self._run_link(each) for each in commands if not each.source):
            return None
        return self.error or BuildError("compile-failed", f"{self._context.spec.plan.name} did not build.")

    def remember(self, outside: OutsideInputs | None) -> None:
        """Keep what each command made, for the next build."""
        if outside and self.compilation.outcomes:
            self._compiler.last_build.save(outside)

    def slimmed_modules(self) -> tuple[str, ...]:
        """The file names of the modules that hold a unit with fewer headers than its own. An empty one means any."""
        ends = self._slimmed - self._linked
        return tuple(sorted({"" if path.endswith(".o") else os.path.basename(path) for path in ends}))

    def _for_setuptools(self, request: Request) -> Answer:
        """Its flags were repaired before it made commands of them."""
        call = request.command
        if is_ninja_build(call.argv):
            commands = ninja_commands(call)
        else:
            commands = [call] if call.source and os.path.abspath(call.cwd / call.source) in request.sources else None
        is_link = call.is_link and (call.output or Path()).is_relative_to(request.build_lib)
        if request.kind == "foresee":
            return self._foresee(call, commands, is_link=is_link, is_guess=request.is_guess)
        self._lost_sight = False
        if commands:
            return self._start_compiles(commands)
        return self._link(call, request.pythons_flags) if is_link else _UNKNOWN

    def _for_cmake(self, commands: list[ObservedCommand]) -> list[Answer]:
        """Its links are not seen, so even a dry run compiles: see BuildTrace.remade."""
        commands = list(map(self._repaired_for_cmake, commands))
        self.compiles += tuple(commands)
        taken = [each for each in commands if self._context.spec.plan.accel and _may_take(each)]
        if taken and not self.error:
            self._deliver(taken, self._compile(taken, len(taken), is_followed=False))
        for command in taken:
            _write_dependency_file(command)
        if commands:
            self._trace.remade = self._context.spec.plan.accel
        done = _FAILED if self.error else _DONE
        return [done if each in taken else Answer(argv=each.argv) for each in commands]

    def _repaired_for_cmake(self, command: ObservedCommand) -> ObservedCommand:
        repairs = self._repairs | {"libstdcxx_dir": None}
        if not any("torch/include" in word for word in command.argv):  # it keeps the standard that it was written for
            repairs["standard"] = 0
        if repairs["supplied"]:
            command = replace(command, argv=(*command.argv, f"-I{repairs['supplied']}"))
        return self._repaired(command, repairs)

    def _repaired(self, command: ObservedCommand, repairs: dict[str, Any]) -> ObservedCommand:
        def announce(id: str, message: str) -> None:
            self._context.journal.repair(Notice(id, message))

        return replace(command, argv=flags.repaired_command(command.argv, repairs, announce))

    def _foresee(
        self, call: ObservedCommand, commands: list[ObservedCommand] | None, *, is_link: bool, is_guess: bool
    ) -> Answer:
        if not commands and not is_link:
            if not call.output and not is_ninja_build(call.argv):
                return _UNKNOWN  # a question, such as --version
            self._lost_sight = True  # later compiles may read what this would make
        if commands and not self._lost_sight and all(map(_may_take, commands)):
            self._pool.foresee(commands, is_guess=is_guess)
        return _DONE

    def _compile(self, commands: list[ObservedCommand], needed: int, *, is_followed: bool = True) -> Objects:
        made, compilation = self._compiler.compile(commands, needed, is_followed=is_followed)
        self.compilation += compilation
        return made

    def _start_compiles(self, commands: list[ObservedCommand]) -> Answer:
        """Make their objects, unless the commands have to run as they stand."""
        self._trace.issue(commands)
        self.compiles += tuple(commands)
        if self._dry:
            return self._skip(commands)
        if not self._context.spec.plan.accel or not all(map(_may_take, commands)):
            self._enter_inputs(commands)
            return _RUN_IT
        return self._deliver(commands, self._pool.objects_for(commands))

    def _deliver(self, commands: list[ObservedCommand], made: Objects) -> Answer:
        """Put each object where its command would have."""
        self.error = made if isinstance(made, BuildError) else None
        if isinstance(made, BuildError):
            return _FAILED
        for command, unit in zip(commands, made, strict=True):
            assert command.output and unit
            files.copy(unit.path, command.output)
            if unit.is_slimmed:
                self._slimmed.add(os.path.normpath(command.output))
        return _DONE

    def _enter_inputs(self, commands: list[ObservedCommand]) -> None:
        """Trace commands that run as the project wrote them."""
        context = self._context
        if not context.spec.options.cache:
            return
        compiles = [each for each in commands if not (each.is_nvcc and "-dlink" in each.argv)]
        with ThreadPoolExecutor(context.spec.plan.jobs) as pool:
            found = pool.map(
                lambda each: preprocess(each, context.tree.parent, len) if _may_follow(each) else None, compiles
            )
        for command, read in zip(compiles, found, strict=True):
            self._trace.compiled(command, read)
        for command in (each for each in commands if each not in compiles):
            self._trace.linked(command)

    def _run_together(self, commands: Sequence[ObservedCommand]) -> bool:
        """Run them as they stand, under ninja."""
        context, lines = self._context, ["rule run", "  command = $words"]
        for at, each in enumerate(commands):
            (each.output or each.cwd).parent.mkdir(parents=True, exist_ok=True)
            context.journal.command(each.argv)
            words = f"cd {shlex.quote(str(each.cwd))} && {shlex.join(each.argv)}"
            lines += [f"build {at}: run", f"  words = {words.replace('$', '$$')}"]
        files.write(context.tree.parent / "plain/build.ninja", "\n".join(lines) + "\n")
        argv: process.Argv = [ninja_folder() / "ninja", "--quiet", "-j", str(context.spec.plan.jobs)]
        return process.run(argv, env=context.env, cwd=context.tree.parent / "plain", on_line=context.diagnostics.log).ok

    def _link(self, call: ObservedCommand, pythons_flags: Sequence[str]) -> Answer:
        assert call.output
        self._trace.issue([call], pythons_flags)
        if self._dry:
            self._skip([call])
        elif not self._run_link(call):
            return _FAILED
        self._trace.made(call.output)
        inputs = set(map(os.path.normpath, call.named_files()))
        if inputs & self._slimmed:
            self._slimmed.add(os.path.normpath(call.output))
        self._linked |= {each for each in inputs if each.endswith(".o")}
        return _DONE

    def _run_link(self, call: ObservedCommand) -> bool:
        self._trace.linked(call)
        if not (call.is_link or "-dlink" in call.argv):
            self._trace.blind_spot = f"{Path(call.tool).name} could not be followed"
        self._context.journal.command(call.argv)
        return process.run(call.argv, env=call.env, cwd=call.cwd, on_line=self._context.diagnostics.log).ok

    def _skip(self, commands: list[ObservedCommand]) -> Answer:
        for output in filter(None, (each.output for each in commands)):
            files.write(output, f"buildkit did not make {output}")
        return _DONE


def _write_dependency_file(command: ObservedCommand) -> None:
    """CMake's build tool wants one. Nothing reads it later, since each build starts in an empty folder."""
    if "-MF" in command.argv[:-1]:
        target = command.argv[command.argv.index("-o") + 1].replace(" ", "\\ ")
        files.write(command.cwd / command.argv[command.argv.index("-MF") + 1], f"{target}:\n")


def _may_follow(command: ObservedCommand) -> bool:
    """Whether its preprocessing shows all that it reads."""
    return bool(command.source) and not any(re.match("-[fX].*(profile|plugin)", word) for word in command.argv)


def _may_take(command: ObservedCommand) -> bool:
    """Whether it is a compile whose object is all that it makes, and which names no file but sources and headers."""
    if not command.source or any(_SIDE_FILES.match(part) for word in command.arguments for part in word.split(",")):
        return False
    words = command.arguments
    expected = {following for word, following in pairwise(words) if word in ("-include", "-ccbin")}
    return set(command.named_files()) <= {command.cwd / word for word in (command.source, *expected)}
