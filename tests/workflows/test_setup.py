"""`setup`, and showing that the code imports."""

import shlex
import shutil
import subprocess

import pytest

from buildkit import api
from buildkit.source.imports import Module, reaching
from tests.support import apex as apex_trees
from tests.support import envs, standins
from tests.support.indexes import Index
from tests.support.kit import (
    PROJECTS,
    build,
    buildkit,
    commit,
    edit,
    git,
    installed_files,
    pip,
    python_says,
    tiny_project,
    wheel_file,
    write,
)
from tests.support.manual import follow
from tests.workflows.test_elsewhere import node, with_kernel
from tests.workflows.test_running import MODULE, TRAIN, run


def ids(notices):
    return [each["id"] for each in notices]


@pytest.mark.heavy
def test_a_paper_goes_from_a_clone_to_a_running_script(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2024-01-20T12:00:00")
    commit(paper := shutil.copytree(PROJECTS / "paper", tmp_path / "paper"))
    follow("setup.md", None, paper)
    said = buildkit("setup", "--json", cwd=paper)
    assert (said.json["python"], said.json["torch"]) == ("3.9", {"version": "2.1.2", "cuda": "12.1"})
    assert said.json["modules"] == ["op", "paper.layers"]
    assert [(each["mode"], each["editable"]) for each in said.json["builds"]] == [("full", True)]
    assert {"name": "tqdm", "version": "4.66.1"} in said.json["dependencies"] and not (paper / "trained").exists()
    (port,) = (each["fix"] for each in said.json["warnings"] if each["id"] == "editable-needs-port")
    subprocess.run(shlex.split(port.partition(":  ")[2]), check=True)
    ran = subprocess.run([".venv/bin/python", "train.py"], cwd=paper, capture_output=True, text=True)
    assert ran.stdout == "(3, 9) 2.1.2+cu121 [2.0, 5.0] 42 1.0\n" and "compiled at run time" not in ran.stderr, (
        ran.stderr
    )
    assert "editable-needs-port" not in ids(buildkit("setup", "--json", cwd=paper).json["warnings"])
    assert buildkit("setup", "--offline", "--json", cwd=paper).json["unchanged"]
    assert git(paper, "status", "--porcelain", ".venv") == ""


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Its torch is a stand-in, for code that compiles nothing. PyTorch's own index has nothing."""
    made = Index(tmp_path / "index")
    for name, value in (made.variables() | {"BUILDKIT_TORCH_MIRROR": (tmp_path / "mirror").as_uri()}).items():
        monkeypatch.setenv(name, value)
    for name, version, day in (
        *((name, "1.0", "2020-01-01") for name in ("pip", "setuptools", "numpy", "tqdm", "pyyaml", "mystery")),
        ("tqdm", "2.0", "2026-01-01"),
    ):
        made.wheel(name, version, day=day, module={"pyyaml": "yaml"}.get(name))
    made.file("torch", torch_wheel(made.folder, "2.5.1", "12.4"), day="2024-10-29")
    return made


def torch_wheel(folder, version, cuda):
    code = standins.torch_code(version, cuda)
    return wheel_file(folder, "torch", version, {"torch/__init__.py": code}, tag="py3-none-manylinux1_x86_64")


@pytest.fixture
def scripts(index, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2024-12-01T12:00:00")
    train = (
        "import torch, tqdm, yaml, mystery, helper\ntry:\n    import cv2\nexcept ImportError: pass\nopen('ran', 'w')"
    )
    contents = {"train.py": train, "lib/helper.py": "", "requirements.txt": "torch==2.5.1\ntqdm\nwithdrawn==1.0\n"}
    commit(write(tmp_path / "repo", contents))
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


def setup(*words, **options):
    return buildkit("setup", "--json", *words, **options).json


@pytest.mark.slow
def test_what_is_declared_or_in_our_table_is_installed_and_the_rest_is_listed(scripts):
    said = setup("--gpu", "A100")
    versions = {each["name"]: each["version"] for each in said["dependencies"]}
    assert (versions["tqdm"], versions["pyyaml"], said["as_of"]) == ("1.0", "1.0", "2024-12-01")
    assert "mystery" not in versions and not (scripts / "ran").exists()
    warnings = {each["id"]: each["message"] for each in said["warnings"]}
    assert "withdrawn" in warnings["requirement-unmet"] and "'mystery'" in warnings["module-not-importable"]
    before = installed_files(scripts / ".venv")
    assert setup(env={"PIP_INDEX_URL": "file:///absent"})["unchanged"] and installed_files(scripts / ".venv") == before


@pytest.mark.slow
def test_the_record_repeats_the_whole_environment(scripts, index, tmp_path):
    first = setup("--arch", "8.6", "--as-of", "now")
    index.wheel("tqdm", "3.0", day="2026-06-01")
    again = buildkit("replay", first["record"], "--env", tmp_path / "again", "--json", cwd=tmp_path).json
    assert again["identical"] and again["dependencies"] == first["dependencies"]
    assert "buildkit setup" in buildkit("report", first["id"]).out
    buildkit("report", "--all", "--format", "html", "--out", tmp_path / "wiki")
    page = (tmp_path / "wiki/index.html").read_text()
    assert "<td>setup " in page and "<td>2.5.1 cu124</td>" in page and '<div class="wide">' in page


@pytest.mark.slow
def test_another_build_comes_from_the_mirror_or_else_the_nearest_is_taken(scripts, tmp_path):
    said = setup("--gpu", "A100", "--driver", "535", "--env", "near")
    assert (
        said["torch"] == {"version": "2.5.1", "cuda": "12.4"} and said["reasons"][0]["id"] == "torch-index-unreachable"
    )
    assert setup("--gpu", "A100", "--driver", "470", "--env", "none", code=3)["status"] == "failed"
    torch_wheel(tmp_path / "mirror/cu121", "2.5.1+cu121", "12.1")
    assert setup("--gpu", "A100", "--driver", "535")["torch"]["cuda"] == "12.1"
    assert python_says(scripts / ".venv", "import torch; print(torch.__version__)") == "2.5.1+cu121"


@pytest.mark.slow
def test_one_that_was_cut_short_goes_on(scripts, index):
    away = (index.folder / "numpy-1.0-py3-none-any.whl").rename(index.folder / "away")
    assert setup("--gpu", "A100", code=6)["error"]["id"] == "package-unavailable"
    away.rename(index.folder / "numpy-1.0-py3-none-any.whl")
    assert api.setup(gpu="A100").dependencies["torch"] == "2.5.1"


@pytest.mark.slow
def test_our_own_environment_gets_another_torch_only_by_force(scripts, index):
    index.file("torch", torch_wheel(index.folder, "2.6.0", "12.4"), day="2025-01-29")
    setup("--gpu", "A100")
    assert "--force" in setup("--torch", "2.6", code=3)["error"]["fix"]
    assert setup("--torch", "2.6", "--force")["torch"]["version"] == "2.6.0"


@pytest.mark.slow
def test_the_users_own_environment_is_never_replaced_or_given_another_torch(scripts, tmp_path):
    pip(own := envs.overlay(None, scripts / ".venv"), "install", torch_wheel(tmp_path / "own", "2.4.1", "12.1"))
    before = installed_files(own)
    for words in (["--gpu", "RTX 5090"], ["--gpu", "A100", "--torch", "2.5.1"]):
        assert setup(*words, "--force", code=3)["error"]["id"] == "environment-exists"
    assert installed_files(own) == before
    said = setup("--gpu", "A100")
    assert said["torch"]["version"] == "2.4.1" and ids(said["reasons"]) == ["environment-kept"]
    assert setup("--gpu", "A100", "--env", "lib", "--force", code=3)["error"]["id"] == "environment-exists"
    assert (scripts / "lib/helper.py").exists()


def test_the_modules_that_reach_a_compiled_one_and_are_no_scripts(tmp_path):
    sources = {
        "pkg/__init__.py": "",
        "pkg/layers/__init__.py": "from .nms import nms",
        "pkg/layers/nms.py": "from .. import _C\nprint('a library may print')",
        "pkg/model.py": "def late():\n    import pkg.layers",
        "pkg/plain.py": "import os",
        "pkg/train.py": "import pkg.model\nargs = parser.parse_args()",
        "pkg/tool.py": "import pkg.model\nif __name__ == '__main__':\n    main()",
        "pkg/demo.py": "import pkg.model\nmain()",
    }
    write(tmp_path, sources)
    names = {path[:-3].replace("/", ".").removesuffix(".__init__"): tmp_path / path for path in sources}
    found = reaching({name: Module(name, path) for name, path in names.items()}, ["pkg._C"])
    assert found == ["pkg.layers", "pkg.layers.nms", "pkg.model", "pkg.tool"]


@pytest.mark.slow
def test_a_build_says_which_modules_do_not_import_until_they_do(target, tmp_path):
    layers = {"wrap/__init__.py": "", "wrap/layers.py": "import tiny\nfrom apex import amp", "wrap/io.py": "import cv2"}
    project, env = write(tiny_project(tmp_path / "tiny"), layers), target("cpu")
    edit(project / "setup.py", "version='1.0',", "version='1.0', packages=['wrap'],")
    for _ in range(2):
        said = buildkit("build", project, "--python", env).out
        assert "wrap.layers cannot be imported" in said and "buildkit build apex --feature amp" in said
        assert "wrap.io cannot be imported" in said and "pip install opencv-python" in said
    assert "cannot be imported" in buildkit("list", "--python", env).out
    write(envs.site_of(env), {"apex.py": "amp = 1", "cv2.py": ""})
    assert not build(project, env).json["warnings"] and "cannot" not in buildkit("list", "--python", env).out


@pytest.mark.long
@pytest.mark.heavy
def test_a_run_time_module_loads_on_a_node_with_no_toolchain(target, nvcc13, tmp_path, home):
    train = TRAIN.replace('module.cpp"]', 'module.cpp", here + "/ops/k.cu"]')
    contents = {"train.py": train, "ops/module.cpp": f'#include "n.h"\n{MODULE}', "include/n.h": "#define ANSWER 1\n"}
    paper, env = write(tmp_path / "paper", contents | {"ops/k.cu": "__global__ void k() {}"}), target("cuda13")
    assert run(env, "python", paper / "train.py", flags=["--arch", "8.6"]).out == "1\n"
    there = node(tmp_path) | {"BUILDKIT_HOME": home.data}
    for variables in (there, there | {"PATH": "/usr/bin"}):  # the second has a g++
        for flags in (["--arch", "8.6"], []):
            assert run(env, "python", paper / "train.py", flags=flags, env=variables).out == "1\n"
    assert "not in the cache" in run(env, "python", paper / "train.py", flags=["--arch", "9.0"], env=there, code=1).err
    write(paper, {"include/n.h": "#define ANSWER 2\n"})
    assert "has changed" in run(env, "python", paper / "train.py", flags=["--arch", "8.6"], env=there, code=1).err


@pytest.mark.long
@pytest.mark.heavy
def test_a_bundles_wheel_is_used_on_a_machine_with_no_toolchain(target, nvcc13, tmp_path):
    path = tmp_path / "bundle.tar"
    buildkit("bundle", with_kernel(tmp_path / "tiny"), "--python", target("cuda13"), "--arch", "8.0", "--out", path)
    (command,) = buildkit("bundle", "--unpack", path, "--json", env=node(tmp_path)).json["commands"]
    for variables in (node(tmp_path), node(tmp_path) | {"PATH": "/usr/bin"}):
        said = buildkit(*shlex.split(command)[1:], "--python", target("cuda13"), "--json", env=variables).json
        assert said["cached"] and said["mode"] == "full"


@pytest.mark.slow
def test_a_full_clone_supplies_the_revision_that_a_feature_needs(target, tmp_path):
    clone, env = apex_trees.tree(tmp_path / "apex", "25.04"), target("cpu")
    older = commit(clone)
    git(clone, "rm", "-rq", ".")
    commit(shutil.copytree(apex_trees.tree(tmp_path / "master", "master"), clone, dirs_exist_ok=True))
    recipe = (
        (PROJECTS.parents[1] / "recipes/apex.toml")
        .read_text()
        .replace("e13873debc4699d39c6861074b9a3b2a02327f92", older)
    )
    variables = {"BUILDKIT_RECIPES": write(tmp_path / "recipes", {"apex.toml": recipe})}
    said = buildkit("build", "apex", "--source", clone, "--python", env, env=variables).out
    assert "has no apex.amp" in said and "--feature amp" in said
    said = build("apex", env, "--source", clone, "--feature", "amp", env=variables).json
    assert said["source"]["commit"] == older and "revision-from-clone" in ids(said["warnings"])
    assert python_says(env, "from apex import amp; print(1)") == "1" and not (clone / "apex/amp").exists()
