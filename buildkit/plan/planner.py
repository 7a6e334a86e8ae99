"""The planner: a pure function of the recipe, the facts and the options."""

from contextlib import suppress
from dataclasses import replace

from buildkit.base.errors import InputError, Notice, Refusal
from buildkit.base.text import dotted, numbers
from buildkit.model.facts import Facts
from buildkit.model.options import Mode, Options
from buildkit.model.plan import Plan, Provision
from buildkit.model.recipe import Recipe, Revision, Workaround
from buildkit.model.source import SourceFacts
from buildkit.plan import archs, features, revisions, rules
from buildkit.plan.inputs import PlanInputs
from buildkit.plan.toolchain import with_compiler, with_toolkit

OLDEST_TARGET = (3, 7)


def decide(target: str, recipe: Recipe, facts: Facts, options: Options, source: SourceFacts | None = None) -> Plan:
    """Make the Plan, or refuse. With `source`, or with --ref, there is no revision to choose."""
    features.asked_for(recipe, options)
    check_options(recipe, facts, options)
    if missing := rules.torch_objection(facts):
        raise Refusal(missing.id, missing.message, missing.fix)
    assert facts.torch
    inputs = PlanInputs(target, recipe, facts, facts.torch, options, source)
    if source or options.ref:
        return _for_given_source(inputs)
    plan = _choose_mode(inputs)
    if not recipe.revisions:
        why = "the recipe's" if recipe.source.ref else ""
        return replace(_at_revision(plan, inputs, None), ref=recipe.source.ref, ref_reason=why)
    return _at_best_revision(plan, inputs)


def _at_best_revision(plan: Plan, inputs: PlanInputs) -> Plan:
    """A feature that a fallback leaves out has no say in the revision."""
    named, _ = features.asked_for(inputs.recipe, inputs.options)
    kept, refusals = tuple(name for name in named if plan.mode.covers(inputs.recipe.features[name].needs)), []
    for revision in revisions.fitting(inputs, kept):
        try:
            return revisions.with_pinned(_at_revision(plan, inputs, revision), revision, inputs)
        except Refusal as refused:  # an older revision's feature may ask for less
            refusals.append(refused)
    raise refusals[0] if refusals else revisions.no_revision(inputs, kept)


def _for_given_source(inputs: PlanInputs) -> Plan:
    """Where it does not suit, the advice is the plan that the recipe would make by itself."""
    options, revision, instead = inputs.options, revisions.nearest(inputs), None
    with suppress(Refusal):
        left_to_recipe = replace(inputs, source=None, options=replace(options, mode=None))
        instead = _at_best_revision(_choose_mode(left_to_recipe), left_to_recipe)
    notes, plan = revisions.check_given(revision, instead, inputs), _choose_mode(inputs)
    try:
        plan = _at_revision(plan, inputs, revision)
    except Refusal as refused:
        is_curable = instead and instead.revision != (revision and revision.name)
        raise Refusal(
            refused.id, refused.message, revisions.way_to(instead, inputs) if is_curable else refused.fix
        ) from None
    return replace(plan, ref=options.ref, ref_reason="--ref" if options.ref else "", warnings=plan.warnings + notes)


def _at_revision(plan: Plan, inputs: PlanInputs, revision: Revision | None) -> Plan:
    recipe = inputs.recipe
    plan = replace(plan, imports=recipe.imports, requires=recipe.requires)
    if plan.mode is not Mode.PYTHON:
        plan = replace(plan, submodules=recipe.source.submodules)
    plan = features.with_features(plan, inputs, revision)
    if revision:
        plan = replace(plan, revision=revision.name, requires=plan.requires + revision.requires)
        plan = replace(plan, warnings=plan.warnings + features.absent_packages(plan, inputs, revision))
    if (given := " ".join(inputs.options.setup_flags)) and plan.fallback and plan.mode is Mode.PYTHON:
        return replace(plan, loses=f"{plan.loses} setup.py is not given {given}, which may call for a compiler.")
    # A setup.py takes each of its flags out of sys.argv once, and setuptools would refuse a second copy.
    more = (flag for flag in inputs.options.setup_flags if not (flag.startswith("--") and flag in plan.flags))
    return replace(plan, flags=(*plan.flags, *more))


