"""Settling a plan's toolchain: fetching what it lacks, and trying what it has."""

from dataclasses import replace

from buildkit.base.context import Context
from buildkit.base.errors import Refusal
from buildkit.compile.toolchain.trial import failed_trial
from buildkit.model.facts import Facts
from buildkit.model.plan import Provision
from buildkit.model.spec import BuildSpec
from buildkit.plan.planner import decide
from buildkit.target.survey import survey_of


def settled(target: str, spec: BuildSpec, context: Context, *, fetch: bool = True) -> BuildSpec:
    """Decide again after each download and each failed trial. A toolkit's own limits may call for a compiler."""
    done: list[Provision] = []
    while True:
        facts, toolkit, compiler = spec.facts, spec.plan.toolkit, spec.plan.compiler
        if (wanted := spec.plan.provision) and fetch:
            facts = _provisioned(wanted, done, spec, context)
        elif not wanted and (failed := failed_trial(toolkit, compiler, facts, context)):
            facts = replace(facts, failed_trials=(*facts.failed_trials, failed))
        else:
            break
        spec = replace(spec, facts=facts, plan=decide(target, spec.recipe, facts, spec.options, spec.source_facts))
    if toolkit and toolkit.origin == "provisioned":
        context.journal.use(toolkit.home)
    if compiler:
        context.journal.use(*compiler.fetched_roots)
    return spec


def _provisioned(wanted: Provision, done: list[Provision], spec: BuildSpec, context: Context) -> Facts:
    from buildkit.provide.toolkits.provision import provision
    from buildkit.provide.uv import Uv  # late, so that `run` stays quick

    if wanted in done:
        message = "What was fetched does not fit this torch, or does not run on this machine."
        raise Refusal("toolkit-unavailable", message, "See:  buildkit doctor")
    done.append(wanted)
    with context.journal.stage("provision"):
        provision(wanted, spec.facts, Uv(spec.facts.python, context))
        facts = survey_of(spec.facts.python, context, spec.options.cuda_home)
    return replace(facts, failed_trials=spec.facts.failed_trials)
