"""`explain` by kinds: what is missing, and whose it is. The inputs are written for these tests, and model-labelled."""

import io
import re
from pathlib import Path

import pytest

from buildkit.port import table as ports
from buildkit.report.explain import diagnostic, signatures
from buildkit.report.explain.causes import explain_log
from tests.support.kit import python_says

TORCH = "/env/lib/python3.11/site-packages/torch/include"
WINDOWS_TORCH = r"C:\env\Lib\site-packages\torch\include"
CASES = [
    # One absence, in the words of each tool.
    (
        "a.cpp:3:9: error: ‘AT_CHECK’ was not declared in this scope",
        "source-uses-removed-torch-api",
        "write TORCH_CHECK",
    ),
    ('a.cu(3): error: identifier "AT_CHECK" is undefined', "source-uses-removed-torch-api", "buildkit port"),
    ("a.cpp:3:9: error: use of undeclared identifier 'AT_CHECK'", "source-uses-removed-torch-api", "TORCH_CHECK"),
    ("a.cpp(3): error C3861: “AT_CHECK”: 找不到标识符", "source-uses-removed-torch-api", "TORCH_CHECK"),
    ("a.cpp:3:9: 错误：‘AT_CHECK’在此作用域中尚未声明", "source-uses-removed-torch-api", "TORCH_CHECK"),
    # Each removal has its own advice.
    ('a.cu(3): error: identifier "THCudaTensor_data" is undefined', "source-uses-removed-torch-api", "--torch 1.10.2"),
    ("a.cu:1:1: fatal error: ATen/CUDAGenerator.h: No such file", "source-uses-removed-torch-api", "--torch 1.5"),
    ("ImportError: torch.utils.ffi is deprecated.", "source-uses-removed-torch-api", "--torch 0.4.1"),
    ('a.cu(3): error: namespace "cub" has no member "Sum"', "source-uses-removed-cuda-api", "ports it"),
    ('a.cu(3): error: identifier "cusparseScsrmm2" is undefined', "source-uses-removed-cuda-api", "--cuda 10.2"),
    ("a.cpp:1:1: fatal error: nvToolsExt.h: No such file", "source-uses-removed-cuda-api", "nvtx3"),
    (
        "AttributeError: module 'collections' has no attribute 'Mapping'",
        "source-uses-removed-python-api",
        "abc.Mapping",
    ),
    ("a.h:8:2: error: ‘uint32_t’ does not name a type", "source-missing-include", "<stdint.h>` to a.h"),
    ("a.cpp(8): error C2039: 'accumulate': is not a member of 'std'", "source-missing-include", "<numeric>"),
    # Headers, by their owner.
    ("a.cpp:1:1: fatal error: 'torch/extension.h' file not found", "torch-too-old-for-source", "torch 1.0"),
    ("a.cu:1:1: fatal error: cuda_fp8.h: No such file", "nvcc-below-project-minimum", "11.8"),
    ("a.cpp:1:1: fatal error: filesystem: No such file", "gcc-too-old", "<filesystem>"),
    ("a.cpp(1): fatal error C1083: Cannot open include file: 'sys/time.h'", "source-not-portable-to-windows", "time.h"),
    ("a.cpp(1): fatal error C1083: 无法打开包括文件: “corecrt.h”", "msvc-missing", "Windows SDK"),
    ("a.cu:1:1: fatal error: cutlass/half.h: No such file", "submodules-missing", "cutlass/half.h"),
    (
        "python: can't open file '/src/tools/generate.py': [Errno 2] No such file or directory",
        "source-file-missing",
        "",
    ),
    ("ninja: error: 'D:/项目/site-packages/a.cpp', needed by 'a.o', missing", "source-file-missing", "ASCII"),
    ("a.cu:1:1: fatal error: cuda_utils.h: No such file", "source-file-missing", "cuda_utils.h"),
    ("a.cu:1:1: fatal error: cublas_wrappers.h: No such file", "source-file-missing", "cublas_wrappers.h"),
    ("a.cpp:7:1: error: 'cudaStream_t' was not declared in this scope", "source-missing-include", "cuda_runtime.h"),
    # Libraries and symbols.
    ("ImportError: a.so: undefined symbol: cuTensorMapEncodeTiled", "driver-too-old", "-lcuda"),
    ("/usr/bin/ld: cannot find -lcuda: No such file or directory", "cuda-link-library-missing", "lib64/stubs"),
    ("/usr/bin/ld: cannot find -lcublas", "cuda-link-library-missing", "It is cublas"),
    ("/usr/bin/ld: cannot find -lc10_cuda", "cpu-only-torch", "c10_cuda"),
    (
        "make: *** No rule to make target '/cuda/lib64/libnvrtc.so', needed by 'a'.",
        "cuda-link-library-missing",
        "nvrtc",
    ),
    ("LINK : fatal error LNK1181: cannot open input file 'aio.lib'", "source-not-portable-to-windows", "aio"),
    ("ImportError: a.so: undefined symbol: _ZN3c1010ValueErrorC1ENS_14SourceLocationESs", "cxx11-abi-mismatch", "c10"),
    ("ImportError: a.so: undefined symbol: __cudaRegisterFatBinaryEnd", "cuda-minor-mismatch", "--provision"),
    ("ImportError: a.so: undefined symbol: _ZSt28__throw_bad_array_new_lengthv", "glibcxx-not-found", "std::"),
    ("ImportError: a.so: undefined symbol: _Z4poolRKN2at6TensorE", "own-kernel-not-linked", "pool(at::Tensor const&)"),
    (
        'a.obj : error LNK2001: unresolved external symbol "class at::Tensor __cdecl pool(class at::Tensor)"',
        "own-kernel-not-linked",
        "pool",
    ),
    (
        'a.obj : error LNK2001: unresolved external symbol "public: long * __cdecl at::Tensor::data<long>(void)const "',
        "source-not-portable-to-windows",
        "int64_t",
    ),
    (
        'a.obj : error LNK2019: unresolved external symbol "__declspec(dllimport) void __cdecl c10::cuda::f(void)"',
        "old-torch-headers-break-on-windows",
        "c10::cuda::f",
    ),
    ("a.obj : error LNK2001: unresolved external symbol __imp__PyErr_Clear", "msvc-wrong-target", "x64"),
    # Python's modules.
    (
        "  File \"/src/pool/pool/ops.py\", line 1\nImportError: No module named 'pool._C'",
        "source-tree-shadows-install",
        "",
    ),
    (
        "  File \"/env/site-packages/pool/ops.py\", line 1\nImportError: No module named 'pool._C'",
        "installed-without-extensions",
        "pool._C",
    ),
    (
        "ImportError: cannot import name 'nms_cuda' from 'pool.ops' (unknown location)",
        "source-tree-shadows-install",
        "",
    ),
    (
        "in _import_module_from_library\nImportError: No module named 'fused'",
        "jit-build-left-no-module",
        "buildkit run",
    ),
    ("Getting requirements to build wheel\nModuleNotFoundError: No module named 'torch'", "build-isolation", "torch"),
    ("ModuleNotFoundError: No module named 'torch'", "torch-not-installed", "buildkit advise"),
    (
        "ImportError: DLL load failed while importing _pool: A DLL initialization routine failed.",
        "torch-binary-mismatch",
        "",
    ),
    ("ModuleNotFoundError: No module named 'pycuda'", "dependency-missing", "pycuda"),
    ("AttributeError: module 'torch' has no attribute 'rfft'", "source-uses-removed-torch-api", "1.7 and older"),
    (
        "import apex.transformer\nModuleNotFoundError: No module named 'apex'",
        "dependency-missing",
        "buildkit build apex --feature",
    ),
    ("ModuleNotFoundError: No module named 'torch_scatter'", "dependency-missing", "buildkit build torch-scatter"),
    ("ModuleNotFoundError: No module named 'yaml'", "dependency-missing", "pip install pyyaml"),
    ("ModuleNotFoundError: No module named '_lzma'", "system-library-missing", "built without"),
    # The history of names gives the direction.
    ("AttributeError: module 'torch.amp' has no attribute 'custom_fwd'", "torch-too-old-for-source", "2.4 and later"),
    ("a.cpp:1:1: error: ‘conjunction’ is not a member of ‘c10::guts’", "source-uses-removed-torch-api", "--torch 2.3"),
    ("a.cpp:1:1: fatal error: ATen/ceil_div.h: No such file", "torch-too-old-for-source", "--torch 1.11"),
    (
        'a.cu(1): error: namespace "thrust" has no member "unary_function"',
        "source-uses-removed-cuda-api",
        "--cuda 12.9",
    ),
    ("a.cu:1:1: fatal error: cuda_fp4.h: No such file", "nvcc-below-project-minimum", "12.8 and later"),
    ("a.cpp:1:1: error: ‘torch::linalg’ has not been declared", "source-uses-removed-torch-api", "linalg_inv"),
    ("a.cpp:1:1: fatal error: Eigen/Dense: No such file", "system-dev-library-missing", "eigen, with no root"),
    ("/usr/bin/ld: cannot find -lcholmod", "system-dev-library-missing", "libsuitesparse-dev"),
    # Cut by a terminal or an editor.
    ("a.cpp:1:10: fatal error: THC/TH\nC.h: No such file or directory", "source-uses-removed-torch-api", "THC/THC.h"),
    ("ModuleNotFoundError: No module named 'ya\nml'", "dependency-missing", "pyyaml"),
    ('a.cu(3): error: identifier\n    "AT_CHECK" is\n    undefined', "source-uses-removed-torch-api", "TORCH_CHECK"),
    ("RuntimeError: CUDA error: no kernel image is\navailable for execution", "built-for-other-gpu", ""),
    # Translated.
    ("a.cpp:3:9: Fehler: »AT_CHECK« wurde hier nicht deklariert", "source-uses-removed-torch-api", "TORCH_CHECK"),
    ("a.cpp:1:10: erreur fatale: THC/THC.h : Aucun fichier", "source-uses-removed-torch-api", "THC/THC.h"),
    ("a.cpp:3:9: ошибка: «conjunction» не является элементом «c10::guts»", "source-uses-removed-torch-api", "2.3"),
    ("a.obj : error LNK2001: symbole externe non résolu cublasGemmEx", "cuda-library-not-linked", "cublasGemmEx"),
    # Where nothing is missing, the place and the words decide.
    ('a.cu(3): error: cannot convert from "c10::ScalarType" to "at::Type"', "torch-too-old-for-source", "1.1"),
    ('/usr/include/stdlib.h(141): error: identifier "_Float32" is undefined', "nvcc-gcc-pair-bug", "--provision"),
    (f"{TORCH}/c10/a.h:9:2: error: expected ')'\n  9 |   if constexpr (x) {{", "cxx-standard-too-old", "-std="),
    (rf"{WINDOWS_TORCH}\pybind11\cast.h(1429): error: too few arguments", "old-torch-headers-break-on-windows", "WSL"),
    ("a.cpp(9): error C2398: Element '1': needs a narrowing conversion", "source-not-portable-to-windows", "MSVC"),
    ("a.cpp : fatal error C1083: Cannot open compiler generated file: '': Invalid", "windows-path-too-long", ""),
    (f"error: [Errno 2] No such file or directory: 'build\\\\lib.win-amd64{'x' * 140}'", "windows-path-too-long", ""),
    ('a.cu(5): error: identifier "__hadd2" is undefined', "gpu-too-old-for-project", "--arch"),
    ("b.cu(1): error: this declaration has no storage class or type specifier", "source-file-missing", "symbolic link"),
    (
        "running build_ext\nerror: [WinError 2] The system cannot find the file specified",
        "nvcc-not-found",
        "--provision",
    ),
    ("error: command '/usr/local/cuda/bin/nvcc' failed: No such file or directory", "nvcc-not-found", ""),
    ("[1/2] cl /showIncludes -c a.cpp\nCreateProcess failed: The system cannot find it.", "msvc-missing", ""),
    ("C:\\a;C:\\b;\\bin\\nvcc -c a.cu\nCreateProcess failed: The system cannot find it.", "cuda-home-malformed", ""),
    ('File "setup.py", line 9\nNotImplementedError: CUDA is not available', "no-gpu-at-build", "--arch"),
    ("ImportError: No module named torch.nn", "torch-not-installed", "Python 2"),
    ("a.h:2:10: fatal error: 'vector' file not found", "cxx-compiler-missing", "macOS"),
    (WINDOWS_TORCH + "\\a.h(9): error C3861: '_umul128': identifier not found", "msvc-wrong-target", "_umul128"),
    ("AttributeError: module 'pool_cuda' has no attribute 'gather'", "module-of-other-version", "pool_cuda.gather"),
    ("AssertionError: warp miss in module _ext", "module-of-other-version", "_ext.warp"),
    ("a.c:4:9: error: invalid use of incomplete type ‘struct THCState’", "source-uses-removed-torch-api", ""),
    (
        'a.cu(7): error: no instance of overloaded function "std::max" matches the argument list\n'
        "  argument types are: (long, int64_t)",
        "source-not-portable-to-windows",
        "int64_t",
    ),
    ("ninja: error: build.ninja:4: lexing error\nnvcc = C:\\a\\nvcc.exe", "cuda-home-malformed", ""),
]


