"""A build's report: the outcome, the commands that repeat it, the stack, the changes, the dependencies and the log."""

from collections.abc import Iterator
from pathlib import Path

from buildkit.base.errors import Notice
from buildkit.base.text import decode, duration, size
from buildkit.model.record import COMPILER_WARNING, Cause, Record, Status
from buildkit.report.pages.commands import commands
from buildkit.report.pages.page import RECORD_TITLE, Block, Bullets, Code, Heading, Page, Paragraph, Table, Timeline
from buildkit.report.pages.redact import cleaned, redactor
from buildkit.report.records import portable
from buildkit.report.records.summary import describe_plan, describe_ports, headline

LOG_LIMIT = 1 << 20  # wikis refuse pages of a few megabytes


def build_report(record: Record, *, redact: bool = True) -> Page:
    """The page of one build. `redact` hides home folders, user and host names."""
    hide = redactor(record.user, record.host, record.user_home) if redact else None
    stack = f" on torch {record.plan.torch.version}" if record.plan else ""
    page = cleaned(Page(f"{record.name}{stack}", tuple(_blocks(record))), hide)
    log = cleaned(Page("", tuple(_log(record))), hide)
    return Page(
        page.title, (*page.blocks, Code(portable.text_of(record, redact=redact), folded=RECORD_TITLE), *log.blocks)
    )


def _blocks(record: Record) -> Iterator[Block]:
    plan = record.plan
    tone = "error" if record.status is not Status.SUCCEEDED else "warning" if plan and plan.fallback else "ok"
    yield Paragraph(headline(record), tone)
    if record.error:
        yield from _diagnosis(record, record.error)
    yield from _why(record)
    yield from (Heading("To repeat it"), *commands(record))
    if rows := [*describe_plan(record), *_about_wheel(record)]:
        yield from (Heading("Environment"), Table(("Part", "Value"), tuple(rows)))
    if changes := (*map(_sentence, record.repairs), *describe_ports(record.ports)):
        yield from (Heading("What buildkit changed"), Bullets(changes))
    if record.pins:
        yield from (Heading("Dependencies"), Paragraph(", ".join(record.pins)))
    yield from _warnings(record)
    yield from _timing(record)


def _about_wheel(record: Record) -> list[tuple[str, str]]:
    if not record.wheel:
        return []
    modules = ", ".join(record.modules) or "none are compiled"
    return [("verified modules", modules), ("wheel", record.wheel.path.name), ("SHA-256", record.wheel.sha256)]


def _warnings(record: Record) -> Iterator[Block]:
    """buildkit's own, and then the compilers', grouped by what they say."""
    own = tuple(_sentence(each) for each in record.warnings if each.id != COMPILER_WARNING)
    said = record.compiler_warnings or [each.message for each in record.warnings if each.id == COMPILER_WARNING]
    if own or said:
        yield Heading("Warnings")
    if own:
        yield Bullets(own)
    groups: dict[str, list[str]] = {}
    for place, _, text in (each.partition(": warning: ") for each in said):
        groups.setdefault(text, []).append(place)
    if groups:
        lines = (f"{text}\n  at {', '.join(places)}" for text, places in groups.items())
        yield Code("\n".join(lines), folded=f"Compiler warnings: {len(said)}")


def _log(record: Record) -> Iterator[Block]:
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
    if record.error:
        yield Heading("What was planned")
    yield Bullets((*why, *([f"Unavailable: {plan.loses}"] if plan.loses else [])))


def _timing(record: Record) -> Iterator[Block]:
    done = record.compilation
    stages = ", ".join(f"{name} {duration(seconds)}" for name, seconds in record.timings.items())
    yield from (
        Heading("Time"),
        Paragraph(f"Build {record.id}, started {record.started}, by buildkit {record.buildkit}."),
    )
    yield Paragraph(f"{duration(record.seconds)} in all" + (f": {stages}" if stages else "") + ".")
    if done.outcomes:
        kept = f", and {done.count('cached')} came from the cache" if done.count("cached") else ""
        memory = size(max(each.peak_memory for each in done.outcomes))
        yield Paragraph(f"Compile jobs: {len(done.outcomes)}{kept}. The largest took {memory} of memory.")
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
