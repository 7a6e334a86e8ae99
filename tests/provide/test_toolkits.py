import os
import signal
import subprocess
import sys

import pytest

from buildkit.base import files
from buildkit.compile.toolchain.view import assemble_view
from buildkit.model.facts import CudaWheel, Toolkit
from buildkit.provide.toolkits import conda
from tests.support import envs
from tests.support.kit import BUILDKIT, build, buildkit, context, python_says, tiny_project, wait_for, write


def test_the_view_completes_a_toolkit_and_never_mixes_majors(home, tmp_path):
    root = write(tmp_path / "cuda", {"bin/nvcc": "", "include/cuda.h": "toolkit", "lib/libcudart.so.13": ""})
    new = write(tmp_path / "cu13", {"include/cuda.h": "wheel", "include/cusparse.h": "", "lib/libcublas.so.13": ""})
    old = write(tmp_path / "curand", {"include/curand.h": "", "lib/libcurand.so.10": ""})
    toolkit = Toolkit(
        "13.0.88", root, root / "bin/nvcc", include_dirs=(root / "include",), library_dirs=(root / "lib",)
    )
    view = assemble_view(toolkit, (CudaWheel("a", "1", 13, new), CudaWheel("b", "1", 12, old)), home)
    assert (
        sorted(os.listdir(view / "include")) == ["cuda.h", "cusparse.h"]
        and (view / "include/cuda.h").read_text() == "toolkit"
    )
    assert sorted(path.name for path in view.glob("lib64/*.so") if path.exists()) == ["libcublas.so", "libcudart.so"]
    assert view.is_relative_to(home.cache) and os.listdir(root / "include") == ["cuda.h"]


def test_the_users_conda_mirror_is_used(server, tmp_path):
    settings = write(tmp_path, {"condarc": f"custom_channels:\n  conda-forge: {server.url}/cloud\n"}) / "condarc"
    ran = buildkit("toolkit", "install", "12.8", env={"CONDARC": settings}, code=3)
    assert server.requests[0][0].startswith("/cloud/conda-forge/") and "BUILDKIT_CONDA_CHANNEL" in ran.err


def test_where_no_toolkit_exists():
    assert "torch built with CUDA 12" in buildkit("toolkit", "install", "9.0", code=3).err


@pytest.mark.heavy
def test_provisioning_cuda_12_after_an_interrupted_download(target, apex, home, nvcc13, monkeypatch):
    monkeypatch.setenv("BUILDKIT_TOOLKIT_DIRS", "")
    env = target("cuda12")
    first = build("apex", env, "--source", apex, "--arch", "8.6")
    assert first.ids("reasons") == ["cuda-major-mismatch"] and first.json["reasons"][0]["fix"].endswith("--provision")
    child = subprocess.Popen([*BUILDKIT, "toolkit", "install", "12.8"])
    wait_for(lambda: list(home.toolkits.glob(f"{files.PARTIAL}*")))
    child.send_signal(signal.SIGKILL)
    child.wait()
    assert "12.8" not in buildkit("toolkit", "list", "--python", env).out
    full = build("apex", env, "--source", apex, "--arch", "8.6", "--provision")
    assert full.json["toolkit"]["version"].startswith("12.8") and "amp_C" in full.json["modules"]
    assert os.listdir(home.toolkits) == ["cuda-12.8"]
    assert buildkit("plan", "apex", "--python", env, "--offline", "--json").json["mode"] == "full"
    # The same toolkit is a minor mismatch for a torch built with CUDA 12.4.
    older = target("torch25")
    assert buildkit("plan", "apex", "--python", older, "--json").ids("reasons") == ["cuda-minor-mismatch"]
    allowed = build("apex", older, "--source", apex, "--arch", "8.6", "--allow-minor-mismatch")
    assert allowed.record["plan"]["minor_mismatch"] and "--allow-minor-mismatch" in buildkit("report").out
    buildkit("toolkit", "remove", "12.8")
    assert not os.listdir(home.toolkits)


@pytest.mark.long
@pytest.mark.heavy
def test_a_provisioned_compiler_builds_what_the_targets_libstdcxx_loads(target, tmp_path):
    """Where the machine's libstdc++ is older than GCC 14's, a plain link of this code would not load."""
    root = buildkit("toolkit", "install", "gcc-14", "--json").json["home"]
    code = '#include <iostream>\n#include <stdexcept>\nvoid f() { std::cout << 1.5; throw std::runtime_error("x"); }'
    env = target("cpu")
    ran = build(tiny_project(tmp_path / "tiny", code), env, env={"CXX": f"{root}/bin/x86_64-conda-linux-gnu-g++"})
    assert (
        ran.json["compiler"].startswith("gcc 14") and python_says(env, "import torch, tiny; print(tiny.answer)") == "42"
    )


@pytest.mark.long
@pytest.mark.heavy
def test_a_real_conda_target(target, tmp_path, home, monkeypatch):
    target("cpu")
    prefix = tmp_path / "conda"
    conda.install(["python={}.{}".format(*sys.version_info)], prefix, prefix, context())
    envs.point_at("cpu", prefix)
    monkeypatch.setenv("CONDA_PREFIX", str(prefix))
    ran = buildkit("build", tiny_project(tmp_path / "tiny"), "--json")
    assert ran.record["facts"]["python"]["manager"] == "conda"
    assert python_says(prefix, "import torch, tiny; print(tiny.answer)") == "42"
