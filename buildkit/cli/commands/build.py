"""`build`, `plan` and `replay`."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, InputError, Interrupted, Notice
from buildkit.base.events import Journal
from buildkit.base.text import command_line
from buildkit.cli.options import options_from
from buildkit.cli.output import Output, failed_document
from buildkit.model.record import COMPILER_WARNING, Record, Status
from buildkit.report.records import store
from buildkit.report.records.summary import (
    describe_environment,
    describe_left_out,
    describe_plan,
    describe_ports,
    headline,
)
from buildkit.workflows import port as porting
from buildkit.workflows import replay as replaying
from buildkit.workflows.build import path as building
from buildkit.workflows.build.batch import Batch, choose
from buildkit.workflows.build.request import BuildRequest

# The warnings that call for a step of the user's. The closing summary repeats them.
_LEFT_TO_THE_USER = {"import-needs-dependency", "import-needs-gpu", "nothing-to-import", "dependency-conflict"}
_LEFT_TO_THE_USER |= {
    "secret-withheld",
    "submodules-missing",
    "source-uses-removed-torch-api",
    "torch-too-old-for-source",
}
_CANDIDATES = {
    "installed": "installed already, unless setup.py now gives something else",
    "cache": "from this home's cache, unless setup.py now gives something else",
    "shared cache": "from the shared cache, unless setup.py now gives something else",
    "maintainers' wheel": "to be downloaded",
    "file": "the file that you gave",
    "compile": "to be built",
}


def _batch(arguments: argparse.Namespace, context: Context, *, may_build: bool) -> Batch:
    return choose(arguments.targets or (), arguments.requirement, options_from(arguments), context, may_build=may_build)


def build(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Build, verify and install each target."""
    batch = _batch(arguments, context, may_build=True)
    installed = batch.install_dependencies()
    if installed or not batch.requests:
        out.verdict("ok", f"Installed: {', '.join(installed)}" if installed else "There is nothing to do.")
    listing = {"dependencies": installed} if arguments.requirement else None
    return build_each(batch.requests, batch.context, out, listing)