def explained(text, **more):
    return explain_log(io.BytesIO(text.encode()), lambda: None, **more)


@pytest.mark.parametrize(("text", "id", "advice"), CASES)
def test_the_cause_follows_from_what_is_missing_and_whose_it_is(text, id, advice):
    root = explained(text).causes[0]
    assert root.id == id and advice in f"{root.message} {root.fix}"


@pytest.mark.parametrize(
    "line",
    [
        "ERROR: Some step of pip's went wrong",
        "LINK : fatal error LNK1318: Unexpected PDB error",
        "CMake Error at CMakeLists.txt:3 (find_package):",
        "Segmentation fault (core dumped)",
        "make[1]: *** [Makefile:9: all] Error 2",
        "MemoryError",
        "StopIteration",
        "nvcc error   : 'cicc' died with status 0xC0000005",
        "编译失败",
    ],
)
def test_an_unknown_cause_still_has_its_first_error(line):
    found = explained(f"g++ -Werror=format -c error.cpp\n{line}\ndone\n")
    assert (found.causes, found.first_error) == ((), line)


@pytest.mark.slow
def test_each_header_of_nvidias_own_packages_is_cudas(target):
    site = Path(python_says(target("cuda13"), "import torch; print(torch.__file__)")).parents[1]
    names = {path.name for path in site.glob("nvidia/*/include/cu*.h")}
    assert {"cudnn_ops.h", "curand_uniform.h", "cuComplex.h"} <= names
    causes = {name: explained(f"a.cu:1:1: fatal error: {name}: No such file").causes[0].id for name in names}
    assert [
        name for name, id in causes.items() if id not in ("cuda-headers-incomplete", "nvcc-below-project-minimum")
    ] == []


def test_missing_objects_are_no_cause_after_a_compile_error():
    found = explained("a.cu(3): error: expected a ';'\n/usr/bin/ld: cannot find build/a.o: No such file or directory")
    assert not found.causes and found.first_error.startswith("a.cu(3)")


def test_the_cure_names_the_project_where_that_is_known():
    error = "a.cu:1:1: fatal error: cusparse.h: No such file"
    assert (
        "`buildkit build flash-attn`" in explained(f"Building wheel for flash_attn (setup.py)\n{error}").causes[0].fix
    )
    assert "`buildkit build './my ops'`" in explained(error, target="./my ops").causes[0].fix


def test_the_tables_name_only_what_exists():
    failures, table = signatures.table(), diagnostic.table()
    named = {each.id for each in (*table.rules, *ports.table().obstacles)} | {
        each.cause for each in ports.table().ports
    }
    assert named <= {each.id for each in failures.causes}
    for rule in table.rules:
        assert {rule.seen, rule.unseen} <= {"", *failures.clues} and rule.kind in ("error", *table.wordings)
        assert rule.owner in ("", "project", *(owner for each in table.owners.values() for owner in each))
        assert re.compile(rule.name) and re.compile(rule.text)
