"""`list`: the extensions that a target has, and whether each still fits."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from buildkit.base.context import Context
from buildkit.model.facts import Facts
from buildkit.model.options import Mode
from buildkit.model.stored.receipt import Receipt
from buildkit.report.extensions.fit import Fit, Found, State, find_extensions, judge
from buildkit.report.extensions.sources import is_wheel_file, receipt_for
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.target.survey import survey_of
from buildkit.wheels import swap


@dataclass(frozen=True)
class InstalledExtension:
    """One line of `buildkit list`."""

    name: str
    version: str
    mode: Mode
    state: State
    why: str
    source: str | None  # as a TARGET of `build`, where it is known


@dataclass(frozen=True)
class Listed:
    """An installed extension, with all that is known of it."""

    found: Found
    fit: Fit
    receipt: Receipt | None

    @property
    def is_buildable(self) -> bool:
        return bool(self.receipt and not is_wheel_file(self.receipt))

    def summary(self) -> InstalledExtension:
        package, asked = self.found.package, self.receipt.extension if self.receipt else None
        source = (asked.source or asked.name).removesuffix("#subdirectory=.") if asked else None
        return InstalledExtension(
            package.name, package.version, self.found.mode, self.fit.state, self.fit.why.message, source
        )


@dataclass(frozen=True)
class Inventory:
    """A target and its extensions."""

    facts: Facts
    listed: list[Listed]


def inventory(target: str | None, context: Context) -> Inventory:
    """Find the extensions, and judge each."""
    python = probe_python(find_interpreter(target, context.env), context.env)
    swap.recover(python.site, context)
    with ThreadPoolExecutor() as pool:
        found = pool.submit(find_extensions, python, context)
        facts = survey_of(python, context)
    listed = [Listed(each, judge(each, facts), receipt_for(each.package, context)) for each in found.result()]
    return Inventory(facts, listed)
