"""A wheel that was built elsewhere: from a cache on a node with no compiler, or as a file."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from buildkit.wheels import binary
from tests.support import envs, standins
from tests.support.kit import (
    ROOT,
    build,
    buildkit,
    edit,
    installed_files,
    pip,
    python_says,
    tiny_project,
    tool,
    wheel_file,
    write,
)


def with_kernel(folder):
    project = tiny_project(folder)
    write(project, {"k.cu": "__global__ void k(int* x) { *x = 1; }\nvoid go() { k<<<1, 1>>>(nullptr); }\n"})
    (project / "setup.py").write_text((project / "setup.py").read_text().replace("CppExtension", "CUDAExtension"))
    edit(project / "setup.py", "'other.cpp'", "'k.cu'")
    return project


def node(tmp_path, name="node"):
    """The variables of a machine with its own home, and no compiler of any kind."""
    (tmp_path / "nothing").mkdir(exist_ok=True)
    hidden = dict.fromkeys(("PATH", "BUILDKIT_TOOLKIT_DIRS", "BUILDKIT_SYSTEM_ROOT"), tmp_path / "nothing")
    return hidden | {"BUILDKIT_HOME": tmp_path / name}


@pytest.mark.heavy
def test_a_node_with_no_nvcc_takes_the_shared_wheel_that_fits_its_gpu(target, nvcc13, tmp_path):
    project, shared, there = with_kernel(tmp_path / "tiny"), tmp_path / "shared", target("cuda13")
    made = build(project, here := target("cuda13"), "--arch", "8.0", "--shared-cache", shared).json
    settings = 'schema = 1\nprovision = true\nmode = "full"\nshared_cache = "shared"\n[[extensions]]\nname = "./tiny"\n'
    write(tmp_path, {"buildkit.toml": settings})
    bare = node(tmp_path)

    standins.nvidia_smi(tmp_path / "nothing", ("NVIDIA H100", "9.0"))
    assert build(project, there, "--shared-cache", shared, env=bare, code=3).json["mode"] is None
    standins.nvidia_smi(tmp_path / "nothing", ("NVIDIA A10", "8.6"))
    words = ["--python", there, "--json"]
    assert "from the cache" in buildkit("plan", project, "--python", there, "--shared-cache", shared, env=bare).out
    (taken,) = buildkit("sync", *words, cwd=tmp_path, env=bare).json["builds"]
    assert (taken["wheel"]["sha256"], taken["mode"], taken["toolkit"]) == (made["wheel"]["sha256"], "full", None)
    assert [each["id"] for each in taken["warnings"]] == ["cached-without-toolchain"]
    assert buildkit("sync", "--check", *words, cwd=tmp_path, env=node(tmp_path, "empty-home")).json["in_sync"]
    assert build(project, there, env=bare).json["unchanged"]
    # As a torch for CUDA 12 would have left it. Nobody has asked for 7.0 by name, so it is dropped.
    edit(next(envs.site_of(there).glob("*-info/buildkit-receipt.json")), '"arch": "8.0"', '"arch": "7.0;8.0"')
    assert buildkit("rebuild", "tiny", "--force", *words).json["builds"][0]["cached"]
    # With no GPU to go by, a compile would cover every architecture, so --provision is not satisfied by this one.
    (tmp_path / "nothing/nvidia-smi").unlink()
    assert "for 8.0." in build(project, there, env=bare).json["warnings"][0]["message"]
    assert not buildkit("sync", "--check", *words, cwd=tmp_path, env=bare, code=3).json["in_sync"]

    standins.nvidia_smi(tmp_path / "nothing", ("NVIDIA H100", "9.0"))
    assert buildkit("list", *words, env=bare).json["extensions"][0]["state"] == "stale"
    assert not buildkit("sync", "--check", *words, cwd=tmp_path, env=bare, code=3).json["in_sync"]
    assert build(made["wheel"]["path"], there, env=bare, code=3).json["error"]["id"] == "built-for-other-gpu"

    buildkit("rebuild", "--python", here, env={"PATH": f"{tmp_path / 'nothing'}:{os.environ['PATH']}"})
    assert binary.gpu_code(next(envs.site_of(here).glob("tiny*.so"))) == {"sm_80", "sm_90"}


@pytest.mark.long
@pytest.mark.slow
def test_with_no_compiler_a_cached_wheel_serves_only_while_all_its_sources_are_the_same(target, home, tmp_path):
    outside = write(tmp_path / "library", {"value.h": "#define VALUE 1\n"})
    project = tiny_project(tmp_path / "tiny", f'#include "{outside}/value.h"', setup="import os; os.getenv('DEBUG')")
    build(project, target("cpu"))
    env, bare = target("cpu"), node(tmp_path) | {"BUILDKIT_HOME": home.data}
    write(tmp_path, {"buildkit.toml": 'schema = 1\n[[extensions]]\nname = "./tiny"\n'})

    def is_served(*flags, **variables):
        in_sync = buildkit("sync", "--check", "--python", env, cwd=tmp_path, env=bare | variables, code=None).code == 0
        return build(project, env, *flags, env=bare | variables, code=None).code == 0, in_sync

    assert is_served() == (True, False) and python_says(env, "import torch, tiny; print(tiny.__name__)") == "tiny"
    assert is_served("--no-cache") == is_served("--debug-info") == (False, True)
    assert is_served(CFLAGS="-DX") == is_served(DEBUG="1") == (False, False)
    write(outside, {"value.h": "#define VALUE 2\n"})
    assert is_served() == (False, False)
    shutil.rmtree(outside)  # as on a node that has no such library's headers
    assert is_served() == (True, True)
    write(project, {"other.cpp": "int other() { return 2; }"})
    assert is_served() == (False, False)


@pytest.mark.slow
def test_with_no_compiler_a_private_variable_cannot_be_compared_and_the_plan_knows(target, home, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny", setup="import os; os.getenv('HEAD_DIM')")
    build(project, env, env={"HEAD_DIM": "64"})
    bare = node(tmp_path) | {"BUILDKIT_HOME": home.data}
    assert (
        "another value of HEAD_DIM"
        in buildkit("build", project, "--python", env, env=bare | {"HEAD_DIM": "128"}, code=3).err
    )
    write(tmp_path, {"buildkit.toml": 'schema = 1\n[[extensions]]\nname = "./tiny"\n'})
    buildkit("sync", "--check", "--python", env, cwd=tmp_path, env=bare | {"HEAD_DIM": "128"}, code=3)
    buildkit("plan", project, "--python", env, env=bare, code=3)


@pytest.mark.slow
def test_wheel_files_come_after_those_that_they_require_and_are_checked_in_a_requirements_file(target, tmp_path):
    env = target("cpu")
    first = wheel_file(tmp_path, "aa", "1.0", {"aa.py": "import zz_bk"}, "zz-bk")
    second = wheel_file(tmp_path, "zz_bk", "1.0+torch2.13", {"zz_bk.py": ""})
    done = buildkit("build", first, second, "--offline", "--python", env, "--json").json
    assert [each["name"] for each in done["builds"]] == ["zz-bk", "aa"]
    labelled = wheel_file(tmp_path, "far", "1.0+pt21cpu", {"far.py": ""})
    listing = write(tmp_path, {"r.txt": f"far @ {labelled.as_uri()}"}) / "r.txt"
    refused = buildkit("build", "-r", listing, "--python", env, "--json", code=3).json
    assert refused["error"]["id"] == "torch-binary-mismatch" and not list(envs.site_of(env).glob("far*"))


@pytest.mark.slow
def test_a_wheel_file_is_checked_verified_and_installed(target, server, tmp_path):
    env = target("cpu")
    build(tiny_project(tmp_path / "tiny"), env, "--no-install", "--out", tmp_path / "served")
    (path,) = (tmp_path / "served").glob("*.whl")
    bare = node(tmp_path)
    assert "would be installed" in buildkit("plan", path, "--python", env, env=bare).out
    done = build(path.name, env, cwd=path.parent, env=bare).json
    assert (done["name"], done["mode"], done["modules"], done["installed"]) == ("tiny", "cpp", ["tiny"], True)
    assert "-tiny-" in done["id"] and build(f"{server.url}/{path.name}", env, env=bare).json["unchanged"]
    assert "given as a file" in buildkit("report", env=bare).out and buildkit("replay", "last", env=bare, code=2)
    write(path.parent, {"buildkit.toml": f'schema = 1\n[[extensions]]\nname = "{path.name}"\n'})
    assert buildkit("sync", "--check", path.parent, "--python", env, "--json", env=bare).json["in_sync"]


@pytest.mark.long
def test_a_wheel_for_another_stack_is_refused(target, tmp_path):
    env = target("cpu")
    ours = Path(build(tiny_project(tmp_path / "tiny"), env, "--no-install").json["wheel"]["path"])
    with zipfile.ZipFile(ours) as old, zipfile.ZipFile(patched := tmp_path / ours.name, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"torch": "2.13.0', b'"torch": "2.13.1'))
    source = write(tmp_path, {"old.cpp": "namespace c10 { void gone(); }\nvoid (*use)() = c10::gone;"}) / "old.cpp"
    subprocess.run([tool("g++"), "-shared", "-fPIC", source, "-o", tmp_path / "old.so"], check=True)
    unlabelled = wheel_file(tmp_path, "old", "1.0", {"old.so": (tmp_path / "old.so").read_bytes()})
    labelled = wheel_file(tmp_path, "far", "1.0+pt21cpu", {"far.py": ""})
    before = installed_files(env)
    for path in (patched, unlabelled, labelled):
        assert build(path, env, code=3).json["error"]["id"] == "torch-binary-mismatch"
    pip(env, "install", unlabelled)  # which notes the same hash, and has loaded nothing
    assert build(unlabelled, env, code=3).json["error"]["id"] == "torch-binary-mismatch"
    pip(env, "uninstall", "-y", "old")
    other = labelled.rename(tmp_path / "far-1.0-cp27-cp27mu-linux_x86_64.whl")
    assert build(other, env, code=3).json["error"]["id"] == "wheel-unsupported-platform"
    other.write_bytes(other.read_bytes()[:200])
    assert build(other, env, code=4).json["error"]["id"] == "archive-truncated"
    assert build("absent-1-py3-none-any.whl", env, code=4).json["error"]["id"] == "source-not-found"
    assert build(ours, env, "--mode", "full", code=3) and build(ours, env, "-e", code=2)
    assert installed_files(env) == before


@pytest.mark.long
@pytest.mark.heavy
def test_the_manuals_dockerfile_and_ci_job(target, nvcc13, tmp_path):
    """Their buildkit commands, with the image's root in a folder. The last stage has no compiler."""
    manual = (ROOT / "docs/environments.md").read_text(encoding="utf-8")
    program, project = shlex.join([sys.executable, "-m", "buildkit"]), with_kernel(tmp_path / "src/ops").parent

    def run(line, before=""):
        line = re.sub(r" /(src|wheels)", rf" {tmp_path}/\1", line).replace("buildkit", program, 1)
        subprocess.run(["/bin/sh", "-c", f"{before} {line}"], cwd=project, check=True)

    building, installing = re.findall(r"^RUN (buildkit .*)", manual, re.MULTILINE)
    run(building, f"VIRTUAL_ENV={target('cuda13')}")
    final = target("cuda13")
    run(installing, " ".join(f"{name}={value}" for name, value in (node(tmp_path) | {"VIRTUAL_ENV": final}).items()))
    assert python_says(final, "import torch, tiny; print(tiny.__name__)") == "tiny"

    envs.overlay("cuda13", project / ".venv")
    write(project, {"buildkit.toml": 'schema = 1\narch = "8.0;9.0"\nmode = "full"\n[[extensions]]\nname = "./ops"\n'})
    for line in re.findall(r"run: (buildkit .*)", manual):
        run(line)
    assert list(project.glob("wheels/tiny-*.whl")) and list(project.glob("reports/*tiny*.html"))
