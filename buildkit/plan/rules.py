"""The compatibility rules that the planner and doctor share. Each gives the objection, or None."""

from pathlib import Path

from packaging.specifiers import SpecifierSet

from buildkit.base.errors import Notice
from buildkit.base.text import dotted, numbers
from buildkit.model.cuda_tables import cuda_release, cuda_table
from buildkit.model.facts import Compiler, Facts, Python, Toolkit, Torch
from buildkit.model.recipe import Mismatch

# The oldest compilers that handle torch's headers, by the C++ standard that torch compiles with.
_OLDEST_HOST = {
    11: {"gcc": 5, "clang": 5, "msvc": 1900},
    14: {"gcc": 5, "clang": 5, "msvc": 1910},
    17: {"gcc": 9, "clang": 9, "msvc": 1920},
    20: {"gcc": 11, "clang": 16, "msvc": 1930},
}
OLDEST_FETCHABLE_CUDA = "11.4"
OLDEST_FETCHABLE_GCC = 7
_MSVC_TARGETS = {"win-amd64": "x64", "win-arm64": "arm64", "win32": "x86"}
_VISUAL_STUDIOS = {2015: 1900, 2017: 1919, 2019: 1929, 2022: 1949, 2026: 9999}  # the newest _MSC_VER of each


def torch_objection(facts: Facts) -> Notice | None:
    """Why nothing at all can be built."""
    if facts.torch:
        return None
    if facts.torch_error:
        message = f"torch does not import in {facts.python.executable}: {facts.torch_error.splitlines()[-1]}"
        return Notice("torch-import-failed", message, "For the cause:  buildkit doctor")
    fix = "Name another environment with --python, or have one made:  buildkit setup\n"
    fix += "To install torch yourself:  buildkit advise"
    return Notice("torch-missing", f"torch is not installed in {facts.python.executable}.", fix)


def variant_objection(torch: Torch) -> Notice | None:
    """Why this torch cannot load CUDA kernels."""
    if torch.hip:
        message = f"torch {torch.release} is a ROCm build (HIP {dotted(torch.hip)}), and these kernels are CUDA."
        return Notice("rocm-torch", message, "For kernels on AMD GPUs, use the project's ROCm port, if it has one.")
    if not torch.cuda:
        fix = "For the full build, install a CUDA build of torch first:  buildkit advise"
        return Notice("cpu-only-torch", f"torch {torch.release} is a CPU build.", fix)
    return None


def version_objection(toolkit: Toolkit, torch: Torch, rule: Mismatch) -> Notice | None:
    """Why this nvcc does not match torch's CUDA under `rule`."""
    ours, theirs = numbers(toolkit.version)[:2], numbers(torch.cuda or "")[:2]
    message = f"nvcc is {dotted(toolkit.version)}, but torch {torch.release} was built with CUDA {torch.cuda}."
    if ours[:1] != theirs[:1]:
        return Notice("cuda-major-mismatch", message)
    return Notice("cuda-minor-mismatch", message) if ours != theirs and rule is Mismatch.EXACT else None


def archive_platform(python: Python) -> str | None:
    """NVIDIA's name for this platform, if it has toolkits for it."""
    known = {("linux", "x86_64"): "linux-x86_64", ("linux", "aarch64"): "linux-sbsa"}
    known |= dict.fromkeys((("win32", "amd64"), ("win32", "x86_64")), "windows-x86_64")
    return known.get((python.system, python.machine.lower()))


def fetchable_toolkit(cuda: str, python: Python, least: str | None = None) -> str | None:
    """The nearest toolkit to this CUDA, of its major version, that can be fetched and is not older than `least`."""
    nearest = max(dotted(cuda), OLDEST_FETCHABLE_CUDA, dotted(least or "0"), key=numbers)
    return nearest if archive_platform(python) and numbers(nearest)[:1] == numbers(cuda)[:1] else None


