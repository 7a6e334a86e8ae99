"""A build's report: the outcome first, then why, the environment, how to repeat it, and the log."""

from collections.abc import Iterator
from pathlib import Path

from buildkit.base.errors import Notice
from buildkit.base.text import decode, duration, size
from buildkit.model.record import Cause, Record, Status
from buildkit.report.pages.page import Block, Bullets, Code, Heading, Page, Paragraph, Table, Timeline
from buildkit.report.pages.redact import cleaned, redactor
from buildkit.report.records.summary import describe_plan, describe_ports, headline

LOG_LIMIT = 1 << 20  # wikis refuse pages of a few megabytes


def build_report(record: Record, *, redact: bool = True) -> Page:
    """The page of one build. `redact` hides home folders, user and host names."""
    stack = f" on torch {record.plan.torch.version}" if record.plan else ""
    page = Page(f"{record.name}{stack}", tuple(_blocks(record)))
    return cleaned(page, redactor(record.user, record.host, record.user_home) if redact else None)


def _blocks(record: Record) -> Iterator[Block]:
    plan = record.plan
    tone = "error" if record.status is not Status.SUCCEEDED else "warning" if plan and plan.fallback else "ok"
    yield Paragraph(headline(record), tone)
    if record.error:
        yield from _diagnosis(record, record.error)
    yield from _why(record)
    if rows := describe_plan(record):
        yield from (Heading("Environment"), Table(("Part", "Value"), tuple(rows)))
    yield from (Heading("To repeat it"), Code(record.repeat_command()))
    if record.private_variables:
        yield Paragraph(
            f"setup.py may also have read these, whose values are not kept: {', '.join(record.private_variables)}."
        )
    yield Paragraph("Or, with a copy of the record, and a check that the environment and the wheel are the same:")
    yield Code(f"buildkit replay {record.id}.json")
    if record.wheel:
        exact = "The same inputs give the same bytes."
        if record.unrepeatable:
            exact = f"Another build may differ in its bytes: {record.unrepeatable}."
        facts = [f"Wheel: {record.wheel.path.name}", f"SHA-256: {record.wheel.sha256}", exact]
        yield Bullets((*facts, f"Verified modules: {', '.join(record.modules) or 'none are compiled'}"))
    for title, notices in (("Warnings", record.warnings), ("Repairs", record.repairs)):
        if notices:
            yield from (Heading(title), Bullets(tuple(map(_sentence, notices))))
    if record.ports:
        yield from (Heading("Ports"), Bullets(tuple(describe_ports(record.ports))))
    yield from _timing(record)
    if record.log and record.log.is_file():
        yield Code(log_excerpt(record.log).rstrip("\n"), folded="The log")


def _diagnosis(record: Record, error: Notice) -> Iterator[Block]:
    """The cause and the cure, and then the words that show them."""
    cause = record.causes[0].message if record.causes else error.message.partition("\n")[0]
    yield from (Heading("Diagnosis"), Paragraph(f"Cause: {cause} ({error.id})"))
    yield Paragraph(f"Cure: {error.fix or 'None is known. The log has the rest.'}")
    if said := error.message.replace(cause, "").strip():
        yield Code(said)
    if others := [f"Line {each.line_number} of the log also shows: {_sentence(each)}" for each in record.causes[1:]]:
        yield Bullets(tuple(others))


def _sentence(notice: Notice | Cause) -> str:
    return f"{notice.message} {notice.fix} ({notice.id})"


def _why(record: Record) -> Iterator[Block]:
    plan = record.plan
    if not plan:
        return
    if plan.reasons:
        why = [*map(_sentence, plan.reasons)]
    elif record.is_wheel_file:
        why = ["The wheel was given as a file, so nothing was compiled."]
    elif record.is_without_toolchain:
        why = ["This machine could not compile it, and the cache had a wheel that fits."]
    elif plan.prebuilt:
        why = ["The project's maintainers publish a wheel that fits this target, so nothing was compiled."]
    elif plan.toolkit:
        fit = "differs only in its minor version from" if plan.minor_mismatch else "fits"
        why = [f"nvcc {plan.toolkit.version} {fit} torch's CUDA {plan.torch.cuda}, so the full build was chosen."]
    else:
        why = [f"The mode '{plan.mode}' was asked for." if record.options.mode else "The project has no CUDA part."]
    yield from (
        Heading("What was planned" if record.error else "Why"),
        Bullets((*why, *([f"Unavailable: {plan.loses}"] if plan.loses else []))),
    )


def _timing(record: Record) -> Iterator[Block]:
    done = record.compilation
    stages = ", ".join(f"{name} {duration(seconds)}" for name, seconds in record.timings.items())
    yield from (
        Heading("Time"),
        Paragraph(f"Build {record.id}, started {record.started}, by buildkit {record.buildkit}."),
    )
    yield Paragraph(f"{duration(record.seconds)} in all" + (f": {stages}" if stages else "") + ".")
    if done.outcomes:
        used = [name for each in done.outcomes if each.status != "plain" for name in each.accelerators]
        counts = (
            f"{used.count('slim')} with slim headers ({used.count('lean')} of them lean), "
            f"{used.count('pch')} with a precompiled header"
        )
        yield Paragraph(
            f"{len(done.outcomes)} compile jobs: {counts}; {done.count('cached')} from the cache, and "
            f"{done.count('plain')} compiled again as the project would. "
            f"The largest took {size(max(each.peak_memory for each in done.outcomes))}."
        )
    if ran := tuple(each for each in done.outcomes if each.seconds):
        yield Timeline(ran)


def log_excerpt(path: Path) -> str:
    """A whole log, or the start and the end of a very long one."""
    total = path.stat().st_size
    with path.open("rb") as file:
        if total <= LOG_LIMIT:
            return decode(file.read())
        head = file.read(LOG_LIMIT // 2).rpartition(b"\n")[0]
        file.seek(total - LOG_LIMIT // 2)
        tail = file.read().partition(b"\n")[2]
    return f"{decode(head)}\n[{size(total - len(head) - len(tail))} left out: see {path.name}]\n{decode(tail)}"
