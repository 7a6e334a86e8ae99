"""`run` and `env`: a plan for whatever a program may compile, and the variables that hold it to that plan."""

from dataclasses import replace
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import Notice, Refusal
from buildkit.base.text import numbers
from buildkit.compile.jit.jit_environment import JitEnvironment, jit_environment
from buildkit.model.options import Mode, Options
from buildkit.model.plan import Plan
from buildkit.model.recipe import Build, Location, Mismatch, Recipe, Workaround
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.recipe import RECIPE
from buildkit.plan import rules
from buildkit.plan.inputs import ANY_COMMAND
from buildkit.plan.planner import decide
from buildkit.target import packages
from buildkit.target.survey import survey
from buildkit.workflows.build.toolchain import settled

_ANY_CODE = Recipe(
    RECIPE.version,
    "Run-time code",
    Location(),
    {Mode.FULL: Build(), Mode.CPP: Build()},
    fallback=Mode.CPP,
    workarounds=(Workaround.PRETEND_GPU,),
)


def any_code(options: Options, context: Context) -> BuildSpec:
    """The plan for whatever a program may compile. With no compiler at all, it is that of a Python-only build."""
    options = replace(options, install=False)
    recipe = replace(_ANY_CODE, mismatch=Mismatch.EXACT) if options.allow_minor_mismatch else _ANY_CODE
    facts = survey(options.python, context, options.cuda_home)
    try:
        return BuildSpec(recipe, decide(ANY_COMMAND, recipe, facts, options), facts, options)
    except Refusal as refused:
        if (
            not facts.torch
            or facts.compiler_error
            or not isinstance(rules.choose_compiler(facts, facts.torch, None), Notice)
        ):
            raise
        plan = Plan(recipe.name, Mode.PYTHON, facts.torch, fallback=True, reasons=(refused.notice,))
        return BuildSpec(recipe, plan, facts, options)


def prepare(options: Options, context: Context, *, for_pip: bool) -> tuple[JitEnvironment, list[Notice]]:
    """Probe, plan and provision. The notices are what a user has to know before each run."""
    context = replace(context, offline=options.offline)
    spec = any_code(options, context)
    spec = settled(ANY_COMMAND, spec, context) if spec.plan.mode is not Mode.PYTHON else spec
    made = jit_environment(spec, _lacking_tools(spec, context, for_pip=for_pip), context)
    what = "CUDA code" if spec.plan.compiler else "Code"
    cached = " Modules that are in the cache still load." if made.is_borrowed else ""
    reasons = spec.plan.reasons if spec.plan.torch.cuda or not spec.plan.compiler else ()
    return made, [Notice(each.id, f"{what} cannot be compiled: {each.message}{cached}", each.fix) for each in reasons]


def _lacking_tools(spec: BuildSpec, context: Context, *, for_pip: bool) -> Path | None:
    """torch's builder imports setuptools, and under pip an old setuptools needs the wheel package."""
    present = packages.installed(spec.facts.python)
    is_old = "setuptools" in present and numbers(present["setuptools"].version) < (70, 1) and "wheel" not in present
    if "setuptools" in present and not (is_old and for_pip):
        return None
    from buildkit.provide import build_tools

    pins = ("wheel<0.46",) if is_old else ()
    return build_tools.provide(context.home.cache, (), replace(spec, pins=pins), context)
