import shlex
import subprocess

import pytest

from tests.support.kit import buildkit, commit, edit, lacking, python_says, tool


@pytest.mark.long(after=1)
@pytest.mark.heavy
@pytest.mark.parametrize("with_wheel", [False, True])
def test_a_bundle_builds_where_there_is_no_network_and_no_toolkit(with_wheel, target, apex, tmp_path, request):
    isolated = [tool("unshare"), "--net", "--map-root-user"]
    if subprocess.run([*isolated, "true"]).returncode:
        lacking("network namespaces")
    request.getfixturevalue("bare")
    edit(apex / "setup.py", "import torch\n", "import pkg_resources\nimport torch\n")  # a build dependency to fetch
    edit(apex / "setup.py", '["packaging>20.6"]', '["six"]')
    commit(apex)
    bundle, there = tmp_path / "apex.tar", {"BUILDKIT_HOME": tmp_path / "there"}
    flags = ["--mode", "cpp"] if with_wheel else ["--arch", "8.6", "--no-build"]
    buildkit("bundle", "apex", "--source", apex.as_uri(), "--python", target("cuda13"), "--out", bundle, *flags)
    apex.rename(tmp_path / "gone")
    (command,) = buildkit("bundle", "--unpack", bundle, "--json", env=there, before=isolated).json["commands"]
    env = target("cuda13")
    offline = there | {"PIP_CONFIG_FILE": "/dev/null", "PIP_FIND_LINKS": ""}
    ran = buildkit(*shlex.split(command)[1:], "--python", env, "--json", env=offline, before=isolated)
    assert (ran.json["cached"], "amp_C" in ran.json["modules"]) == (with_wheel, not with_wheel)
    assert python_says(env, "import six, torch, apex_C; print(apex_C.answer)") == "42"
    if with_wheel:
        bundle.write_bytes(bundle.read_bytes().replace(b"class FusedAdam", b"class FusedEve!"))
        assert "damaged" in buildkit("bundle", "--unpack", bundle, env=there, code=4).err


@pytest.mark.long
@pytest.mark.heavy
def test_a_toolkit_that_is_here_and_cannot_be_fetched_is_only_a_warning(target, apex, nvcc13, server, tmp_path):
    words = ["apex", "--source", apex, "--python", target("cuda13"), "--arch", "8.6", "--out", tmp_path / "a.tar"]
    ran = buildkit("bundle", *words, "--no-build", env={"BUILDKIT_CUDA_MIRROR": server.url})
    assert "The other machine needs its own CUDA 13.0" in ran.err
