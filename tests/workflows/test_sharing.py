import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from buildkit.base import files
from buildkit.provide.toolkits import conda
from tests.support import envs, servers
from tests.support.kit import build, buildkit, commit, context, edit, python_says, tiny_project, wait_for, write


def elsewhere(tmp_path, name):
    return {"BUILDKIT_HOME": tmp_path / f"another {name}"}


def compiled_nothing(ran):
    return ran.json["cached"] and "build" not in ran.record["timings"] and ran.json["modules"] == ["tiny"]


@pytest.mark.slow
def test_a_shared_cache_as_a_folder_and_over_http(target, tmp_path, server):
    project, env = tiny_project(tmp_path / "tiny"), target("cpu")
    build(project, env, "--shared-cache", server.folder, "--no-install")
    assert compiled_nothing(build(project, env, "--shared-cache", server.folder, env=elsewhere(tmp_path, "folder")))
    server.faults = ["503"]
    assert compiled_nothing(
        build(project, target("cpu"), env=elsewhere(tmp_path, "web") | {"BUILDKIT_SHARED_CACHE": server.url})
    )
    next(server.folder.rglob("*.whl")).write_bytes(b"corrupt")
    ran = build(project, env, "--shared-cache", server.folder, env=elsewhere(tmp_path, "corrupt"))
    assert not ran.json["cached"] and ran.ids("warnings") == ["cache-unavailable"]
    assert files.sha256(next(server.folder.rglob("*.whl"))) == ran.json["wheel"]["sha256"]


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("fault", ["stall", "401"])
def test_a_cache_that_is_down_costs_a_warning(fault, target, server):
    server.always = fault
    assert build("example", target("cpu"), "--shared-cache", server.url).ids("warnings") == ["cache-unavailable"]


@pytest.mark.long
@pytest.mark.heavy
def test_a_shared_cache_on_an_s3_server(target, tmp_path):
    rclone = envs.KEPT / "rclone"
    if not rclone.exists():
        with files.atomic(rclone) as partial:
            conda.install(["rclone"], partial, rclone, context(envs.KEPT / "home"))
    port, storage = servers.free_port(), write(tmp_path / "s3", {"team/.keep": ""})
    login = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_EC2_METADATA_DISABLED": "true"}
    login |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "BUILDKIT_SHARED_CACHE": "s3://team/wheels",
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    project, env = tiny_project(tmp_path / "tiny"), target("cpu")
    with subprocess.Popen(
        [rclone / "bin/rclone", "serve", "s3", "--auth-key=key,secret", f"--addr=127.0.0.1:{port}", storage]
    ) as s3:
        try:
            wait_for(lambda: servers.is_listening(port))
            assert build(project, env, "--no-install", env=login).json["warnings"] == []
            assert compiled_nothing(build(project, env, env=login | elsewhere(tmp_path, "home")))
        finally:
            s3.kill()
    assert build(project, env, env=login | elsewhere(tmp_path, "down")).ids("warnings") == ["cache-unavailable"]


@pytest.mark.slow
def test_replay_confirms_the_wheel_and_stops_at_drift(target, tmp_path):
    project, env = tiny_project(tmp_path / "tiny", "const char* where = __FILE__;"), target("cpu")
    commit(project)
    first = build(project.as_uri(), env, "--jobs", 1, env={"CFLAGS": "-DANSWER=7", "CXXFLAGS": "-DANSWER=7"})
    commit(tiny_project(project, "int later;"))
    other, there = target("cpu"), elsewhere(tmp_path, "home")
    again = buildkit("replay", first.json["record"], "--python", other, "--jobs", 2, "--json", env=there)
    assert again.json["identical"] and again.json["wheel"]["sha256"] == first.json["wheel"]["sha256"]
    assert python_says(other, "import torch, tiny; print(tiny.answer)") == "7"
    older = first.record | {"buildkit": "0.1.0", "wheel": first.record["wheel"] | {"sha256": "0" * 64}}
    write(tmp_path, {"older.json": json.dumps(older)})
    assert first.record["inputs"]["buildkit"] == "0.1.0"  # or that release's wheels, in bundles too, would go unused
    assert "made by buildkit 0.1.0" in buildkit("replay", tmp_path / "older.json", "--python", other, env=there).said
    drifted = there | {"LDFLAGS": "-s"}
    assert "$LDFLAGS" in buildkit("replay", first.json["record"], "--python", other, env=drifted, code=3).err
    assert (
        buildkit("replay", first.json["record"], "--python", other, "--force", "--json", env=drifted).json["identical"]
        is False
    )


@pytest.mark.slow
def test_sync(target, tmp_path):
    project, env = tiny_project(tmp_path / "repo/ops"), target("cpu")
    manifest = 'schema = 1\n[[extensions]]\nname = "./ops"\n[[extensions]]\nname = "example"\nmode = "python"\n'
    write(tmp_path / "repo", {"buildkit.toml": manifest.replace("\n", "\r\n").encode("utf-8-sig")})

    def check(code):
        return buildkit("sync", "--check", "--python", env, "--json", cwd=project, code=code).json["extensions"]

    assert [each["in_sync"] for each in check(3)] == [False, False]
    buildkit("sync", "--python", env, cwd=project)
    assert all(each["in_sync"] for each in check(0))
    edit(project / "other.cpp", "1", "2")
    edit(tmp_path / "repo/buildkit.toml", 'mode = "python"', 'mode = "full"')
    stale, refused = check(3)
    assert stale["why"].startswith("source is") and "CPU build" in refused["why"]


@pytest.mark.long
@pytest.mark.slow
def test_pip_and_uv_install_from_the_index(target, tmp_path, server):
    env = target("cpu")
    for mode in ("cpp", "python"):
        build("apex", env, "--source", Path(__file__).parents[1] / "projects/apex", "--mode", mode, "--no-install")
    assert buildkit("index", "--out", server.folder, "--json").json["stacks"] == ["torch2.13.0-cpu"]
    wanted = ["--no-deps", "--index-url", f"{server.url}/torch2.13.0-cpu/", "apex==0.1"]
    settings = os.environ | {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1"}
    for installer in (["pip", "--python", "{}", "install"], ["uv", "pip", "install", "--python", "{}"]):
        fresh = target("cpu")
        subprocess.run(
            [sys.executable, "-m", *(word.format(fresh) for word in installer), *wanted], check=True, env=settings
        )
        assert (
            python_says(fresh, "import torch, apex_C, importlib.metadata as m; print(m.version('apex'))")
            == "0.1+torch2.13.0.cpu.cpp"
        )


def test_an_empty_manifest_is_in_sync(target, tmp_path):
    write(tmp_path, {"buildkit.toml": "schema = 1\nextensions = []\n"})
    assert buildkit("sync", "--python", target(), "--json", cwd=tmp_path).json["status"] == "succeeded"
