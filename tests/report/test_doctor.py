import pytest

from tests.support import envs, standins
from tests.support.kit import build, buildkit, lacking, script, write

A100 = ("NVIDIA A100-SXM4-80GB", "8.0")


def doctor(python, *flags, **options):
    """The findings that are not ok, by id."""
    ran = buildkit("doctor", "--python", python, "--json", *flags, code=None, **options)
    found = {each["id"]: each for each in ran.json["findings"] if each["severity"] != "ok"}
    assert ran.code == 3 * any(each["severity"] == "error" for each in found.values()), ran.said
    return found


@pytest.fixture
def healthy(target, bare, tmp_path):
    standins.nvidia_smi(bare, A100)
    standins.toolkit(tmp_path / "local/cuda-12.8", "12.8.93")
    return standins.torch(target(), "2.9.1+cu128", "12.8", kernels="sm_80 sm_90", available=True)


def test_a_healthy_machine_raises_no_alarm(healthy):
    assert doctor(healthy) == {}
    report = buildkit("doctor", "--python", healthy, "--format", "markdown").out
    assert "| ok | gpu | 1 x NVIDIA A100" in report and "not an installed toolkit" in report


@pytest.mark.slow
def test_no_torch_a_broken_torch_and_python_2(target, bare):
    env = target()
    assert list(doctor(env)) == ["torch-missing"]
    write(
        envs.site_of(env),
        {"torch/__init__.py": "raise ImportError('libcusparse.so.12: undefined symbol: __nvJitLinkAddData_12_1')"},
    )
    assert list(doctor(env)) == ["torch-import-failed", "system-cuda-shadows-torch"]
    try:
        old = envs.interpreter("2.7")
    except envs.Missing as missing:
        lacking(missing)
    assert list(doctor(old)) == ["torch-missing"]
    said = "".join(
        buildkit("advise", "--python", old, "--wheel", f"a-1-cp27-{abi}-linux_x86_64.whl", code=None).out
        for abi in ("cp27m", "cp27mu")
    )
    assert said.count(" fits ") == said.count("Unicode") == 1


@pytest.mark.slow
def test_why_cuda_is_not_available(healthy, bare, tmp_path):
    standins.torch(healthy, "2.9.1+cu128", "12.8")
    assert list(doctor(healthy, env={"CUDA_VISIBLE_DEVICES": ""})) == ["gpu-hidden"]
    (bare / "nvidia-smi").unlink()
    assert doctor(healthy)["driver-unavailable"]["severity"] == "warning"
    write(tmp_path / "system/sys/bus/pci/devices/0000:01", {"vendor": "0x10de\n", "class": "0x030200\n"})
    assert doctor(healthy)["driver-unavailable"]["severity"] == "error"
    write(
        tmp_path / "system",
        {"proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX x86_64 Kernel Module  470.82.01  Wed Oct 27\n"},
    )
    assert "525.60.13" in doctor(healthy)["driver-too-old"]["message"]
    assert doctor(standins.torch(healthy, "2.9.1+cpu"))["cpu-only-torch"]["severity"] == "error"


def test_a_gpu_that_torch_and_nvcc_do_not_know(healthy, bare):
    standins.nvidia_smi(bare, ("NVIDIA GB10", "12.1"), banner="CUDA UMD Version: 13.5")
    assert list(doctor(healthy)) == ["torch-too-old-for-gpu", "nvcc-too-old-for-gpu"]


def test_toolkit_faults(healthy, tmp_path):
    right, wrong = tmp_path / "local/cuda-12.8", standins.toolkit(tmp_path / "cuda-11", "11.8.89")
    assert "above bin" in doctor(healthy, env={"CUDA_HOME": right / "bin"})["cuda-home-malformed"]["message"]
    assert str(right) in doctor(healthy, env={"CUDA_HOME": wrong})["cuda-major-mismatch"]["fix"]
    (right / "include/cusparse.h").unlink()
    write(
        right,
        {"include/cudnn_version.h": "#define CUDNN_MAJOR 8\n#define CUDNN_MINOR  9\n#define CUDNN_PATCHLEVEL 7\n"},
    )
    found = doctor(healthy)
    assert "cusparse.h" in found["cuda-headers-incomplete"]["message"]
    assert "cuDNN 8.9.7" in found["cudnn-incomplete"]["message"] and "lib part" in found["cudnn-incomplete"]["message"]


@pytest.mark.parametrize(
    ("package", "cause"),
    [
        (("torchvision", "0.29.1", "torch>=2.1"), None),
        (("torchvision", "0.24.1", "torch==2.9.0"), "torchvision-mismatch"),
        (("torchaudio", "2.8.0"), "torchvision-mismatch"),
        (("torchvision", "0.24.1+cpu", "torch==2.9.1"), "torchvision-mismatch"),
        (("apex", "0.9.10.dev0", "pyramid>1.1.2"), "wrong-apex-package"),
        (("apex", "0.1"), "installed-without-extensions"),
    ],
)
def test_packages_beside_torch(package, cause, healthy):
    standins.package(healthy, *package)
    assert list(doctor(healthy)) == [cause] * bool(cause)


def test_a_nightly_pair_is_no_alarm(healthy):
    standins.torch(healthy, "2.16.0.dev20261201+cu128", "12.8", available=True)
    standins.package(healthy, "torchvision", "0.30.0.dev20261201+cu128", "torch==2.16.0.dev20261201")
    assert doctor(healthy) == {}


def test_numpy_2_with_an_old_torch(healthy):
    standins.package(standins.torch(healthy, "2.1.2", "12.8", available=True), "numpy", "2.1.0")
    assert list(doctor(healthy)) == ["numpy2-abi"]


