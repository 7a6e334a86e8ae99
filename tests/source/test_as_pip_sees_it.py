"""The build sees the source that pip's would, however it is given, and says what it leaves out."""

import shlex
import shutil
import zipfile

import pytest

from tests import fuzz_layouts
from tests.support.kit import build, buildkit, commit, git, python_project, python_says, stored_bytes, write, zipped
from tests.support.layouts import binary, module

SETUP = """import subprocess
from setuptools import Extension, setup
{before}
setup(name="{name}", version="1", packages=["{name}"], package_data={{"": ["*.so"]}},
      ext_modules=[Extension("{name}._C", ["c.cpp"])])
"""
COMMIT = "open('pkg/v.py', 'w').write('v = %r' % subprocess.getoutput('git describe --tags --always --dirty'))"


def project(folder, value=1, name="pkg", before=""):
    files = {"setup.py": SETUP.format(name=name, before=before), "c.cpp": module(value)}
    return write(folder, {**files, f"{name}/__init__.py": "from ._C import answer"})


def members(ran):
    with zipfile.ZipFile(ran.json["wheel"]["path"]) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist() if not name.endswith(("/RECORD", "/buildkit.json"))}


@pytest.mark.long(after=2)
@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(5), 60, 123])  # data that only git lists; an ignored earlier build
def test_a_generated_layout_gives_pips_wheel(seed, tmp_path, target):
    target("cpu")
    assert not fuzz_layouts.disagreement(seed, fuzz_layouts.with_build_tools(tmp_path / "env"), tmp_path)


@pytest.mark.slow
def test_a_folder_its_zip_that_unpacked_and_its_url_give_the_same_bytes(target, tmp_path):
    folder, env = write(project(tmp_path / "pkg"), {".gitignore": "*.so"}), target("cpu")
    binary(folder / "pkg/libseven.so", "seven", 7)
    commit(folder)
    git(folder, "add", "-f", ".")
    commit(folder)
    shutil.unpack_archive(zipped(folder, tmp_path / "pkg.zip"), tmp_path / "unpacked")
    given = (folder, tmp_path / "pkg.zip", tmp_path / "unpacked", f"git+{folder.as_uri()}")
    first, *others = (members(build(each, env, "--no-install")) for each in given)
    assert "pkg/libseven.so" in first and others == [first] * 3


@pytest.mark.long
@pytest.mark.slow
def test_a_vendored_library_need_not_load_and_counts_even_where_it_is_ignored(target, tmp_path):
    folder, env = write(project(tmp_path / "pkg"), {".gitignore": "*.so", "pkg/libother.so": "for ARM"}), target("cpu")
    for value in (7, 8):
        binary(folder / "pkg/libv.so", "value", value)
        assert build(folder, env).json["modules"] == ["pkg._C"]
        assert python_says(env, "import ctypes, pkg; print(ctypes.CDLL(pkg.__path__[0] + '/libv.so').value())") == str(
            value
        )
    assert build(folder, env).json["unchanged"]
    assert buildkit("list", "--python", env, "--json").json["extensions"][0]["state"] == "current"


@pytest.mark.slow
def test_a_module_that_was_built_in_place_for_another_python_is_left_out(target, tmp_path):
    folder = project(tmp_path / "pkg", 2)
    for name in ("_C.cpython-38-x86_64-linux-gnu.so", "_C.so"):
        binary(folder / "pkg" / name, "PyInit__C", 0)
    ran = build(folder, target("cpu"))
    assert len([name for name in members(ran) if name.endswith(".so")]) == 1
    assert "stale-module-left-out" in ran.ids("repairs")


@pytest.mark.slow
def test_git_answers_as_in_the_checkout_and_nothing_is_written_there(target, tmp_path):
    folder, env = (
        project(tmp_path / "pkg", before=f"{COMMIT}\nsubprocess.run('git tag made', shell=True)"),
        target("cpu"),
    )
    commit(folder)
    for tag in ("v1", "v2"):  # a new commit and tag change no file
        commit(folder)
        git(folder, "tag", tag)
        before = stored_bytes(folder)
        build(folder, env)
        assert python_says(env, "from pkg.v import v; print(v)") == tag and stored_bytes(folder) == before

    buildkit("bundle", folder, "--python", env, "--no-build", "--out", tmp_path / "bundle.tar")
    build(write(folder, {"c.cpp": module(2)}), env)
    assert python_says(env, "from pkg.v import v; print(v)") == "v2-dirty"

    shutil.rmtree(folder)
    there = {"env": {"BUILDKIT_HOME": tmp_path / "there"}}
    (command,) = buildkit("bundle", "--unpack", tmp_path / "bundle.tar", "--json", **there).json["commands"]
    buildkit(*shlex.split(command)[1:], "--python", env, **there)
    assert python_says(env, "from pkg.v import v; print(v)") == "v2"


@pytest.mark.slow
def test_a_setup_script_may_update_its_submodules(target, tmp_path):
    commit(write(tmp_path / "inner", {"a.h": ""}))
    setup = "import subprocess; subprocess.check_call(['git', 'submodule', 'update', '--init', 'inner'])"
    commit(folder := python_project(tmp_path / "pkg", {"pkg.py": ""}, setup=setup))
    git(folder, "submodule", "add", "../inner")
    commit(folder)
    assert not build(folder, target("cpu")).json["warnings"]


@pytest.mark.slow
def test_a_linked_data_set_is_neither_hashed_nor_copied(target, tmp_path):
    folder = project(tmp_path / "pkg")
    with (write(tmp_path / "data", {"labels.txt": ""}) / "images.bin").open("wb") as file:
        file.truncate(200 << 30)
    (folder / "data").symlink_to(tmp_path / "data")
    (folder / "weights.pt").symlink_to(tmp_path / "data/images.bin")
    assert build(folder, target("cpu")).json["modules"] == ["pkg._C"]


@pytest.mark.parametrize("place", ["examples/extra", "ops/sample", "ignored/extra"])
def test_a_project_that_is_left_out_is_named_with_its_command(place, target, tmp_path):
    folder, env = write(project(tmp_path / "pkg"), {".gitignore": "ignored"}), target("cpu")
    project(folder / place, name="extra")
    (warning,) = buildkit("plan", folder, "--python", env, "--json").json["warnings"]
    assert warning["id"] == "project-skipped" and place in warning["message"]
    assert buildkit("plan", shlex.split(warning["fix"])[-1], "--python", env, "--json").json["name"] == "extra"


@pytest.mark.parametrize("way", ["folder", "zip", "subfolder", "recipe"])
def test_an_empty_submodule_gets_a_warning(way, target, tmp_path):
    top = write(tmp_path / "top", {".gitmodules": '[submodule "glm"]\npath = third_party/glm\nurl = ../glm'})
    folder = project(top / "ops" if way == "subfolder" else top)
    commit(top)
    recipe = write(tmp_path, {"pkg.toml": "schema = 1\nname = 'pkg'\n[source]\npath = 'top'\n[modes.cpp]"}) / "pkg.toml"
    given = {"zip": zipped(top, tmp_path / "top.zip"), "recipe": recipe}.get(way, folder)
    (warning,) = buildkit("plan", given, "--python", target("cpu"), "--json").json["warnings"]
    assert warning["id"] == "submodules-missing" and "third_party/glm" in warning["message"]
