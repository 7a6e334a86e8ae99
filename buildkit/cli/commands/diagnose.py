"""`doctor`, `advise` and `explain`."""

import argparse
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, InputError, Notice, Refusal
from buildkit.base.home import Home
from buildkit.base.schema import plain
from buildkit.base.text import dotted
from buildkit.cli.options import options_from
from buildkit.cli.output import Output
from buildkit.model.facts import Facts
from buildkit.report.advise import choose_torch as advising
from buildkit.report.advise.wheel_fit import misfits
from buildkit.report.doctor import examine as examining
from buildkit.report.explain.causes import explain_log
from buildkit.report.pages import formats
from buildkit.report.pages.redact import cleaned, redactor
from buildkit.report.records import store
from buildkit.report.records.store import identity
from buildkit.target import hardware
from buildkit.target.survey import survey


def doctor(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Print doctor's findings. Any error among them sets the exit code."""
    findings = examining.examine(arguments.python, context, gpu_test=arguments.gpu_test)
    errors = [Notice(each.id, each.message, each.fix) for each in findings if each.severity == "error"]
    out.document({"findings": findings, "error": errors[0] if errors else None})
    if arguments.format == "markdown":
        page = cleaned(examining.as_page(findings), redactor(*identity()))
        out.text(formats.named("markdown").render(page).rstrip())
    elif not out.as_json:
        for each in findings:
            out.verdict(each.severity, each.message, each.fix)
    return Refusal.exit_code if errors else 0


def advise(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Name the torch to install, or with --wheel say whether a file fits."""
    if arguments.wheel:
        return _judge_wheel(arguments, context, out)
    system = sys.platform if sys.platform in ("win32", "darwin") else "linux"
    request = advising.read_request(vars(arguments), cpu=arguments.cpu, system=system)
    if arguments.targets:
        from buildkit.workflows.setup.advice import advice_for
        from buildkit.workflows.setup.request import SetupRequest

        advice = advice_for(SetupRequest(tuple(arguments.targets), options_from(arguments), request), context)
    else:
        advice = advising.advise(request, _this_machine(arguments, request, context))
    out.document(plain(advice) | {"possible": not advice.impossible, "error": advice.impossible})
    if advice.impossible:
        out.verdict("error", advice.impossible.message, advice.impossible.fix)
    if advice.torch and not out.as_json:
        _show_advice(advice, out)
    return Refusal.exit_code if advice.impossible else 0


def _show_advice(advice: advising.Advice, out: Output) -> None:
    versions = {"torch": advice.torch, "torchvision": advice.torchvision, "torchaudio": advice.torchaudio}
    names = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    python = f", for Python {advice.python}" if advice.python else ""
    out.verdict("ok", f"{names}: the {advice.variant} build{python}.", *advice.commands)
    if advice.reasons:
        out.verdict("ok", "Why:", *(each.message for each in advice.reasons), "`buildkit setup` does all this itself.")
    for name, commands in advice.alternatives.items():
        if commands != advice.commands:
            out.text("\n  ".join([f"With {name}:", *commands]))
    if advice.wheels:
        wheels = [f"{each.name}\n    {each.url or 'on the Python package index'}" for each in advice.wheels]
        out.text("\n  ".join(["For a machine with no network (x86-64):", *wheels]))
    for note in advice.notes:
        out.verdict("warning", note)


def _this_machine(
    arguments: argparse.Namespace, request: advising.TorchRequest, context: Context
) -> advising.ThisMachine:
    """What this machine has, as far as the request is about it.

    Describing another system leaves this machine out. Describing a GPU or a build leaves only its Python in.
    """
    if arguments.os:
        return advising.ThisMachine()
    try:
        facts = survey(arguments.python, context, with_torch=False)
    except Refusal:  # there is no Python yet
        return advising.ThisMachine()
    python, manager = dotted(facts.python.version), facts.python.manager
    if request.cpu or request.cuda or request.rocm is not None or request.driver or request.gpus:
        return advising.ThisMachine(python, manager=manager)
    makers = hardware.pci_gpu_makers(context.env)
    gpus = tuple(gpu.capability for gpu in facts.gpus if gpu.capability)
    toolkits = tuple(dotted(each.version) for each in facts.toolkits)
    has_nvidia = bool(facts.driver) or "nvidia" in makers
    return advising.ThisMachine(python, facts.driver, gpus, "amd" in makers, has_nvidia, toolkits, manager)


def _judge_wheel(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    describing = ("torch", "cuda", "rocm", "cpu", "driver", "gpu", "python_version", "os")
    if any(getattr(arguments, flag) for flag in describing):
        fix = "Name the environment with --python, or leave --wheel out to get the right file's name."
        raise InputError("bad-arguments", "--wheel judges a real environment, not a described one.", fix)
    facts = survey(arguments.python, context)
    reasons = misfits(arguments.wheel, facts)
    out.document(
        {"wheel": arguments.wheel, "fits": not reasons, "reasons": reasons, "error": next(iter(reasons), None)}
    )
    verdict = f"{Path(arguments.wheel).name} {'does not fit' if reasons else 'fits'} {facts.python.executable}."
    out.verdict("error" if reasons else "ok", verdict, *(each.message for each in reasons))
    return Refusal.exit_code if reasons else 0


def explain(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Name the cause of a failure from a log file, a build's id or standard input."""

    @cache
    def facts() -> Facts | None:
        with suppress(BuildkitError):
            return survey(arguments.python, context)
        return None

    if arguments.file == "-":
        if sys.stdin.isatty():
            out.verdict("ok", "Paste the error, then press Ctrl-D (on Windows, Ctrl-Z and Enter).", aside=True)
        found = explain_log(sys.stdin.buffer, facts)
    else:
        with _log_named(arguments.file, context.home).open("rb") as file:
            found = explain_log(file, facts)
    out.document({"causes": found.causes, "first_error": found.first_error})
    if out.as_json:
        return
    for at, cause in enumerate(found.causes):
        severity, lead = ("warning", "Also: ") if at else ("error", "")
        place = f"Line {cause.line_number}: {cause.line}"
        out.verdict(severity, f"{lead}{cause.message} ({cause.id})", place, cause.fix)
    if not found.causes:
        first = f"The first error is: {found.first_error}" if found.first_error else "There is no error in this text."
        out.verdict("warning", "The cause is unknown.", first, "`buildkit doctor` checks the environment.")


def _log_named(name: str, home: Home) -> Path:
    path = Path(name).expanduser()
    if path.exists() and not path.is_dir():
        return path
    with suppress(InputError):
        if log := store.find(name, home).log:
            return log
    fix = "Give a log file or a build's id, or pipe the text in:  pip install -v ... 2>&1 | buildkit explain -"
    raise InputError("log-not-found", f"There is no file or build '{name[:200]}'.", fix)
