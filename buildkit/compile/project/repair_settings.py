"""What the repairs in backend/ are told of a plan."""

from typing import Any

from buildkit.base.text import dotted, numbers
from buildkit.compile.toolchain.assemble import Toolchain
from buildkit.model.options import Mode
from buildkit.model.plan import ArchOrigin
from buildkit.model.recipe import Workaround
from buildkit.model.spec import BuildSpec


def repair_settings(spec: BuildSpec, toolchain: Toolchain) -> dict[str, Any]:
    """For a build and for a running program alike."""
    plan, recipe = spec.plan, spec.recipe
    unseen = plan.mode is Mode.FULL and not any(gpu.visible for gpu in spec.facts.gpus)
    return {
        "claim_cuda": dotted(plan.toolkit.version) if plan.minor_mismatch and plan.toolkit else None,
        "pretend_gpu": unseen and Workaround.PRETEND_GPU in recipe.workarounds,
        "standard": plan.torch.cxx_standard,
        "archs": plan.archs,
        "asked": plan.arch_origin != ArchOrigin.NOBODY,
        "explicit": numbers(plan.torch.version) < (1, 7),  # which may pass on neither the architectures nor CC
        "cc": toolchain.cc,
        "cc_variable": toolchain.cc and toolchain.env["CC"],
        "accepted": plan.toolkit.archs if plan.toolkit else (),
        "keep_architectures": recipe.keep_architectures,
        "libstdcxx_dir": toolchain.libstdcxx_dir and str(toolchain.libstdcxx_dir),
    }
