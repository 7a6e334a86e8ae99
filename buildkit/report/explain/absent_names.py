"""Which releases have a name that an error misses."""

import re
from collections.abc import Iterable, Mapping

from buildkit.base.errors import Notice
from buildkit.port import history
from buildkit.port.errors import ErrorLine
from buildkit.port.history import Span
from buildkit.port.table import table as ports
from buildkit.report.explain import diagnostic
from buildkit.report.explain.diagnostic import Diagnostic


def span_of(found: Diagnostic) -> Span | None:
    """None where it is not torch's or CUDA's, or where no release has it."""
    if found.owner not in ("torch", "cuda") or found.kind not in ("header", "name", "module", "attribute"):
        return None
    name = f"<{found.name}>" if found.kind == "header" else re.sub(r"<.*>", "", found.name)
    return history.table(found.owner).span(name)


def absent_in(errors: Iterable[ErrorLine], versions: Mapping[str, str]) -> Notice | None:
    """For a failed build, whose versions are known: what its first error misses, unless a port is about that."""
    if not (first := next(iter(errors), None)):
        return None
    span = span_of(diagnostic.read(f"fatal error: {first.text}", ""))
    if not span or span.part not in versions or ports().lists(span.name):
        return None
    return span.notice(versions[span.part])
