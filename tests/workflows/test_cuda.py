"""Whole builds with a CUDA torch, a real nvcc and real sdists. None needs a GPU."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from benchmarks.compare import compare_wheels
from buildkit.wheels import binary
from tests.support import apex as revisions
from tests.support import envs, standins
from tests.support.kit import (
    EXAMPLE,
    PROJECTS,
    ROOT,
    build,
    buildkit,
    commit,
    edit,
    git,
    python_says,
    tiny_project,
    write,
    zipped,
)

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("nvcc13")]
CORE = {"apex_C", "amp_C", "syncbn", "fused_layer_norm_cuda", "mlp_cuda"}


def code_in(env, pattern):
    return binary.gpu_code(next(envs.site_of(env).glob(pattern)))


def test_apex_in_full_from_git_and_from_a_zip(target, tmp_path):
    commit(write(tmp_path / "frontend", {"library.h": ""}))
    commit(apex := revisions.tree(tmp_path / "apex", "25.04"))
    git(apex, "submodule", "add", "../frontend", revisions.FRONTEND)
    head, env = commit(apex), target("cuda13")
    more = ["--feature", "cudnn_gbn", "--setup-flag=--xentropy"]
    ran = build("apex", env, "--source", apex.as_uri(), "--arch", "8.6", *more)
    assert set(ran.json["modules"]) == CORE | {"cudnn_gbn_lib", "peer_memory_cuda", "xentropy_cuda"}
    assert (ran.json["source"]["commit"], ran.json["revision"]) == (head, "25.04")
    assert "--setup-flag=--xentropy" in ran.json["repeat"] and "--xentropy" in ran.record["inputs"]["flags"]
    assert buildkit("replay", "last", "--python", env, "--no-install", "--json").json["modules"] == ran.json["modules"]
    assert code_in(env, "mlp_cuda*") == {"sm_86"} and f"--ref {head}" in buildkit("report").out
    assert python_says(env, "import torch, apex; print(apex.FusedAdam().kernels.answer)") == "42"
    found = buildkit(
        "doctor", "--python", env, env={"PATH": standins.nvidia_smi(tmp_path / "smi", ("H100", "9.0"))}, code=3
    ).out
    assert "has no code for the H100" in found and "buildkit rebuild apex" in found
    shutil.rmtree(apex / revisions.FRONTEND)
    edit(apex / "setup.py", 'if asked("focal_loss"):', 'if asked("focal_loss") and False:')  # as when apex skips a part
    edit(apex / "apex/contrib/groupbn/batch_norm.py", "import torch", "import not_declared, torch")
    source = ["--source", zipped(apex, tmp_path / "apex-master (1).zip"), "--arch", "8.6"]
    assert set(build("apex", env, *source).json["modules"]) == CORE
    assert build("apex", env, *source, "--feature", "cudnn_gbn", code=4).json["error"]["id"] == "submodules-missing"
    assert "focal_loss_cuda" in build("apex", env, *source, "--feature", "focal_loss", code=6).json["error"]["message"]
    assert "not_declared" in build("apex", env, *source, "--feature", "bnp", code=6).json["error"]["message"]


@pytest.mark.long(after=1)
@pytest.mark.parametrize("flags", [[], ["--no-accel"]])
def test_a_research_project_is_repaired_in_awkward_folders(flags, target, tmp_path):
    odd = "实验 'a' $b"
    project = shutil.copytree(PROJECTS / "research", tmp_path / f"source {odd}")
    shutil.copytree(PROJECTS / "apex/csrc", project / "csrc")
    env = target("cuda13", f"env {odd}")
    ran = build(
        project,
        env,
        "--arch",
        "8.6",
        *flags,
        env={"BUILDKIT_HOME": tmp_path / f"home {odd}", "CUDA_VISIBLE_DEVICES": ""},
    )
    repairs = {
        "setuptools-pkg-resources",
        "release-wheel-download",
        "silent-cpu-only-build",
        "cxx-standard-too-old",
        "hard-coded-architectures",
    }
    assert repairs <= set(ran.ids("repairs")) and code_in(env, "research*.so") == {"sm_86", "sm_90a"}
    assert python_says(env, "import torch, research; print(research.answer)") == "7"  # from the probe that setup.py ran


@pytest.mark.long
def test_the_example_is_the_same_wheel_from_git_and_zip_and_a_swapped_torch_is_explained(target, tmp_path):
    source, env = shutil.copytree(EXAMPLE, tmp_path / "example"), target("cuda13")
    commit(source)
    first = build("example", env, "--source", source.as_uri(), "--arch", "8.6")
    assert {each["status"] for each in first.record["compilation"]["outcomes"]} == {"compiled"}
    assert "cpu, cuda\n2 * x + y on cpu: [12.0, 24.0, 36.0]" in python_says(env, "import buildkit_example.__main__")
    assert (
        len(build("example", env, "--source", zipped(source, tmp_path / "a.zip"), "--arch", "8.6").json["modules"]) == 2
    )
    there = {"BUILDKIT_HOME": tmp_path / "another home"}
    assert buildkit(
        "replay", first.json["record"], "--python", target("cuda13"), "--jobs", 1, "--json", env=there
    ).json["identical"]
    envs.point_at("torch25", env)
    assert "and the target has 2.5.1 cu124" in buildkit("doctor", "--python", env, code=3).out
    said = subprocess.run([env / "bin/python", "-c", "import buildkit_example"], capture_output=True).stderr
    assert buildkit("explain", "--json", stdin=said).ids("causes")[0] in ("torch-binary-mismatch", "cxx11-abi-mismatch")


@pytest.mark.long
@pytest.mark.parametrize("stack", ["torch21", "torch25"])
def test_the_example_on_the_old_abi(stack, target):
    env = target(stack)
    ran = build("example", env, "--provision", "--arch", "8.6")
    assert (ran.json["mode"], ran.record["inputs"]["abi"]) == ("full", "pre-cxx11")
    assert "[12.0, 24.0, 36.0]" in python_says(env, "import buildkit_example.__main__")


@pytest.mark.long
def test_the_accelerated_wheel_is_the_plain_one(target, tmp_path):
    kernel = (
        '#include "shared.h"\n#define BLOCK {0}\n'
        "namespace {{ __global__ void k{0}(float* x) {{ x[0] = scale(x[1]) * BLOCK; }} }}\n"
    )
    kernel += "void launch{0}(float* x) {{ k{0}<<<1, BLOCK>>>(x); }}\n"
    project = shutil.copytree(EXAMPLE, tmp_path / "project")
    write(
        project / "csrc",
        {f"k{n}.cu": kernel.format(n) for n in (32, 64)}
        | {"shared.h": "__device__ inline float scale(float x) { return x / 3; }"},
    )
    edit(project / "setup.py", '"csrc/cuda.cpp", "csrc/kernel.cu"', '"csrc/kernel.cu", "csrc/k32.cu", "csrc/k64.cu"')
    edit(
        project / "setup.py", '"csrc/k64.cu"]', '"csrc/k64.cu"], extra_compile_args={"nvcc": ["-lineinfo"]}'
    )  # as apex has
    edit(project / "buildkit_example/__init__.py", '("cpu", "cuda")', '("cpu",)')
    env = target("cuda13")
    fast, plain = (
        build("example", env, "--source", project, "--arch", "8.6", "--no-install", *flags)
        for flags in ([], ["--no-accel"])
    )
    assert used_by(fast)["csrc/k32.cu"] == ("compiled", "relocated")
    call = (
        "import torch, buildkit_example as m; print(m.scaled_add(0.3, "
        "torch.linspace(0, 1, 99), torch.ones(99)).tolist())"
    )
    found = compare_wheels(plain.json["wheel"]["path"], fast.json["wheel"]["path"], env / "bin/python", call)
    assert (found.kernels, found.different_kernels, found.functions, found.same_interface, found.same_results) == (
        3,
        (),
        1,
        True,
        True,
    )
    edit(project / "csrc/shared.h", "x / 3", "x / 5")  # and the comparison can fail
    changed = build("example", env, "--source", project, "--arch", "8.6", "--no-install")
    assert (
        len(
            compare_wheels(
                plain.json["wheel"]["path"], changed.json["wheel"]["path"], env / "bin/python", ""
            ).different_kernels
        )
        == 2
    )


def cuda_project(folder, sources):
    tiny_project(folder)
    edit(folder / "setup.py", "'other.cpp'", ", ".join(map(repr, sources)))
    edit(folder / "setup.py", "CppExtension", "CUDAExtension")
    return write(folder, sources)


def used_by(ran):
    return {each["name"]: (each["status"], *each["accelerators"]) for each in ran.record["compilation"]["outcomes"]}


def test_lean_headers_keep_torchs_factories_and_give_way_when_they_are_too_few(target, tmp_path):
    # at::ones, which would compile in its place, takes no notice of requires_grad.
    lean = '#include <torch/types.h>\nextern "C" int lean() {\n'
    lean += "return torch::ones({2}, at::TensorOptions().requires_grad(true)).requires_grad(); }"
    full = '#include <ATen/ATen.h>\nextern "C" int full() { return c10::IntType::get()->str().size(); }'
    env = target("cuda13")
    kernel = "\n__global__ void kernel() {}"
    aten = "#include <ATen/ATen.h>\nat::Tensor aten() { return at::zeros({2}); }"  # which needs no companion
    project = cuda_project(tmp_path / "tiny", {"lean.cu": lean + kernel, "full.cu": full, "aten.cu": aten})
    (project / "module.cpp").rename(project / "module.cu")  # so there is no C++ command for the factories' last call
    edit(project / "setup.py", "module.cpp", "module.cu")
    ran = build(project, env, "--arch", "8.6")
    used = used_by(ran)
    assert (used["lean.cu"], used["full.cu"]) == (("compiled", "slim", "lean"), ("compiled", "slim"))
    assert used["aten.cu"] == used["lean.cu"]
    call = "import ctypes, torch, tiny; own = ctypes.CDLL(tiny.__file__); print(own.lean(), own.full())"
    assert python_says(env, call) == "1 3"
    write(project, {"lean.cu": "#define STRIP_ERROR_MESSAGES\n" + lean + kernel})  # which the companion would not see
    assert used_by(build(project, env, "--arch", "8.6"))["lean.cu"] == ("compiled", "slim")


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        ("#include <cudnn_absent.h>", [], "cuda-headers-incomplete"),
        ("", ["-gencode=arch=compute_70,code=sm_70"], "arch-dropped-by-nvcc"),
        ("", ["-Xcompiler=-U__GNUC__,-D__GNUC__=99"], "gcc-too-new"),
    ],
)
def test_what_nvcc_really_prints_is_explained(source, flags, cause, tmp_path):
    said = subprocess.run(
        ["nvcc", "-c", write(tmp_path, {"a.cu": source}) / "a.cu", "-o", tmp_path / "a.o", *flags], capture_output=True
    )
    assert buildkit("explain", "--json", stdin=said.stderr).ids("causes")[0] == cause


@pytest.mark.long(after=1)
@pytest.mark.parametrize("way", ["git", "wheel"])
def test_installed_outside_the_checkout(way, target, tmp_path):
    copy = tmp_path / "checkout"
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        write(copy, {name: (ROOT / name).read_bytes()} if (ROOT / name).exists() else {})
    commit(copy)
    tool_env, what = target(), f"git+{copy.as_uri()}"
    if way == "wheel":
        subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, copy], check=True)
        what = next(tmp_path.glob("*.whl"))
        assert "buildkit/data/gpu_test.cu" in zipfile.ZipFile(what).namelist()
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", tool_env, "install", "-q", "--no-compile", what], check=True
    )
    shutil.rmtree(copy)
    env = target("cuda13" if way == "wheel" else "cpu")
    subprocess.run(
        [tool_env / "bin/buildkit", "build", "example", "--python", env, "--arch", "8.6"], check=True, cwd="/"
    )
    assert python_says(env, "import buildkit_example as m; print(len(m.compiled_for()))") == (
        "2" if way == "wheel" else "0"
    )
