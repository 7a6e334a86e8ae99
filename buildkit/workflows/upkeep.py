"""`list` and `rebuild`: what the target has, and the builds that would mend it."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from buildkit.base.context import Context
from buildkit.base.errors import Notice, Refusal
from buildkit.model.facts import Facts
from buildkit.model.options import Mode, Options
from buildkit.model.stored.receipt import Receipt
from buildkit.plan import rules
from buildkit.report.extensions.fit import Fit, Found, State, find_extensions, judge
from buildkit.report.extensions.naming import named
from buildkit.report.extensions.sources import is_wheel_file, receipt_for, without_source
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.target.survey import survey_of
from buildkit.wheels import swap
from buildkit.workflows import sync, targets
from buildkit.workflows.request import BuildRequest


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


@dataclass(frozen=True)
class Mending:
    """The builds of a `rebuild`, and the extensions that need one and have no known source."""

    requests: list[BuildRequest]
    skipped: list[Notice]


def inventory(target: str | None, context: Context) -> Inventory:
    """Find the extensions, and judge each."""
    python = probe_python(find_interpreter(target, context.env), context.env)
    swap.recover(python.site, context)
    with ThreadPoolExecutor() as pool:
        found = pool.submit(find_extensions, python, context)
        facts = survey_of(python, context)
    listed = [Listed(each, judge(each, facts), receipt_for(each.package, context)) for each in found.result()]
    return Inventory(facts, listed)


def mending(names: Sequence[str], here: Options, context: Context) -> Mending:
    """The builds for what is stale or broken, of these names or of all. With --force, named ones need not be."""
    known = inventory(here.python, context)
    if missing := rules.torch_objection(known.facts):
        raise Refusal(missing.id, missing.message, missing.fix)
    chosen = named(names, [each.found.package for each in known.listed], known.facts.python, context.env)
    listed = [each for each in known.listed if each.found.package in chosen or not names]
    unfit = [each for each in listed if each.fit.state is not State.CURRENT or (names and here.force)]
    skipped = [_without_source(each, context) for each in unfit if not each.is_buildable]
    if names and skipped:
        raise Refusal(skipped[0].id, skipped[0].message, skipped[0].fix)
    requests = [each for one in unfit if one.is_buildable for each in _requests(one, here, known.facts, context)]
    return Mending(targets.in_order(requests, context), skipped)


def _without_source(listed: Listed, context: Context) -> Notice:
    package = listed.found.package
    message = f"{package.name} is {listed.fit.state}, and its source is not known. {listed.fit.why.message}"
    return Notice("source-unknown", message, without_source(package, context.env))


def _requests(listed: Listed, here: Options, facts: Facts, context: Context) -> list[BuildRequest]:
    receipt = listed.receipt
    assert receipt and facts.torch
    options = sync.options_of(receipt.extension, here)
    if unset := [name for name in receipt.private_variables if name not in context.env]:
        message = f"{listed.found.package.name} was built with {', '.join(unset)} set, whose values are not kept."
        fix = "If they matter, set them and add --force. To have one kept, name it under `variables` in a recipe."
        context.journal.warn(Notice("variable-not-restored", message, fix))
    if options.arch and options.arch.lower() not in ("native", "auto") and listed.fit.why.id == "built-for-other-gpu":
        visible = (gpu.capability for gpu in facts.gpus if gpu.visible and gpu.capability)
        options = replace(options, arch=";".join([options.arch, *visible]))
    variables = dict(receipt.variables)
    if receipt.arch_was_implied and options.arch:
        variables["TORCH_CUDA_ARCH_LIST"], options = options.arch, replace(options, arch=None)
    is_same_toolkit = facts.torch.variant in receipt.torch.split() and os.path.isdir(receipt.cuda_home or "")
    was_intact = listed.fit.state is State.BROKEN and listed.fit.why.id != "installed-without-extensions"
    options = replace(
        options,
        arch=here.arch or options.arch,
        allow_minor_mismatch=here.allow_minor_mismatch or options.allow_minor_mismatch,
        provision=here.provision or receipt.provision,
        cuda_home=here.cuda_home or (receipt.cuda_home if is_same_toolkit else None),
        deps=here.deps and receipt.deps,
        cache=here.cache and not was_intact,  # the cached wheel would be the very one that does not load
    )
    requests = targets.expanded([BuildRequest(receipt.extension.name, options)], context)
    return [replace(each, variables=tuple(variables.items())) for each in requests]