def manual_install(cuda: str, system: str, torch: Torch | None = None) -> str:
    """What to install where no toolkit can be fetched."""
    release, cuda = cuda_release(cuda), dotted(cuda)
    host = ""
    if release and system == "win32":
        year = next(year for year, limit in _VISUAL_STUDIOS.items() if release.newest_host["msvc"] <= limit)
        host = f", and the C++ Build Tools of Visual Studio {year}"
    elif release:
        majors = _good_majors(torch, Toolkit(cuda, Path(), Path(), newest_host=release.newest_host)) if torch else []
        newest = max(majors, default=release.newest_host["gcc"])
        host = f" (its runfile needs no root with --toolkit --toolkitpath=DIR), and g++ {newest}"
    return f"CUDA Toolkit {cuda} from NVIDIA's CUDA Toolkit Archive{host}"


def host_range(kind: str, torch: Torch, toolkit: Toolkit | None) -> tuple[int, int | None]:
    """The oldest and the newest version of this kind of compiler that torch and nvcc accept."""
    standard = max(known for known in _OLDEST_HOST if known <= max(torch.cxx_standard, torch.default_standard))
    newest = toolkit.newest_host.get(kind) if toolkit else None
    if kind == "gcc" and standard == 17 and torch.oldest_gcc:
        return max(torch.oldest_gcc, 7), newest  # torch 2.1 still says 5, which has no C++17
    return _OLDEST_HOST[standard][kind], newest


def _good_majors(torch: Torch, toolkit: Toolkit | None) -> list[int]:
    """The releases of GCC that fit, and that nothing is known against."""
    oldest, newest = host_range("gcc", torch, toolkit)
    majors = range(oldest, (newest or oldest + 3) + 1)
    return [
        each for each in majors if not pair_objection(Compiler("gcc", f"{each}.99", Path(), Path()), torch, toolkit)
    ]


def fetchable_compilers(python: Python, torch: Torch, toolkit: Toolkit | None) -> tuple[int, int] | None:
    """The oldest and the newest GCC to fetch."""
    good = [each for each in _good_majors(torch, toolkit) if each >= OLDEST_FETCHABLE_GCC]
    return (good[0], good[-1]) if good and python.system == "linux" else None


def pair_objection(compiler: Compiler, torch: Torch, toolkit: Toolkit | None, *, sure: bool = False) -> Notice | None:
    """What is known against this compiler beside this nvcc and torch. `sure` asks only for what always fails."""
    if not toolkit:
        return None
    versions = (toolkit.version, compiler.version if compiler.kind == "gcc" else None, torch.release, compiler.glibc)
    for pair in (each for each in cuda_table().bad_pairs if each.certain or not sure):
        ranges = zip(versions, (pair.cuda, pair.gcc, pair.torch, pair.glibc), strict=True)
        if all(version and version in SpecifierSet(wanted) for version, wanted in ranges if wanted):
            both = f"nvcc {dotted(toolkit.version)}" + (f" and torch {torch.release}" if pair.torch else "")
            return Notice(pair.id, f"{compiler} is known to fail with {both}: {pair.problem}.")
    return None


def compiler_objection(compiler: Compiler, facts: Facts, torch: Torch, toolkit: Toolkit | None) -> Notice | None:
    """Why this compiler cannot be used with this Python, torch and nvcc."""
    needed = _MSVC_TARGETS.get(facts.python.platform, "x64")
    if compiler.target not in (None, needed):
        message = f"{compiler.cxx} makes {compiler.target} code, and this Python needs {needed}."
        return Notice("msvc-wrong-target", message, f'Run buildkit from the "{needed} Native Tools Command Prompt".')
    major, minor = (*numbers(compiler.version), 0)[:2]
    level = major * 100 + minor if compiler.kind == "msvc" else major
    oldest, newest = host_range(compiler.kind, torch, toolkit)
    family = "msvc" if compiler.kind == "msvc" else "gcc"
    if toolkit and newest and level > newest:
        message = f"{compiler} is too new for nvcc {dotted(toolkit.version)}, which takes up to {newest}."
        return Notice(f"{family}-too-new", message)
    if level < oldest and not (compiler.kind == "clang" and torch.libstdcxx is None):  # Apple counts its own way
        return Notice(f"{family}-too-old", f"{compiler} is too old for torch {torch.release}, which needs {oldest}.")
    for trial in facts.failed_trials:
        if toolkit and (trial.nvcc, trial.cxx) == (toolkit.nvcc, compiler.cxx):
            message = f"nvcc {dotted(toolkit.version)} and {compiler} fail on a three-line .cu file: {trial.error}"
            known = pair_objection(compiler, torch, toolkit)
            return Notice(known.id if known else "toolchain-trial-failed", message)
    return pair_objection(compiler, torch, toolkit, sure=True)


