"""apex's recipe against the stand-in for each of its revisions."""

import re
from dataclasses import replace

import pytest

from buildkit.base.errors import InputError, Refusal
from buildkit.model.options import Options
from buildkit.plan.planner import decide
from buildkit.source.recipes import catalogue
from buildkit.source.recipes.marks import source_facts
from buildkit.source.snapshot import from_folder
from tests.support import apex, envs, standins
from tests.support.kit import buildkit, context, edit, write, zipped
from tests.support.standins import facts, gcc

RECIPE = catalogue.load(catalogue.find("apex", {}))
REFS = {each.name: each.ref for each in RECIPE.revisions}
CORE = {"apex_C", "amp_C", "syncbn", "fused_layer_norm_cuda"}
CLASSIC = facts("1.1.0", "9.0.176", python="3.7.16")


def plan(machine=None, folder=None, **options):
    seen = folder and source_facts(RECIPE, from_folder(folder, context()))
    return decide("apex", RECIPE, machine or facts(), Options(**options), seen)


def refusal(*arguments, **options):
    with pytest.raises(Refusal) as refused:
        plan(*arguments, **options)
    return refused.value


@pytest.mark.parametrize("by", ["ref", "folder"])
@pytest.mark.parametrize("revision", apex.REVISIONS)
def test_every_feature_on_every_revision(revision, by, tmp_path):
    assert RECIPE.features.keys() == {*apex.PARTS, "amp", "transformer"}
    folder = apex.tree(tmp_path / "apex", revision, (apex.FRONTEND, apex.CUTLASS))
    given = {"ref": REFS[revision]} if by == "ref" else {"folder": folder}
    parts, there = apex.parts_of(revision), {*apex.parts_of(revision), *apex.packages_of(revision)}
    for name in RECIPE.features:
        if name not in there:
            refused = refusal(features=[name], **given)
            assert refused.id == "feature-not-in-source" and name in refused.message
            assert (".zip" in refused.fix) != bool(RECIPE.features[name].submodules)  # which no zip has
            continue
        decided = plan(features=[name], **given)
        flags = [flag[2:] for flag in decided.flags[2:]]
        built = {module for flag in flags for module in parts[flag][0]}
        assert decided.revision == revision and set(decided.modules) == CORE | built
        assert {each for flag in flags for each in parts[flag][1]} <= {*decided.modules, *decided.requires}
        assert set(decided.submodules) == {apex.PARTS[flag].submodule for flag in flags} - {""}
        paths = [folder / each.replace(".", "/") for each in decided.imports[1:]]
        assert all(path.is_dir() or path.with_suffix(".py").is_file() for path in paths)
        assert paths or name == "nccl_p2p"
    everything = plan(features=["all"], **given)
    assert set(everything.features) == there - {"pyprof"}
    assert everything.left_out.keys() == RECIPE.features.keys() - there
    assert ("numpy" in plan(**given).requires) == (revision != "master")


@pytest.mark.parametrize("name", RECIPE.features)
def test_asking_for_a_feature_selects_the_newest_revision_that_has_it(name):
    having = [each for each in apex.REVISIONS if name in {*apex.parts_of(each), *apex.packages_of(each)}]
    assert plan(features=[name]).ref == REFS[having[-1]]


def test_a_features_requirements():
    older = facts("2.6.0", "11.8", ("11.8.89",))
    assert plan(older).revision == "master" and plan(older, features=["group_norm"]).revision == "24.04.01"
    assert "needs CUDA 12.4, not 11.8" in refusal(older, features=["group_norm"], ref=REFS["master"]).message
    assert "compute capability 8.0" in refusal(features=["fmha"], arch="7.5").message
    old_cudnn = replace(facts(), torch=replace(facts().torch, cudnn=8302))
    assert "needs cuDNN 8.5, and torch has 8.3.2" in refusal(old_cudnn, features=["cudnn_gbn"]).message
    assert (
        "its companion peer_memory works only on Linux"
        in refusal(facts(system="win32"), features=["cudnn_gbn"]).message
    )
    torch_1_7 = facts("1.7.1", "11.0", ("11.0.221",), "3.8.18", compilers=(gcc("9.4.0"),))
    assert "fmha is in 25.04" in refusal(torch_1_7, features=["fmha"]).message
    assert "fmha is left out" in plan(CLASSIC, features=["fmha"]).loses


def test_all_lists_what_it_leaves_out_and_why(tmp_path):
    machine = replace(facts(), toolkits=(replace(facts().toolkits[0], absent_extras=("nccl.h",)),))
    decided = plan(machine, apex.tree(tmp_path / "apex", "25.04"), features=["ALL"], arch="7.5")
    assert "nccl.h" in decided.left_out["nccl_p2p"] and "8.0" in decided.left_out["fmha"]
    assert "submodule" in decided.left_out["fused_conv_bias_relu"] and {"amp", "xentropy"} < set(decided.features)
    assert not decided.submodules and "--fmha" not in decided.flags
    assert any("nccl.h" in each.message for each in plan(machine, features=["nccl_p2p"]).warnings)
    assert plan(facts(cuda=None), features=["all", "amp"]).features == ("amp", "transformer")


