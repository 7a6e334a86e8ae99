"""`doctor --gpu-test`: compile a kernel with the toolchain that a build would use, and run it."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import replace

from buildkit.base import process, secrets
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError
from buildkit.base.events import Journal
from buildkit.base.schema import DATA
from buildkit.compile.toolchain.assemble import assemble
from buildkit.model.facts import Facts
from buildkit.model.finding import Finding, error, ok
from buildkit.model.options import Mode, Options
from buildkit.model.recipe import Build, Location, Recipe
from buildkit.model.stored.recipe import RECIPE
from buildkit.plan.planner import decide

_RECIPE = Recipe(RECIPE.version, "The test kernel", Location(), {Mode.FULL: Build()})


def run_gpu_test(facts: Facts, context: Context) -> Iterator[Finding]:
    """Compile and run the test kernel. The last finding ends in PASS or FAIL."""
    if not any(gpu.visible for gpu in facts.gpus) and not (facts.torch and facts.torch.cuda_available):
        yield error("gpu-test", "No GPU is visible. FAIL", "Run this on a machine with a GPU.")
        return
    try:
        plan = decide("NAME", _RECIPE, facts, Options(mode=Mode.FULL, install=False))
    except BuildkitError as refused:
        yield error("gpu-test", f"{refused.message} FAIL", refused.fix)
        return
    with context.home.scratch() as scratch:
        toolchain = assemble(plan, facts, scratch, replace(context, journal=Journal()))
        env = secrets.without_secrets(context.env) | toolchain.env
        shutil.copy(DATA / "gpu_test.cu", scratch)
        numbers = [arch.replace(".", "").removesuffix("+PTX") for arch in plan.archs]
        flags = [f"-gencode=arch=compute_{each},code=[sm_{each},compute_{each}]" for each in numbers]
        flags += ["-ccbin", toolchain.cc[0], f"-L{env['CUDA_HOME']}/lib64"] if toolchain.cc else []
        nvcc = os.path.join(env["CUDA_HOME"], "bin", "nvcc")
        libraries = ["-lstdc++"] if toolchain.cc else []
        result = process.run([nvcc, *flags, "gpu_test.cu", "-o", "gpu_test.exe", *libraries], env=env, cwd=scratch)
        result = process.run([scratch / "gpu_test.exe"], env=context.env, timeout=300) if result.ok else result
    for line in result.output.splitlines():
        if line.startswith("DEVICE"):
            yield ok("gpu-test-device", "Device" + line.removeprefix("DEVICE"))
    if result.ok and result.last() == "PASS":
        yield ok("gpu-test", "The kernel's result is the CPU's. PASS")
    else:
        why = result.last().removeprefix("FAIL ") or "It hung"
        yield error("gpu-test", f"{why}. FAIL", "The findings above may say why.")
