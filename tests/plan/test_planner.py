from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.base.errors import InputError, Refusal
from buildkit.base.text import numbers
from buildkit.model.cuda_tables import cuda_table
from buildkit.model.facts import Compiler, Gpu, Machine
from buildkit.model.options import Mode, Options
from buildkit.plan.planner import decide
from buildkit.source.recipes import catalogue
from tests.support.standins import facts, gcc

RECIPES = {name: catalogue.load(catalogue.find(name, {})) for name in ("apex", "torch-scatter", "flash-attn")}


def plan(machine, name="apex", **options):
    return decide(name, RECIPES[name], machine, Options(**options))


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        (facts(nvcc=("13.0.88",)), "cuda-major-mismatch"),
        (facts(nvcc=("12.4.131",)), "cuda-minor-mismatch"),
        (facts(nvcc=()), "nvcc-not-found"),
        (facts(cuda=None), "cpu-only-torch"),
        (facts(cuda=None, hip="6.4.43482"), "rocm-torch"),
        (facts(compilers=()), "cxx-compiler-missing"),
        (facts(compilers=(gcc("15.1.0"),)), "gcc-too-new"),
        (facts(compilers=(gcc("4.8.5"),)), "gcc-too-old"),
    ],
)
def test_auto_falls_back_with_its_reason_and_full_refuses(machine, reason):
    decided = plan(machine)
    assert (decided.mode, decided.fallback, decided.flags) == (Mode.PYTHON, True, ())
    assert [each.id for each in decided.reasons] == [reason]
    assert decided.reasons[0].fix and "FusedAdam" in decided.loses
    with pytest.raises(Refusal) as refused:
        plan(machine, mode="full")
    assert refused.value.id == reason


def test_a_three_part_cuda_version_matches():
    assert plan(facts("1.1.0", "9.0.176", ("9.0.252",), "3.7.16", compilers=()), mode="python").ref.startswith(
        "f3a960f8"
    )
    old = facts("1.1.0", "9.0.176", ("9.0.252",), "3.7.16", compilers=(gcc("6.4.0"),))
    assert plan(replace(old, torch=replace(old.torch, cxx_standard=11))).mode is Mode.FULL


def test_any_matching_toolkit_beats_the_first_one():
    assert plan(facts(nvcc=("13.0.88", "12.4.131", "12.8.93"))).toolkit.version == "12.8.93"
    assert plan(facts(nvcc=("13.0.88", "12.4.131")), "torch-scatter").toolkit.version == "12.4.131"


def test_minor_mismatch_can_be_allowed_but_not_a_major_one():
    allowed = plan(facts(nvcc=("12.4.131",)), allow_minor_mismatch=True)
    assert allowed.mode is Mode.FULL and allowed.minor_mismatch
    assert plan(facts(nvcc=("13.0.88",)), allow_minor_mismatch=True).fallback


def test_the_cure_is_the_exact_command_or_a_torch_that_works():
    fix = plan(facts(nvcc=()), python="my env", arch="8.6").reasons[0].fix
    assert fix.endswith("--arch 8.6 --provision") and "my env" in fix
    old = plan(facts("1.1.0", "9.0.176", python="3.7.16"), provision=True)
    assert old.fallback and "No CUDA 9.0 toolkit" in old.reasons[0].fix and "torch 2.5.1" in old.reasons[0].fix


def test_provision_asks_only_for_what_is_lacking():
    assert plan(facts(), provision=True).provision is None
    assert plan(facts(nvcc=()), provision=True).provision.cuda == "12.8"
    assert plan(facts(compilers=(gcc("15.1.0"),)), provision=True).provision.gcc == (9, 14)


def test_a_fitting_compiler_is_chosen():
    assert plan(facts(compilers=(gcc("15.1.0"), gcc("13.2.0")))).compiler.version == "13.2.0"


def test_windows_takes_a_fitting_msvc_and_the_plain_build():
    toolsets = tuple(Compiler("msvc", version, "cl", "cl") for version in ("19.42.34433", "19.38.33130"))
    decided = plan(facts("2.5.1", "12.1", ("12.1.105",), system="win32", compilers=toolsets))
    assert (decided.compiler.version, decided.accel, decided.mode) == ("19.38.33130", False, Mode.FULL)


def test_a_recipe_with_no_fallback_refuses():
    with pytest.raises(Refusal, match="no fallback"):
        plan(facts(nvcc=()), "flash-attn")
    with pytest.raises(Refusal) as refused:
        plan(facts(), "flash-attn", arch="T4")
    assert refused.value.id == "gpu-too-old-for-project"


