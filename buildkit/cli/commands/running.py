"""`run` and `env`."""

import argparse
import os
import shlex
import signal
import sys

from buildkit.base import process
from buildkit.base.context import Context
from buildkit.cli.options import options_from
from buildkit.cli.output import Output
from buildkit.workflows.run.launcher import launcher


def run(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Become the command, so that its streams, signals and exit code are its own."""
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    argv, variables = launcher(options_from(arguments), context, command).launch(command, context.env)
    out.close()
    if sys.platform != "win32":  # there, exec does not wait
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would too
            signal.signal(number, signal.SIG_DFL)
        os.execve(argv[0], argv, variables)
    return process.attached(argv, variables)


def env(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Print the variables for a POSIX shell, or on Windows for PowerShell."""
    changes = launcher(options_from(arguments), context).changes
    out.close()
    if not out.as_json:
        out.patch(os.fsencode("".join(f"{_setting(*each)}\n" for each in changes.items())))
    unset = [name for name, value in changes.items() if value is None]
    out.document({"variables": {name: changes[name] for name in changes if name not in unset}, "unset": unset})


def _setting(name: str, value: str | None) -> str:
    if sys.platform == "win32":
        return "${{env:{}}} = '{}'".format(name, (value or "").replace("'", "''"))
    return f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
