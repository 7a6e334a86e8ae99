"""Compiling three lines of CUDA with a toolkit and a host compiler, since no table of bad pairs is complete."""

import os
import re
from contextlib import suppress
from dataclasses import replace

from buildkit.base import files, process, secrets
from buildkit.base.context import Context
from buildkit.base.errors import Refusal
from buildkit.base.events import Journal
from buildkit.compile.project.environment import OTHER_TOOLS
from buildkit.compile.toolchain.assemble import assemble
from buildkit.model.facts import Compiler, Facts, FailedTrial, Toolkit
from buildkit.model.options import Mode
from buildkit.model.plan import Plan

_SOURCE = """#include <functional>
__global__ void twice(float* x) { *x *= 2; }
std::function<void(float*)> launch = [](float* x) { twice<<<1, 1>>>(x); };
"""
_DIAGNOSTIC = re.compile(r"^.*(\berror\b|\bfatal\b).*", re.MULTILINE | re.IGNORECASE)
_NOT_THE_PAIRS_FAULT = re.compile(r"No space left|quota exceeded|[Kk]illed|signal 9|out of memory")


def failed_trial(
    toolkit: Toolkit | None, compiler: Compiler | None, facts: Facts, context: Context
) -> FailedTrial | None:
    """The pair's first error. A pass is remembered; a failure is not, as the user may mend its cause anywhere."""
    if not (toolkit and compiler and facts.torch):
        return None
    stamps = [files.stamp(path.stat()) for path in (toolkit.nvcc, compiler.cxx) if path.exists()]
    tools = (toolkit.nvcc, toolkit.version, compiler.cxx, compiler.version, compiler.glibc)
    passed = context.home.cache / "facts" / f"trial-{files.digest(tools, stamps)}"
    if passed.exists():
        return None
    with suppress(OSError, Refusal):  # a trial that cannot be set up is no evidence, and must not stop `plan`
        result = _compile(Plan("", Mode.FULL, facts.torch, toolkit=toolkit, compiler=compiler), facts, context)
        if result.ok:
            files.write(passed, "")
        elif (error := _DIAGNOSTIC.search(result.output)) and not _NOT_THE_PAIRS_FAULT.search(result.output):
            return FailedTrial(toolkit.nvcc, compiler.cxx, " ".join(error[0].split())[:400])
    return None


def _compile(plan: Plan, facts: Facts, context: Context) -> process.Result:
    with context.home.scratch() as scratch:
        toolchain = assemble(plan, facts, scratch, replace(context, journal=Journal()))
        env = {name: value for name, value in secrets.without_secrets(context.env).items() if name not in OTHER_TOOLS}
        env |= toolchain.env | {"TMPDIR": str(scratch), "LC_ALL": "C"}
        (scratch / "trial.cu").write_text(_SOURCE, encoding="utf-8")
        host = ["-ccbin", toolchain.cc[0]] if toolchain.cc else ["--use-local-env"]  # or nvcc runs vcvars again
        argv = [
            os.path.join(env["CUDA_HOME"], "bin", "nvcc"),
            *host,
            f"-std=c++{plan.torch.default_standard}",
            "-c",
            "trial.cu",
        ]
        result = process.run(argv, env=env, cwd=scratch, timeout=300)
        lasting = str(plan.toolkit.home if plan.toolkit else "")
        return replace(result, output=result.output.replace(f"{scratch}/cuda/toolkit", lasting))
