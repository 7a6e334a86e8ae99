"""What cannot be ported is said before compiling, and again when only the compiler finds it."""

import pytest

from tests.support.kit import build, buildkit, edit, python_project, tiny_project, write

FFI = "import os\nfrom torch.utils.ffi import create_extension\n"


def plan(project, env, *words, code=0):
    return buildkit("plan", project, "--python", env, "--json", *words, code=code).json


def test_ffi_is_refused_where_the_build_runs_it(target, tmp_path):
    env = target("cpu")
    project = python_project(tmp_path / "old", {"build.py": FFI}, cffi_modules=["build.py:ffi"])
    error = plan(project, env, code=3)["error"]
    assert "build.py:2: torch.utils.ffi" in error["message"] and "0.4.1 or older" in error["message"]
    assert "buildkit advise --torch 0.4.1" in error["fix"] and build(project, env, code=3).json["error"] == error
    assert plan(project, env, "--no-port")["warnings"] == []
    stray = write(tiny_project(tmp_path / "new"), {"old/build.py": FFI})
    assert [each["message"][:14] for each in plan(stray, env)["warnings"]] == ["old/build.py:2"]


def test_code_that_the_build_may_leave_out_is_only_a_warning(target, tmp_path):
    env, use = target("cpu"), "\nTHFloatTensor* old;\n"
    assert "other.cpp:3: THFloatTensor" in plan(tiny_project(tmp_path / "a", use), env, code=3)["error"]["message"]
    switched = tiny_project(tmp_path / "b", f"#ifdef WITH_TH{use}#endif")
    optional = write(tiny_project(tmp_path / "c", setup="if torch.old:\n    more = ['th.cpp']"), {"th.cpp": use})
    unused = tiny_project(tmp_path / "d", "#define SIZE(x) THFloatTensor_size(x)")
    shipped = write(tiny_project(tmp_path / "e", setup="package_data = {'': ['old/*.cpp']}"), {"old/th.cpp": use})
    for project in (switched, optional, unused, shipped):
        assert [each["id"] for each in plan(project, env)["warnings"]] == ["source-uses-removed-torch-api"]


def test_the_projects_own_minimums(target, tmp_path):
    project = python_project(tmp_path / "new", {"pyproject.toml": '[project]\nrequires-python = ">=3.99"\n'})
    edit(project / "setup.py", "setup(", "setup(install_requires=['torch>=9.1'], ")
    python, torch = plan(project, target("cpu"), "--no-deps")["warnings"]
    assert python["message"].startswith("pyproject.toml:2: ") and python["fix"].endswith("--python-version 3.99")
    assert torch["message"].startswith("setup.py:4: the project needs torch >=9.1") and "advise" in torch["fix"]


@pytest.mark.slow
def test_an_obstacle_that_the_scan_cannot_see(target, tmp_path):
    project = tiny_project(
        tmp_path / "old", '#include "made.h"', "open('made.h', 'w').write('\\nTHFloat' 'Tensor* x;')"
    )
    error = build(project, target("cpu"), code=5).json["error"]
    assert "\nmade.h:2: THFloatTensor" in error["message"] and error["fix"].endswith("advise --torch 1.10.2")


@pytest.mark.heavy
def test_a_source_that_needs_a_newer_torch(target, tmp_path):
    error = plan(tiny_project(tmp_path / "new", "#include <torch/library.h>"), target("cuda9"), code=3)["error"]
    assert error["id"] == "torch-too-old-for-source" and "other.cpp:2: torch/library.h" in error["message"]
    assert "1.6 or newer" in error["message"]


@pytest.mark.heavy
def test_texture_references(target, nvcc13, tmp_path):
    script = "from setuptools import setup\nfrom torch.utils.cpp_extension import *\n"
    script += "setup(name='t', ext_modules=[CUDAExtension('t', ['t.cu'])], cmdclass={'build_ext': BuildExtension})"
    project, env = write(tmp_path / "t", {"setup.py": script, "t.cu": "\ntexture<float, 2> image;\n"}), target("cuda13")
    early = plan(project, env, code=3)["error"]
    late = build(project, env, "--no-port", "--arch", "8.6", code=5).json["error"]
    own = "struct P { int computeMode; };\nbool f(cudaDeviceProp, P p) { return surface < p.computeMode && d > e; }"
    said = plan(write(project, {"t.cu": own}), env, "--arch", "8.6")
    assert (said["ports"], said["warnings"]) == ([], [])
    for error in (early, late):
        assert "t.cu:2: texture belongs" in error["message"] and "advise --cuda 11.8" in error["fix"]
