"""Stand-ins for what a machine may lack, as files and programs in the real formats."""

from pathlib import Path

from buildkit.model.cuda_tables import cuda_release
from buildkit.model.facts import Compiler, Facts, Machine, Python, Toolkit, Torch
from tests.support import envs
from tests.support.kit import script, write

HEADERS = ("cuda_runtime.h", "cublas_v2.h", "cusparse.h", "cusolverDn.h", "thrust/complex.h", "cuda_profiler_api.h")


def toolkit(root, version, include="include", headers=HEADERS, name="nvcc"):
    banner = (
        "nvcc: NVIDIA (R) Cuda compiler driver\nCuda compilation tools, "
        f"release {version.rpartition('.')[0]}, V{version}"
    )
    script(root / "bin" / name, f'[ "$1" = -V ] || exit 1\necho "{banner}"')
    write(root / include, dict.fromkeys(headers, ""))
    return root


def nvidia_smi(folder, *gpus, driver="580.95.05", knows_capability=True, banner="CUDA Version: 13.0"):
    def rows(with_capability):
        lines = [f"{name}, GPU-{at}abc, {driver}" + f", {cc}" * with_capability for at, (name, cc) in enumerate(gpus)]
        return "; ".join(f"echo '{line}'" for line in lines)

    new = rows(True) if knows_capability else "echo 'Field \"compute_cap\" is not a valid field to query.'; exit 2"
    cases = f"*compute_cap*) {new};;\n--query*) {rows(False)};;\n*) echo '| NVIDIA-SMI {driver}  {banner} |';;"
    return script(folder / "nvidia-smi", f'case "$1" in\n{cases}\nesac').parent


def torch(environment, version, cuda=None, hip=None, kernels="", available=False):
    """For builds of torch that no index here has, and for a torch that sees a GPU."""
    write(envs.site_of(environment), {"torch/__init__.py": torch_code(version, cuda, hip, kernels, available)})
    return environment


def torch_code(version, cuda=None, hip=None, kernels="", available=False):
    return f"""
import types
__version__ = {version!r}
version = types.SimpleNamespace(cuda={cuda!r}, hip={hip!r})
cuda = types.SimpleNamespace(is_available=lambda: {available})
_C = types.SimpleNamespace(_cuda_getArchFlags=lambda: {kernels!r}, _GLIBCXX_USE_CXX11_ABI=True)
"""


def package(environment, name, version, *requires):
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requires)]
    write(envs.site_of(environment), {f"{name}-{version}.dist-info/METADATA": "\n".join(lines) + "\n"})


def toolkit_facts(version):
    known = cuda_release(version)
    home = Path(f"/cuda-{version}")
    return Toolkit(
        version,
        home,
        home / "bin/nvcc",
        archs=known.archs if known else (),
        newest_host=known.newest_host if known else {},
    )


def gcc(version):
    return Compiler("gcc", version, Path(f"/bin/g++-{version}"), Path(f"/bin/gcc-{version}"))


def facts(torch="2.9.1", cuda="12.8", nvcc=("12.8.93",), python="3.11.7", hip=None, system="linux", **more):
    scheme = {"purelib": Path("/env/lib"), "platlib": Path("/env/lib")}
    abi = f"cp{''.join(python.split('.')[:2])}"
    target = Python(
        Path("/env/bin/python"), python, abi, system, "x86_64", Path("/env"), scheme, Path("/env/include"), glibc="2.36"
    )
    kernels = ("sm_70", "sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120")
    found = Torch(torch, cuda, Path("/env/lib/torch"), hip, cxx11_abi=True, kernels=kernels, cxx_standard=17)
    defaults = {"machine": Machine(8, 64 << 30), "compilers": (gcc("11.4.0"),)}
    return Facts(target, torch=found, toolkits=tuple(map(toolkit_facts, nvcc)), **defaults | more)
