"""Whole builds on a real CPU torch."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from buildkit import api
from tests.support import envs
from tests.support.kit import build, buildkit, edit, installed_files, python_says, tiny_project, tool, write, zipped


@pytest.mark.slow
def test_apex_falls_back_loudly_on_a_cpu_torch(target, apex, bare, tmp_path):
    env, source = target("cpu"), zipped(apex, tmp_path / "apex-master (1).zip")
    (bare / "git").unlink()
    ran = build("apex", env, "--source", source, env={"APEX_CUDA_EXT": "1"})
    assert (ran.json["mode"], ran.json["fallback"], ran.ids("reasons")) == ("python", True, ["cpu-only-torch"])
    assert ran.json["modules"] == [] and "nvcc-banner" in ran.ids("repairs")
    assert all(words in ran.err for words in ("Python-only", "FusedAdam", "buildkit advise"))
    assert python_says(env, "import apex, packaging; print(apex.FusedAdam.__name__)") == "FusedAdam"
    assert not {"setuptools", "ninja", "pip"} & {path.name for path in envs.site_of(env).iterdir()}
    refused = build("apex", env, "--source", source, "--mode", "full", code=3)
    assert refused.json["error"]["id"] == "cpu-only-torch" and "build" not in refused.record["timings"]
    assert [each["status"] for each in buildkit("logs", "--json").json["builds"]] == ["failed", "succeeded"]


@pytest.mark.slow
def test_a_fallback_never_replaces_a_working_compiled_install(target, apex):
    env = target("cpu")
    assert build("apex", env, "--source", apex, "--mode", "cpp").json["modules"] == ["apex_C"]
    assert build("apex", env, "--source", apex, code=3).json["error"]["id"] == "would-replace-compiled-install"
    assert python_says(env, "import torch, apex_C; print(apex_C.answer)") == "42"
    build("apex", env, "--source", apex, "--force")
    assert not [path for path in installed_files(env) if path.suffix == ".so"]
    assert len(list(envs.site_of(env).glob("apex-*"))) == 1


@pytest.mark.slow
def test_a_project_that_ignores_its_flags_fails_verification(target, apex):
    edit(apex / "setup.py", "return given or", "return False and")
    env = target("cpu")
    before = installed_files(env)
    error = build("apex", env, "--source", apex, "--mode", "cpp", code=6).json["error"]
    assert error["id"] == "installed-without-extensions" and "apex_C" in error["message"]
    assert installed_files(env) == before


@pytest.mark.slow
def test_failures_show_the_first_real_error_and_keep_the_old_install(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    build(project, env)
    before = installed_files(env)
    for flags in ([], ["--no-accel"]):
        ran = build(tiny_project(project, "int a = undeclared_one;\nint b = undeclared_two;"), env, *flags, code=5)
        message = ran.json["error"]["message"]
        assert "other.cpp:2" in message and "undeclared_one" in message and "ninja" not in message
        assert ran.record["status"] == "failed" and "undeclared_two" in Path(ran.json["log"]).read_text()
    unloadable = build(tiny_project(project, "int absent(); int c = absent();"), env, code=6)
    assert "undefined symbol" in unloadable.json["error"]["message"] and not unloadable.ids("repairs")
    assert installed_files(env) == before


@pytest.mark.slow
def test_an_install_that_python_would_not_find_is_rolled_back(target, apex):
    env = target("cpu")
    build("apex", env, "--source", apex)
    before = installed_files(env)
    write(apex, {"apex/new/__init__.py": ""})
    ran = build("apex", env, "--source", apex, env={"PYTHONPATH": apex}, code=6)
    assert ran.json["error"]["id"] == "source-tree-shadows-install"
    assert installed_files(env) == before and not (envs.site_of(env) / "apex/new").exists()


@pytest.mark.slow
def test_torch_is_never_changed(target, apex):
    edit(apex / "setup.py", '"packaging>20.6"', '"torch<2", "six"')
    env = target("cpu")
    ran = build("apex", env, "--source", apex)
    assert "requirement-unmet" in ran.ids("warnings")
    assert python_says(env, "import six, torch; print(torch.__version__[:6])") == "2.13.0"


@pytest.mark.slow
def test_recipe_patches_touch_only_the_scratch_copy(target, tmp_path):
    project = tiny_project(tmp_path / "tiny")
    recipe = 'schema = 1\nname = "tiny"\nsource.path = "tiny"\nmodes.cpp.modules = ["tiny"]\n'
    recipe += '[[patches]]\nfile = "module.cpp"\nfind = "ANSWER 42"\nreplace = "ANSWER 43"\nreason = "it is 43."\n'
    env, before = target("cpu"), sorted(project.rglob("*"))
    assert build(write(tmp_path, {"tiny.toml": recipe}) / "tiny.toml", env).ids("repairs") == ["recipe-patch"]
    assert python_says(env, "import torch, tiny; print(tiny.answer)") == "43"
    assert "ANSWER 42" in (project / "module.cpp").read_text() and sorted(project.rglob("*")) == before


@pytest.mark.slow
def test_secrets_reach_neither_the_project_nor_the_disk(target, server, apex, home):
    edit(
        apex / "setup.py",
        "banner =",
        'assert "HUB_TOKEN" not in os.environ\nprint("https://me:hunter2@example.invalid/")\nbanner =',
    )
    zipped(apex, server.folder / "apex.zip")
    url = server.url.replace("://", "://me:hunter2@") + "/apex.zip"
    ran = build("apex", target("cpu"), "--source", url, env={"HUB_TOKEN": "hunter2-secret"})
    assert server.requests[0][1]["Authorization"] and "hunter2" not in ran.said
    assert not [
        path for path in home.data.rglob("*") if path.suffix in (".json", ".log") and b"hunter2" in path.read_bytes()
    ]


@pytest.mark.slow
def test_several_targets_and_one_failure(target, tmp_path):
    ran = buildkit("build", tmp_path / "absent", "example", "--python", target("cpu"), "--json", code=4)
    assert [each["status"] for each in ran.json["builds"]] == ["failed", "succeeded"]
    assert (
        "buildkit build torch-scatter torch-sparse"
        in build("torch-sparse", target("cpu"), "--offline", code=3).json["error"]["fix"]
    )


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--no-accel"]])
def test_awkward_paths_and_a_c_locale(flags, target, tmp_path):
    odd = "我的 'dir' $unset {x}, \"x\""
    env = target("cpu", f"env {odd}")
    settings = {"BUILDKIT_HOME": tmp_path / f"home {odd}", "LC_ALL": "C", "COLUMNS": "10", "NO_COLOR": "1"}
    ran = build(tiny_project(tmp_path / f"source {odd}"), env, *flags, "--out", tmp_path / odd, env=settings)
    assert ran.json["modules"] == ["tiny"] and Path(ran.json["wheel"]["path"]).parent == tmp_path / odd
    assert odd in buildkit("report", "--no-redact", "--format", "confluence", env=settings).out.replace(
        "&#x27;", "'"
    ).replace("&quot;", '"')


@pytest.mark.slow
def test_a_uv_environment(target, tmp_path):
    uv = shutil.which("uv", path=os.path.dirname(sys.executable)) or tool("uv")
    subprocess.run([uv, "venv", "-q", "--python", envs.stack("cpu") / "bin/python", tmp_path / "uv"], check=True)
    envs.point_at("cpu", tmp_path / "uv")
    assert build("example", tmp_path / "uv").record["facts"]["python"]["manager"] == "uv"
    subprocess.run([uv, "pip", "uninstall", "-q", "--python", tmp_path / "uv", "buildkit-example"], check=True)
    assert not list(envs.site_of(tmp_path / "uv").glob("buildkit_example*"))


@pytest.mark.slow
def test_the_python_api(target, capfd):
    env, events = target("cpu"), []
    assert api.plan("example", api.Options(python=env)).plan.mode is api.Mode.PYTHON
    assert not list(envs.site_of(env).glob("*buildkit*"))
    record = api.build("example", api.Options(python=env), listener=events.append)
    assert record.status is api.Status.SUCCEEDED and api.Stage("verify") in events
    assert json.loads(record.record.read_text())["id"] == record.id
    with pytest.raises(api.BuildkitError) as error:
        api.build("example", api.Options(python=env, mode="full"))
    assert error.value.exit_code == 3 and error.value.record.status is api.Status.FAILED
    assert "cpu-only-torch" in [finding.id for finding in api.doctor(env)]
    assert capfd.readouterr() == ("", "")
