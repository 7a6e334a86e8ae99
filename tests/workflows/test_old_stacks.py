"""Real builds on the stacks of some years ago."""

import shlex
import shutil

import pytest

from buildkit.wheels import binary
from tests.support import apex as revisions
from tests.support import envs, mirrors, servers
from tests.support.kit import build, buildkit, python_says, script, tiny_project, tool, write, zipped

pytestmark = pytest.mark.heavy


@pytest.mark.long
def test_the_classic_case_gets_its_real_cause_and_a_cure_that_works(target, nvcc13, tmp_path):
    env, master = target("cuda9"), zipped(revisions.tree(tmp_path / "new", "master"), tmp_path / "apex-master.zip")
    for words in (
        ["plan", "apex", "--source", master],
        ["build", "apex", "--source", master],
        ["bundle", master],
        ["build", master],
    ):
        ran = buildkit(*words, "--python", env, "--json", code=3)
        assert ran.json["error"]["id"] == "source-too-new" and "--provision" not in ran.err and "nvcc" not in ran.err
    forced = buildkit("build", "apex", "--source", master, "--python", env, "--force", code=5)
    assert "TypeError" in forced.err and "--provision" not in forced.err
    for log in (buildkit("explain", "last", "--json"), buildkit("explain", "--json", stdin=forced.said.encode())):
        assert log.ids("causes")[0] == "source-too-new"
    cure = shlex.split(ran.json["error"]["fix"].splitlines()[1].partition(":")[2])
    zipped(revisions.tree(tmp_path / "old", "2020-04"), tmp_path / cure[cure.index("--source") + 1])
    done = buildkit(*cure[1:], "--json", cwd=tmp_path)
    assert (done.json["revision"], done.json["mode"], done.ids("reasons")) == (
        "2020-04",
        "python",
        ["cuda-major-mismatch"],
    )
    assert python_says(env, "import apex.amp, torch; print(torch.__version__)") == "1.1.0"


@pytest.mark.long
def test_a_real_nvcc_11_from_a_mirror_builds_a_real_extension_and_goes_into_a_bundle(target, tmp_path, monkeypatch):
    monkeypatch.setenv("BUILDKIT_TOOLKIT_DIRS", "")
    env, bundle = target("cuda11"), tmp_path / "bundle.tar"
    with servers.serving(mirrors.real_cuda_11()) as server:
        buildkit("toolkit", "install", "11.8", env={"BUILDKIT_CUDA_MIRROR": server.url})
    words = ["spatial-correlation-sampler==0.4.0", "--python", env, "--arch", "8.6", "--no-build", "--out", bundle]
    buildkit("bundle", *words)
    shutil.rmtree(tmp_path / "home")
    there = {"BUILDKIT_HOME": tmp_path / "there"}
    (command,) = buildkit("bundle", "--unpack", bundle, "--json", env=there).json["commands"]
    ran = buildkit(*shlex.split(command)[1:], "--python", env, "--json", env=there)
    assert (ran.json["toolkit"]["version"], ran.json["torch"]["cuda"], ran.json["mode"]) == ("11.8.89", "11.7", "full")
    assert int(ran.json["compiler"].split()[1].partition(".")[0]) <= 11
    assert binary.gpu_code(next(envs.site_of(env).glob("spatial_correlation_sampler_backend*"))) == {"sm_86"}
    code = "import torch, spatial_correlation_sampler as s; x = torch.full((1, 3, 2, 2), 2.0)\n"
    assert python_says(env, code + "print(s.spatial_correlation_sample(x, x).sum().item())") == "48.0"


@pytest.mark.long
def test_torch_2_1_with_cuda_12_1_and_gcc_12(target, tmp_path):
    env, gcc12 = target("torch21"), {"CXX": tool("g++-12")}
    project = tiny_project(tmp_path / "tiny")
    setup = (project / "setup.py").read_text().replace("CppExtension", "CUDAExtension").replace("other.cpp", "k.cu")
    kernel = "#include <pybind11/pybind11.h>\n__global__ void k() {}\nvoid go() { k<<<1, 1>>>(); }\n"
    write(project, {"setup.py": setup, "k.cu": kernel})
    failed = build(project, env, "--arch", "8.6", "--provision", "--no-accel", env=gcc12, code=5)
    assert "nvcc-gcc-pair-bug" in failed.ids("warnings") and failed.json["error"]["id"] == "nvcc-gcc-pair-bug"
    assert "cast.h" in buildkit("doctor", "--python", env, env=gcc12, code=None).out
    ran = build(project, env, "--arch", "8.6", "--provision")
    assert ran.json["toolkit"]["version"].startswith("12.1") and ran.json["compiler"].startswith("gcc 11")
    assert python_says(env, "import torch, tiny; print(tiny.answer)") == "42"


@pytest.mark.long
def test_a_compiler_that_fails_the_trial_gives_way_to_the_next(target, apex, nvcc13, tmp_path):
    """It is fine for C++, and breaks only what nvcc asks of it. No table could know."""
    calls = tmp_path / "calls"
    for name in ("gcc", "g++"):
        fault = f'case "$*" in *__CUDACC__*) echo >> {calls}; echo "odd.h:1:1: error: odd"; exit 1;; esac'
        script(tmp_path / "odd" / name, f'{fault}\nexec {tool(name)} "$@"')
    env, odd = target("cuda13"), {"CXX": tmp_path / "odd/g++"}
    words = ["plan", "apex", "--source", apex, "--python", env, "--json"]
    ran = buildkit(*words, env=odd)
    (said,) = (each["message"] for each in ran.json["warnings"] if each["id"] == "toolchain-trial-failed")
    assert ran.json["mode"] == "full" and "error: odd" in said and calls.exists()
    assert "toolchain-trial-failed" in buildkit("doctor", "--python", env, "--json", env=odd).ids("findings")
    (passed,) = (tmp_path / "home/cache/facts").glob("trial-*")
    written = passed.stat().st_mtime_ns
    buildkit(*words)
    assert passed.stat().st_mtime_ns == written
