"""What one `setup` is asked for, and the machine that it is for."""

import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import InputError, Refusal
from buildkit.base.text import dotted
from buildkit.model.facts import Facts
from buildkit.model.options import Options
from buildkit.model.stack import Environment, Host
from buildkit.plan.archs import is_jetson, parse_archs
from buildkit.report.advise.choose_torch import TorchRequest
from buildkit.target.survey import survey

SYSTEM = sys.platform if sys.platform in ("win32", "darwin") else "linux"


@dataclass(frozen=True)
class SetupRequest:
    """The targets, the place, and what the user has said of the machine and the stack."""

    targets: tuple[str, ...]
    options: Options
    said: TorchRequest
    folder: Path = Path(".venv")
    pins: tuple[str, ...] = ()  # exact dependencies, as a replay has
    set_aside: dict[str, str] = field(default_factory=dict)  # likewise

    @property
    def environment(self) -> Path:
        return Path(os.path.abspath(self.folder.expanduser()))


def this_machine(request: SetupRequest, context: Context) -> Facts:
    """The GPUs, toolkits and system here, as buildkit's own Python sees them."""
    return survey(sys.executable, context, request.options.cuda_home, with_torch=False)


def archs_of(request: SetupRequest, facts: Facts, earlier: Environment | None) -> tuple[str, ...]:
    """What to compile for: what is named, or else the visible GPUs, or else what the environment was made for."""
    said, arch = request.said, request.options.arch
    if said.cpu and (said.gpus or arch):
        raise InputError("bad-arguments", "--cpu means no GPU, and one is named too.", "Leave one of them out.")
    if said.rocm is not None:
        raise Refusal("rocm-torch", "`setup` is for NVIDIA's GPUs and the CPU.", "For an AMD GPU:  buildkit advise")
    if said.cpu:
        return ()
    named = parse_archs(arch) if arch and arch.lower() not in ("native", "auto") else ()
    named += (
        tuple(each for each in parse_archs(";".join(said.gpus)) if each.base not in {one.base for one in named})
        if said.gpus
        else ()
    )
    visible = sorted({gpu.capability for gpu in facts.gpus if gpu.visible and gpu.capability})
    if archs := tuple(map(str, named)) or tuple(visible):
        return archs
    if earlier:
        return earlier.archs
    message = "No GPU is visible here, so buildkit cannot tell which torch the code will need."
    fix = (
        "Name the machine that will run it, with --gpu 'RTX 4090' (and --driver 535) or --arch 8.9. For no GPU: --cpu."
    )
    raise Refusal("no-gpu-at-build", " ".join(filter(None, [message, facts.driver_error])), fix)


def host_of(request: SetupRequest, facts: Facts, archs: tuple[str, ...]) -> Host:
    """This machine's driver counts only together with its GPUs."""
    said = request.said
    gpus = tuple(dict.fromkeys(each.base for each in parse_archs(";".join(archs)))) if archs else ()
    if jetson := next(filter(is_jetson, gpus), None):
        message = "A Jetson takes its torch and CUDA from JetPack, so `setup` cannot choose them."
        raise Refusal("jetson-needs-nvidia-torch", message, f"See:  buildkit advise --gpu {jetson}")
    is_here = not said.gpus and any(gpu.visible and gpu.capability in gpus for gpu in facts.gpus)
    host = Host(said.system, gpus, said.driver or (facts.driver if is_here else None), machine=said.machine)
    if said.system == facts.python.system:
        toolkits = tuple(dotted(each.version) for each in facts.toolkits)
        host = replace(host, toolkits=toolkits, own_python=dotted(facts.python.version))
    variant = f"cu{dotted(said.cuda).replace('.', '')}" if said.cuda else None
    return replace(host, torch=said.torch, variant=variant, python=said.python)