def test_where_architectures_come_from():
    gpus = (Gpu("A100", "8.0"), Gpu("H100", "9.0", visible=False))
    assert plan(facts(gpus=gpus, arch_list="7.5"), arch="sm_86").archs == ("8.6",)
    assert plan(facts(gpus=gpus, arch_list="3.5 7.5")).archs == ("7.5",)
    assert plan(facts(gpus=gpus)).archs == ("8.0",)
    everything = plan(facts("2.14.1", "13.0", ("13.0.88",)))
    assert everything.archs == ("7.5", "8.0", "8.6", "9.0", "10.0", "12.0+PTX")
    assert "--arch is quicker" in everything.warnings[0].fix


def test_a_gpu_newer_than_nvcc_gets_ptx():
    assert plan(facts("2.5.1", "12.4", ("12.4.131",), gpus=(Gpu("RTX 5090", "12.0"),))).archs == ("9.0+PTX",)


@pytest.mark.parametrize(("arch", "cause"), [("3.5", "arch-dropped-by-nvcc"), ("12.1", "nvcc-too-old-for-gpu")])
def test_an_architecture_that_nvcc_lacks_is_refused(arch, cause):
    with pytest.raises(Refusal) as refused:
        plan(facts(), arch=arch)
    assert refused.value.id == cause


def test_revisions_follow_torch_python_and_features():
    assert plan(facts("2.14.1")).ref.startswith("6424da3b")
    assert plan(facts(python="3.9.18")).ref.startswith("e13873de")
    assert plan(facts(), features=["AMP"]).ref.startswith("e13873de")
    assert plan(facts(), ref="23.05").ref == "23.05"
    assert "revision-untried" in [each.id for each in plan(facts()).warnings]
    assert "revision-untried" not in [each.id for each in plan(facts("2.14.1")).warnings]


def test_features():
    decided = plan(facts(), features=["fast-layer-norm", "cudnn_gbn"])
    assert {"--fast_layer_norm", "--cudnn_gbn"} < set(decided.flags) and "fast_layer_norm" in decided.modules
    assert decided.submodules and not plan(facts(), features=["xentropy"]).submodules
    assert "xentropy is left out" in plan(facts(cuda=None), features=["xentropy"]).loses
    with pytest.raises(InputError) as wrong:
        plan(facts(), features=["xentrpy"])
    assert "'xentropy'" in wrong.value.fix


def test_jobs_fit_the_memory():
    assert plan(facts(machine=Machine(64, 10 << 30)), accel=False).jobs == 3
    assert plan(facts(machine=Machine(64, 1 << 29))).jobs == 1


@pytest.mark.parametrize("change", [{"writable": False}, {"externally_managed": True}])
def test_a_target_that_may_not_change_is_refused(change):
    machine = replace(facts(), python=replace(facts().python, **change))
    with pytest.raises(Refusal, match=r"write|managed"):
        plan(machine)
    assert plan(machine, install=False).mode is Mode.FULL


CUDAS = st.sampled_from([*(version for version in cuda_table().releases if numbers(version) >= (11, 0)), "14.2"])


@given(
    CUDAS | st.none(),
    st.lists(CUDAS, max_size=4),
    st.integers(4, 17),
    st.sampled_from(["apex", "torch-scatter"]),
    st.booleans(),
)
def test_a_full_plan_always_obeys_the_rules(cuda, toolkits, compiler, name, allow):
    machine = facts(cuda=cuda, nvcc=toolkits, compilers=(gcc(f"{compiler}.1.0"),))
    try:
        decided = plan(machine, name, allow_minor_mismatch=allow)
    except Refusal:
        assert name == "torch-scatter" and compiler < 9  # its fallback needs a compiler too
        return
    assert decided == plan(machine, name, allow_minor_mismatch=allow)
    assert decided.fallback == bool(decided.reasons) == (decided.mode is not Mode.FULL)
    if decided.mode is Mode.FULL:
        parts = 2 if name == "apex" and not allow else 1
        assert numbers(decided.toolkit.version)[:parts] == numbers(cuda)[:parts]
        assert 9 <= compiler <= decided.toolkit.newest_host.get("gcc", 99)
        assert decided.archs and (cuda not in toolkits or decided.toolkit.version == cuda)
    else:
        assert cuda not in toolkits or decided.reasons[0].id.startswith("gcc")
