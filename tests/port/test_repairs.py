"""Build scripts that were written for older tools, and libraries that are not on the machine."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from buildkit.compile.backend import script_repairs
from buildkit.model.libraries import missed_in, table
from buildkit.provide import libraries
from buildkit.target.survey import survey
from tests.support import envs
from tests.support.kit import PROJECTS, build, buildkit, context, python_says, tool, write

MODULE = (PROJECTS / "apex/csrc/module.cpp").read_text()
IMPORTS = "from setuptools import setup\nfrom torch.utils.cpp_extension import *\n"


def project(folder, code, sources=("m.cpp",), kind="Cpp", before="", name="old", module="old", given="", more=""):
    extension = f"{kind}Extension({module!r}, {list(sources)}, {given})"
    script = f"setup(name={name!r}, ext_modules=[{extension}], cmdclass={{'build_ext': BuildExtension}}, {more})"
    return write(folder, {"setup.py": f"{IMPORTS}{before}\n{script}", sources[0]: f"{code}\n{MODULE}"})


def answer(env, module="old"):
    return int(python_says(env, f"import torch, {module}; print({module}.answer)"))


@pytest.mark.slow
def test_a_script_with_many_old_habits(target, tmp_path):
    """It imports a tool and a helper from above, has a refused name, relative paths, NumPy's headers and a C file."""
    code = '#include <Python.h>\n#include <numpy/ndarraytypes.h>\n#include "one.h"\n#include "two.h"\n'
    code += 'extern "C" int in_c();\n#define ANSWER (ONE + TWO + FOUR + sizeof(npy_float64) + in_c())'
    given = "include_dirs=['two'], extra_compile_args=['-Ione', '-include', 'forced.h', *flags.MORE]"
    folder = project(
        tmp_path / "repo/ops/old", code, ("m.cpp", "plain.c"), before="import Cython, flags", name="_old", given=given
    )
    write(folder, {"one/one.h": "#define ONE 1", "two/two.h": "#define TWO 2", "forced.h": "#define FOUR GIVEN"})
    write(folder, {"plain.c": "int in_c(void) { int new = 16; return new; }", "../flags.py": "MORE = ['-DGIVEN=4']"})
    env = target("cpu")
    ran = build(tmp_path / "repo", env)
    expected = {
        "build-tool",
        "helper-above",
        "distribution-name",
        "relative-path",
        "numpy-headers",
        "c-compiled-as-cxx",
    }
    assert set(ran.ids("repairs")) == expected == {each["id"] for each in ran.record["repairs"]} and answer(env) == 31
    assert python_says(env, "import importlib.util as u; print(u.find_spec('Cython'))") == "None"
    assert build(tmp_path / "repo", env).json["unchanged"]
    assert "Cython" in build(tmp_path / "repo", env, "--no-port", code=5).json["error"]["message"]


@pytest.mark.slow
def test_an_omitted_subpackage_and_a_missing_import(target, tmp_path):
    folder = project(tmp_path / "old", "", module="old.native._C", more="packages=['old']")
    script = (folder / "setup.py").read_text().replace("from torch.utils.cpp_extension import *", "import torch")
    write(folder, {"setup.py": re.sub(r"\w+Extension", r"torch.utils.cpp_extension.\g<0>", script)})
    write(
        folder,
        {
            "old/__init__.py": "import torch\nfrom .native import answer",
            "old/native/__init__.py": "from ._C import answer",
        },
    )
    env = target("cpu")
    assert build(folder, env).ids("repairs") == ["cpp-extension-not-imported", "subpackage-omitted"]
    assert answer(env) == 42


@pytest.mark.long
@pytest.mark.heavy
def test_the_limited_api_is_turned_off_only_where_it_fails(target, tmp_path):
    limited = {"given": "py_limited_api=True", "more": "options={'bdist_wheel': {'py_limited_api': 'cp39'}}"}
    env = target("cpu")
    assert "abi3" in build(project(tmp_path / "plain", "", **limited), env).json["wheel"]["path"]
    ran = build(project(tmp_path / "bound", "#include <pybind11/pybind11.h>", **limited), env)
    assert ran.ids("ports") == ["limited-api"] and "abi3" not in ran.json["wheel"]["path"] and answer(env) == 42


@pytest.mark.long
@pytest.mark.heavy
def test_a_kernel_template_in_another_unit(target, nvcc13, tmp_path):
    declared = "template <int N> __global__ void kernel(int* x)"
    folder = project(
        tmp_path / "old", f"{declared};\nvoid go(int* x) {{ kernel<2><<<1, 1>>>(x); }}", ("m.cu", "k.cu"), "CUDA"
    )
    write(folder, {"k.cu": f"{declared} {{ *x = N; }}\ntemplate __global__ void kernel<2>(int*);"})
    assert "kernel-template-stubs" in build(folder, target("cuda13"), "--arch", "8.6").ids("repairs")