def test_a_source_between_two_revisions_is_held_to_its_own_files(tmp_path):
    folder = write(apex.tree(tmp_path / "late", "master"), {"apex/transformer/__init__.py": "", "apex/amp/x.pyc": ""})
    assert plan(folder=folder, features=["transformer"]).revision == "master"
    assert refusal(folder=folder, features=["amp"]).id == "feature-not-in-source"
    edit(folder / "setup.py", "parallel: int | None = None", "")
    assert plan(facts(python="3.9.18"), folder).warnings[-1].id == "revision-unchecked"
    folder = apex.tree(tmp_path / "renamed", "24.04.01")
    edit(folder / "setup.py", 'kernels("nccl_allocator"', "kernels('_apex_nccl_allocator'")
    edit(folder / "setup.py", 'asked("nccl_allocator")', '"--nccl_allocator" in sys.argv')
    assert plan(folder=folder, features=["nccl_allocator"]).modules[-1] == "_apex_nccl_allocator"


@pytest.mark.parametrize("revision", ["23.08", "24.04.01", "25.04", "master"])
def test_a_source_that_is_too_new_is_refused_with_the_zip_that_suits(revision, tmp_path):
    folder = apex.tree(tmp_path / "apex", revision)
    refused = refusal(CLASSIC, folder, python="my env")
    assert refused.id == "source-too-new" and "CUDA" not in refused.message and "--provision" not in refused.fix
    assert f"/archive/{REFS['2020-04']}.zip" in refused.fix and "--python 'my env'" in refused.fix
    assert plan(CLASSIC, folder, force=True).warnings[-1].id == "source-too-new"


def test_setup_flags_follow_the_recipes_own():
    flags = ["--cuda_ext", "--define", "A", "--undef", "A"]
    assert plan(setup_flags=flags).flags == ("--cpp_ext", *flags)
    with pytest.raises(InputError) as wrong:
        plan(features=["brand_new"])
    assert "--setup-flag" in wrong.value.fix


def test_recipes_show_has_the_table():
    shown = buildkit("recipes", "show", "apex").out
    assert re.search(r"# feature +master +25.04 +24.04.01 +23.08 +22.03 +2020-04 +needs", shown)
    assert re.search(r"# fmha +- +yes +yes +yes +yes +- +CUDA>=11.0, GPU>=8.0", shown)


def test_the_advised_revision_is_one_that_would_be_built(tmp_path):
    old, master = apex.tree(tmp_path / "old", "22.03"), apex.tree(tmp_path / "new", "master")
    assert "/24.04.01.zip" in refusal(facts("2.6.0", "11.8", ("11.8.89",)), old, features=["group_norm"]).fix
    assert REFS["2020-04"] in refusal(CLASSIC, master, features=["fast_layer_norm"], mode="full").fix


def test_a_python_only_fallback_leaves_out_the_setup_flags():
    decided = plan(facts(cuda=None), setup_flags=["--fmha"])
    assert decided.flags == () and "--fmha" in decided.loses
    assert plan(facts(cuda=None), setup_flags=["--plain"], mode="python").flags == ("--plain",)


@pytest.fixture
def cuda_11(target, bare, tmp_path):
    """Flags for a torch whose cuDNN is 8.2, and a toolkit that matches it."""
    env = standins.torch(target(), "1.10.2+cu113", "11.3")
    with (envs.site_of(env) / "torch/__init__.py").open("a") as file:
        file.write("backends = types.SimpleNamespace(cudnn=types.SimpleNamespace(version=lambda: 8200))\n")
    headers = {"crt/host_config.h": "#if __GNUC__ > 99\n#error\n"}
    toolkit = standins.toolkit(tmp_path / "cuda", "11.3.109", headers=(*standins.HEADERS, "cudnn.h"))
    write(toolkit / "include", headers)
    return ["--python", env, "--cuda-home", toolkit, "--arch", "8.0", "--no-port", "--json"]


def test_a_source_is_judged_only_by_its_own_revision(cuda_11, tmp_path):
    folder = apex.tree(tmp_path / "apex", "22.03", (apex.FRONTEND,))
    planned = buildkit("plan", "apex", "--source", folder, "--feature", "fast_bottleneck", *cuda_11).json
    assert (planned["revision"], planned["features"]) == ("22.03", ["fast_bottleneck"])


def test_all_leaves_out_what_the_archive_of_a_failed_clone_lacks(cuda_11, tmp_path):
    zipped(apex.tree(tmp_path / "apex", "22.03"), tmp_path / "22.03.zip")
    places = replace(RECIPE.source, git=str(tmp_path / "gone.git"), archive=f"{tmp_path.as_uri()}/{{ref}}.zip")
    recipe = write(tmp_path, {"mine.toml": catalogue.to_toml(replace(RECIPE, source=places))}) / "mine.toml"
    planned = buildkit("plan", recipe, "--feature", "all", *cuda_11).json
    assert "submodule" in planned["left_out"]["fast_bottleneck"] and "fmha" in planned["features"]


def test_fmha_is_only_for_the_gpus_that_it_has_kernels_for():
    assert "fmha" in plan(features=["fmha"], arch="8.0;8.6").features
    assert "only for 8.0 and 9.0" in refusal(features=["fmha"], arch="8.9").message
    assert "only for 8.0 and 9.0" in plan(features=["all"], arch="12.0", ref=REFS["25.04"]).left_out["fmha"]


def test_23_08_needs_torch_1_10():
    assert "torch 1.10" in refusal(facts("1.9.1", "11.1", python="3.8.10"), ref="23.08").message


def test_a_cuda_that_is_too_old_for_the_gpu_is_not_the_cure():
    (reason,) = plan(CLASSIC, arch="RTX 4090").reasons
    assert reason.fix == "CUDA 9.0 cannot compile for 8.9. For a torch whose CUDA can:  buildkit advise --gpu 8.9"
