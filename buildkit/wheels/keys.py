"""A wheel's cache key: everything that changes the wheel, and nothing that says where it was built."""

from __future__ import annotations

import platform
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.process import Environment
from buildkit.base.secrets import MASK, mask
from buildkit.base.text import dotted
from buildkit.compile.project.environment import inherited
from buildkit.model.facts import Python, Torch
from buildkit.model.options import Mode
from buildkit.model.recipe import Location, Recipe
from buildkit.model.source import Origin
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.provenance import Provenance
from buildkit.model.stored.recipe import recipe_document
from buildkit.model.variables import COMPILER_VARIABLES, INCIDENTAL, WHOLE_ENVIRONMENT, is_public, private
from buildkit.source.snapshot import Source
from buildkit.target.compiler_variables import holding_flags
from buildkit.target.hardware import cpu_identity

# The oldest release whose wheels are still served. Raising it leaves the wheels in every cache and bundle unused.
WHEELS_SINCE = "0.1.0"
_OF_THE_TOOLCHAIN = ("toolkit", "compiler", "architectures", "ports", "glibc", "libstdc++", "python flags")
_FIND_TOOLS = ("CC", "CXX", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "CUDNN_HOME", "CUDNN_PATH")
_READ_BY_SETUPTOOLS = {"CC", "CXX", "AR", "ARFLAGS", "CPP", "SETUPTOOLS_EXT_SUFFIX", "_PYTHON_HOST_PLATFORM"}


def build_inputs(spec: BuildSpec, origin: Origin | None, env: Environment) -> dict[str, str]:
    """The parts of the key that are known before a build, in the order of how much a difference matters."""
    recipe, plan, options = spec.recipe, spec.plan, spec.options
    python, torch, compiled = spec.facts.python, plan.torch, plan.mode is not Mode.PYTHON
    env = inherited(recipe, env)
    inputs = {
        "mode": str(plan.mode),
        "source": origin.identity if origin else "",
        **({"subdirectory": origin.subdirectory} if origin and origin.subdirectory else {}),
        "torch": torch_input(torch),
        "toolkit": plan.toolkit.version if plan.toolkit else "",
        "architectures": ";".join(plan.archs),
        "abi": {True: "cxx11", False: "pre-cxx11", None: ""}[torch.cxx11_abi],
        "python": python_input(python),
        "compiler": str(plan.compiler or ""),
        "features": " ".join(plan.features),
        "flags": " ".join([*plan.flags, *(f"{name}={value}" for name, value in sorted(plan.env.items()))]),
        "recipe": files.digest(recipe_document(_decisive(recipe))),
        "glibc": (python.glibc or "") if compiled else "",
        "libstdc++": (torch.glibcxx or "") if compiled else "",
        "python flags": " ".join(flag for flag in python.cflags.split() if "/" not in flag) if compiled else "",
        **spec.porting.key_part(),
        "accelerated": "yes" if plan.accel else "no",
        "debug info": "yes" if options.debug_info else "no",
        "buildkit": WHEELS_SINCE,
    }
    with_arguments = holding_flags(env) if compiled else []
    return inputs | {f"${name}": mask(env[name]) for name in (*COMPILER_VARIABLES, *with_arguments) if name in env}


def torch_input(torch: Torch) -> str:
    """One build of torch, as a key names it."""
    return " ".join(filter(None, [torch.release, torch.variant, torch.git]))


def python_input(python: Python) -> str:
    return f"{python.implementation} {dotted(python.version)} {python.abi} {python.platform}"


def without_toolchain(inputs: dict[str, str], env: Environment) -> dict[str, str]:
    """The parts of a key that a machine with no compiler can know, and that loading the wheel does not check."""
    unset = {f"${name}" for name in _FIND_TOOLS if name not in env}
    return {name: value for name, value in inputs.items() if name not in {*_OF_THE_TOOLCHAIN, *unset}}


def _decisive(recipe: Recipe) -> Recipe:
    recipe = replace(recipe, features={name: replace(each, only_archs=()) for name, each in recipe.features.items()})
    return replace(recipe, source=Location(), revisions=(), summary="", prebuilt=None, unit_seconds=None, tried=())


def prebuilt_inputs(spec: BuildSpec) -> dict[str, str]:
    """The key of a wheel that its maintainers have built: where it is, and all that it was found to fit."""
    built = build_inputs(spec, None, {})
    fit = {name: built[name] for name in ("mode", "torch", "architectures", "abi", "python", "glibc", "buildkit")}
    return fit | {"source": f"{spec.plan.name} {spec.plan.ref}, from {mask(spec.plan.prebuilt or '')}"}


def relevant(reads: Iterable[str]) -> tuple[str, ...]:
    """Of the variables that a project looks at, those that may change its wheel."""
    return tuple(sorted(set(reads) - INCIDENTAL))


def read_values(reads: Iterable[str], recipe: Recipe, env: Environment) -> dict[str, str]:
    """The variables that a project looks at: of a private one, only that it is set. `@cpu` stands for -march=native."""
    env = inherited(recipe, env) | {"@cpu": cpu_identity(env)}
    return {f"${name}": mask(env[name]) if is_public(name, recipe) else MASK for name in relevant(reads) if name in env}


def before_reads(provenance: Provenance) -> dict[str, str]:
    """A wheel's inputs without the variables that only its build could name."""
    read = {f"${name}" for name in provenance.reads if name not in COMPILER_VARIABLES}
    return {name: value for name, value in provenance.inputs.items() if name not in read}


def legacy_key(inputs: dict[str, str], reads: Iterable[str], recipe: Recipe, env: Environment) -> str:
    """The key as releases before 0.4.0 made it, from the value of every variable that was read."""
    return key_of(inputs | read_values(reads, replace(recipe, variables=("*",)), env))


def private_reads(reads: Collection[str], recipe: Recipe, env: Environment) -> tuple[str, ...]:
    """The names of the variables that are set and that the project may have read, but whose values are not kept."""
    names = private(inherited(recipe, env), recipe).keys() & env.keys()
    return tuple(sorted(names if WHOLE_ENVIRONMENT in reads else names & set(reads)))


def key_of(inputs: dict[str, str]) -> str:
    return files.digest(inputs)


def machine_digest(reads: Iterable[str], spec: BuildSpec, source: Source, context: Context) -> str:
    """What a setup.py can learn here beyond the key. Where it differs, setup.py is run to see.

    It covers private and masked values, so it is salted: nobody who reads a shared cache can try passwords against it.
    """
    facts, env = spec.facts, context.env
    values = {**env, "@target": str(facts.python.executable)}
    hardware = (platform.node(), platform.release(), cpu_identity(env), facts.gpus, facts.driver)
    variables = {name: values.get(name) for name in (*reads, *COMPILER_VARIABLES, *_READ_BY_SETUPTOOLS)}
    settings = (Path(env.get("HOME", ""), ".pydistutils.cfg"), spec.plan.torch.path / "utils/cpp_extension.py")
    texts = [files.read_or_empty(path) for path in settings]
    return files.digest(context.home.salt(), hardware, variables, source.shape, texts)