@pytest.mark.long
@pytest.mark.heavy
def test_warp_functions_with_no_mask(target, nvcc13, tmp_path, monkeypatch):
    folder = project(tmp_path / "old", "__global__ void sum(int* x) { *x += __shfl_down(*x, 1); }", ("m.cu",), "CUDA")
    error = build(folder, target("cuda13"), "--arch", "8.6", code=5).json["error"]
    assert "m.cu:1: __shfl_down" in error["message"] and error["fix"].endswith("--cuda 12.8")
    ran = build(folder, target("cuda12"), "--arch", "8.6", "--provision")
    assert "warp-functions" in ran.ids("repairs") and "arch=compute_60,code=sm_86" in Path(ran.json["log"]).read_text()


@pytest.mark.parametrize(
    ("given", "full"),
    [
        ("-Iinc", "-I{}/inc"),
        ("-I inc", "-I{}/inc"),
        ("-isystem|inc", "-isystem|{}/inc"),
        ("--include-path=inc", "--include-path={}/inc"),
        ("-Xcompiler|-O2,-Iinc", "-Xcompiler|-O2,-I{}/inc"),
        ("-Iabsent|-DPATH=inc|inc|-I/usr", "-Iabsent|-DPATH=inc|inc|-I/usr"),
    ],
)
def test_relative_paths_in_flags(given, full, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"inc/a.h": ""}))
    monkeypatch.setattr(script_repairs.messages, "repaired", lambda *_: None)
    assert "|".join(script_repairs._with_full_paths(given.split("|"))) == full.format(tmp_path)


@pytest.mark.parametrize(
    ("error", "names"),
    [
        (" Eigen/Core: No such file or directory", ["Eigen"]),
        ("'opencv2/core.hpp' file not found", ["OpenCV"]),
        ("cannot find -lopenblas: No such file", ["OpenBLAS"]),
        ("Package gsl was not found in the pkg-config search path.", ["GSL"]),
        ("own/boost/any.hpp: No such file or directory", []),
        ("In file included from boost/any.hpp:12:", []),
        ("cannot find -lcublas", []),
    ],
)
def test_an_error_names_its_library(error, names):
    assert [each.name for each in missed_in([error])] == names


@pytest.mark.heavy
def test_a_fetched_library_outlasts_the_shell_and_the_cache(target, tmp_path):
    code = "#include <gsl/gsl_sf_gamma.h>\n#define ANSWER gsl_sf_fact(4)"
    folder, env = project(tmp_path / "old", code, given="libraries=['gsl', 'gslcblas']"), target("cpu")
    error = build(folder, env, code=5).json["error"]
    assert "conda-forge's gsl" in error["fix"] and f"buildkit build {folder} --provision" in error["fix"]
    assert build(folder, env, "--provision").ids("repairs") == ["library-fetched"]
    buildkit("cache", "prune", "--all")
    assert answer(env) == 24


USES = {
    "sparsehash": ("google/dense_hash_map", "google::dense_hash_map<int, int>().size()", ""),
    "Eigen": ("Eigen/Dense", "Eigen::Matrix2d::Zero().sum()", ""),
    "Boost": ("boost/optional.hpp", "*boost::optional<int>(0)", ""),
    "glm": ("glm/glm.hpp", "glm::vec3(0).x", ""),
    "OpenBLAS": ("cblas.h", "cblas_dasum(0, nullptr, 1)", "-lopenblas"),
    "GSL": ("gsl/gsl_sf_gamma.h", "gsl_sf_lnfact(1)", "-lgsl -lgslcblas"),
    "SuiteSparse": ("cholmod.h", "!cholmod_version(nullptr)", "-lcholmod"),
    "OpenCV": (
        "opencv2/imgproc.hpp",
        "cv::getStructuringElement(0, {3, 3}).rows - 3",
        "-lopencv_imgproc -lopencv_core",
    ),
}


@pytest.mark.long
@pytest.mark.heavy
@pytest.mark.parametrize("name", table())
def test_each_library_compiles_links_and_loads_beside_torch(name, tmp_path):
    header, zero, links = USES[name]
    assert missed_in([f"fatal error: {header}: No such file"]) == [table()[name]]
    glibcxx = survey(str(envs.stack("cpu")), context(envs.KEPT / "home")).torch.glibcxx
    found = libraries.variables([table()[name]], glibcxx, {}, context(envs.KEPT / "home"))
    write(tmp_path, {"a.cpp": f'#include <{header}>\nextern "C" int zero() {{ return {zero}; }}'})
    command = f"{tool('g++')} -shared -fPIC a.cpp -o a.so {found.get('LDFLAGS', '')} {links}"
    subprocess.run(command, shell=True, cwd=tmp_path, env=os.environ | found, check=True)
    assert python_says(envs.stack("cpu"), f"import ctypes, torch; print(ctypes.CDLL('{tmp_path}/a.so').zero())") == "0"
