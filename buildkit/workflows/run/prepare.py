"""`run` and `env`: a plan for whatever a program may compile, and the variables that hold it to that plan."""

from dataclasses import replace
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import Notice
from buildkit.base.text import numbers
from buildkit.compile.jit.jit_environment import JitEnvironment, jit_environment
from buildkit.model.options import Mode, Options
from buildkit.model.recipe import Build, Location, Mismatch, Recipe, Workaround
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.recipe import RECIPE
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


def prepare(options: Options, context: Context, *, for_pip: bool) -> tuple[JitEnvironment, list[Notice]]:
    """Probe, plan and provision. The notices are what a user has to know before each run."""
    options, context = replace(options, install=False), replace(context, offline=options.offline)
    recipe = replace(_ANY_CODE, mismatch=Mismatch.EXACT) if options.allow_minor_mismatch else _ANY_CODE
    facts = survey(options.python, context, options.cuda_home)
    spec = BuildSpec(recipe, decide(ANY_COMMAND, recipe, facts, options), facts, options)
    spec = settled(ANY_COMMAND, spec, context)
    reasons = spec.plan.reasons if spec.plan.torch.cuda else ()
    warnings = [Notice(each.id, f"CUDA code cannot be compiled: {each.message}", each.fix) for each in reasons]
    return jit_environment(spec, _lacking_tools(spec, context, for_pip=for_pip), context), warnings


def _lacking_tools(spec: BuildSpec, context: Context, *, for_pip: bool) -> Path | None:
    """torch's builder imports setuptools, and under pip an old setuptools needs the wheel package."""
    present = packages.installed(spec.facts.python)
    is_old = "setuptools" in present and numbers(present["setuptools"].version) < (70, 1) and "wheel" not in present
    if "setuptools" in present and not (is_old and for_pip):
        return None
    from buildkit.provide import build_tools

    pins = ("wheel<0.46",) if is_old else ()
    return build_tools.provide(context.home.cache, (), replace(spec, pins=pins), context)
