"""The whole chain: GPU -> driver -> torch -> toolkit -> compiler -> installed extensions."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from buildkit import __version__
from buildkit.base.context import Context
from buildkit.base.events import Journal
from buildkit.model.finding import Finding, from_notice, ok
from buildkit.report.doctor import check_gpu, check_packages, check_toolchain
from buildkit.report.doctor.gpu_test import run_gpu_test
from buildkit.report.extensions.fit import find_extensions
from buildkit.report.pages.page import Page, Paragraph, Table
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.target.survey import survey_of
from buildkit.wheels import swap


def examine(target: str | None, context: Context, *, gpu_test: bool = False) -> list[Finding]:
    """Probe the target, and run every check."""
    env = context.env
    python = probe_python(find_interpreter(target, env), env)
    settled = Journal()
    swap.recover(python.site, replace(context, journal=settled))
    with ThreadPoolExecutor() as pool:
        extensions = pool.submit(find_extensions, python, context)
        facts = survey_of(python, context, fresh=True)
    return [
        ok("python", f"Python {python.version} ({python.abi}, {python.platform}) at {python.executable}."),
        *(from_notice(notice, "warning") for notice in settled.repairs),
        *(from_notice(notice, "error") for notice in settled.warnings),
        *check_gpu.check_hardware(facts, env),
        *check_gpu.check_torch(facts, env),
        *(check_packages.check_companions(facts, facts.torch) if facts.torch else ()),
        *check_toolchain.check_toolkits(facts, env),
        *check_toolchain.check_compiler(facts, context),
        *check_toolchain.check_windows(facts, env),
        *check_packages.check_extensions(facts, extensions.result(), context),
        *(run_gpu_test(facts, context) if gpu_test else ()),
    ]


def as_page(findings: list[Finding]) -> Page:
    """The findings as a page for a bug report."""
    rows = tuple((each.severity, each.id, each.message, each.fix) for each in findings)
    table = Table(("Verdict", "Id", "Finding", "Fix"), rows)
    return Page("buildkit doctor", (Paragraph(f"buildkit {__version__}"), table))
