"""The variables by which CMake, however a project starts it, finds the plan's torch, toolkit and compiler."""

import os
import re
import shlex
from pathlib import Path

from buildkit.base import files
from buildkit.base.process import Environment
from buildkit.compile import backend
from buildkit.compile.toolchain.assemble import Toolchain
from buildkit.model.spec import BuildSpec

LAUNCHER, ADDRESS = "bin/launcher", "channel"  # in the scratch folder. The second holds the compile service's address


def variables(spec: BuildSpec, toolchain: Toolchain, user: Environment) -> dict[str, str]:
    """For any program that may start CMake."""
    plan = spec.plan
    prefixes = [str(plan.torch.path / "share/cmake"), user.get("CMAKE_PREFIX_PATH")]
    env = {"CMAKE_PREFIX_PATH": os.pathsep.join(filter(None, prefixes)), "CMAKE_BUILD_PARALLEL_LEVEL": str(plan.jobs)}
    env["Torch_DIR"] = str(plan.torch.path / "share/cmake/Torch")
    env["CMAKE_POLICY_VERSION_MINIMUM"] = "3.5"  # CMake 4 refuses a project that names an older minimum
    if toolchain.libstdcxx_dir:
        env["LDFLAGS"] = f"-L{toolchain.libstdcxx_dir} {user.get('LDFLAGS', '')}".strip()
    if toolchain.cuda and plan.compiler:
        nvcc = toolchain.cuda / "bin" / ("nvcc.exe" if spec.facts.python.system == "win32" else "nvcc")
        env |= {"CUDACXX": str(nvcc), "CUDAToolkit_ROOT": str(toolchain.cuda), "CUDA_BIN_PATH": str(toolchain.cuda)}
        env |= {"CUDAARCHS": ";".join(map(_architecture, plan.archs)), "TORCH_CUDA_ARCH_LIST": ";".join(plan.archs)}
        env |= {"CUDAHOSTCXX": toolchain.cxx} if toolchain.cxx else {}
        if plan.toolkit and plan.toolkit.missing_headers:  # CMake asks nvcc for its folder, and so passes the view by
            searched = [user.get("CPLUS_INCLUDE_PATH"), str(toolchain.cuda / "include")]
            env["CPLUS_INCLUDE_PATH"] = os.pathsep.join(filter(None, searched))
    return env


def _architecture(arch: str) -> str:
    return re.sub(r"\.|\+PTX", "", arch) + ("" if arch.endswith("+PTX") else "-real")


def build_variables(spec: BuildSpec, toolchain: Toolchain, scratch: Path) -> dict[str, str]:
    """What a build adds: folders with the same names each time, and a launcher that shows buildkit each compile."""
    env = {"SKBUILD_BUILD_DIR": str(scratch / "tmp/cmake")}
    env |= dict.fromkeys(["CUDA_HOME", "CUDA_PATH"], str(toolchain.cuda)) if toolchain.cuda else {}  # for any rpath
    if spec.facts.python.system == "win32":
        return env
    launcher, script = scratch / LAUNCHER, Path(backend.__file__).with_name("launch.py")
    words = [spec.facts.python.executable, "-I", "-S", script, "launcher", scratch / ADDRESS]
    files.write(launcher, f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    launcher.chmod(0o755)
    return env | {f"CMAKE_{language}_COMPILER_LAUNCHER": str(launcher) for language in ("C", "CXX", "CUDA")}
