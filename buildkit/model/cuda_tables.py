"""The CUDA and GPU tables in data/. A version past the end of a table is unknown, never wrong."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache

from buildkit.base.schema import DATA, load_table
from buildkit.base.text import dotted, numbers


@dataclass(frozen=True)
class CudaRelease:
    """One CUDA release: its drivers, its newest host compilers, and its architectures."""

    driver: dict[str, str]
    newest_host: dict[str, int]
    architectures: str
    last_patch: int | None = None  # of NVIDIA's redistributable archives, where they have an nvcc

    @property
    def archs(self) -> tuple[str, ...]:
        return tuple(self.architectures.split())


@dataclass(frozen=True)
class BadPair:
    """Versions that pass every version check, and still fail together. Each range is empty for any version."""

    id: str
    problem: str
    cuda: str
    gcc: str = ""
    torch: str = ""
    glibc: str = ""
    certain: bool = False  # else some projects or systems get by


@dataclass(frozen=True)
class CudaTable:
    """The content of data/cuda.toml."""

    archives: str
    family_driver: dict[str, dict[str, str]]
    bad_pairs: tuple[BadPair, ...]
    releases: dict[str, CudaRelease]


@dataclass(frozen=True)
class GpuName:
    """A pattern for GPU names, and the compute capability of those GPUs."""

    pattern: str
    capability: str


@dataclass(frozen=True)
class GpuTable:
    """The content of data/gpus.toml."""

    names: tuple[GpuName, ...]
    families: dict[str, str]
    examples: dict[str, str]  # a well-known card of each compute capability


@cache
def cuda_table() -> CudaTable:
    return load_table(CudaTable, DATA / "cuda.toml")


@cache
def gpu_table() -> GpuTable:
    return load_table(GpuTable, DATA / "gpus.toml")


def cuda_release(version: str) -> CudaRelease | None:
    """The table's row for a CUDA version, if it has one."""
    return cuda_table().releases.get(dotted(version))


def oldest_driver(cuda: str, system: str) -> str | None:
    """The oldest driver that runs programs built with this CUDA."""
    release = cuda_release(cuda)
    drivers = cuda_table().family_driver.get(dotted(cuda, 1)) or (release.driver if release else {})
    return drivers.get(system)


def driver_runs(driver: str, cuda: str, system: str) -> bool:
    """Whether this driver runs programs built with this CUDA."""
    return numbers(driver) >= numbers(oldest_driver(cuda, system) or "0")


def capability_of(name: str) -> str | None:
    """The compute capability of a GPU, by its name."""
    key = re.sub(r"nvidia|geforce|tesla|jetson|[\s_-]", "", unicodedata.normalize("NFKC", name).lower())
    return next((gpu.capability for gpu in gpu_table().names if re.match(gpu.pattern, key)), None)
