"""Fetching CUDA toolkits and host compilers into buildkit's home. An entry is there whole, or not at all."""

import re
from collections.abc import Callable
from pathlib import Path

from buildkit.base import files, process
from buildkit.base.context import Context
from buildkit.base.errors import InputError, Refusal
from buildkit.base.events import Waiting
from buildkit.base.home import MADE_BY_US, Home
from buildkit.base.text import dotted, numbers
from buildkit.model.facts import Facts
from buildkit.model.plan import Provision
from buildkit.plan import rules
from buildkit.provide.toolkits import conda, redistributable
from buildkit.provide.uv import Uv
from buildkit.target.toolkits import nvcc_version

# From CUDA 13 on nvcc is on the Python package index. The extras of this one package keep a release together.
_PIP_PARTS = ("nvcc", "crt", "nvvm", "cudart", "cccl", "profiler")
_PIP_LIBRARIES = ("cublas", "cusparse", "cusolver", "curand")
_CONDA_PARTS = ("cuda-nvcc-impl", "cuda-nvcc-tools", "cuda-cudart-dev", "cuda-cccl", "cuda-profiler-api")
_CONDA_LIBRARIES = ("libcublas-dev", "libcusparse-dev", "libcusolver-dev", "libcurand-dev")


def provision(wanted: Provision, facts: Facts, uv: Uv) -> list[Path]:
    """Fetch the toolkit, the compiler and the headers that a plan lacks. Returns their folders."""
    fetched = []
    if wanted.cuda:
        lent = any(wheel.major == numbers(wanted.cuda)[0] and "cusparse" in wheel.name for wheel in facts.cuda_wheels)
        fetched.append(install_toolkit(wanted.cuda, uv, libraries=not lent))
    if wanted.gcc:
        fetched.append(install_compiler(wanted.gcc[0], wanted.gcc[1], uv=uv))
    if wanted.python:
        fetched.append(install_python(wanted.python, uv.context))
    return fetched


def install_toolkit(version: str, uv: Uv, *, libraries: bool = False) -> Path:
    """Fetch a CUDA toolkit. `libraries` adds cuBLAS and the rest, for a torch that does not bring their headers."""
    version = _cuda_version(version)
    python, context = uv.python, uv.context
    nearest, platform = rules.fetchable_toolkit(version, python), rules.archive_platform(python)
    if nearest != version or not platform:
        limit = f"CUDA {rules.OLDEST_FETCHABLE_CUDA} and later, on Linux and Windows"
        message = f"No CUDA {version} toolkit can be fetched: there are packages for {limit}."
        other = "move to a torch built with CUDA 12, such as 2.5.1:  buildkit advise --torch 2.5.1"
        if nearest:
            other = f"fetch the nearest, which most projects accept:  buildkit toolkit install {nearest}"
        fix = f"Install {rules.manual_install(version, python.system)}.\nOr {other}"
        raise Refusal("toolkit-unavailable", message, fix)
    final = context.home.toolkits / f"cuda-{version}{'-full' if libraries else ''}"

    def fill(partial: Path) -> None:
        if context.env.get(redistributable.MIRROR) or python.system == "win32" or numbers(version) < (12,):
            redistributable.install(version, platform, partial, context, libraries=libraries)
        elif numbers(version) < (13,):
            specs = [f"cuda-version={version}", *_CONDA_PARTS, *(_CONDA_LIBRARIES if libraries else ())]
            conda.install(specs, partial, final, context)
        else:
            with files.atomic(partial.with_name(partial.name + "-wheels")) as wheels:
                requirement = (
                    f"cuda-toolkit[{','.join(_PIP_PARTS + (_PIP_LIBRARIES if libraries else ()))}]=={version}.*"
                )
                doing = f"fetch CUDA {version}"
                uv.install([requirement], "--target", wheels, doing=doing)
                (wheels / "nvidia" / f"cu{dotted(version, 1)}").rename(partial)
            files.remove(partial.with_name(partial.name + "-wheels"))
        nvcc = partial / "bin" / ("nvcc.exe" if python.system == "win32" else "nvcc")
        found = nvcc_version(process.run([nvcc, "-V"], env=context.env).output)
        if dotted(found or "") != version:
            message = f"The packages for CUDA {version} gave {f'nvcc {found}' if found else 'no nvcc that runs here'}."
            fix = "Install that toolkit from NVIDIA, and name it with --cuda-home."
            raise Refusal("toolkit-unavailable", message, fix)

    return fetch_once(final, fill, context)


