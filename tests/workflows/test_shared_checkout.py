"""`build -e`: environments that share a checkout, modules that go, and layouts that setuptools does not describe."""

import subprocess
import sys

import pytest

from tests.support.kit import BUILDKIT, build, buildkit, edit, python_project, python_says, write
from tests.support.layouts import module

SETUP = """from setuptools import Extension, setup
setup(name="pkg", version="1", packages=["pkg"], ext_modules=[Extension(f"pkg.{n}", [f"{n}.cpp"]) for n in NAMES])
"""
BY_PATH = "import ctypes, glob, pkg; print(ctypes.CDLL(glob.glob(pkg.__path__[0] + '/_C*')[0]).value())"
HAS_MORE = "import importlib.util as u; print(bool(u.find_spec('pkg._more')))"


def checkout(folder, *names):
    sources = {f"{name}.cpp": module("V", 'extern "C" int value() { return V; }', name) for name in names}
    return write(folder, {"setup.py": SETUP.replace("NAMES", repr(names)), "pkg/__init__.py": "", **sources})


def with_value(value):
    return {"env": {"CXXFLAGS": f"-DV={value}", "CFLAGS": f"-DV={value}"}}


def answer(env):
    by_import = python_says(env, "from pkg import _C; print(_C.answer())")
    assert python_says(env, BY_PATH) == by_import
    return int(by_import)


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("removed", [0, 1])
def test_each_environment_runs_its_own_binary_and_outlives_the_other(removed, target, tmp_path):
    folder, envs = checkout(tmp_path / "pkg", "_C"), [target("cpu"), target("cpu")]
    for value, env in enumerate(envs):
        build(folder, env, "-e", env={"BUILDKIT_HOME": tmp_path / f"home{value}", **with_value(value)["env"]})
    assert [answer(env) for env in envs] == [0, 1]
    assert build(folder, envs[0], "-e", env={"BUILDKIT_HOME": tmp_path / "home0", **with_value(0)["env"]}).json[
        "unchanged"
    ]
    buildkit("remove", "pkg", "--python", envs[removed])
    assert answer(envs[1 - removed]) == 1 - removed
    buildkit("remove", "pkg", "--python", envs[1 - removed])
    assert not list(folder.rglob("*.so"))


@pytest.mark.long
@pytest.mark.slow
def test_a_module_that_is_no_longer_declared_goes(target, tmp_path):
    folder, one, other = checkout(tmp_path / "pkg", "_C", "_more"), target("cpu"), target("cpu")
    for env in (one, other):
        build(folder, env, "-e", **with_value(1))
    build(checkout(folder, "_C"), one, "-e", **with_value(1))
    assert (python_says(one, HAS_MORE), python_says(other, HAS_MORE)) == ("False", "True")
    build(folder, other, "-e", **with_value(1))
    assert not list(folder.rglob("_more*.so"))


@pytest.mark.slow
def test_a_module_that_was_built_by_hand_is_the_one_that_runs(target, tmp_path):
    folder, env = checkout(tmp_path / "pkg", "_C"), target("cpu")
    build(folder, env, "-e", **with_value(1))
    by_hand = [sys.executable, "setup.py", "build_ext", "--inplace", "--force", "--define", "V"]
    edit(folder / "_C.cpp", "#include", "#undef V\n#define V 5\n#include")
    subprocess.run(by_hand, cwd=folder, check=True, capture_output=True)
    assert answer(env) == 5
    next(folder.glob("pkg/*.so")).unlink()
    assert python_says(env, "from pkg import _C; print(_C.answer())") == "1"


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("place", ["python/pkg", "bindings/py"])
def test_python_edits_are_live_wherever_cmake_installs_them_from(place, target, tmp_path):
    cmake = f"""cmake_minimum_required(VERSION 3.18)
project(pkg CXX)
find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
Python_add_library(_C MODULE src/pkg/c.cpp WITH_SOABI)
install(TARGETS _C DESTINATION pkg)
install(FILES {place}/__init__.py tools/more.py DESTINATION pkg)"""
    settings = "[build-system]\nrequires = ['scikit-build-core']\nbuild-backend = 'scikit_build_core.build'\n"
    settings += "[project]\nname = 'pkg'\nversion = '1'\n[tool.scikit-build]\nwheel.packages = []"
    contents = {"CMakeLists.txt": cmake, "pyproject.toml": settings, "src/pkg/c.cpp": module(1)}
    python = {f"{place}/__init__.py": "from . import _C, more\nX = 1", "tools/more.py": "Y = 1"}
    folder, env = write(tmp_path / "checkout", contents | python), target("cpu")
    build(folder, env, "-e")
    write(folder, {name: text.replace("= 1", "= 22") for name, text in python.items()})
    assert python_says(env, "import pkg; print(pkg.X, pkg.more.Y, pkg._C.answer())") == "22 22 1"
    assert {path.relative_to(folder).as_posix() for path in folder.rglob("*.py")} == python.keys()


@pytest.mark.long
@pytest.mark.slow
def test_package_data_is_never_held_in_memory(target, tmp_path):
    folder = python_project(tmp_path / "pkg", {"pkg/__init__.py": ""}, package_data={"pkg": ["*.bin"]})
    with (folder / "pkg/weights.bin").open("wb") as file:
        file.truncate(size := 600 << 20)
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
    measure += "; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    argv = [sys.executable, "-c", measure, *BUILDKIT, "build", "-e", folder, "--python", target("cpu")]
    assert int(subprocess.check_output(argv).split()[-1]) << 10 < size
