"""GPU -> driver -> torch: whether torch can use the GPU, and if not, why."""

import io
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from buildkit.base import process
from buildkit.base.process import Environment
from buildkit.base.text import dotted, numbers
from buildkit.model.cuda_tables import driver_runs, oldest_driver
from buildkit.model.facts import Facts, Torch
from buildkit.model.finding import Finding, error, from_notice, ok, warning
from buildkit.plan import rules
from buildkit.plan.archs import runs_on
from buildkit.report.explain.causes import explain_log
from buildkit.target.hardware import pci_gpu_makers

_ADVISE = "For the torch that fits:  buildkit advise"
_ON_CPU = "torch.cuda.is_available() is False, so code that checks it runs on the CPU"


def check_hardware(facts: Facts, env: Environment) -> Iterator[Finding]:
    """List the GPUs, and check the driver."""
    for gpu in dict.fromkeys(facts.gpus):
        count = sum((each.name, each.visible) == (gpu.name, gpu.visible) for each in facts.gpus)
        hidden = "" if gpu.visible else ", hidden by CUDA_VISIBLE_DEVICES"
        yield ok("gpu", f"{count} x {gpu.name}, compute capability {gpu.capability or 'unknown'}{hidden}.")
    if facts.driver_error and (facts.driver or "nvidia" in pci_gpu_makers(env)):
        fix = "After a driver update, reboot. Otherwise ask an administrator to reinstall the driver."
        yield error("driver-unavailable", f"nvidia-smi fails: {facts.driver_error}", fix)
    elif facts.driver:
        yield ok("driver", f"NVIDIA driver {facts.driver}.")
    elif "nvidia" in pci_gpu_makers(env):
        fix = "Install the driver. In a container, start it with --gpus all."
        yield error("driver-unavailable", "This machine has an NVIDIA card, but no driver is loaded.", fix)


def check_torch(facts: Facts, env: Environment) -> Iterator[Finding]:
    """Check that torch imports, and that it can use the GPUs."""
    if missing := rules.torch_objection(facts):
        causes = explain_log(io.BytesIO((facts.torch_error or "").encode()), lambda: facts).causes
        yield from_notice(missing, "error", "" if not facts.torch_error else f"Reinstall it. {_ADVISE}")
        yield from (error(cause.id, cause.message, cause.fix) for cause in causes[:1])
        return
    torch = facts.torch
    assert torch
    kind = f"HIP {torch.hip}" if torch.hip else f"CUDA {torch.cuda}" if torch.cuda else "a CPU build"
    yield ok("torch", f"torch {torch.version}, {kind}.")
    if torch.hip:
        yield from _check_rocm(facts, torch, env)
    elif not torch.cuda:
        message = f"This torch is a CPU build: {_ON_CPU}."
        if facts.gpus or facts.driver or "nvidia" in pci_gpu_makers(env):
            yield error("cpu-only-torch", f"{message} It cannot use this machine's GPU.", _ADVISE)
        else:
            yield warning("cpu-only-torch", message, "With no GPU, that is as it should be.")
    else:
        yield from _check_cuda_starts(facts, torch, torch.cuda, env)
        for gpu in dict.fromkeys(each for each in facts.gpus if each.visible):
            if gpu.capability and torch.kernels and not runs_on(torch.kernels, gpu.capability, torch.cuda):
                too_old = numbers(gpu.capability)[0] * 10 < min(int(re.sub(r"\D", "", name)) for name in torch.kernels)
                kernels = " ".join(torch.kernels)
                message = f"This torch has no kernels for the {gpu.name} ({gpu.capability}), only {kernels}."
                yield error("built-for-other-gpu" if too_old else "torch-too-old-for-gpu", message, _ADVISE)


def _check_cuda_starts(facts: Facts, torch: Torch, cuda: str, env: Environment) -> Iterator[Finding]:
    system, setting = facts.python.system, env.get("CUDA_VISIBLE_DEVICES")
    if torch.cuda_available:
        yield ok("cuda-available", "torch.cuda.is_available() is True.")
    elif facts.driver and not driver_runs(facts.driver, cuda, system):
        needed = oldest_driver(cuda, system)
        message = f"Driver {facts.driver} is too old for CUDA {dotted(cuda)}, which needs {needed}: {_ON_CPU}."
        yield error("driver-too-old", message, f"Update the driver, or keep it. {_ADVISE}")
    elif facts.gpus and not any(gpu.visible for gpu in facts.gpus):
        message = f"CUDA_VISIBLE_DEVICES is '{setting}', which names no GPU: {_ON_CPU}."
        yield error("gpu-hidden", message, "Unset it, or set it to 0.")
    elif facts.driver and not facts.driver_error:
        why = torch.cuda_warning or "it gives no reason"
        fix = "Check /dev/nvidia*, CUDA_VISIBLE_DEVICES, and that this job was given a GPU."
        yield warning("cuda-unavailable", f"There is a driver, but torch cannot start CUDA ({why}): {_ON_CPU}.", fix)
    elif pci_gpu_makers(env) == {"amd"}:
        yield error("amd-gpu-cuda-torch", f"The GPU is AMD's, and this torch is for NVIDIA's: {_ON_CPU}.", _ADVISE)
    elif "nvidia" not in pci_gpu_makers(env) and not facts.driver:
        to_run = "To run on one, ask for a GPU node, or start the container with --gpus all."
        fix = f"Building needs no GPU: give --arch. {to_run}"
        yield warning("driver-unavailable", f"There is no NVIDIA GPU or driver here: {_ON_CPU}.", fix)


def _check_rocm(facts: Facts, torch: Torch, env: Environment) -> Iterator[Finding]:
    if facts.gpus and "amd" not in pci_gpu_makers(env):
        yield error("rocm-torch", f"This torch is for AMD GPUs, and this machine has an {facts.gpus[0].name}.", _ADVISE)
    else:
        sees = "a GPU" if torch.cuda_available else "no GPU: check /dev/kfd, and that you are in the render group"
        message = f"This is a ROCm build, so CUDA extensions fall back. It sees {sees}."
        yield warning("rocm-torch", message, "For kernels, use a project's ROCm port.")
    homes = [env.get("ROCM_HOME"), env.get("ROCM_PATH")]
    places = [*(str(Path(home, "bin")) for home in homes if home), *os.get_exec_path(env), "/opt/rocm/bin"]
    hipcc = shutil.which("hipcc", path=os.pathsep.join(places))
    banner = process.run([hipcc, "--version"], env=env, timeout=30).output if hipcc else ""
    found = re.search(r"HIP version: *(\d+\.\d+)", banner)
    if not found:
        message = "There is no hipcc, so ROCm ports cannot be compiled."
        yield warning("hipcc-not-found", message, "Install ROCm, and set ROCM_HOME.")
    elif found[1] != dotted(torch.hip or ""):
        message = f"hipcc is HIP {found[1]}, and torch was built with {dotted(torch.hip or '')}."
        yield warning("hip-mismatch", message, "Use one ROCm release for both.")
    else:
        yield ok("hipcc", f"hipcc is HIP {found[1]}, as torch is.")