def install_compiler(oldest: int, newest: int, *, uv: Uv) -> Path:
    """Fetch a GCC in this range. It builds against glibc 2.17, so what it makes loads wherever torch does."""
    if uv.python.system != "linux":
        fix = "On Windows, install Visual Studio's C++ Build Tools; on macOS, Xcode's command line tools."
        raise Refusal("toolkit-unavailable", "A compiler can be fetched only on Linux.", fix)
    final = uv.context.home.compilers / f"gcc-{oldest}-{newest}"
    subdir = "linux-aarch64" if uv.python.machine == "aarch64" else "linux-64"
    specs = [f"gxx_impl_{subdir}>={oldest},<{newest + 1}", f"sysroot_{subdir}=2.17"]
    return fetch_once(final, lambda partial: conda.install(specs, partial, final, uv.context), uv.context)


def install_python(version: str, context: Context) -> Path:
    """Fetch a Python, with its headers."""
    final = context.home.python(version)
    return fetch_once(final, lambda partial: conda.install([f"python={version}"], partial, final, context), context)


def fetch_once(final: Path, fill: Callable[[Path], object], context: Context) -> Path:
    """Have `fill` make the folder `final`, unless it is there already."""

    def waiting() -> None:
        context.journal.emit(Waiting("waiting for another buildkit's download"))

    with context.home.claim(final.parent, waiting):
        files.sweep(final.parent)
        if not final.is_dir():
            if context.offline:
                fix = "Run once without --offline, or use a bundle."
                raise Refusal("offline", f"{final.name} is not in buildkit's home.", fix)
            with files.atomic(final) as partial:
                fill(partial)
                files.write(partial / MADE_BY_US, "")
    return final


def remove(name: str, home: Home) -> list[Path]:
    """Remove a fetched toolkit by its version, or a compiler by its folder's name."""
    kept = list(filter(_was_fetched, [*files.entries(home.toolkits), *files.entries(home.compilers)]))
    matching = [path for path in kept if name.lower() in (path.name, path.name.partition("-")[0])]
    if not matching and not name.lower().startswith("gcc"):
        matching = [path for path in kept if path.name.removesuffix("-full") == f"cuda-{_cuda_version(name)}"]
    if not matching:
        fix = f"It has fetched: {', '.join(path.name for path in kept) or 'nothing'}. It never removes other toolkits."
        raise InputError("toolkit-not-found", f"buildkit has not fetched '{name}'.", fix)
    for path in matching:
        files.discard(path)
    return matching


def _was_fetched(folder: Path) -> bool:
    """Whether buildkit made the folder. Before 0.5.0 it left no mark, and fetched none of what installers add."""
    if (folder / MADE_BY_US).exists():
        return True
    has_our_name = re.fullmatch(r"cuda-\d+\.\d(-full)?|gcc-\d+-\d+", folder.name)
    has_our_parts = (folder / "nvvm").is_dir() or (folder / "conda-meta").is_dir()
    is_installers = any(folder.glob("version.*")) or "# cmd:" in files.read_or_empty(folder / "conda-meta/history")
    return bool(has_our_name) and has_our_parts and not is_installers


def _cuda_version(text: str) -> str:
    found = re.fullmatch(r"(?:cuda[- ]?|cu|v)?(?:(\d{1,2})\.(\d)(?:\.\d+)?|(\d\d)(\d))", text.strip().lower())
    if not found:
        raise InputError("bad-version", f"'{text}' is not a CUDA version.", "Write it as 12.8 or cu128.")
    return ".".join(filter(None, found.groups()))
