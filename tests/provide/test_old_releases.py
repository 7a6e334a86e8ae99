"""An old package's pins and habits, and the promises of a recipe that describes another release."""

import shutil
import sys

import pytest

from tests.support.kit import build, buildkit, pip, python_project, python_says, wheel_file, write


@pytest.mark.slow
def test_a_pin_from_before_this_python_is_set_aside_before_the_build(target, tmp_path):
    wheel_file(tmp_path / "wheels", "steady", "1.0", {"steady.py": "V = 1"})
    for name in ("steady", "numbers_kit"):
        wheel_file(tmp_path / "wheels", name, "2.0", {f"{name}.py": "V = 2"})
    write(tmp_path / "wheels", {f"{name}-1.0-cp36-cp36m-linux_x86_64.whl": "" for name in ("numbers_kit", "late")})
    wheel_file(tmp_path / "wheels", "late", "2.0", {})
    shutil.make_archive(tmp_path / "wheels/late-1.9", "gztar", python_project(tmp_path / "late", {}, "late", "1.9"))
    index = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": tmp_path / "wheels"}
    pins, env = ["numbers_kit>=0.5,<1.2", "steady<2"], target("cpu")
    project = python_project(tmp_path / "pkg", {"pkg.py": "import numbers_kit, steady"}, install_requires=pins)
    ran = build(project, env, env=index)
    assert ran.ids("warnings") == ["old-pin-set-aside"] and ran.err.index("set aside") < ran.err.index("] build")
    code = "import importlib.metadata as m, pkg; print(pkg.numbers_kit.V, pkg.steady.V, m.requires('pkg'))"
    assert python_says(env, code) == "2 1 ['numbers_kit<1.2,>=0.5', 'steady<2']"
    stated = write(project, {"PKG-INFO": "Requires-Dist: numbers_kit==1.0\nRequires-Dist: late<2\n"})
    said = buildkit("plan", stated, "--python", env, env=index).out
    assert "numbers_kit==1.0" in said and "late<2" not in said


@pytest.mark.slow
def test_setup_py_cannot_uninstall_what_the_target_has(target, tmp_path):
    env = target("cpu")
    words = [sys.executable, "-m", "pip", "--python", str(env / "bin/python"), "uninstall", "-y", "kept"]
    setup = f"import subprocess\nsubprocess.check_call({words!r})\nassert os.system({' '.join(words)!r}) == 0"
    pip(env, "install", wheel_file(tmp_path, "kept", "1.0", {"kept.py": "V = 1"}))
    ran = build(python_project(tmp_path / "pkg", {"pkg.py": ""}, setup=setup), env, "--no-install")
    assert "uninstall-skipped" in ran.ids("repairs") and python_says(env, "import kept; print(kept.V)") == "1"


@pytest.mark.slow
def test_a_recipe_promises_only_the_release_that_it_pins(target, tmp_path):
    recipe = 'schema = 1\nname = "pkg"\nimports = ["pkg.new"]\n[source]\nsdist = "pkg"\nref = "2.0"\n[modes.python]\n'
    known, env = {"BUILDKIT_RECIPES": write(tmp_path / "recipes", {"pkg.toml": recipe})}, target("cpu")
    old, same = (python_project(tmp_path / each, {"pkg/__init__.py": ""}, version=each) for each in ("1.0", "2.0.0"))
    for project in (old, same):
        write(project, {"PKG-INFO": f"Version: {project.name}\n"})
    ran = build("pkg", env, "--source", old, env=known)
    assert buildkit("replay", ran.json["id"], "--python", env, "--json").json["identical"]
    assert "pkg.new" in build("pkg", env, "--source", same, env=known, code=6).json["error"]["message"]
