"""What probing finds. Plain, frozen, and stored in every record."""

from dataclasses import dataclass, field
from pathlib import Path

from buildkit.base.text import dotted, numbers


@dataclass(frozen=True)
class Python:
    """The target interpreter."""

    executable: Path
    version: str
    abi: str
    system: str  # as sys.platform
    machine: str
    prefix: Path
    scheme: dict[str, Path]
    include: Path
    implementation: str = "CPython"
    platform: str = ""
    glibc: str | None = None
    search_path: tuple[Path, ...] = ()
    externally_managed: bool = False
    cflags: str = ""
    has_headers: bool = True
    writable: bool = True
    manager: str = "pip"  # or uv, or conda

    @property
    def site(self) -> Path:
        """The site-packages folder for compiled modules."""
        return self.scheme["platlib"]

    @property
    def tag(self) -> str:
        """As in a wheel's name: cp311."""
        return f"cp{dotted(self.version).replace('.', '')}"

    @property
    def platform_tag(self) -> str:
        """As in a wheel's name: linux_x86_64."""
        return self.platform.replace("-", "_").replace(".", "_")

    def markers(self) -> dict[str, str]:
        """The values that requirement markers see in this Python."""
        return {
            "python_version": dotted(self.version),
            "python_full_version": self.version,
            "implementation_version": self.version,
            "implementation_name": self.implementation.lower(),
            "platform_python_implementation": self.implementation,
            "sys_platform": self.system,
            "platform_machine": self.machine,
            "extra": "",
        }


@dataclass(frozen=True)
class Torch:
    """The target's torch, and what it asks of a build."""

    version: str
    cuda: str | None
    path: Path
    hip: str | None = None
    git: str | None = None
    cxx11_abi: bool | None = None
    kernels: tuple[str, ...] = ()  # sm_80, compute_90
    known_archs: tuple[str, ...] = ()  # what its cpp_extension accepts; empty when that is not known
    cxx_standard: int = 11  # the oldest that its headers compile with
    default_standard: int = 11
    oldest_gcc: int | None = None  # where its headers say
    needs_pkg_resources: bool = False
    libstdcxx: Path | None = None
    glibcxx: str | None = None  # the newest symbol version in that libstdc++
    cudnn: int | None = None
    cuda_available: bool = False  # these two go stale in the cache, so only doctor reads them
    cuda_warning: str | None = None

    @property
    def release(self) -> str:
        """The version without its labels, such as 2.9.1."""
        return dotted(self.version, 3)

    @property
    def cudnn_version(self) -> str | None:
        """Its cuDNN, such as 8.9.2."""
        if not self.cudnn:
            return None
        major, rest = divmod(self.cudnn, 10000 if self.cudnn >= 90000 else 1000)
        return f"{major}.{rest // 100}.{rest % 100}"

    @property
    def variant(self) -> str:
        """The kind of build, such as cu128, rocm6.2 or cpu."""
        if self.hip:
            return f"rocm{dotted(self.hip)}"
        return f"cu{dotted(self.cuda).replace('.', '')}" if self.cuda else "cpu"


@dataclass(frozen=True)
class Toolkit:
    """A CUDA toolkit whose nvcc runs."""

    version: str
    home: Path
    nvcc: Path
    origin: str = "PATH"
    archs: tuple[str, ...] = ()
    include_dirs: tuple[Path, ...] = ()
    library_dirs: tuple[Path, ...] = ()
    newest_host: dict[str, int] = field(default_factory=dict)  # by compiler kind, from host_config.h
    missing_headers: tuple[str, ...] = ()  # of those that torch's headers include
    unfilled_headers: tuple[str, ...] = ()  # those that torch's own wheels lack too
    absent_extras: tuple[str, ...] = ()  # headers that only some projects include, and that both lack


@dataclass(frozen=True)
class CudaWheel:
    """One of the nvidia-* packages beside torch."""

    name: str
    version: str
    major: int
    folder: Path


@dataclass(frozen=True)
class Compiler:
    """A host C++ compiler, with the C compiler of the same release."""

    kind: str  # gcc, clang or msvc
    version: str  # for MSVC, as cl prints it: 19.38.33130
    cxx: Path
    cc: Path
    origin: str = "PATH"
    glibcxx: str | None = None  # the newest symbol version that it links against
    glibc: str | None = None  # of the headers that it reads
    target: str | None = None  # for MSVC: x64, x86 or arm64

    def __str__(self) -> str:
        return f"{self.kind} {self.version}"

    @property
    def fetched_roots(self) -> tuple[Path, ...]:
        """Its folder in the home, if buildkit has fetched it."""
        return (self.cxx.parent.parent,) if self.origin == "provisioned" else ()


@dataclass(frozen=True)
class FailedTrial:
    """A toolkit and a host compiler that could not compile three lines of CUDA together."""

    nvcc: Path
    cxx: Path
    error: str


@dataclass(frozen=True)
class Gpu:
    """One NVIDIA GPU."""

    name: str
    capability: str | None
    visible: bool = True


@dataclass(frozen=True)
class Machine:
    """The cores and memory that a build may use."""

    cores: int
    memory: int  # bytes that a build may use now


@dataclass(frozen=True)
class Facts:
    """All that probing found about the target and its machine."""

    python: Python
    machine: Machine
    torch: Torch | None = None
    torch_error: str | None = None  # set when torch is installed and does not import
    toolkits: tuple[Toolkit, ...] = ()  # in the order of preference
    bad_toolkits: dict[str, str] = field(default_factory=dict)  # variable or flag -> what is wrong with it
    cuda_wheels: tuple[CudaWheel, ...] = ()
    compilers: tuple[Compiler, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    driver_error: str | None = None
    arch_list: str | None = None  # TORCH_CUDA_ARCH_LIST
    max_jobs: int | None = None  # MAX_JOBS
    compiler_error: str | None = None  # set when CC or CXX does not run
    failed_trials: tuple[FailedTrial, ...] = ()


def toolkits_by_fit(toolkits: tuple[Toolkit, ...], torch: Torch) -> list[Toolkit]:
    """The toolkits, best first: torch's major, its very version, no missing headers, then the order of the search."""
    wanted = numbers(torch.cuda or "")[:2]

    def distance(toolkit: Toolkit) -> tuple[bool, bool, bool]:
        version = numbers(toolkit.version)[:2]
        same_major = version[:1] == wanted[:1]
        return not same_major, version != wanted, same_major and bool(toolkit.unfilled_headers)

    return sorted(toolkits, key=distance)
