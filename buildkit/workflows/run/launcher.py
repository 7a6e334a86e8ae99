"""Starting a command with a stack's variables. They are remembered, so that the next start need not probe again."""

import json
import os
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from buildkit import __version__
from buildkit.base import files, owners, process
from buildkit.base.context import Context
from buildkit.base.errors import InputError, Notice
from buildkit.base.process import Environment
from buildkit.compile.backend.stamps import stamp
from buildkit.compile.jit.programs import PYTHONS
from buildkit.model.options import Options

_OF_THE_SHELL = ("_", "OLDPWD", "SHLVL")
_SECONDS = 3600  # for what no file shows, such as the free memory


@dataclass(frozen=True)
class Launcher:
    """The variables for one target, and the stamps of the files and folders that they were chosen from."""

    python: str
    changes: dict[str, str | None]  # None is for one to unset
    stamps: dict[str, list[int] | None]
    warnings: list[dict[str, str]]
    made: float

    def launch(self, command: Sequence[str], user: Environment) -> tuple[list[str], dict[str, str]]:
        """The command with its program found, and all its variables."""
        env = {name: value for name, value in {**user, **self.changes}.items() if value is not None}
        if command and command[0] in PYTHONS:
            return [self.python, *PYTHONS[command[0]], *command[1:]], env
        if command and (program := process.which(command[0], env)):
            return [program, *command[1:]], env
        script = command[0] if command and command[0].endswith(".py") else "train.py"
        message = f"There is no program {command[0]} to run." if command else "`run` needs a command."
        raise InputError("command-not-found", message, f"For example:  buildkit run -- python {shlex.quote(script)}")


def launcher(options: Options, context: Context, command: Sequence[str] = ()) -> Launcher:
    """The last one, if it was for these flags and variables since this machine started, with its files untouched."""
    for_pip = not {"pip", "pip3"}.isdisjoint(Path(each).name for each in command[:3])
    variables = {name: value for name, value in context.env.items() if name not in _OF_THE_SHELL}
    asked = asdict(options), for_pip, variables, os.getcwd(), os.path.exists(".venv"), context.home.salt()
    entry = context.home.cache / "facts" / f"run-{files.digest(__version__, __file__, owners.machine(), asked)}.json"
    if not (found := _if_current(entry)):
        from buildkit.workflows.run.prepare import prepare

        made, (jit_environment, warnings) = time.time(), prepare(options, context, for_pip=for_pip)
        stamps = {str(path): stamp(str(path)) for path in jit_environment.chosen_from(context)}
        python, changes = str(jit_environment.stack.spec.facts.python.executable), jit_environment.changes(context.env)
        found = Launcher(python, changes, stamps, list(map(asdict, warnings)), made)
        files.write(entry, json.dumps(asdict(found)))
    for warning in found.warnings:
        context.journal.warn(Notice(**warning))
    return found


def _if_current(entry: Path) -> Launcher | None:
    with suppress(OSError, ValueError, TypeError):
        known = Launcher(**json.loads(entry.read_bytes()))
        if abs(time.time() - known.made) < _SECONDS and all(stamp(path) == was for path, was in known.stamps.items()):
            return known
    return None
