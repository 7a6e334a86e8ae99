"""torch's releases, and the names and addresses of their wheels."""

from dataclasses import dataclass
from functools import cache
from urllib.parse import quote

from packaging.specifiers import SpecifierSet

from buildkit.base.schema import DATA, load_table
from buildkit.base.text import numbers


@dataclass(frozen=True)
class Release:
    """One torch release: its Pythons, its variants and its companions' versions."""

    torch: str
    pythons: str
    variants: str
    torchvision: str = ""
    torchaudio: str = ""
    torchtext: str = ""
    default: str = ""
    day: str = ""

    @property
    def version(self) -> tuple[int, ...]:
        return numbers(self.torch)

    def fitting(self, companion: str) -> list[str]:
        """The versions of a package that go with this release, the best first."""
        return str(getattr(self, companion)).split()

    def variants_on(self, system: str) -> list[str]:
        prefixes = {"linux": ("",), "win32": ("cpu", "cu"), "darwin": ("cpu",)}[system]
        absent = {"cu102"} if system == "win32" and self.version >= (1, 11) else set()
        return [variant for variant in self.variants.split() if variant.startswith(prefixes) and variant not in absent]

    def pythons_on(self, system: str) -> list[str]:
        absent = {"2.7"} if system == "win32" else set()
        absent |= {"3.15"} if system != "linux" and self.version < (2, 14) else set()
        return [python for python in self.pythons.split() if python not in absent]


@dataclass(frozen=True)
class Kernels:
    """The architectures that torch's wheels have kernels for, in a range of CUDA and torch versions."""

    cuda: str
    torch: str
    archs: str
    machine: str = "x86_64"


@dataclass(frozen=True)
class Jetson:
    """A family of NVIDIA's ARM boards."""

    name: str
    jetpack: str
    pytorch_since: str | None = None  # the first CUDA for which PyTorch's own aarch64 wheels run on it
    oldest_cuda: str | None = None  # where every JetPack for it has that much


@dataclass(frozen=True)
class TorchTable:
    """The content of data/torch.toml."""

    index: str
    kernels: tuple[Kernels, ...]
    releases: tuple[Release, ...]
    pythons: dict[str, str]  # the day on which each came out
    jetsons: dict[str, Jetson]  # by compute capability


@dataclass(frozen=True)
class WheelFile:
    """A wheel's file name and address."""

    name: str
    url: str | None  # None when it is on the Python package index


@cache
def table() -> TorchTable:
    """The table of torch's releases, read once."""
    return load_table(TorchTable, DATA / "torch.toml")


def release_of(version: str) -> Release | None:
    """The table's row for a torch version, if it has one."""
    return next((each for each in table().releases if each.version == numbers(version)[:3]), None)


def like_the_newest(version: str) -> Release:
    """What may be taken for granted of a release past the table's end: its usual builds, for the same Pythons."""
    newest = table().releases[-1]
    torch = ".".join(map(str, (*numbers(version), 0, 0)[:3]))
    return Release(torch, newest.pythons, f"cpu {newest.default}", default=newest.default, day=newest.day)


def cuda_of(variant: str) -> str | None:
    """The CUDA version of a variant: cu121 gives 12.1."""
    return f"{variant[2:-1]}.{variant[-1]}" if variant.startswith("cu") and variant[2:].isdecimal() else None


def kernels_of(release: Release, cuda: str, machine: str) -> list[str]:
    """The architectures, such as sm_80, that a release's build for this CUDA has kernels for."""
    own = (row for row in table().kernels if (row.machine == "aarch64") == (machine == "aarch64"))
    for_cuda = (row for row in own if cuda in SpecifierSet(row.cuda))
    row = next(row for row in for_cuda if release.torch in SpecifierSet(row.torch))
    return [f"sm_{arch}" for arch in row.archs.split()]


def wheel_index(variant: str, mirror: str | None) -> str:
    """The address of PyTorch's index for a variant, or of a mirror's."""
    return f"{(mirror or table().index).rstrip('/')}/{variant}"


def local_label(package: str, release: Release, variant: str) -> str:
    """The label after a wheel's version, such as +cu121.

    Labels began with torch 1.2, the default build had none until 1.8.1, and torchaudio none until 0.10.
    """
    if release.version < (1, 2) or (package == "torchaudio" and release.version < (1, 10)):
        return ""
    return "" if variant == release.default and release.version < (1, 8, 1) else f"+{variant}"


def wheel_files(
    package: str, release: Release, variant: str, python: str, system: str, mirror: str | None
) -> list[WheelFile]:
    """A package's wheels for x86-64. Python 2.7 on Linux comes in two builds, and so has two files."""
    version = release.fitting(package)[0]
    if package == "torchvision" and release.version < (1, 1):
        return [WheelFile(f"torchvision-{version}-py2.py3-none-any.whl", None)]
    tag = f"cp{python.replace('.', '')}"
    abis = [f"{tag}m", f"{tag}mu"] if python == "2.7" else [f"{tag}m" if numbers(python) < (3, 8) else tag]
    # These are built on torch's stable interface, and one file serves every Python.
    stable = package != "torch" and numbers(version) >= {"torchvision": (0, 29, 2), "torchaudio": (2, 11, 1)}[package]
    label = local_label(package, release, variant)
    on_package_index = package == "torchaudio" and not label
    platform = "win_amd64" if system == "win32" else _linux_platform(package, release, variant)
    tag_pairs = ["py3-none"] if stable else [f"{tag}-{abi}" for abi in abis]
    names = [f"{package}-{version}{label}-{tags}-{platform}.whl" for tags in tag_pairs]
    index = wheel_index(variant, mirror)
    return [WheelFile(name, None if on_package_index else f"{index}/{quote(name)}") for name in names]


def _linux_platform(package: str, release: Release, variant: str) -> str:
    if release.version[:2] == (1, 2) or (package == "torchaudio" and release.version < (1, 10)):
        return "manylinux1_x86_64"
    early = package == "torch" and release.version[:2] == (2, 6) and variant.startswith(("cu126", "rocm"))
    return "manylinux_2_28_x86_64" if early or release.version >= (2, 7) else "linux_x86_64"
