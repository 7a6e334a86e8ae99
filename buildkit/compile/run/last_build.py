"""What the last build of the same commands made of each, so that only the units that read an edit are analysed.

A unit's object is taken with no preprocessing only if nothing that could change its text has changed: its command, the
content of each file of the project's that it read, the names of all the project's files, and all that the build read or
looked for outside the source, which is the evidence that a cached wheel is held to.
"""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from buildkit import __version__
from buildkit.base import files, schema
from buildkit.compile.analysis.preprocess import Preprocessed
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.trace.build_trace import BuildTrace, programs_of
from buildkit.model.stored.cache_entry import OutsideInputs


@dataclass(frozen=True)
class MadeUnit:
    """One command's result."""

    own_files: dict[str, str]  # the hash of each that it read in the scratch folder, by its path from there
    entries: tuple[str, ...]  # in the object cache: its own, and its companion's
    has_line_info: bool
    words: tuple[str, ...] = ()  # of its accelerated command
    parts: tuple[str, ...] | None = None  # of its overlay, if it has one
    operators: tuple[str, ...] = ()


@dataclass(frozen=True)
class MadeGraph:
    """One batch of commands."""

    units: tuple[MadeUnit | None, ...]
    outside: OutsideInputs


class LastBuild:
    """One for a whole build."""

    def __init__(self, context: CompileContext, trace: BuildTrace) -> None:
        self._context, self._trace, self._scratch = context, trace, context.tree.parent
        self._made: dict[Path, tuple[MadeUnit | None, ...]] = {}

    def file_of(self, commands: list[ObservedCommand]) -> Path:
        """Ask before they are compiled. The whole batch counts, since twins and precompiled headers depend on it."""
        context, plan = self._context, self._context.spec.plan
        words = list(map(self._trace.words_of, commands))
        settings = [(context.places.name(str(each.cwd)), context.variables_of(each)) for each in commands]
        stack = (plan.torch.version, plan.torch.git, plan.compiler, plan.toolkit, context.spec.options.debug_info)
        code = [*Path(__file__).parents[1].rglob("*.py"), schema.DATA / "headers.toml"]
        own = (__version__, sorted(files.stamp(path.stat()) for path in code), context.cpu, context.salt)
        return context.store / "costs" / f"graph-{files.digest(words, settings, stack, own, self._trace.file_names())}"

    def unchanged(self, known: MadeGraph | None, commands: list[ObservedCommand]) -> dict[int, MadeUnit]:
        """The commands, by their place, whose objects are there and still right."""
        if not known or len(known.units) != len(commands):
            return {}
        found = {at: unit for at, unit in enumerate(known.units) if unit and self._holds(unit)}
        if any(at not in found and not each.is_nvcc for at, each in enumerate(commands)):
            found = {at: unit for at, unit in found.items() if commands[at].is_nvcc}  # C++ units share their choices
        if not (found and self._trace.adopt(known.outside)):
            return {}
        self._context.journal.note(f"{len(found)} units read nothing that has changed, and keep their objects")
        return found

    def _holds(self, unit: MadeUnit) -> bool:
        entries = [self._context.store / "objects" / name for name in unit.entries]
        for entry in entries:
            files.touch(entry)  # so that another build's pruning spares it
        if any("__TIMESTAMP__" in files.read_or_empty(self._scratch / name) for name in unit.own_files):
            return False
        hashes = ((self._context.fingerprints.of(self._scratch / name), then) for name, then in unit.own_files.items())
        return all((entry / "0.o").is_file() for entry in entries) and all(now == then for now, then in hashes)

    def own_files(self, command: ObservedCommand, read: tuple[str, ...]) -> dict[str, str]:
        """Of the files that a command read, those that the evidence about the outside does not cover."""
        names = (*read, *map(str, (*programs_of(command), *command.named_files())))
        paths = filter(self._trace.is_inside, (os.path.join(command.cwd, name) for name in names))
        return {path.removeprefix(f"{self._scratch}{os.sep}"): self._context.fingerprints.of(path) for path in paths}

    def reads_of(self, unit: MadeUnit) -> Preprocessed[None]:
        """What the trace still has to be told of a unit that is taken as it was."""
        return Preprocessed(
            (), tuple(str(self._scratch / name) for name in unit.own_files), frozenset(), frozenset(), ""
        )

    def note(self, file: Path, units: list[MadeUnit | None]) -> None:
        self._made[file] = tuple(units)

    def save(self, outside: OutsideInputs) -> None:
        """At the end of a build that succeeded, and whose inputs are all known."""
        for file, units in self._made.items():
            files.write(file, schema.to_json(MadeGraph(units, outside)))