def choose_compiler(facts: Facts, torch: Torch, toolkit: Toolkit | None) -> Compiler | Notice:
    """The first compiler that fits, or the reason why none does. Only CXX's keeps its turn in a doubtful pair."""
    if fitting := [each for each in facts.compilers if not compiler_objection(each, facts, torch, toolkit)]:
        return min(fitting, key=lambda each: each.origin != "CXX" and bool(pair_objection(each, torch, toolkit)))
    if facts.compilers and (found := compiler_objection(facts.compilers[0], facts, torch, toolkit)):
        return found
    if facts.python.system == "win32":
        return Notice("msvc-missing", "Microsoft's C++ compiler was not found.")
    return Notice("cxx-compiler-missing", "No working C++ compiler was found.")


def passed_over(chosen: Compiler, facts: Facts, torch: Torch, toolkit: Toolkit | None) -> Notice | None:
    """Why the compiler that pip would use is not the chosen one."""
    first = facts.compilers[0]
    found = compiler_objection(first, facts, torch, toolkit) or pair_objection(first, torch, toolkit)
    return found if first != chosen else None


def compiler_to_install(python: Python, torch: Torch, toolkit: Toolkit | None) -> str:
    """The advice where no compiler fits, and none can be fetched."""
    if python.system == "darwin":
        return "Install Xcode's command line tools."
    oldest, newest = host_range("msvc" if python.system == "win32" else "gcc", torch, toolkit)
    if newest and newest < oldest:
        return "No compiler suits both this nvcc and this torch. For another torch:  buildkit advise"
    if python.system != "win32":
        return f"Install g++ {max(_good_majors(torch, toolkit), default=oldest)}, and name it in CXX."
    year = next(year for year, limit in _VISUAL_STUDIOS.items() if (newest or 1949) <= limit)
    toolset = f", with the toolset 14.{newest % 100} or earlier" if newest and newest < _VISUAL_STUDIOS[year] else ""
    return f"Install the C++ Build Tools of Visual Studio {year}{toolset}."


def headers_objection(python: Python) -> Notice | None:
    """Why nothing can be compiled against this Python."""
    if python.has_headers:
        return None
    fix = f"Install python{dotted(python.version)}-dev, or use a Python from uv, conda or pyenv, which has them."
    if python.system == "win32":
        fix = "An embedded Python has none. Add --provision: buildkit then keeps those of its version in its own home."
    return Notice("python-headers-missing", f"Python's headers are missing: {python.include} has no Python.h.", fix)


def needs_newer_libstdcxx(compiler: Compiler, torch: Torch) -> bool:
    """Whether this compiler links against a newer libstdc++ than the one that torch loads."""
    return bool(compiler.glibcxx and torch.glibcxx and numbers(compiler.glibcxx) > numbers(torch.glibcxx))


def target_objection(python: Python) -> Notice | None:
    """Why nothing may be installed into this Python."""
    fix = "Make a virtual environment and name it with --python, or keep only the wheel with --no-install --out DIR."
    if python.externally_managed:
        return Notice("target-externally-managed", f"{python.executable} is managed by the system (PEP 668).", fix)
    return None if python.writable else Notice("target-read-only", f"You cannot write to {python.site}.", fix)


def compiler_variable_objection(facts: Facts) -> Notice | None:
    """A compiler that the user named and that does not run is never replaced by another."""
    fix = "Correct that variable, or unset it to let buildkit choose."
    return Notice("compiler-variable-invalid", facts.compiler_error, fix) if facts.compiler_error else None
