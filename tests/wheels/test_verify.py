"""What the user will import does import, from where the user will import it."""

import shutil
import subprocess

import pytest

from tests.support import envs
from tests.support.kit import (
    build,
    edit,
    installed_files,
    pip,
    python_project,
    python_says,
    tiny_project,
    write,
    zipped,
)

OPERATORS = """from setuptools import Extension, setup
setup(name="ops", version="1", packages=["ops"], ext_modules=[Extension("ops._C", ["ops.cpp"])])"""
LOADS = "import glob, os, torch\ntorch.ops.load_library(glob.glob(os.path.dirname(__file__) + '/_C*')[0])\n"


@pytest.mark.slow
def test_a_module_whose_entry_point_has_another_name(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    build(project, env)
    before = installed_files(env)
    for entry in ('extern "C" void* PyInit_other', "void* PyInit_tiny"):
        error = build(write(project, {"module.cpp": entry + "() { return 0; }"}), env, code=6).json["error"]
        assert error["id"] == "import-failed" and "TORCH_EXTENSION_NAME" in error["fix"]
    assert installed_files(env) == before


@pytest.mark.slow
def test_the_package_of_an_operator_library_must_import(target, tmp_path):
    env = target("cpu")
    sources = {
        "setup.py": OPERATORS,
        "ops.cpp": 'extern "C" void* PyInit_unused() { return 0; }',
        "ops/__init__.py": LOADS,
    }
    project = write(tmp_path / "ops", sources)
    assert build(project, env).json["modules"] == ["ops._C"]
    before = installed_files(env)
    write(project, {"ops.cpp": "int one() { return 1; }", "ops/__init__.py": LOADS + "import undeclared_helper"})
    assert "undeclared_helper is a dependency" in build(project, env, code=6).json["error"]["fix"]
    assert installed_files(env) == before
    write(project, {"ops/__init__.py": "raise RuntimeError('Found no NVIDIA driver on your system.')"})
    assert build(project, env).ids("warnings") == ["import-needs-gpu"]


@pytest.mark.long
@pytest.mark.slow
def test_a_module_is_loaded_from_its_file_when_its_package_wants_a_gpu(target, tmp_path):
    project, env = tiny_project(tmp_path / "tiny"), target("cpu")
    edit(project / "setup.py", "CppExtension('tiny'", "CppExtension('ops.tiny'")
    edit(project / "setup.py", "version=", "packages=['ops'], version=")
    write(project, {"ops/__init__.py": "raise RuntimeError('Found no NVIDIA driver on your system.')"})
    assert build(project, env).ids("warnings") == ["import-needs-gpu"]
    write(project, {"other.cpp": "extern int absent;\nint* other = &absent;"})
    assert "undefined symbol: absent" in build(project, env, "--no-accel", code=6).json["error"]["message"]


@pytest.mark.long
@pytest.mark.slow
def test_the_package_around_a_top_level_module_must_import_and_a_stray_one_need_not(target, tmp_path):
    project = write(tiny_project(tmp_path / "tiny"), {"scripts/__init__.py": "import absent"})
    edit(project / "setup.py", "version=", "packages=['wrapper', 'scripts'], version=")
    write(project, {"wrapper/__init__.py": "import torch, tiny\ntiny.wrong_name"})
    env = target("cpu")
    assert "wrapper was built, but does not load" in build(project, env, code=6).json["error"]["message"]
    build(write(project, {"wrapper/__init__.py": "import torch\nfrom tiny import answer"}), env)


@pytest.mark.slow
def test_an_old_module_or_a_namesake_that_comes_first_is_noticed(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    build(project, env)
    module = next(envs.site_of(env).glob("tiny*.so"))
    shutil.copy(module, write(tmp_path / "old", {".keep": ""}))
    for flags in ([], ["--force"]):  # even with nothing to do
        error = build(project, env, *flags, env={"PYTHONPATH": tmp_path / "old"}, code=6).json["error"]
        assert error["id"] == "source-tree-shadows-install" and str(tmp_path / "old") in error["message"]
    assert build(project, env, cwd=tmp_path / "old").ids("warnings") == ["source-tree-shadows-install"]
    assert build(project, env, cwd=tmp_path).ids("warnings") == []
    write(envs.site_of(env), {"tiny/__init__.py": ""})
    assert "tiny/__init__.py" in build(project, env, code=6).json["error"]["message"]


@pytest.mark.slow
def test_a_package_in_a_namespace_must_import_and_come_first(target, tmp_path):
    script = "from setuptools import setup\nsetup(name='plugin', version='1', packages=['space.ops'])"
    env, project = target("cpu"), write(tmp_path / "plugin", {"setup.py": script, "space/ops/__init__.py": "1 / 0"})
    assert "space.ops was built, but" in build(project, env, code=6).json["error"]["message"]
    older = write(tmp_path / "older", {"space/ops/__init__.py": ""})
    ran = build(write(project, {"space/ops/__init__.py": ""}), env, env={"PYTHONPATH": older}, code=6)
    assert ran.json["error"]["id"] == "source-tree-shadows-install"


@pytest.mark.slow
def test_the_current_folder_is_warned_of(target, tmp_path):
    project = python_project(tmp_path / "pkg", {"pkg/__init__.py": ""})
    (warning,) = build(".", target("cpu"), cwd=project).json["warnings"]
    assert str(project / "pkg/__init__.py") in warning["message"]


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("way", ["editable", "develop", "egg", "zipped egg"])
def test_a_fallback_does_not_replace_a_compiled_install_of_another_kind(way, target, tmp_path):
    env = target("cpu")
    site = envs.site_of(env)
    recipe = 'schema = 1\nname = "tiny"\nfallback = "python"\nsource.path = "lesser"\n'
    recipe += 'modes.full = {}\nmodes.python.loses = "all."'
    python_project(tmp_path / "lesser", {"plain.py": ""}, "tiny")
    checkout = tiny_project(tmp_path / "tiny")
    if way == "editable":
        pip(env, "install", "--no-build-isolation", "--no-deps", "-e", checkout)
    else:  # as the setuptools of the time left it
        subprocess.run([env / "bin/python", "setup.py", "-q", "egg_info", "build_ext", "-i"], cwd=checkout, check=True)
        (module,) = checkout.glob("*.so")
        place = checkout if way == "develop" else site / "tiny-1.0-py3.egg"
        if way == "develop":
            write(site, {"tiny.egg-link": f"{checkout}\n."})
        elif way == "egg":
            write(place, {module.name: module.read_bytes()})
        else:
            spec = f"u.spec_from_file_location('tiny', {str(module)!r})"
            stub = f"import importlib.util as u, sys\nsys.modules['tiny'] = u.module_from_spec({spec})"
            zipped(write(tmp_path / "egg", {module.name: module.read_bytes(), "tiny.py": stub}), place, top="")
        write(site, {"easy-install.pth": f"{place}\n"})
    write(tmp_path, {"tiny.toml": recipe})
    assert build(tmp_path / "tiny.toml", env, code=3).json["error"]["id"] == "would-replace-compiled-install"
    assert python_says(env, "import torch, tiny; print('there')") == "there"
    build(tmp_path / "tiny.toml", env, "--force")
    assert python_says(env, "import importlib.util, plain; print(importlib.util.find_spec('tiny'))") == "None"
