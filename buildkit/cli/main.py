"""The entry point, and the one error handler."""

import importlib
import io
import itertools
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from buildkit.base import files, secrets, signals
from buildkit.base.errors import InputError, as_error, near_miss
from buildkit.cli.arguments import build_parser, flags_of
from buildkit.cli.output import Output


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    _prepare_streams()
    signals.interrupt_once()
    secrets.remember(os.environ)
    out = Output(os.environ, as_json="--json" in itertools.takewhile("--".__ne__, words))
    try:
        return out.finish(_run(words, out))
    except (Exception, KeyboardInterrupt) as raised:
        error = as_error(raised)
        out.failure(error, raised)
        return error.exit_code
    finally:
        out.close()


def _prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it was closed, and the next file to be opened would take its place
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a report sent to a file is UTF-8, whatever the locale
            stream.reconfigure(errors="backslashreplace", encoding=None if stream.isatty() else "utf-8")


def _run(words: list[str], out: Output) -> int:
    parser = build_parser()
    try:
        with redirect_stdout(io.StringIO()) as said:
            arguments, unknown = parser.parse_known_args(words)
    except SystemExit:  # after --help or --version
        out.verbatim(said.getvalue())
        return 0
    while unknown and getattr(arguments, "targets", None) and not unknown[0].startswith("-"):  # as in: -e a -e b
        arguments.targets.append(unknown.pop(0))
    if unknown:
        command = next((word for word in words if not word.startswith("-")), "")
        fix = near_miss(unknown[0].partition("=")[0], flags_of(parser).get(command, []))
        raise InputError("bad-arguments", f"Unknown argument: {unknown[0]}", fix)
    if "handler" not in arguments:
        out.text(parser.format_help().rstrip())
        out.document({"commands": sorted(flags_of(parser))})
        return 0
    from buildkit.base.context import Context  # late, so that --help stays quick

    module, _, function = arguments.handler.partition(":")
    handler = getattr(importlib.import_module(f"buildkit.cli.commands.{module}"), function)
    context = Context.create(os.environ, out.hear)
    try:
        return handler(arguments, context, out) or 0
    finally:
        context.cleanup.close()
        if files.entries(context.home.swaps):  # a command that has a target has seen to that one already
            from buildkit.wheels.swap import recover_all

            recover_all(context)
