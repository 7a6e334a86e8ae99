"""Old projects are built, and then give what the old torch gave."""

import itertools
import json
import random
import shutil
import subprocess

import pytest

from tests import corpus
from tests.support.kit import PROJECTS, build, buildkit, git, pip, python_project, python_says, tiny_project, write

NOT_IN_TORCH_1_1 = ["type-first-factories", "standard-includes"]
OLD_BLAS = """
import ctypes, pathlib
library = ctypes.CDLL(str(pathlib.Path(torch.__file__).parent / "lib/libcaffe2.so"))
library.THFloatBlas_dot.restype = ctypes.c_float
kinds = {str: lambda v: ctypes.c_char(v.encode()), int: ctypes.c_int64, float: ctypes.c_float}
def call(name, values):
    address = lambda tensor: ctypes.c_void_p(tensor.data_ptr())
    return getattr(library, "THFloatBlas_" + name)(*(kinds.get(type(each), address)(each) for each in values))
"""
NEW_BLAS = "from legacy_cpu import _C\ncall = lambda name, values: getattr(_C, name)(*values)"
RUN_BLAS = """
results = []
for name, *values in json.load(open({!r})):
    values = [torch.tensor(each)[10:] if isinstance(each, list) else each for each in values]
    answer = call(name, values)
    results += [answer] if name == "dot" else [x for each in values if torch.is_tensor(each) for x in each.storage()]
print(json.dumps(results))
"""


def blas_calls():
    """Small whole numbers, so that results are exact. A matrix of one column is given a step that is too small."""
    chance = random.Random(0)

    def data():
        return [float(chance.randint(-4, 4)) for _ in range(40)]

    def matrix(rows, columns, how="n"):
        rows, columns = (rows, columns) if how == "n" else (columns, rows)
        return data(), rows + chance.randint(0, 2) if columns > 1 else 1

    for a, b, m, n, k, beta in itertools.product("nt", "nT", (1, 4), (1, 3), (1, 2), (0.0, 3.0)):
        yield "gemm", a, b, m, n, k, 2.0, *matrix(m, k, a), *matrix(k, n, b), beta, *matrix(m, n)
    for how, m, n in itertools.product("nt", (1, 4), (1, 3)):
        yield "gemv", how, m, n, 2.0, *matrix(m, n), data(), 2, 3.0, data(), 3
        yield "ger", m, n, 2.0, data(), 2, data(), 3, *matrix(m, n)
        yield from (("axpy", m, 2.0, data(), 2, data(), n), ("copy", m, data(), n, data(), 2))
        yield from (("scal", m, 2.0, data(), n), ("dot", m, data(), 2, data(), n))
        for one, other in ((-1, 2), (1, -2), (0, 1)):
            yield "gemv", how, m, n, 2.0, *matrix(m, n), data(), one, 3.0, data(), other
            yield "ger", m, n, 2.0, data(), one, data(), other, *matrix(m, n)
            yield from (("axpy", m, 2.0, data(), one, data(), other), ("copy", m, data(), one, data(), other))
            yield from (("scal", m, 2.0, data(), one), ("dot", m, data(), one, data(), other))


def check_legacy_cpu(env):
    code = """import torch, legacy_cpu
m, x = legacy_cpu._C, torch.tensor([3.0], dtype=torch.double)
print(m.first(x), m.width(x), m.line_and_limit(), legacy_cpu.KINDS[::2], m.ones(x))
for wrong in (lambda: m.first(x[:0]), lambda: m.positive(-2)):
    try: wrong()
    except RuntimeError as error: print(str(error).partition(" at ")[0])"""
    assert python_says(env, code).splitlines() == [
        f"3.0 8 2256 {(float, (str, bytes))} tensor([1, 1], dtype=torch.uint8)",
        "AT_CHECK says: empty",
        "invalid argument 1: -2 is not positive",
    ]


@pytest.mark.long
@pytest.mark.heavy
def test_a_port_is_announced_recorded_and_keyed_and_keeps_the_old_results(target, tmp_path):
    project, env, old = PROJECTS / "legacy_cpu", target("cpu"), target("cuda9")
    planned = buildkit("plan", project, "--python", env, "--json")
    ran = build(project, env)
    assert ran.json["ports"] == planned.json["ports"] and ran.err.count("source is ported") == 1
    assert "th-blas" in ran.record["inputs"]["ports"] and "th-blas: " in buildkit("report").out
    check_legacy_cpu(env)
    assert build(project, env).json["unchanged"]
    unported = build(project, env, "--no-port", code=5).json
    assert unported["error"]["id"] == "source-uses-removed-torch-api" and "--no-port" in unported["repeat"]
    (tmp_path / "calls.json").write_text(json.dumps(list(blas_calls())))
    run = RUN_BLAS.format(str(tmp_path / "calls.json"))
    then, now = (python_says(e, f"import json, torch\n{how}{run}") for e, how in ((old, OLD_BLAS), (env, NEW_BLAS)))
    assert json.loads(then) == json.loads(now)
    assert buildkit("plan", project, "--python", old, "--json").ids("ports") == NOT_IN_TORCH_1_1


