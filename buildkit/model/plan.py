"""The Plan: what will be built and how, with the reasons."""

import enum
from dataclasses import dataclass, field

from buildkit.base.errors import Notice
from buildkit.model.facts import Compiler, Toolkit, Torch
from buildkit.model.options import Mode


class ArchOrigin(str, enum.Enum):
    """Who chose the architectures."""

    FLAG = "--arch"
    VARIABLE = "TORCH_CUDA_ARCH_LIST"
    GPUS = "the visible GPUs"
    NOBODY = "torch and nvcc"


@dataclass(frozen=True)
class Provision:
    """What has to be fetched before the plan can run."""

    cuda: str | None = None
    gcc: tuple[int, ...] = ()  # the oldest and the newest major version that would do
    python: str | None = None  # a version, for the headers and the import library that an embedded Python lacks


@dataclass(frozen=True)
class Plan:
    """What will be built, with which tools, and why."""

    name: str
    mode: Mode
    torch: Torch
    fallback: bool = False
    reasons: tuple[Notice, ...] = ()
    loses: str = ""
    warnings: tuple[Notice, ...] = ()
    ref: str | None = None
    ref_reason: str = ""
    toolkit: Toolkit | None = None
    compiler: Compiler | None = None
    provision: Provision | None = None
    minor_mismatch: bool = False  # let through by --allow-minor-mismatch
    archs: tuple[str, ...] = ()
    arch_origin: str = ""  # the value of an ArchOrigin
    jobs: int = 1
    accel: bool = False
    features: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    submodules: tuple[str, ...] = ()
    revision: str | None = None  # the label of the one that is built, or that the source is nearest to
    left_out: dict[str, str] = field(default_factory=dict)  # by `--feature all`: each feature, and why
    prebuilt: str | None = None  # the address of the maintainers' wheel, or of their page, where nothing is compiled
