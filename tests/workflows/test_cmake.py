"""Projects that CMake builds."""

import shutil

import pytest

from tests.support.kit import PROJECTS, build, edit, python_says, script, write

SCIKIT = """[build-system]
requires = ["scikit-build-core", "torch"]
build-backend = "scikit_build_core.build"

[project]
name = "cmk"
version = "1.0"
"""
SAYS = "import cmk; print(cmk.answer)"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(PROJECTS / "cmake", tmp_path / "cmk")


def statuses(ran):
    return [each["status"] for each in ran.record["compilation"]["outcomes"]]


@pytest.mark.slow
def test_a_setup_py_that_calls_cmake_on_a_machine_whose_cmake_is_too_old(project, target, tmp_path):
    env = target("cpu")
    script(env / "bin/cmake", "echo cmake version 3.10.2")
    first = build(project, env)
    assert (
        first.json["modules"] == ["cmk._C"] and first.ids("ports") == ["at-check"] and statuses(first) == ["compiled"]
    )
    assert any(each.startswith("cmake==") for each in first.record["tools"]) and python_says(env, SAYS) == "42"
    assert build(project, env).json["unchanged"]
    edit(project / "csrc/module.cpp", "42", "absent")
    assert f"\n{project}/csrc/module.cpp:9:" in build(project, env, code=5).err


@pytest.mark.long
@pytest.mark.slow
def test_what_only_cmake_reads_is_never_stale(project, target, tmp_path):
    (project / "setup.py").unlink()
    outside, env = (
        write(tmp_path / "outside", {"n.cmake": "add_compile_definitions(ANSWER=1)"}) / "n.cmake",
        target("cpu"),
    )
    edit(write(project, {"pyproject.toml": SCIKIT}) / "CMakeLists.txt", "file(GLOB", f"include({outside})\nfile(GLOB")
    edit(project / "csrc/module.cpp", "42", "ANSWER")
    build(project, env)
    assert build(project, env, "-e").json["cached"] and python_says(env, SAYS) == "1"
    edit(outside, "=1", "=2")
    assert not build(project, env, "-e").json["cached"] and python_says(env, SAYS) == "2"


@pytest.mark.long
@pytest.mark.heavy
def test_kernels(project, target, nvcc13):
    write(project, {"csrc/k.cu": "#include <cusparse.h>\n__global__ void k(int* x) { *x = 1; }"})
    ran = build(project, env := target("cuda13"), "--arch", "8.6")
    assert ran.json["mode"] == "full" and statuses(ran) == ["compiled"] * 2 and python_says(env, SAYS) == "42"
    assert b"-arch sm_86" in next(env.rglob("_C.*.so")).read_bytes()
