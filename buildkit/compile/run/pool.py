"""One pool for the units of all extensions, although setuptools asks for one extension after another.

A rehearsal has listed the commands to come. They are all compiled when the project issues the first of them. Where
the project has code of its own between the extensions, that list is a guess. An object is then used only if the
project issues the same command, and no file has changed or appeared since it was compiled.
"""

import re
from collections.abc import Callable, Hashable

from buildkit.base.errors import BuildError
from buildkit.base.events import Journal
from buildkit.compile.command import ObservedCommand
from buildkit.compile.run.unit_compiler import CompiledUnit
from buildkit.compile.trace.build_trace import BuildTrace, Moment

Objects = list[CompiledUnit | None] | BuildError
_RELATIVE = re.compile(
    r"(?<![^ ,=])(-[IB]|-i(system|quote|dirafter|nclude|macros)|--(pre-|system-)?include(-path)?|--sysroot)[ =]?[^/ =]"
)
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


class Pool:
    """`compile` is given commands, and how many at their start are sure to be needed."""

    def __init__(
        self, compile: Callable[[list[ObservedCommand], int], Objects], trace: BuildTrace, journal: Journal
    ) -> None:
        self._compile, self._trace, self._journal = compile, trace, journal
        self._foreseen: dict[Hashable, ObservedCommand] = {}
        self._made: dict[Hashable, CompiledUnit] = {}
        self._is_guess = False
        self._began: Moment | None = None

    def foresee(self, commands: list[ObservedCommand], *, is_guess: bool) -> None:
        self._foreseen |= {_meaning(each): each for each in commands}
        self._is_guess |= is_guess

    def objects_for(self, commands: list[ObservedCommand]) -> Objects:
        """The objects of commands that the project has issued."""
        keys = list(map(_meaning, commands))
        if all(key in self._made for key in keys):
            if not (self._began and self._trace.has_changed_since(self._began)):
                return [self._made[key] for key in keys]
            self._journal.note("the build has changed a file, so what was compiled ahead is looked at again")
            self._made = {}
        if not all(key in self._foreseen for key in keys):
            return self._compile(commands, len(commands))
        later = {key: each for key, each in self._foreseen.items() if key not in keys}
        self._foreseen = {}
        made = self._compile([*commands, *later.values()], len(commands) + (0 if self._is_guess else len(later)))
        if isinstance(made, BuildError):
            return made
        self._made = {key: unit for key, unit in zip([*keys, *later], made, strict=True) if unit}
        self._began = self._trace.moment() if self._is_guess else None
        return made[: len(commands)]


def _meaning(command: ObservedCommand) -> Hashable:
    """All of a compile but where it writes. Its folder counts only if it may read something by a relative path."""
    searched = (f"-I{each}" for name in _SEARCH_PATHS for each in command.env.get(name, "").split(":") if each)
    flags = " ".join(
        [*command.arguments, *searched, *(command.env.get(f"NVCC_{end}_FLAGS", "") for end in ("APPEND", "PREPEND"))]
    )
    paths = (command.source or "", *([command.tool] if "/" in command.tool else []))
    is_placed = _RELATIVE.search(flags) or not all(each.startswith("/") for each in paths)
    words = (command.launcher, command.tool, *command.arguments)
    return words, frozenset(command.env.items()), command.cwd if is_placed else None
