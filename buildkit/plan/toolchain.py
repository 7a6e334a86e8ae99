"""Choosing a plan's toolkit and host compiler, or what to fetch in their place."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from buildkit.base.errors import BuildkitError, Notice
from buildkit.base.text import dotted, numbers
from buildkit.model.cuda_tables import cuda_release
from buildkit.model.facts import Toolkit, toolkits_by_fit
from buildkit.model.plan import Plan, Provision
from buildkit.model.recipe import Mismatch, Recipe
from buildkit.plan import archs, rules
from buildkit.plan.inputs import PlanInputs


def with_toolkit(plan: Plan, inputs: PlanInputs) -> Plan | Notice:
    """The plan with the toolkit that fits best, or the reason why none does."""
    recipe, facts, torch, options = inputs.recipe, inputs.facts, inputs.torch, inputs.options
    if wrong_torch := rules.variant_objection(torch):
        return wrong_torch
    cuda = dotted(torch.cuda or "")
    if recipe.min_cuda and numbers(cuda)[0] < numbers(recipe.min_cuda)[0]:
        message = f"it needs CUDA {recipe.min_cuda}, but torch {torch.release} was built with CUDA {torch.cuda}."
        return Notice("nvcc-below-project-minimum", message, "For a newer torch:  buildkit advise")
    ranked = toolkits_by_fit(tuple(_with_recipe_headers(each, recipe) for each in facts.toolkits), torch)
    toolkit = _with_a_compiler([each for each in ranked if not _objection(each, inputs)], inputs)
    notes = [
        Notice("cuda-home-malformed", f"{problem} It was ignored.", f"Unset {name}, or name the folder above bin/nvcc.")
        for name, problem in facts.bad_toolkits.items()
    ]
    coming = _coming(inputs)
    fetchable = None if options.cuda_home or not coming or _objection(coming, inputs) else coming
    if options.provision and fetchable and (not toolkit or toolkit.unfilled_headers):
        toolkit, plan = fetchable, replace(plan, provision=Provision(cuda=fetchable.version))
    if not toolkit:
        absent = " ".join(["no nvcc was found.", *facts.bad_toolkits.values()])
        found = (_objection(ranked[0], inputs) if ranked else None) or Notice("nvcc-not-found", absent)
        return replace(found, fix=_toolkit_fix(found, coming, inputs))
    if differs := rules.version_objection(toolkit, torch, Mismatch.EXACT):
        overruled = recipe.mismatch is Mismatch.EXACT
        why = "--allow-minor-mismatch lets it through." if overruled else "The same major version is enough here."
        notes.append(replace(differs, message=f"{differs.message} {why}"))
    if toolkit.unfilled_headers:
        message = f"The toolkit at {toolkit.home} and torch's wheels both lack {', '.join(toolkit.unfilled_headers)}."
        fix = f"If the build needs them:  {inputs.command('--provision')}" if fetchable else "Complete the toolkit."
        notes.append(Notice("cuda-headers-incomplete", message, fix))
    overruled = bool(differs) and recipe.mismatch is Mismatch.EXACT
    return replace(plan, toolkit=toolkit, minor_mismatch=overruled, warnings=tuple(notes))


def _with_recipe_headers(toolkit: Toolkit, recipe: Recipe) -> Toolkit:
    lacking = tuple(name for name in recipe.headers if name in toolkit.absent_extras)
    return replace(toolkit, unfilled_headers=toolkit.unfilled_headers + lacking)


def _with_a_compiler(toolkits: list[Toolkit], inputs: PlanInputs) -> Toolkit | None:
    """The first that has a host compiler, here or to be fetched. Failing that, the first."""
    facts, torch = inputs.facts, inputs.torch

    def has_compiler(toolkit: Toolkit) -> bool:
        return not isinstance(rules.choose_compiler(facts, torch, toolkit), Notice) or bool(
            inputs.options.provision and _fetchable_compilers(toolkit, inputs)
        )

    return next(filter(has_compiler, toolkits), toolkits[0] if toolkits else None)


def _coming(inputs: PlanInputs) -> Toolkit | None:
    """The toolkit that --provision could bring, as the table describes it."""
    version = rules.fetchable_toolkit(inputs.torch.cuda or "", inputs.facts.python, inputs.recipe.min_cuda)
    if not version:
        return None
    wheels = " ".join(each.name for each in inputs.facts.cuda_wheels)
    absent = tuple(f"{name}.h" for name in ("cudnn", "nccl", "cufile") if name not in wheels)  # no toolkit brings them
    toolkit, known = Toolkit(version, Path(), Path(), "to be provisioned", absent_extras=absent), cuda_release(version)
    return replace(toolkit, archs=known.archs, newest_host=known.newest_host) if known else toolkit


def _objection(toolkit: Toolkit, inputs: PlanInputs) -> Notice | None:
    least, rule = inputs.recipe.min_cuda, inputs.recipe.mismatch
    found = rules.version_objection(
        toolkit, inputs.torch, Mismatch.MAJOR if inputs.options.allow_minor_mismatch else rule
    )
    if not found and least and numbers(toolkit.version) < numbers(least):
        return Notice("nvcc-below-project-minimum", f"nvcc is {dotted(toolkit.version)}, but it needs {least}.")
    return found


def _toolkit_fix(found: Notice, coming: Toolkit | None, inputs: PlanInputs) -> str:
    facts, torch, cuda = inputs.facts, inputs.torch, dotted(inputs.torch.cuda or "")
    known, gpu = cuda_release(cuda), _oldest_wanted(inputs)
    if known and gpu and numbers(gpu) > max(map(numbers, known.archs)):
        return f"CUDA {cuda} cannot compile for {gpu}. For a torch whose CUDA can:  buildkit advise --gpu {gpu}"
    install = f"install {rules.manual_install(cuda, facts.python.system, torch)}"
    if not coming:
        fix = (
            f"No CUDA {cuda} toolkit can be fetched. For the full build, {install}, and name it with --cuda-home.\n"
            "Or move to a torch built with CUDA 12 or later, such as torch 2.5.1:  buildkit advise --torch 2.5.1"
        )
    elif coming.version == cuda or inputs.recipe.mismatch is Mismatch.MAJOR:
        fix = f"For the full build, with no root needed:  {inputs.command('--provision')}"
    else:
        command = inputs.command("--provision", "--allow-minor-mismatch")
        fix = f"For the full build, {install}.\nOr take CUDA {coming.version}, the nearest to be fetched:  {command}"
    lacks_compiler = isinstance(rules.choose_compiler(facts, torch, coming), Notice)
    if coming and lacks_compiler and not rules.fetchable_compilers(facts.python, torch, coming):
        fix = f"{rules.compiler_to_install(facts.python, torch, coming)} Then:\n{fix}"
    if found.id == "cuda-minor-mismatch":
        fix += f"\nOr accept the difference:  {inputs.command('--allow-minor-mismatch')}"
    return fix


def _oldest_wanted(inputs: PlanInputs) -> str | None:
    """The oldest compute capability that the user or a GPU asks for."""
    with suppress(BuildkitError):  # a later check says what is wrong with them
        return next((each.base for each in archs.asked_for(inputs.options.arch, inputs.facts)[1]), None)
    return None


def _fetchable_compilers(toolkit: Toolkit | None, inputs: PlanInputs) -> tuple[int, int] | None:
    """The range of GCC to fetch, unless one of that range has been fetched already and has not helped."""
    majors = rules.fetchable_compilers(inputs.facts.python, inputs.torch, toolkit)
    fetched = [numbers(each.version)[0] for each in inputs.facts.compilers if each.origin == "provisioned"]
    return None if majors and any(majors[0] <= each <= majors[1] for each in fetched) else majors


def with_compiler(plan: Plan, inputs: PlanInputs) -> Plan | Notice:
    """The plan with the first host compiler that fits, or the reason why none does."""
    facts, torch, toolkit = inputs.facts, inputs.torch, plan.toolkit
    compiler, majors = rules.choose_compiler(facts, torch, toolkit), _fetchable_compilers(toolkit, inputs)
    doubt = compiler if isinstance(compiler, Notice) else rules.pair_objection(compiler, torch, toolkit)
    is_named = not isinstance(compiler, Notice) and compiler.origin == "CXX"
    if doubt and majors and inputs.options.provision and not is_named:
        return replace(plan, provision=replace(plan.provision or Provision(), gcc=majors))
    fix = rules.compiler_to_install(facts.python, torch, toolkit)
    if majors:
        unset = " unset CXX, and" if is_named else ""
        fix = f"To get a compiler that fits, with no root needed,{unset} run:  {inputs.command('--provision')}"
    if isinstance(compiler, Notice):
        return replace(compiler, fix=compiler.fix or fix)
    notes = [replace(doubt, message=f"{doubt.message} It is tried all the same.", fix=fix)] if doubt else []
    if other := rules.passed_over(compiler, facts, torch, toolkit):
        notes.append(Notice(other.id, f"{other.message} Using {compiler}."))
    return replace(plan, compiler=compiler, warnings=(*plan.warnings, *notes))