def check_options(recipe: Recipe, facts: Facts, options: Options) -> None:
    """Refuse what no plan could meet."""
    if options.mode and options.mode not in recipe.modes:
        fix = f"It has: {', '.join(map(str, recipe.modes))}."
        raise InputError("unknown-mode", f"{recipe.name} has no '{options.mode}' mode.", fix)
    if options.arch is not None and options.arch.lower() not in ("native", "auto"):
        archs.parse_archs(options.arch)
    if problem := facts.bad_toolkits.get("--cuda-home"):
        raise InputError("cuda-home-malformed", problem, "Name the folder that holds bin/nvcc.")
    if numbers(facts.python.version) < OLDEST_TARGET:
        message = f"The target is Python {facts.python.version}, and buildkit builds for 3.7 and later."
        raise Refusal("python-too-old", message, "Name a newer environment with --python.")
    if options.install and (refused := rules.target_objection(facts.python)):
        raise Refusal(refused.id, refused.message, refused.fix)


def _choose_mode(inputs: PlanInputs) -> Plan:
    recipe, asked = inputs.recipe, inputs.options.mode
    first = _try_mode(asked or recipe.best_mode, inputs)
    if isinstance(first, Plan):
        return first
    second = _try_mode(recipe.fallback, inputs) if recipe.fallback and not asked else None
    if isinstance(second, Plan):
        return replace(second, fallback=True, reasons=(first,))
    if asked or not second:
        no_way = "" if asked else " It has no fallback."
        message = f"{recipe.name} cannot be built {(asked or recipe.best_mode).label}: {first.message}{no_way}"
        raise Refusal(first.id, message, first.fix)
    also = "" if second.id == first.id else f" Nor can its fallback: {second.message}"
    raise Refusal(first.id, f"{recipe.name} cannot be built: {first.message}{also}", first.fix)


def _try_mode(mode: Mode, inputs: PlanInputs) -> Plan | Notice:
    """The plan for one mode, or the reason why that mode cannot be built."""
    recipe, facts, torch = inputs.recipe, inputs.facts, inputs.torch
    build = recipe.modes[mode]
    plan = Plan(recipe.name, mode, torch, loses=build.loses, flags=build.flags, env=build.env, modules=build.modules)
    if mode is Mode.PYTHON:
        return plan
    if broken := rules.compiler_variable_objection(facts):
        raise Refusal(broken.id, broken.message, broken.fix)
    needs_toolkit = mode is Mode.FULL or (torch.cuda and Workaround.TORCH_CMAKE in recipe.workarounds)
    chosen = with_toolkit(plan, inputs) if needs_toolkit else plan
    if isinstance(chosen, Notice):
        return chosen
    if not facts.python.has_headers and facts.python.system == "win32" and inputs.options.provision:
        chosen = replace(
            chosen, provision=replace(chosen.provision or Provision(), python=dotted(facts.python.version))
        )
    elif lacking := rules.headers_objection(facts.python):
        return lacking
    chosen = with_compiler(chosen, inputs)
    if isinstance(chosen, Notice):
        return chosen
    if chosen.toolkit:
        choice = archs.choose(inputs.options.arch, facts, torch, chosen.toolkit, recipe.min_arch)
        warnings = chosen.warnings + choice.notes
        chosen = replace(chosen, archs=choice.archs, arch_origin=choice.origin.value, warnings=warnings)
    accel = inputs.options.accel and facts.python.system == "linux"
    # The accelerated build measures memory as it goes. The plain one has only the recipe's estimate.
    room = facts.machine.memory // int((1 if accel else recipe.unit_memory_gb) * 2**30)
    jobs = inputs.options.jobs or facts.max_jobs or max(1, min(facts.machine.cores, room))
    return replace(chosen, accel=accel, jobs=jobs)
