import json
import os
from dataclasses import replace

import pytest

from buildkit.base.errors import Refusal
from buildkit.provide.toolkits.provision import install_toolkit
from buildkit.provide.uv import Uv
from tests.support import mirrors
from tests.support.kit import buildkit, context
from tests.support.mirrors import LINUX, WINDOWS


@pytest.fixture
def mirror(server, tmp_path, monkeypatch):
    mirrors.publish(
        server.folder, "11.8.0", {each: mirrors.stand_in(tmp_path / each, each) for each in (LINUX, WINDOWS)}
    )
    monkeypatch.setenv("BUILDKIT_CUDA_MIRROR", f"{server.url}/")
    return server


@pytest.fixture(params=[LINUX, WINDOWS])
def install(request, own_python):
    system, machine = ("win32", "AMD64") if request.param == WINDOWS else ("linux", "x86_64")
    python = replace(own_python, system=system, machine=machine)
    return lambda version="11.8", **options: install_toolkit(version, Uv(python, context()), **options)


def components(server):
    return {path.split("/")[1] for path, _ in server.requests if not path.endswith(".json")}


def test_only_what_is_needed_is_fetched_and_laid_out_for_torch(mirror, install):
    root = install()
    assert components(mirror) == {"cuda_nvcc", "cuda_cudart", "cuda_cccl", "cuda_profiler_api"}
    assert (root / "include/thrust/complex.h").is_file() and (root / "include/crt/host_config.h").is_file()
    assert (root / ("lib/x64/cudart.lib" if (root / "bin/nvcc.exe").exists() else "lib64/libcudart.so")).is_file()
    mirror.requests.clear()
    assert (install(libraries=True) / "include/cusparse.h").is_file()
    assert components(mirror) == {"libcublas", "libcusparse", "libcusolver", "libcurand"}


@pytest.mark.parametrize("fault", ["truncate", "corrupt", "reset"])
def test_a_cut_or_corrupt_download_is_survived(fault, mirror, install):
    mirror.faults = [None, fault, None, fault]
    assert (install() / "include/cuda_runtime.h").is_file()
    assert ("Range" in mirror.requests[2][1]) == (fault == "truncate")


def test_a_second_run_goes_on_where_the_first_stopped(mirror, install, home):
    mirror.faults, mirror.always = [None, "truncate"], "503"
    with pytest.raises(Refusal, match="503"):
        install()
    assert not os.listdir(home.toolkits)
    mirror.always = None
    mirror.requests.clear()
    assert install().is_dir() and "Range" in mirror.requests[1][1] and not list(home.cache.rglob("*.part"))


def test_an_archive_that_is_never_right_installs_nothing(mirror, install, home):
    for path in mirror.folder.glob("cuda_cccl/*/*"):
        path.write_bytes(path.read_bytes() + b"\0")
    with pytest.raises(Refusal, match="SHA-256"):
        install()
    assert not os.listdir(home.toolkits)


def test_a_mirror_may_be_a_folder_and_have_only_an_earlier_patch(mirror, tmp_path, monkeypatch):
    manifest = json.loads((mirror.folder / "redistrib_11.8.0.json").read_text())
    del manifest["cuda_profiler_api"]  # before 11.8 its header was nvprof's
    (mirror.folder / "redistrib_11.7.0.json").write_text(json.dumps(manifest), encoding="utf-16")
    assert "gave nvcc 11.8.89" in buildkit("toolkit", "install", "11.7", code=3).err
    assert "cuda_nvprof" in components(mirror)
    monkeypatch.setenv("BUILDKIT_CUDA_MIRROR", str(mirror.folder.rename(tmp_path / "镜像 folder")))
    buildkit("toolkit", "install", "cu118")
    assert "CUDA 11.8.89" in buildkit("toolkit", "list").out


def test_what_is_wrong_with_a_mirror_is_said(mirror):
    def said(version):
        error = buildkit("toolkit", "install", version, "--json", code=3).json["error"]
        assert "BUILDKIT_CUDA_MIRROR" in error["fix"]
        return error["message"]

    assert "has no redistrib_12.1.1.json or redistrib_12.1.0.json" in said("12.1")
    mirror.faults = ["page"]
    assert "is not a manifest" in said("11.8")
    (mirror.folder / "redistrib_11.8.0.json").write_text('{"cuda_nvcc": {"linux-ppc64le": {}}}')
    assert "has no cuda_nvcc, cuda_cudart for linux-" in said("11.8")


def test_before_11_4_the_nearest_is_named():
    said = buildkit("toolkit", "install", "11.3", code=3).err
    assert "CUDA Toolkit 11.3" in said and "buildkit toolkit install 11.4" in said
