"""What cannot be ported is said before compiling, and again when only the compiler finds it."""

import pytest

from tests.support.kit import build, buildkit, edit, python_project, tiny_project, write

FFI = "import os\nfrom torch.utils.ffi import create_extension\n"


def plan(project, env, *words, code=0):
    return buildkit("plan", project, "--python", env, "--json", *words, code=code).json


@pytest.mark.slow
def test_ffi_is_refused_where_the_build_runs_it(target, tmp_path):
    env = target("cpu")
    project = python_project(tmp_path / "old", {"build.py": FFI}, cffi_modules=["build.py:ffi"])
    error = plan(project, env, code=3)["error"]
    assert "build.py:2: torch.utils.ffi" in error["message"] and "0.4.1 or older" in error["message"]
    assert "buildkit advise --torch 0.4.1" in error["fix"] and build(project, env, code=3).json["error"] == error
    assert plan(project, env, "--no-port")["warnings"] == []
    stray = write(tiny_project(tmp_path / "new"), {"old/build.py": FFI})
    assert [each["message"][:14] for each in plan(stray, env)["warnings"]] == ["old/build.py:2"]


@pytest.mark.slow
def test_code_that_the_build_may_leave_out_is_only_a_warning(target, tmp_path):
    env, use = target("cpu"), "\nTHFloatTensor* old;\n"
    assert "other.cpp:3: THFloatTensor" in plan(tiny_project(tmp_path / "a", use), env, code=3)["error"]["message"]
    switched = tiny_project(tmp_path / "b", f"#ifdef WITH_TH{use}#endif")
    optional = write(tiny_project(tmp_path / "c", setup="if torch.old:\n    more = ['th.cpp']"), {"th.cpp": use})
    unused = tiny_project(tmp_path / "d", "#define SIZE(x) THFloatTensor_size(x)")
    shipped = write(tiny_project(tmp_path / "e", setup="package_data = {'': ['old/*.cpp']}"), {"old/th.cpp": use})
    for project in (switched, optional, unused, shipped):
        assert [each["id"] for each in plan(project, env)["warnings"]] == ["source-uses-removed-torch-api"]


def test_the_history_of_names_knows_what_no_port_lists(target, tmp_path):
    env, guarded = target("cpu"), "#if TORCH_VERSION_MAJOR < 2\nc10::guts::disjunction<> old;\n#endif\n"
    project = tiny_project(tmp_path / "a", f"{guarded}c10::guts::conjunction<> all;\nat::Tensor fine;")
    write(project, {"net.py": "import torch as t\nfrom torch.amp import custom_fwd\nf = t.rfft"})
    cxx, python = plan(project, env)["warnings"]
    assert cxx["message"] == "other.cpp:5: c10::guts::conjunction is in torch 2.3 and older, and this is 2.13."
    assert python["message"].startswith("net.py:3: torch.rfft is in torch 1.7") and python["fix"].endswith(
        "--torch 1.7"
    )
    error = plan(tiny_project(tmp_path / "b", "#include <ATen/CPUGenerator.h>"), env, code=3)["error"]
    assert error["id"] == "source-uses-removed-torch-api" and "1.5 and older" in error["message"]


@pytest.mark.slow
def test_a_failed_build_says_which_releases_have_the_name_and_shows_few_errors(target, tmp_path):
    code = "namespace c10 { namespace guts {} }\n" + "".join(
        f"int x{at} = c10::guts::conjunction;\n" for at in range(9)
    )
    error = build(tiny_project(tmp_path / "old", code), target("cpu"), code=5).json["error"]
    assert error["id"] == "source-uses-removed-torch-api" and error["fix"].endswith("--torch 2.3")
    assert error["message"].count("error:") == 5 and "The log has 4 more." in error["message"]


def test_the_projects_own_minimums(target, tmp_path):
    project = python_project(tmp_path / "new", {"pyproject.toml": '[project]\nrequires-python = ">=3.99"\n'})
    edit(project / "setup.py", "setup(", "setup(install_requires=['torch>=9.1'], ")
    python, torch = plan(project, target("cpu"), "--no-deps")["warnings"]
    assert python["message"].startswith("pyproject.toml:2: ") and python["fix"].endswith("--python-version 3.99")
    assert torch["message"].startswith("setup.py:4: the project needs torch >=9.1") and "advise" in torch["fix"]


@pytest.mark.long
@pytest.mark.slow
def test_an_obstacle_that_the_scan_cannot_see(target, tmp_path):
    project = tiny_project(
        tmp_path / "old", '#include "made.h"', "open('made.h', 'w').write('\\nTHFloat' 'Tensor* x;')"
    )
    error = build(project, target("cpu"), code=5).json["error"]
    assert "\nmade.h:2: THFloatTensor" in error["message"] and error["fix"].endswith("advise --torch 1.10.2")


@pytest.mark.long
@pytest.mark.heavy
def test_a_source_that_needs_a_newer_torch(target, tmp_path):
    error = plan(tiny_project(tmp_path / "new", "#include <torch/library.h>"), target("cuda9"), code=3)["error"]
    assert error["id"] == "torch-too-old-for-source" and "other.cpp:2: torch/library.h" in error["message"]
    assert "1.6 and later" in error["message"]


@pytest.mark.long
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
