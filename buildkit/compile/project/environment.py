"""The variables that a build runs with."""

from __future__ import annotations

import fnmatch
import os
import shutil
import sys
from pathlib import Path

from buildkit.base.errors import Refusal
from buildkit.base.process import Environment
from buildkit.base.text import command_line
from buildkit.compile.toolchain.assemble import Toolchain
from buildkit.model.options import Mode
from buildkit.model.recipe import Recipe
from buildkit.model.spec import BuildSpec
from buildkit.target.interpreter import target_environment

EPOCH = 315532800  # 1980, the earliest time that a zip can hold
# They would pick another compiler or toolkit than the plan's.
OTHER_TOOLS = {"PYTORCH_NVCC", "NVCC_CCBIN", "CUDAHOSTCXX", "CUDA_INC_PATH"}


def inherited(recipe: Recipe, env: Environment) -> dict[str, str]:
    """The user's variables that reach the build."""
    cleared = (*recipe.clear_env, *OTHER_TOOLS, "TORCH_CUDA_ARCH_LIST", "MAKEFLAGS")
    kept = target_environment(env).items()
    return {name: value for name, value in kept if not any(fnmatch.fnmatchcase(name, each) for each in cleared)}


def chosen(spec: BuildSpec, toolchain: Toolchain, tools: Path, scratch: Path, user: Environment) -> dict[str, str]:
    """The variables that buildkit sets, which the record lists."""
    plan, python = spec.plan, spec.facts.python
    env = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(tools), user.get("PYTHONPATH")])),
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "SETUPTOOLS_USE_DISTUTILS": "local",
        "SOURCE_DATE_EPOCH": user.get("SOURCE_DATE_EPOCH", str(EPOCH)),
        "GIT_CEILING_DIRECTORIES": str(scratch.parent),
        "TMPDIR": str(scratch / "tmp"),
        "TORCH_EXTENSIONS_DIR": str(scratch / "tmp"),
        "MAX_JOBS": str(plan.jobs),
        "TORCH_NO_COMPILER_WRAPPER": "1",  # ccache by itself sees only one of nvcc's passes
    }
    if plan.mode is Mode.FULL:
        env["TORCH_CUDA_ARCH_LIST"] = ";".join(plan.archs)
    env |= toolchain.env | plan.env
    first = [
        *toolchain.path,
        scratch / "bin",
        *filter(Path.exists, [tools / "cmake/data/bin"]),
        python.executable.parent,
    ]
    rest = toolchain.env.get("PATH") or user.get("PATH", os.defpath)
    return env | {"PATH": os.pathsep.join([*map(str, first), rest])}


def offer_ninja(scratch: Path) -> None:
    """In a folder of its own: the rest of buildkit's bin folder, such as its python, must stay off the PATH."""
    (scratch / "bin").mkdir()
    if not (program := shutil.which("ninja", path=ninja_folder())):
        fix = command_line([sys.executable, "-m", "pip", "install", "--force-reinstall", "ninja"])
        raise Refusal("ninja-missing", "The ninja program is missing from buildkit's own install.", fix)
    shutil.copy(program, scratch / "bin")


def ninja_folder() -> Path:
    """Where the ninja that came with buildkit is."""
    import ninja

    return Path(ninja.BIN_DIR)
