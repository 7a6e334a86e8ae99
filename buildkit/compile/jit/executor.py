"""Carrying out the commands that a running program would have started, with a build's repairs and accelerators."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit.base.context import Context
from buildkit.base.errors import BuildError
from buildkit.compile.backend.stamps import stamp
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.diagnostics import Diagnostics
from buildkit.compile.jit.sources import JitSources
from buildkit.compile.service import CompileService
from buildkit.compile.trace.build_trace import BuildTrace
from buildkit.model.compilation import Compilation
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import OutsideInputs

Stamps = dict[str, list[int] | None]


@dataclass(frozen=True)
class Executed:
    """How the commands went. `stamps` show for how long their result holds, where all that they read is known."""

    compilation: Compilation
    error: BuildError | None
    stamps: Stamps | None = None


def execute(
    commands: Sequence[ObservedCommand],
    sources: JitSources,
    spec: BuildSpec,
    settings: dict[str, Any],
    context: Context,
) -> Executed:
    """Compile, and then run what links. Only ported files are compiled from a copy."""
    with context.home.scratch() as scratch:
        tree = scratch / "src"
        for folder in (tree, scratch / "tmp"):
            folder.mkdir()
        issued = list(commands)
        if spec.porting.texts:
            sources.lay_out(tree, spec.porting)
            issued = [sources.moved(each, tree, spec.porting) if each.source else each for each in commands]
        said = Diagnostics(tree, tree, sources.root, context.journal)
        within = CompileContext.create(spec, tree, commands[0].env, tuple(settings["cc"]), None, said, context)
        trace = BuildTrace(within, None)
        service = CompileService(within, trace, settings)
        if error := service.carry_out(issued):
            return Executed(service.compilation, said.completed(error))
        if not (read := trace.outside()):
            context.journal.note(f"it will be built again each time, since {trace.blind_spot}")
        stamps = _stamps(read, sources, commands, within) if read else None
        return Executed(service.compilation, None, stamps if trace.outside() == read else None)


def _stamps(
    read: OutsideInputs, sources: JitSources, commands: Sequence[ObservedCommand], context: CompileContext
) -> Stamps:
    """Of what was read and made, and of each place where a new header would hide one that was read."""
    cuda = os.path.realpath(commands[0].env.get("CUDA_HOME") or os.devnull)

    def located(names: Sequence[str]) -> set[Path]:
        return {Path(context.places.locate(name.replace("{cuda}", cuda))) for name in names}

    # A folder of the stack changes only with an install. One of the user's changes with every checkpoint.
    stack = (context.spec.plan.torch.path, context.spec.facts.python.include, Path(cuda), Path("/usr"))
    settled = {each for each in located(read.folders) - sources.folders if any(map(each.is_relative_to, stack))}
    hiding = {
        _first_absent(each, name) for each in located(read.folders) - settled | sources.folders for name in read.names
    }
    inputs = (each for each in located(read.files) if not each.is_dir())
    watched = map(str, filter(None, (*inputs, *settled, *hiding, *(each.output for each in commands))))
    return {path: stamp(path) for path in watched} | sources.stamps


def _first_absent(folder: Path, name: str) -> Path | None:
    for part in Path(name).parts:
        folder /= part
        if not os.path.exists(folder):
            return folder
    return None
