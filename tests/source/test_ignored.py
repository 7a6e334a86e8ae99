"""Files that git ignores count only when the build reads them."""

import os
import shlex
import shutil

import pytest

from buildkit.source.snapshot import from_folder
from tests.support.kit import (
    build,
    buildkit,
    commit,
    context,
    edit,
    git,
    python_project,
    python_says,
    stored_bytes,
    tiny_project,
    tool,
    write,
)

IGNORED = {".env": "KEY=hunter2", "train.log": "", "runs/1/code.py": "", "sub/local.h": ""}


@pytest.mark.parametrize("place", ["repository", "subfolder", "ignored subfolder", "no repository"])
def test_ignored_files_are_no_part_of_a_folders_identity(place, tmp_path, home):
    rules = {".gitignore": ".env\r\n*.log\r\n!keep.log\r\n/runs/\r\n", "sub/.gitignore": "local.h"}
    project = write(tmp_path / "outer/project", {"setup.py": "", "keep.log": "", **rules})
    write(tmp_path / "outer", {".gitignore": "project/" * (place == "ignored subfolder")})
    if place != "no repository":
        commit(project if place == "repository" else project.parent)
    before = from_folder(project, context()).origin
    source = from_folder(write(project, IGNORED), context())
    assert source.origin == before and sorted(source.ignored.names) == sorted(IGNORED)
    assert from_folder(write(project, {"keep.log": "changed"}), context()).origin != before


def test_a_tracked_file_counts_whatever_the_rules_say_and_a_submodule_has_its_own(tmp_path, home):
    project = write(tmp_path / "project", {"setup.py": "", "data.bin": "", "inner/.gitignore": "*.tmp"})
    commit(project / "inner")
    commit(project)
    write(project, {".gitignore": "*.bin", "more.bin": "", "inner/a.tmp": "", "inner/b.bin": ""})
    assert git(project, "ls-files", "data.bin") and from_folder(project, context()).ignored.names == (
        "more.bin",
        "inner/a.tmp",
    )


def test_a_later_change_does_not_reach_the_snapshot(tmp_path):
    source = from_folder(write(tmp_path / "project", {"setup.py": "old", "passing.tmp": ""}), kept := context())
    (write(tmp_path / "project", {"setup.py": "new"}) / "passing.tmp").unlink()
    source.copy_to(tmp_path / "copy")
    assert sorted(os.listdir(tmp_path / "copy")) == ["passing.tmp", "setup.py"]
    assert (tmp_path / "copy/setup.py").read_text() == "old"
    kept.cleanup.close()
    assert not source.snapshot.tree.exists()


@pytest.mark.slow
def test_what_cannot_be_read_stops_nothing(target, tmp_path):
    project = python_project(tmp_path / "pkg", {"pkg.py": "", "locked.bin": "", "private/a.txt": ""})
    (project / "loop").symlink_to("loop")
    for name in ("locked.bin", "private"):
        (project / name).chmod(0)
    without_override = [tool("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if os.getuid() == 0 else []
    build(project, target("cpu"), before=without_override)


@pytest.mark.long
@pytest.mark.slow
def test_only_what_the_build_reads_rebuilds_and_goes_into_a_bundle(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny", setup="open('weights.pt', 'w').write('overwritten')")
    edit(
        project / "module.cpp",
        "#define ANSWER 42",
        '#if __has_include("made.h")\n#include "made.h"\n#else\n#define ANSWER 0\n#endif',
    )
    commit(write(project, {".gitignore": ".env\n*.log\n*.pt\nmade.h\n"}))
    with (write(project, {".env": "KEY=hunter2"}) / "weights.pt").open("wb") as checkpoint:
        checkpoint.truncate(200 << 30)  # sparse, and far too much to hash or copy

    def answer():
        return build(project, env), python_says(env, "import torch, tiny; print(tiny.answer)")

    assert answer()[1] == "0" and (project / "weights.pt").stat().st_size == 200 << 30
    for value in "12":
        write(project, {"made.h": f"#define ANSWER {value}"})
        ran, said = answer()
        assert (said, ran.record["ignored_inputs"]) == (value, ["made.h"])
    assert build(write(project, {"train.log": "1"}), env).json["unchanged"]
    assert "compare" not in build(write(project, {"train.log": "2"}), env).record["timings"]
    buildkit("bundle", project, "--python", env, "--out", tmp_path / "bundle.tar")
    packed = {name.rpartition("/source/")[2] for name in stored_bytes(tmp_path / "bundle.tar") if "/source/" in name}
    assert packed == {".gitignore", "made.h", "module.cpp", "other.cpp", "setup.py"}
    shutil.rmtree(project)
    assert buildkit("replay", "last", "--python", env, "--json").json["identical"]
    there = {"env": {"BUILDKIT_HOME": tmp_path / "there"}}
    (command,) = buildkit("bundle", "--unpack", tmp_path / "bundle.tar", "--json", **there).json["commands"]
    assert buildkit(*shlex.split(command)[1:], "--python", target("cpu"), "--json", **there).json["cached"]


@pytest.mark.slow
def test_an_ignored_module_that_is_packaged_counts(target, tmp_path):
    env, project = target("cpu"), python_project(tmp_path / "pkg", {"pkg/__init__.py": "", ".gitignore": "version.py"})
    build(project, env)
    for value in "12":
        build(write(project, {"pkg/version.py": f"v = {value}"}), env)
        assert python_says(env, "import pkg.version as m; print(m.v)") == value


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("way", ["through a link", "appended to", "by a child"])
def test_an_ignored_file_counts_however_it_is_read(way, target, tmp_path):
    setup = {"appended to": "open('pkg/v.py', 'a').write('#')", "by a child": "os.system('cp made.py pkg/v.py')"}
    contents = {"pkg/__init__.py": "", ".gitignore": "made.py\n" + "v.py" * (way == "appended to")}
    env, project = target("cpu"), python_project(tmp_path / "pkg", contents, setup=setup.get(way, ""))
    if way == "through a link":
        (project / "pkg/v.py").symlink_to("../made.py")
    for value in "12":
        build(write(project, {"pkg/v.py" if way == "appended to" else "made.py": f"v = {value}"}), env)
        assert python_says(env, "from pkg.v import v; print(v)") == value
    assert "differently" not in buildkit("bundle", project, "--python", env, "--out", tmp_path / "bundle.tar").err
    packed = stored_bytes(tmp_path / "bundle.tar")
    assert {data[:5] for name, data in packed.items() if name.endswith("!pkg/v.py")} == {b"v = 2"}


@pytest.mark.slow
def test_a_build_that_cleans_up_leaves_the_users_ignored_files(target, tmp_path):
    setup = """import shutil
os.system("rm -rf vendor/*; echo changed > alias/a.h")
shutil.rmtree("data")
open("empty/include/made.h", "w")"""
    contents = {
        f"{folder}/{at}.{kind}": "" for folder, kind in (("vendor/lib", "h"), ("data", "jpg")) for at in range(2100)
    }
    contents |= {"pkg.py": "", "csrc/a.h": "", ".gitignore": "vendor\ndata\nalias\nempty"}
    project = python_project(tmp_path / "pkg", contents, setup=setup)
    (project / "alias").symlink_to("csrc")
    (project / "empty/include").mkdir(parents=True)
    before = stored_bytes(project)
    build(project, target("cpu"))
    assert stored_bytes(project) == before
