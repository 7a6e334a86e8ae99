import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.target import hardware
from buildkit.target.survey import survey
from buildkit.target.toolkits import host_limits, nvcc_version
from tests.support import envs, standins
from tests.support.kit import context, script, write


@pytest.mark.slow
def test_real_torch_and_its_cached_facts(target, home):
    env = target("cpu")
    torch = survey(str(env), context()).torch
    assert (torch.release, torch.cuda, torch.cxx11_abi, torch.default_standard) == ("2.13.0", None, True, 20)
    (cached,) = (home.cache / "facts").iterdir()
    cached.write_text(json.dumps(json.loads(cached.read_text()) | {"git": "from the cache"}))
    assert survey(str(env), context()).torch.git == "from the cache"
    standins.torch(env, "9.9.9")
    assert survey(str(env), context()).torch.version == "9.9.9"


@pytest.mark.long(after=1)
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("stack", "needs"),
    [("torch21", (17, 17, 5, True)), ("cuda12", (17, 17, 9, False)), ("cuda13", (20, 20, None, False))],
)
def test_what_each_real_torch_asks_of_a_build(stack, needs, target, home):
    torch = survey(str(target(stack)), context()).torch
    assert (torch.cxx_standard, torch.default_standard, torch.oldest_gcc, torch.needs_pkg_resources) == needs


def test_the_active_environment_is_the_default(target, home, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(env := target()))
    found = survey(None, context())
    assert (found.python.prefix, found.torch, found.torch_error) == (env, None, None)


def test_every_toolkit_layout(target, home, bare, tmp_path, monkeypatch):
    env = target()
    monkeypatch.setenv("CUDA_HOME", str(standins.toolkit(tmp_path / "named", "11.8.89")))
    monkeypatch.setenv("CUDA_PATH", f"{tmp_path}/named:{tmp_path}/other")
    standins.toolkit(tmp_path / "local/cuda-9.0", "9.0.176")
    standins.toolkit(tmp_path / "local/cuda-12.4", "12.4.131")
    monkeypatch.setenv(
        "CONDA_PREFIX", str(standins.toolkit(tmp_path / "conda", "12.8.93", "targets/x86_64-linux/include"))
    )
    standins.toolkit(tmp_path / "usr/lib/nvidia-cuda-toolkit", "11.5.119", "../../include")
    script(bare / "nvcc", f'exec {tmp_path}/usr/lib/nvidia-cuda-toolkit/bin/nvcc "$@"')
    site = envs.site_of(env)
    standins.toolkit(site / "nvidia/cu13", "13.0.88", headers=["cuda_runtime.h"])
    write(site, {"nvidia_cuda_nvcc-13.0.88.dist-info/RECORD": "nvidia/cu13/bin/nvcc,,\n"})
    found = survey(str(env), context())
    assert [(each.version, each.origin, each.home) for each in found.toolkits] == [
        ("11.8.89", "CUDA_HOME", tmp_path / "named"),
        ("11.5.119", "PATH", tmp_path / "usr"),
        ("12.8.93", "conda", tmp_path / "conda"),
        ("13.0.88", "pip", site / "nvidia/cu13"),
        ("12.4.131", "installed", tmp_path / "local/cuda-12.4"),
        ("9.0.176", "installed", tmp_path / "local/cuda-9.0"),
    ]
    assert [each.version for each in found.toolkits if each.missing_headers] == ["13.0.88"]
    assert "one folder" in found.bad_toolkits["CUDA_PATH"]
    assert [each.version for each in survey(str(env), context(), str(tmp_path / "conda")).toolkits] == ["12.8.93"]


@pytest.mark.heavy
def test_a_real_nvcc_behind_a_wrapper(target, home, nvcc13):
    toolkit = next(each for each in survey(str(target()), context()).toolkits if each.version.startswith("13.0"))
    assert (toolkit.home / "nvvm").is_dir() and toolkit.archs[0] == "7.5"
    assert toolkit.newest_host == {"gcc": 15, "clang": 20, "msvc": 1949}


@given(st.integers(1, 99), st.integers(0, 99), st.integers(0, 999), st.text(max_size=20))
def test_banners_and_host_limits(major, minor, patch, noise):
    assert (
        nvcc_version(f"{noise}\nCuda compilation tools, release {major}.{minor}, V{major}.{minor}.{patch}\n")
        == f"{major}.{minor}.{patch}"
    )
    assert host_limits(f"#if __GNUC__ > 3\nint a;\n#endif\n#if __GNUC__ > {major}\n\n#error -- unsupported\n") == {
        "gcc": major
    }


@pytest.mark.parametrize("knows_capability", [True, False])
def test_gpus_with_new_and_old_drivers(knows_capability, bare, monkeypatch):
    standins.nvidia_smi(bare, ("NVIDIA A100-SXM4-80GB", "8.0"), ("Tesla T4", "7.5"), knows_capability=knows_capability)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,7,0")
    assert all(gpu.visible for gpu in hardware.find_gpus(os.environ)[0])  # CUDA's own order is not known
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    gpus, driver, _ = hardware.find_gpus(os.environ)
    assert [(gpu.capability, gpu.visible) for gpu in gpus] == [("8.0", False), ("7.5", True)] and driver == "580.95.05"


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": "3000000",
                "job/memory.stat": "anon 1000000\nfile 9",
                "job/step/memory.max": "max",
                "job/cpu.max": "50000 100000",
            },
        ),
        (
            "4:memory:/job\n1:cpu,cpuacct:/",
            {
                "memory/job/memory.limit_in_bytes": "2000000",
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_cgroup_limits(groups, limits, bare, tmp_path):
    write(
        tmp_path / "system",
        {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in limits.items()},
    )
    machine = hardware.measure_machine(os.environ)
    assert (machine.cores, machine.memory) == (1, 2_000_000)