def plan(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Show what `build` would do for each target."""
    batch = _batch(arguments, _hearing_notices(context, out), may_build=False)
    coming = tuple(map(str, batch.solution.fetched))
    if arguments.requirement:
        out.verdict("ok", f"To be installed first: {', '.join(coming)}" if coming else "No dependency is lacking.")
    listing = {"dependencies": batch.listed, "to_install": coming} if arguments.requirement else None
    quiet = replace(batch.context, journal=Journal())

    def planned(request: BuildRequest) -> Record:
        record = building.plan(request, quiet)
        return replace(record, dependencies=tuple(each for each in record.dependencies if each not in coming))

    return _run_each(batch.requests, planned, out, listing)


def _hearing_notices(context: Context, out: Output) -> Context:
    return replace(context, journal=Journal(lambda event: out.hear(event) if isinstance(event, Notice) else None))


def port(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Print or save the patch. All else goes to stderr, so that the output can be piped to `git apply`."""
    saved = arguments.out and Path(arguments.out).expanduser().absolute()
    if saved and saved.exists() and not (saved.is_file() and saved.read_bytes()[:4] in (b"", b"--- ")):
        raise InputError("file-exists", f"{saved} exists already, and is no patch.", "Give --out another name.")
    request = BuildRequest(arguments.target, replace(options_from(arguments), out=None))
    found = porting.port(request, _hearing_notices(context, out))
    if saved:
        files.write(saved, found.patch)
    elif not out.as_json:
        out.patch(found.patch)
    for obstacle in found.obstacles:
        out.verdict("warning", obstacle.message, obstacle.fix, aside=True)
    apply = (
        f"In {found.folder or 'the top folder of the source'}:  {command_line(['git', 'apply', saved or 'FILE'])}"
        if found.patch
        else ""
    )
    said = f"{found.name} needs these ports:" if found.ports else f"{found.name} needs no port that buildkit knows."
    out.verdict("ok", said, *describe_ports(found.ports), apply, aside=True)
    text = found.patch.decode("utf-8", "surrogateescape")
    out.document({"schema": 1, **vars(found), "patch": text, "path": saved or None})


def build_each(
    requests: Sequence[BuildRequest], context: Context, out: Output, listing: Mapping[str, object] | None
) -> int:
    """Build each request and show its outcome."""
    return _run_each(requests, lambda each: building.build(each, context).record, out, listing)


def _run_each(
    requests: Sequence[BuildRequest],
    action: Callable[[BuildRequest], Record],
    out: Output,
    listing: Mapping[str, object] | None,
) -> int:
    """Run and show each request. One failure does not stop the others, and the exit code is that of the first.

    With `listing`, the JSON is that of several builds even for one, and has these keys too.
    """
    documents: list[dict[str, object]] = []
    errors: list[BuildkitError] = []
    records: list[Record] = []
    for request in requests:
        try:
            record = action(request.following(records))
        except BuildkitError as error:
            out.show_error(error)
            documents.append(failed_document(error))
            errors.insert(0 if isinstance(error, Interrupted) else len(errors), error)
            if isinstance(error, Interrupted):
                break
        else:
            (_show_plan if record.status is Status.PLANNED else show_build)(record, out)
            documents.append(record.summary())
            records.append(record)
    status = failed_document(errors[0])["status"] if errors else documents[0]["status"] if documents else "succeeded"
    several = {"schema": 1, "status": status, "builds": documents, "error": errors[0].notice if errors else None}
    out.document({**several, **(listing or {})} if listing is not None or len(requests) > 1 else documents[0])
    return errors[0].exit_code if errors else 0


def show_build(record: Record, out: Output) -> None:
    """Print a finished build's outcome."""
    plan = record.plan
    assert plan and record.wheel and record.facts
    details = [f"Environment: {describe_environment(record.facts)}"]
    details += [f"Verified: {', '.join(record.modules)}" if record.modules else ""]
    details += [f"Also installed: {', '.join(record.dependencies)}" if record.dependencies else ""]
    details += [f"Unavailable: {plan.loses}" if plan.loses else ""]
    details += [f"Left out {line}." for line in describe_left_out(plan)]
    if record.prebuilt:
        details += [f"Prebuilt: {record.prebuilt.url}", "To compile it instead, add --from-source."]
    if record.kept:
        details += [
            f"Kept: {record.kept}",
            f"For clangd:  {command_line(['ln', '-sf', record.kept / 'compile_commands.json', '.'])}",
        ]
    details += [_compiler_warnings(record, out)]
    details += [f"Wheel: {record.wheel.path}", f"For the wiki:  {command_line(['buildkit', 'report', record.id])}"]
    details += [_next_step(record), *(reason.fix for reason in plan.reasons)]
    details += [f"{each.message} {each.fix}" for each in plan.warnings if each.id == "feature-not-in-source"]
    details += [f"{each.message} {each.fix}" for each in record.warnings if each.id in _LEFT_TO_THE_USER]
    problems = [each for each in record.warnings if each.id == "module-not-importable"]
    details += [line for each in problems for line in (f"Does not work: {each.message}", each.fix)]
    out.verdict("warning" if plan.fallback or problems else "ok", headline(record), *details)


def _compiler_warnings(record: Record, out: Output) -> str:
    """Their count. Each is shown only to those who work on the code: with -e or --keep, and not in a clean clone."""
    is_own = (record.options.editable or record.options.keep) and (not record.clone or record.clone.has_changes)
    for warning in record.compiler_warnings if is_own else ():
        out.notice(Notice(COMPILER_WARNING, warning))
    count = len(record.compiler_warnings)
    return f"Compiler warnings: {count}. To see them:  buildkit logs {record.id}" if count and not is_own else ""


def _next_step(record: Record) -> str:
    assert record.plan and record.facts and record.wheel
    python = record.facts.python.executable
    if not record.installed:
        return f"Next, to install it:  {command_line(['buildkit', 'build', record.wheel.path, '--python', python])}"
    names = record.plan.imports[:1] or record.imports[:1]
    return f"Next, try it:  {command_line([python, '-c', ', '.join(['import torch', *names])])}"


def _show_plan(record: Record, out: Output) -> None:
    plan = record.plan
    assert plan
    details = [f"Unavailable: {plan.loses}" if plan.loses else "", *(reason.fix for reason in plan.reasons)]
    out.verdict("warning" if plan.fallback else "ok", headline(record), *details)
    ports = describe_ports(record.ports) or ["none" if record.source else "not known until the source is fetched"]
    rows = [
        ("" if at else "ports", line) for at, line in enumerate(ports) if record.options.port and not record.prebuilt
    ]
    rows.append(("wheel", _CANDIDATES[record.candidate or "compile"]))
    if record.dependencies:
        rows.append(("dependencies", ", ".join(record.dependencies)))
    out.table([("", *row) for row in (*describe_plan(record), *rows)])
    for notice in (*record.repairs, *record.warnings):
        out.notice(notice)


def replay(arguments: argparse.Namespace, context: Context, out: Output) -> int:
    """Repeat a recorded build, and say whether the wheel is the same."""
    if (old := store.find(arguments.id, context.home)).environment:
        from buildkit.cli.commands import setup

        return setup.replay(old, arguments, context, out)
    done = replaying.replay(old, options_from(arguments), context)
    show_build(done.record, out)
    out.verdict("ok" if done.identical else "warning", done.verdict)
    out.document(
        done.record.summary() | {"identical": done.identical, "drift": done.drift, "unrestored": done.unrestored}
    )
    return 0
