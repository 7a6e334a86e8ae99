"""`rebuild`: the builds that mend what no longer fits."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from buildkit.base.context import Context
from buildkit.base.errors import Notice, Refusal
from buildkit.model.facts import Facts
from buildkit.model.options import Options
from buildkit.plan import rules
from buildkit.report.extensions.fit import State
from buildkit.report.extensions.naming import named
from buildkit.report.extensions.sources import without_source
from buildkit.workflows import sync
from buildkit.workflows.build import targets
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.earlier_settings import with_earlier_settings
from buildkit.workflows.listing import Listed, inventory


@dataclass(frozen=True)
class RebuildPlan:
    """The builds of a `rebuild`, and the extensions that need one and have no known source."""

    requests: list[BuildRequest]
    skipped: list[Notice]


def plan_rebuild(names: Sequence[str], here: Options, context: Context) -> RebuildPlan:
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
    return RebuildPlan(targets.in_order(requests, context), skipped)


def _without_source(listed: Listed, context: Context) -> Notice:
    package = listed.found.package
    message = f"{package.name} is {listed.fit.state}, and its source is not known. {listed.fit.why.message}"
    return Notice("source-unknown", message, without_source(package, context.env))


def _requests(listed: Listed, here: Options, facts: Facts, context: Context) -> list[BuildRequest]:
    receipt = listed.receipt
    assert receipt and facts.torch
    options = sync.options_of(receipt.extension, here)
    if options.arch and options.arch.lower() not in ("native", "auto") and listed.fit.why.id == "built-for-other-gpu":
        visible = (gpu.capability for gpu in facts.gpus if gpu.visible and gpu.capability)
        options = replace(options, arch=";".join([options.arch, *visible]))
    variables = dict(receipt.extension.variables)
    if receipt.arch_was_implied and options.arch:
        variables["TORCH_CUDA_ARCH_LIST"] = context.env.get("TORCH_CUDA_ARCH_LIST", options.arch)
        options = replace(options, arch=None)
    is_same_toolkit = facts.torch.variant in receipt.torch.split() and os.path.isdir(receipt.cuda_home or "")
    was_intact = listed.fit.state is State.BROKEN and listed.fit.why.id not in (
        "installed-without-extensions",
        "requirement-unmet",
    )
    options = replace(
        options,
        arch=here.arch or options.arch,
        allow_minor_mismatch=here.allow_minor_mismatch or options.allow_minor_mismatch,
        provision=here.provision or receipt.provision,
        cuda_home=here.cuda_home or (receipt.cuda_home if is_same_toolkit else None),
        deps=here.deps and receipt.deps,
        cache=here.cache and not was_intact,  # the cached wheel would be the very one that does not load
    )
    asked = BuildRequest(
        receipt.extension.name, options, variables=variables, entry=receipt.extension if receipt.synced else None
    )
    return [
        with_earlier_settings(each, listed.found.package, receipt, context)
        for each in targets.expanded([asked], context)
    ]