def test_amd(target, bare, tmp_path):
    write(tmp_path / "system/sys/bus/pci/devices/0000:03", {"vendor": "0x1002\n", "class": "0x030000\n"})
    assert "amd-gpu-cuda-torch" in doctor(standins.torch(target(), "2.8.0", "12.8"))
    script(bare / "hipcc", "echo 'HIP version: 6.1.40092-038397aaa'")
    assert list(doctor(standins.torch(target(), "2.8.0+rocm6.4", hip="6.4.43482", available=True))) == [
        "rocm-torch",
        "hip-mismatch",
    ]


@pytest.fixture
def windows(target, bare, tmp_path, monkeypatch):
    """A Python that says it is on Windows, beside Visual Studio and a toolkit in their usual folders."""
    env = standins.torch(target(), "2.5.1+cu121", "12.1", available=True)
    python = script(tmp_path / "python.exe", f'exec {env}/bin/python {tmp_path}/as_windows.py "$@"')
    pretend = (
        "import runpy, sys, json\ndumps = json.dumps\njson.dumps = lambda d: "
        "dumps(d | {'system': 'win32'} if 'system' in d else d)\n"
    )
    write(tmp_path, {"as_windows.py": pretend + "sys.argv.pop(0)\nrunpy.run_path(sys.argv[0], run_name='__main__')"})
    monkeypatch.setenv("BUILDKIT_TOOLKIT_DIRS", str(tmp_path / "Program Files/NVIDIA GPU Computing Toolkit/CUDA"))
    standins.toolkit(tmp_path / "Program Files/NVIDIA GPU Computing Toolkit/CUDA/v12.1", "12.1.105", name="nvcc.exe")
    monkeypatch.setenv("PROGRAMFILES(X86)", str(tmp_path / "x86"))
    monkeypatch.setenv("SYSTEMROOT", str(tmp_path / "Windows"))
    script(tmp_path / "x86/Microsoft Visual Studio/Installer/vswhere.exe", f"printf '%s\\r\\n' '{tmp_path}/VS 2022'")
    write(tmp_path / "VS 2022", {"VC/Tools/MSVC/14.42.34433/bin/Hostx64/x64/cl.exe": ""})
    return python


@pytest.mark.slow
def test_windows(windows, tmp_path, monkeypatch):
    assert list(doctor(windows)) == ["msvc-too-new", "windows-runtime-dll-missing"]
    write(tmp_path / "Windows/System32", dict.fromkeys(["vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll"], ""))
    write(tmp_path / "VS 2022", {"VC/Tools/MSVC/14.38.33130/bin/Hostx64/x64/cl.exe": ""})
    assert {id: each["severity"] for id, each in doctor(windows).items()} == {"msvc-too-new": "warning"}
    # The build gets that toolset's variables and the toolkit's own folder. This project only reports them.
    lists = 'printf "INCLUDE=%s\\r\\n" "$VCVARS" | /usr/bin/iconv -t UTF-16LE > variables.txt'
    shell = script(tmp_path / "cmd.exe", lists)
    project = {
        "pyproject.toml": '[build-system]\nbuild-backend = "backend"\nbackend-path = ["."]',
        "backend.py": "def build_wheel(*_): raise SystemExit(1)",
    }
    ran = build(
        "example",
        windows,
        "--source",
        write(tmp_path / "project", project),
        "--arch",
        "8.6",
        env={"COMSPEC": shell},
        code=5,
    )
    variables = ran.record["variables"]
    assert (ran.json["mode"], ran.json["compiler"], ran.record["plan"]["accel"]) == ("full", "msvc 19.38.33130", False)
    assert "VC/Auxiliary/Build/vcvarsall.bat;" in variables["INCLUDE"] and variables["DISTUTILS_USE_SDK"] == "1"
    assert variables["CUDA_HOME"].endswith("CUDA/v12.1")


def test_the_gpu_test_fails_without_a_gpu(target, bare):
    assert doctor(standins.torch(target(), "2.9.1", "12.8"), "--gpu-test")["gpu-test"]["message"].endswith("FAIL")


@pytest.mark.long(after=1)
@pytest.mark.heavy
@pytest.mark.parametrize(
    ("stack", "alarms"),
    [
        ("cpu", {"cpu-only-torch"}),
        ("cuda13", set()),
        ("cuda12", {"cuda-major-mismatch"}),
        ("cuda9", {"cuda-major-mismatch"}),
    ],
)
def test_real_torch(stack, alarms, target, nvcc13, tmp_path):
    found = doctor(target(stack), env={"BUILDKIT_TOOLKIT_DIRS": ""})
    about_this_machine = {
        id for id in ("driver-unavailable", "cuda-headers-incomplete") if found.get(id, {}).get("severity") == "warning"
    }
    assert found.keys() - about_this_machine == alarms


@pytest.mark.heavy
def test_the_gpu_test_compiles_and_runs_its_program(target, nvcc13, tmp_path, monkeypatch):
    """With a real GPU it passes. With a stand-in for nvidia-smi, the program itself says that there is no driver."""
    env = target("cuda13")
    if not buildkit("plan", "example", "--python", env, "--json").json["warnings"]:
        assert "gpu-test" not in doctor(env, "--gpu-test")
        return
    monkeypatch.setenv("PATH", str(standins.nvidia_smi(tmp_path / "smi", A100)), prepend=":")
    assert doctor(env, "--gpu-test")["gpu-test"]["message"].startswith("counting the devices: ")
