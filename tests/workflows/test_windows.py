"""buildkit itself on a Windows Python, under Wine. There is no MSVC, so stand-ins note the commands that it gets.

It is one test, because the install takes most of its time. Any traceback fails it.
"""

import json

import pytest

from tests.support import apex as revisions
from tests.support import mirrors, wine
from tests.support.kit import python_project, write, zipped

pytestmark = pytest.mark.heavy


@pytest.fixture
def windows(tmp_path):
    (tmp_path / "wine").mkdir()
    machine = wine.Windows(tmp_path / "wine", wine.python_with_torch())
    machine.control("wineserver", "--persistent=120")
    try:
        machine.control("wine", "winecfg", "-v", "win10")
        machine.complete()
        yield machine
    finally:
        machine.control("wineserver", "--kill")


@pytest.mark.long
def test_a_windows_users_first_hour(windows, server, nvcc13, tmp_path):
    python, tools, mine = windows.python / "python.exe", tmp_path / "tools", tmp_path / "我的 项目"
    windows.run(python, "-m", "venv", tools)
    windows.run(tools / "Scripts/python.exe", "-m", "pip", "install", "--quiet", wine.own_wheel(tmp_path / "dist"))
    env = mine / "训练 env"
    windows.run(python, "-m", "venv", "--without-pip", "--system-site-packages", env)
    settings = {"BUILDKIT_HOME": mine / "a rather long name for buildkit's home", "NO_PROXY": "127.0.0.1"}

    def buildkit(*words, code=0, **more):
        return windows.run(tools / "Scripts/buildkit.exe", *words, code=code, env=settings | more)

    def findings(**more):
        return {each["id"]: each for each in buildkit("doctor", "--python", env, "--json", **more).json["findings"]}

    found = findings()
    assert "win-amd64" in found["python"]["message"] and "Visual Studio 2022" in found["msvc-missing"]["fix"]
    assert "toolkit" not in found  # this machine's Linux nvcc is not for it
    banner = (
        "import sys; sys.stderr.buffer.write('用于 x86 的 Microsoft (R) C/C++ 优化编译器 19.38.33130 版'.encode('gbk'))"
    )
    prompt = write(tmp_path / "prompt", {"cl.exe": mirrors.windows_program(wine.path(python), banner)})
    assert "makes x86 code" in findings(WINEPATH=prompt)["msvc-wrong-target"]["message"]

    tree = revisions.tree(tmp_path / "apex", "25.04")
    source = ["apex", "--python", env, "--json", "--feature", "amp", "--source", zipped(tree, mine / "apex (1).zip")]
    planned = buildkit("plan", *source)
    assert (planned.json["mode"], planned.json["revision"], planned.ids("reasons")) == (
        "python",
        "25.04",
        ["cpu-only-torch"],
    )
    built = buildkit("build", *source)
    assert built.json["installed"] and "我的 项目" in built.json["wheel"]["path"]
    said = windows.run(env / "Scripts/python.exe", "-c", "import apex.amp; print(apex.FusedAdam.__name__)")
    assert said.out.strip() == "FusedAdam" and buildkit("build", *source).json["unchanged"]
    records = sorted((settings["BUILDKIT_HOME"] / "records").glob("*.json"))
    assert len(json.loads(records[0].read_text())["variables"]["GIT_CEILING_DIRECTORIES"]) < 70
    assert "Python-only" in buildkit("report", records[0].stem).out

    # Python would find the checkout in place of the new install, which is therefore undone.
    site = env / "Lib/site-packages"
    before = {path: path.read_bytes() for path in site.rglob("*.py")}
    zipped(write(tree, {"apex/new/__init__.py": ""}), mine / "apex (1).zip")
    assert buildkit("build", *source, code=6, PYTHONPATH=tree).json["error"]["id"] == "source-tree-shadows-install"
    assert {path: path.read_bytes() for path in site.rglob("*.py")} == before

    paper = python_project(mine / "paper", {"net.py": "import torch, six\nanswer = six.PY3"})
    assert buildkit("setup", paper, "--cpu", "--env", env, "--json").json["status"] == "succeeded"
    assert windows.run(env / "Scripts/python.exe", "-c", "import net; print(net.answer)").out.strip() == "True"

    nvcc = mirrors.windows_program(wine.path(python), f"print({mirrors.BANNER!r})")
    mirrors.publish(
        server.folder, "11.8.0", {mirrors.WINDOWS: mirrors.stand_in(tmp_path / "parts", mirrors.WINDOWS, nvcc)}
    )
    server.faults = [None, "truncate", None, "corrupt"]
    buildkit("toolkit", "install", "11.8", "--libraries", BUILDKIT_CUDA_MIRROR=server.url, BUILDKIT_STALL_TIMEOUT="10")
    (toolkit,) = buildkit("toolkit", "list", "--python", env, "--json").json["toolkits"]
    assert (toolkit["version"], toolkit["missing_headers"]) == ("11.8.89", [])
    assert toolkit["library_dirs"][0].endswith("lib\\x64")
    buildkit("toolkit", "remove", "11.8")
    check_a_full_build_for_an_embedded_python(windows, buildkit, server, tmp_path)


def check_a_full_build_for_an_embedded_python(windows, buildkit, server, tmp_path):
    """torch's own Windows code issues the commands. Their products are empty, so the build ends at verification."""
    python, (variables, calls) = wine.embedded_python(windows, tmp_path / "embedded"), wine.toolchain(windows, tmp_path)
    variables["BUILDKIT_CONDA_CHANNEL"] = wine.mirror_python(windows, server)
    tree = revisions.tree(tmp_path / "master", "master")
    words = ["apex", "--python", python, "--json", "--source", tree, "--arch", "8.6", "--mode", "full"]
    refused = buildkit("plan", *words, code=3, **variables).json["error"]
    assert refused["id"] == "python-headers-missing" and "--provision" in refused["fix"]
    ran = buildkit("build", *words, "--provision", code=6, **variables)
    assert "posix-types" in ran.ids("ports") and {"gcc-flag", "cuda-library-not-linked"} <= set(ran.ids("repairs"))
    assert not (python / "include").exists()
    links = {each["module"]: each for each in calls("link")}
    assert [name for name in sorted(links) if "cublas.lib" in links[name]["argv"]] == ["mlp_cuda", "syncbn"]
    assert all(each["finds"] == ["Python.h", "python311.lib"] for each in (*links.values(), *calls("nvcc")))
    assert all("/O2" in each["argv"] and "-O3" not in each["argv"] for each in calls("cl"))
    assert (
        all("--use-local-env" in each["argv"] for each in calls("nvcc")) and calls("nvcc")[0]["argv"][-1] == "trial.cu"
    )
    assert "-prerelease" in calls("vswhere")[0]["argv"] and links["mlp_cuda"]["set_by_vcvars"] == "工具"
    needed = wine.undefined_in(tree / "csrc/mlp.cu")
    assert needed and all(f"\0{each}\0".encode() in wine.cublas_dll() for each in needed)