LINALG = """#include <torch/torch.h>
namespace la = torch::linalg;
extern "C" void results(double* out) {
  auto a = torch::tensor({4.0, 1.0, 1.0, 3.0}, torch::kDouble).view({2, 2}), b = a.flip(0) + 1;
  auto thin = torch::tensor({1.0, 0.0, 0.0, 7e-16}, torch::kDouble).view({2, 2});
  for (auto each : {la::inv(a), la::det(a), la::cholesky(a), la::pinv(thin), la::solve(a, b, false),
                    la::linalg_norm(a, 1, {}, false, {}), la::norm(a, "fro", {}, false, {}), la::matrix_power(a, 3),
                    std::get<1>(la::qr(b)), std::get<0>(la::lu_factor(b)), la::eigvalsh(a, "U"), la::multi_dot({a, b}),
                    la::svdvals(b, {}), la::matrix_rank(a, 3.0, true), la::vector_norm(a, 3, {}, false, {})})
    *out++ = each.sum().item<double>();
}
"""


@pytest.mark.long
@pytest.mark.heavy
def test_linalg_gives_what_torch_2_5_gave(target, tmp_path):
    project, results = tiny_project(tmp_path / "tiny", LINALG), []
    code = "import ctypes, torch, tiny\nout = (ctypes.c_double * 15)()\n"
    code += "ctypes.CDLL(tiny.__file__).results(out)\nprint(*out)"
    for stack, ports in (("torch25", []), ("cpu", ["torch-linalg"])):
        env = target(stack)
        assert build(project, env).ids("ports") == ports
        results.append(list(map(float, python_says(env, code).split())))
    assert results[1] == pytest.approx(results[0]) and all(results[0])


@pytest.mark.long
@pytest.mark.slow
def test_the_patched_project_builds_by_itself(target, tmp_path):
    project, env = shutil.copytree(PROJECTS / "legacy_cpu", tmp_path / "project"), target("cpu")
    buildkit("port", project, "--python", env, "--out", tmp_path / "ports.patch")
    git(project, "apply", tmp_path / "ports.patch")
    assert buildkit("port", project, "--python", env).out == ""
    pip(env, "install", "--no-build-isolation", "--no-deps", project)
    check_legacy_cpu(env)


@pytest.mark.long
@pytest.mark.slow
def test_an_error_shows_that_the_projects_guard_fails(target, tmp_path):
    guarded = "#if OWN_VERSION < 2\nfloat most = FLT_MAX;\n#endif\n"
    project, env = tiny_project(tmp_path / "tiny", guarded), target("cpu")
    assert buildkit("plan", project, "--python", env, "--json").ids("ports") == []
    ran = build(project, env, "--no-accel")
    assert ran.ids("ports") == ["standard-includes"] and build(project, env, "--no-accel").json["unchanged"]
    assert "+#include <float.h>" in buildkit("port", project, "--python", env).out
    build(project, env, "--no-accel", "--no-port", code=5)
    assert buildkit("replay", ran.json["id"], "--python", env, "--json").ids("ports") == ["standard-includes"]
    write(project, {"other.cpp": f"{guarded}float x = FLT_MAX_TYPO;\n"})
    assert "other.cpp:4" in build(project, env, code=5).json["error"]["message"]


@pytest.mark.slow
def test_an_import_shows_that_the_projects_guard_fails(target, tmp_path):
    code = "import torch\nif torch.__version__[0] == '0':\n    inf = 1\nelse:\n    from torch._six import inf\n"
    project, env = python_project(tmp_path / "pkg", {"pkg/__init__.py": code}), target("cpu")
    assert build(project, env).ids("ports") == ["torch-six"]
    assert python_says(env, "import pkg; print(pkg.inf)") == "inf"


@pytest.mark.heavy
def test_each_cuda_port_compiles_and_loads(target, nvcc13):
    env = target("cuda13")
    planned = buildkit("plan", PROJECTS / "legacy", "--python", env, "--json").ids("ports")
    assert build(PROJECTS / "legacy", env, "--arch", "8.6").ids("ports") == planned
    assert {"own-lerp", "nvtx3-library", "thrust-includes", "device-properties", "cub-names"} <= set(planned)
    subprocess.run([env / "bin/python", PROJECTS / "legacy/check.py", "cpu"], check=True)


@pytest.mark.long(after=1)
@pytest.mark.heavy
@pytest.mark.parametrize("release", ["dcnv2==0.4", "torch-scatter==1.4.0"])
def test_real_old_sdists(release, target, nvcc13):
    record = corpus.attempt(next(each for each in corpus.PROJECTS if each["release"] == release), target("cuda13"))
    assert all(each.status == "compiled" for each in record.compilation.outcomes)
    assert any("slim" in each.accelerators for each in record.compilation.outcomes)
    assert record.installed and ("thc-blas" in [each.id for each in record.ports]) == ("dcn" in release)


@pytest.mark.long(after=2)
@pytest.mark.heavy
@pytest.mark.parametrize(
    "name",
    ["causal-conv1d", "deepspeed", "gsplat", "mamba-ssm", "mmcv", "torch-cluster", "torch-scatter", "torch-sparse"],
)
def test_the_catalogue_needs_no_port(name, target, nvcc13):
    said = buildkit("port", name, "--python", target("cuda13"), "--json").json
    assert (said["ports"], said["obstacles"]) == ([], [])
