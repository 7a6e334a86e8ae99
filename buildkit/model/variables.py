"""Which variables' values may be stored. Any other may be a password, whatever its name, so only its name is kept."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from buildkit.model.recipe import Recipe

WHOLE_ENVIRONMENT = "@environment"  # among the variables that a project reads, when it lists or copies them all
# Read by the compilers, setuptools or torch rather than by the project.
COMPILER_VARIABLES = ["CFLAGS", "CPPFLAGS", "CXXFLAGS", "LDFLAGS", "LDSHARED", "LDCXXSHARED", "CPATH", "C_INCLUDE_PATH"]
COMPILER_VARIABLES += ["CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CUDNN_HOME"]
COMPILER_VARIABLES += ["CUDNN_PATH", "DIST_EXTRA_CONFIG", "SOURCE_DATE_EPOCH", "CL", "_CL_", "LINK", "LD_RUN_PATH"]
COMPILER_VARIABLES += ["GCC_EXEC_PREFIX", "COMPILER_PATH", "CUDAFE_FLAGS", "PTXAS_FLAGS", "INCLUDES", "SYSTEM_INCLUDES"]
COMPILER_VARIABLES += ["CCC_OVERRIDE_OPTIONS", "MACOSX_DEPLOYMENT_TARGET", "ARCHFLAGS", "SDKROOT"]
# With one of these, a build is not what the project's maintainers have built.
BUILD_CHANGING = [name for name in COMPILER_VARIABLES if name.endswith("FLAGS") or name in ("CL", "_CL_", "LINK")]
BUILD_CHANGING += ["NVCC_FLAGS", "CUDAFLAGS", "WITH_SYMBOLS", "LINE_INFO", "DIST_EXTRA_CONFIG"]
BUILD_CHANGING += ["LDSHARED", "LDCXXSHARED", "CCC_OVERRIDE_OPTIONS"]
# buildkit sets these itself, or they usually say only where and how fast. They are in no key.
INCIDENTAL = {"PATH", "HOME", "PWD", "OLDPWD", "TMPDIR", "TEMP", "TMP", "USER", "TERM", "SHLVL", "_", "MAX_JOBS"}
INCIDENTAL |= {"NVCC_THREADS", "PYTHONPATH", "VIRTUAL_ENV", "CUDA_HOME", "CUDA_PATH", "CC", "CXX", "CONDA_PREFIX"}
INCIDENTAL |= {"BUILDKIT_HOME", "BUILDKIT_SHARED_CACHE", "@target", WHOLE_ENVIRONMENT}
OF_THE_MACHINE = ("CUDA_VISIBLE_DEVICES", "TORCH_CUDA_ARCH_LIST")  # a build on another machine may rightly have others
# The switches that many setup.py files share.
_SWITCHES = {"FORCE_CUDA", "FORCE_CPU", "FORCE_ONLY_CUDA", "FORCE_ONLY_CPU", "WITH_CUDA", "USE_CUDA", "NO_CUDA"}
_SWITCHES |= {"DEBUG", "WITH_SYMBOLS", "LINE_INFO", "BUILD_TYPE", "BUILD_VERSION", "BUILD_DOCS", "USE_NINJA"}
_SWITCHES |= {"NVCC_FLAGS", "CUDAFLAGS", "CMAKE_ARGS", "CMAKE_BUILD_TYPE", "CUDA_VISIBLE_DEVICES", "CUB_HOME"}
_SWITCHES |= {"TORCH_CUDA_ARCH_LIST", "TCNN_CUDA_ARCHITECTURES", "PYTORCH_ROCM_ARCH", "ROCM_HOME", "ROCM_PATH", "@cpu"}

_NAMING = re.compile(
    r"CONDA_(DEFAULT_ENV|PROMPT_MODIFIER|TOOLCHAIN_\w+)|VIRTUAL_ENV_PROMPT|PYENV_VERSION|HOST|BUILD|(build|host)_alias"
    r"|LANG|LANGUAGE|LC_\w+|LOGNAME|HOSTNAME|SLURM_JOB_(NAME|USER|PARTITION)|\w+_VERSION|(OS|MACH|HOST)TYPE|EDITOR"
)


def is_public(name: str, recipe: Recipe | None) -> bool:
    """Whether it is a well-known build variable, or one that the recipe names."""
    if name in _SWITCHES or name in COMPILER_VARIABLES or name in INCIDENTAL:
        return True
    if not recipe:
        return False
    tables = [build.env for build in recipe.modes.values()] + [part.env for part in recipe.features.values()]
    return any(name in table for table in tables) or any(fnmatchcase(name, each) for each in recipe.variables)


def private(env: Mapping[str, str], recipe: Recipe) -> dict[str, str]:
    """The variables whose values are never stored."""
    return {name: value for name, value in env.items() if not is_public(name, recipe)}


def kept_from_logs(env: Mapping[str, str], recipe: Recipe) -> dict[str, str]:
    """The private variables, less those that only name things: masking those would hide what an error is about."""
    names = {re.sub(r"[-.]", "_", name).lower() for name in (recipe.name, *recipe.imports)}
    found = private(env, recipe).items()
    return {
        name: value
        for name, value in found
        if not _NAMING.fullmatch(name) and value.lower().replace("-", "_") not in names
    }
