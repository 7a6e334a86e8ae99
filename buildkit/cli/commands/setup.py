"""`setup`, and `advise` and `replay` where they are about a whole environment."""

import argparse
import os
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError
from buildkit.base.text import command_line, some_of
from buildkit.cli.options import options_from
from buildkit.cli.output import Output
from buildkit.model.record import Record, Status
from buildkit.provide.interpreters import python_in
from buildkit.report.advise.choose_torch import read_request
from buildkit.report.records.summary import describe_stack, headline
from buildkit.workflows.setup import path as setting_up
from buildkit.workflows.setup import replay as replaying
from buildkit.workflows.setup.path import SetupResult
from buildkit.workflows.setup.request import SYSTEM, SetupRequest


def setup(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Make an environment, and build the targets into it."""
    said = read_request(vars(arguments), cpu=arguments.cpu, system=SYSTEM)
    request = SetupRequest(tuple(arguments.targets or ["."]), options_from(arguments), said, Path(arguments.env))
    if not arguments.dry_run:
        result = _run(request, context, out)
    else:
        try:
            _show_choice(result := setting_up.plan(request, context), out)
        except BuildkitError as error:
            out.show_error(error)
            result = SetupResult(request.environment, Status.FAILED, error=error)
    out.document(result.summary())
    return result.error.exit_code if result.error else 0


def replay(old: Record, arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Make the environment of a record again, and compare it."""
    folder = Path(arguments.env or arguments.python or ".venv")
    result = _run(replaying.request_of(old, options_from(arguments), folder), context, out)
    differing = [] if result.error else replaying.differences(old, result)
    if differing:
        out.verdict("warning", f"These differ from {old.id}: {', '.join(differing)}.")
    elif not result.error:
        out.verdict("ok", f"Each package and wheel is identical to that of {old.id}.")
    out.document(
        result.summary() | {"identical": None if result.error else not differing, "drift": [], "unrestored": []}
    )
    return result.error.exit_code if result.error else 0


def _run(request: SetupRequest, context: Context, out: Output) -> SetupResult:
    result = setting_up.setup(request, context, lambda chosen: _show_choice(chosen, out))
    failed = [each for each in result.builds if each.error]
    if result.error and not (failed and result.dependencies):
        out.show_error(result.error)
    else:
        _show_outcome(result, out)
    return result


def _show_choice(result: SetupResult, out: Output) -> None:
    assert result.stack
    reasons = [" ".join(filter(None, (each.message, each.fix))) for each in result.stack.reasons]
    day = f"Dependencies are chosen as of {result.as_of}. For today's, add --as-of now." if result.as_of else ""
    out.verdict("ok", f"For {_near(result.environment)}: {describe_stack(result.stack)}.", *reasons, day)


def _show_outcome(result: SetupResult, out: Output) -> None:
    """What works, what does not with its cure, and the next step."""
    assert result.stack and result.record
    built = [each for each in result.builds if not each.error]
    lesser = [each for each in built if each.plan and each.plan.fallback and result.archs]
    works = [headline(each) for each in built if each not in lesser]
    works += [f"These import, with their compiled code: {some_of(result.modules)}." if result.modules else ""]
    is_whole = not (result.error or result.problems or lesser)
    state = "is not complete" if result.error else "is up to date" if result.unchanged else "is ready"
    out.verdict(
        "ok" if is_whole else "warning", f"{_near(result.environment)} {state}: {describe_stack(result.stack)}.", *works
    )
    for each in lesser:
        assert each.plan
        out.verdict(
            "warning", headline(each), f"Unavailable: {each.plan.loses}", *(one.fix for one in each.plan.reasons)
        )
    for each in result.builds:
        if each.error:
            out.verdict("error", f"{headline(each)} {each.error.message}", each.error.fix, f"Log: {each.log}")
    for problem in result.problems:
        out.verdict("warning", problem.message, problem.fix)
    python = _near(python_in(result.environment))
    names = [name for each in built for name in each.imports[:1]]
    step = command_line([python, *([result.script] if result.script else ["-c", ", ".join(["import torch", *names])])])
    again = "When that is mended, run the same command again. It goes on from here."
    out.verdict("ok", again if result.error else f"Next:  {step}", f"For the wiki:  buildkit report {result.record.id}")


def _near(path: Path) -> Path:
    """From the current folder, if it lies in that."""
    return path.relative_to(os.getcwd()) if path.is_relative_to(os.getcwd()) else path
