"""`make history`: read the real releases of torch and CUDA, and write which of them has each name.

It takes the last release of each series from the package index. What it has read is kept, so only a new one costs time.
"""

import lzma
import os
import re
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from buildkit.base import files
from buildkit.base.schema import DATA
from buildkit.base.text import dotted
from tools import declarations
from tools.remote_wheels import members, wheels_of

KEPT = Path(os.environ.get("BUILDKIT_DEV_CACHE") or "~/.cache/buildkit-dev").expanduser() / "history"
_TORCH_SCOPES = re.compile(r"(at|c10|torch)(::|=|$)|TH[A-Z]")
_NOT_FOR_USERS = re.compile(
    r"at::(_ops|redispatch|meta|cpu|composite\w+|functionalization|native::structured_|vec|impl|detail)|torch::(autograd::generated|lazy|jit::tensorexpr)"
    r"|c10::(aten|attr|prim|impl|detail)::|.*::__|torch\.(testing\._internal|_inductor|_dynamo|_export|onnx\._internal|_vendor)\..*\."
    r"|(thrust|cub|cuda)::(.*::)?(detail|__)|.*::.*::.*::.*::.*::"
)
_CUDA_PARTS = re.compile(
    r"nvidia-(cuda-(runtime|cccl|nvcc|crt|nvrtc)|cublas|cusparse|cusolver|curand|cufft|nvtx)(-cu\d+)?$"
)


def torch_names(version: Version) -> Iterator[str]:
    """Headers as `<name>`, macros, C++ names with `::` and Python's with dots."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in members(wheels_of("torch")[version], r"^torch/.*\.(h|hpp|cuh|py|pyi)$"):
            if header := re.match(r"torch/(?:lib/)?include/(.*)", name):
                files.write(Path(folder, header[1]), text.encode("latin-1"))
                if re.match(r"(ATen|c10|torch|TH\w*|caffe2)/", header[1]):
                    yield f"<{header[1]}>"
                    yield f"<{header[1].removeprefix('torch/csrc/api/include/')}>"
                    yield from declarations.macros_in(text)
                    yield from filter(_TORCH_SCOPES.match, declarations.in_cxx(text))
            elif name.endswith((".py", ".pyi")):
                module = name.rpartition(".")[0].replace("/", ".")
                yield from declarations.in_python(
                    module.removesuffix(".__init__"), text, is_package=module.endswith("__init__")
                )
        yield from filter(_TORCH_SCOPES.match, declarations.in_cxx(_preprocessed(folder, version)))
    yield "torch=torch._C._VariableFunctions"


def _preprocessed(folder: str, version: Version) -> str:
    """The main header with its macros expanded, which shows the names that macros make."""
    searched = [folder, f"{folder}/torch/csrc/api/include", sysconfig.get_path("include")]
    argv = [
        "g++",
        "-E",
        "-P",
        "-std=c++20" if version.major > 1 else "-std=c++14",
        *(f"-I{each}" for each in searched),
        "-xc++",
        "-",
    ]
    return subprocess.run(argv, input=b"#include <torch/extension.h>\n", capture_output=True, check=True).stdout.decode(
        "latin-1"
    )


def cuda_names(version: Version) -> Iterator[str]:
    """Of the packages that NVIDIA's cuda-toolkit pins. Thrust and CUB open their namespaces with macros."""
    ((_, metadata),) = members(wheels_of("cuda-toolkit")[version], r"\.dist-info/METADATA$")
    pins = {
        (each.name, str(each.specifier)) for each in map(Requirement, re.findall(r"(?m)^Requires-Dist: (.*)", metadata))
    }
    for name, versions in sorted(each for each in pins if _CUDA_PARTS.match(each[0])):
        url = wheels_of(name)[max(Requirement(name + versions).specifier.filter(wheels_of(name)))]
        for path, text in members(url, r"/include/.*[^/]$"):
            header = path.partition("/include/")[2].removeprefix("cccl/")
            if not re.search(r"detail/|__|\.py$|^cuda/std/|^nv/", header):
                text = re.sub(
                    r"(?m)^(THRUST|CUB)_NAMESPACE_BEGIN", lambda found: f"namespace {found[1].lower()} {{", text
                )
                yield f"<{header}>"
                yield from declarations.macros_in(text)
                yield from declarations.in_cxx(re.sub(r"(?m)^(THRUST|CUB)_NAMESPACE_END", "}", text))


def names_of(read: Callable[[Version], Iterator[str]], version: Version) -> list[str]:
    if not (path := KEPT / f"{read.__name__}-{version}.txt").exists():
        files.write(path, "\n".join(sorted(set(read(version)))))
        print(f"read {path.stem}", flush=True)
    return [each for each in path.read_text().split() if not _NOT_FOR_USERS.match(each)]


def write(part: str, read: Callable[[Version], Iterator[str]], project: str) -> None:
    """The first line has the series. Each other has a name, and a number with a bit for each series that has it."""
    series = {dotted(str(each)): each for each in sorted(wheels_of(project)) if each.major >= 1}
    masks: dict[str, int] = {}
    with ProcessPoolExecutor() as pool:
        for bit, names in enumerate(pool.map(names_of, [read] * len(series), series.values())):
            for name in names:
                masks[name] = masks.get(name, 0) | 1 << bit
    scopes = {re.sub(r"(::|\.)\w+$|=.*", "", name) for name in masks}
    kept = (name for name in sorted(masks) if "=" not in name or name.partition("=")[2] in scopes)
    text = "".join([" ".join(series), *(f"\n{name} {masks[name]:x}" for name in kept), "\n"])
    (DATA / f"{part}-names.xz").write_bytes(packed := lzma.compress(text.encode(), preset=9))
    print(f"{part}: {text.count(chr(10))} names of {len(series)} series in {len(packed)} bytes")


if __name__ == "__main__":
    write("torch", torch_names, "torch")
    write("cuda", cuda_names, "cuda-toolkit")
