"""The Recipe: how to get and build one project."""

import enum
from dataclasses import dataclass, field, replace
from typing import Literal

from buildkit.model.options import Mode


class Mismatch(enum.Enum):
    """How closely nvcc's version must match torch's CUDA."""

    EXACT = "exact"
    MAJOR = "major"


class Workaround(enum.Enum):
    """A trick that gets a project's setup.py past one of its own checks."""

    NVCC_BANNER = "nvcc-banner"
    PRETEND_GPU = "pretend-gpu"
    TORCH_CMAKE = "torch-cmake"  # find_package(Torch) wants a toolkit from a CUDA torch, even for C++ alone


@dataclass(frozen=True)
class Location:
    """Where a project's source is."""

    git: str | None = None
    archive: str | None = None  # `{ref}` stands for the revision
    sdist: str | None = None
    path: str | None = None  # relative to the recipe file
    ref: str | None = None
    sha256: str | None = None  # of the sdist or archive at `ref`
    submodules: tuple[str, ...] = ()
    subdirectory: str | None = None  # of the project, where that is not at the top


@dataclass(frozen=True)
class Limit:
    """The torch and Python versions that a revision is too new for."""

    reason: str
    torch: str = ""
    python: str = ""
    mark: str | None = None  # where only some sources near the revision have the limit


@dataclass(frozen=True)
class FeatureChange:
    """What is different about a feature in one revision. None means nothing."""

    modules: tuple[str, ...] | None = None
    companions: tuple[str, ...] | None = None
    torch: str | None = None
    min_cuda: str | None = None
    min_cudnn: str | None = None


@dataclass(frozen=True)
class Revision:
    """A pinned revision, and the torch and Python versions that it suits."""

    ref: str
    label: str = ""
    torch: str = ""
    python: str = ""
    tried: tuple[str, ...] = ()  # torch releases
    requires: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()  # what came with it: PATH, or PATH: TEXT
    limits: tuple[Limit, ...] = ()
    features: dict[str, FeatureChange] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.label or self.ref


@dataclass(frozen=True)
class Build:
    """The flags and variables of one mode, and the modules that it must give."""

    flags: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    loses: str = ""
    kernels: bool = True  # whether a full build must hold GPU code


@dataclass(frozen=True)
class Feature:
    """An optional part of a project."""

    summary: str = ""
    needs: Mode = Mode.FULL
    flags: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    modules: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    submodules: tuple[str, ...] = ()
    revisions: tuple[str, ...] = ()  # the labels of those that have it; empty when all do
    companions: tuple[str, ...] = ()  # the features that it cannot work without
    torch: str = ""
    min_cuda: str | None = None
    min_cudnn: str | None = None
    min_arch: str | None = None
    headers: tuple[str, ...] = ()
    systems: tuple[Literal["linux", "win32", "darwin"], ...] = ()  # as sys.platform; empty when it works on all
    only_archs: tuple[str, ...] = ()  # where it has kernels for these compute capabilities alone


@dataclass(frozen=True)
class Patch:
    """A replacement of text in one source file, for some torch and Python versions."""

    file: str
    find: str
    replace: str
    reason: str
    torch: str = ""
    python: str = ""


@dataclass(frozen=True)
class Impostor:
    """An unrelated package of the same name, known by something that it requires."""

    requires: str
    cause: str  # an id of `buildkit explain`


@dataclass(frozen=True)
class Recipe:
    """How to get and build one project."""

    schema: int
    name: str
    source: Location
    modes: dict[Mode, Build]
    summary: str = ""
    distribution: str | None = None  # what pip calls it, where that is not `name`
    imports: tuple[str, ...] = ()
    fallback: Mode | None = None
    mismatch: Mismatch = Mismatch.MAJOR
    min_cuda: str | None = None
    min_arch: str | None = None
    after: tuple[str, ...] = ()  # only orders
    needs: tuple[str, ...] = ()  # orders, and must be installed
    requires: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()  # of the toolkit's, beyond those that torch needs
    clear_env: tuple[str, ...] = ()
    workarounds: tuple[Workaround, ...] = ()
    keep_architectures: tuple[str, ...] = ()
    unit_memory_gb: float = 3.0
    revisions: tuple[Revision, ...] = ()
    features: dict[str, Feature] = field(default_factory=dict)
    patches: tuple[Patch, ...] = ()
    impostor: Impostor | None = None
    variables: tuple[str, ...] = ()  # the user's, whose values may be stored
    prebuilt: str | None = None  # the pattern of the address of its maintainers' wheels
    unit_seconds: float | None = None  # what a CUDA unit takes for one architecture, until it has been measured
    tried: tuple[str, ...] = ()  # the torch releases on which it builds in full, where it has no revisions

    def at(self, source: Location) -> "Recipe":
        """The recipe for one fixed source. Its revisions stay only where marks can tell which of them that is."""
        stay = not source.sdist and any(each.marks for each in self.revisions)
        return replace(self, source=source, revisions=self.revisions if stay else ())

    @property
    def best_mode(self) -> Mode:
        return next(mode for mode in Mode if mode in self.modes)
