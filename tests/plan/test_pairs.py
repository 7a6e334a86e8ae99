"""Toolkits and compilers that fail together, and what can be fetched in their place."""

from dataclasses import replace

import pytest

from buildkit.model.facts import Compiler, FailedTrial
from buildkit.model.options import Mode, Options
from buildkit.plan.planner import decide
from buildkit.source.recipes import catalogue
from tests.support.standins import facts, gcc

RECIPES = {name: catalogue.load(catalogue.find(name, {})) for name in ("apex", "torch-scatter", "flash-attn")}
CU113 = facts("1.12.1", "11.3", (), "3.9.18")


def plan(machine, name="apex", **options):
    return decide(name, RECIPES[name], machine, Options(**{"arch": "8.0", **options}))


def on_glibc(version, glibc):
    return replace(gcc(version), glibc=glibc)


@pytest.mark.parametrize(
    ("torch", "nvcc", "bad", "good", "cause", "fetched"),
    [
        ("2.9.1", "12.8.93", on_glibc("14.2.0", "2.41"), on_glibc("14.3.0", "2.17"), "glibc-cuda-math-clash", 14),
        ("2.14.1", "13.0.88", on_glibc("15.1.0", "2.42"), on_glibc("14.2.0", "2.41"), "glibc-cuda-math-clash", 15),
        ("2.1.2", "12.1.105", gcc("12.2.0"), gcc("11.4.0"), "nvcc-gcc-pair-bug", 11),
        ("1.11.0", "11.5.119", gcc("11.4.0"), gcc("10.5.0"), "nvcc-gcc-pair-bug", 10),
        ("1.12.1", "11.3.109", gcc("10.5.0"), gcc("9.5.0"), "gcc-too-new", 9),
    ],
)
def test_a_known_pair_is_avoided(torch, nvcc, bad, good, cause, fetched):
    machine = facts(torch, nvcc.rpartition(".")[0], (nvcc,), compilers=(bad, good))
    decided = plan(machine)
    assert decided.compiler == good and cause in [each.id for each in decided.warnings]
    alone = replace(machine, compilers=(bad,))
    said = next(each for each in (*plan(alone).reasons, *plan(alone).warnings) if each.id == cause)
    assert said.fix.endswith("--provision") and plan(alone, provision=True).provision.gcc[1] == fetched
    assert plan(replace(machine, compilers=(good,)), provision=True).provision is None


def test_a_doubtful_pair_is_kept_where_cxx_names_it():
    named = replace(gcc("12.2.0"), origin="CXX")
    decided = plan(facts("2.1.2", "12.1", ("12.1.105",), compilers=(named, gcc("11.4.0"))), provision=True)
    assert decided.compiler == named and "unset CXX" in decided.warnings[0].fix


def test_after_a_failed_trial_the_next_compiler_is_taken_and_then_the_next_toolkit():
    machine = facts(nvcc=("12.8.93", "12.6.85"), compilers=(gcc("13.2.0"), gcc("12.2.0")))
    failed = [FailedTrial(a.nvcc, b.cxx, "x.h(1): error: no") for a in machine.toolkits for b in machine.compilers]
    chosen = [plan(replace(machine, failed_trials=tuple(failed[:n])), "torch-scatter") for n in range(5)]
    assert [(each.toolkit.version[:4], each.compiler.version[:2]) for each in chosen[:4]] == [
        ("12.8", "13"),
        ("12.8", "12"),
        ("12.6", "13"),
        ("12.6", "12"),
    ]
    assert chosen[4].mode is Mode.CPP and "x.h(1): error: no" in chosen[4].reasons[0].message


def test_cuda_11_3_takes_11_4_only_where_the_rule_or_the_user_allows():
    assert plan(CU113, "torch-scatter", provision=True).provision.cuda == "11.4"
    exact = plan(CU113, provision=True)
    assert exact.fallback and "CUDA Toolkit 11.3" in exact.reasons[0].fix and "g++ 9" in exact.reasons[0].fix
    assert exact.reasons[0].fix.endswith("--provision --allow-minor-mismatch")
    allowed = plan(CU113, provision=True, allow_minor_mismatch=True)
    assert (allowed.provision.cuda, allowed.provision.gcc, allowed.minor_mismatch) == ("11.4", (9, 9), True)
    assert plan(CU113, "flash-attn", provision=True).provision.cuda == RECIPES["flash-attn"].min_cuda


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        (facts("1.7.1", "10.2", (), "3.8.18"), "CUDA Toolkit 10.2 from NVIDIA's CUDA Toolkit Archive"),
        (facts("1.7.1", "10.2", (), "3.8.18", system="win32"), "Visual Studio 2019"),
        (facts("1.1.0", "9.0", ("9.0.176",), "3.7.16"), "No compiler suits both"),
        (facts("2.0.1", "11.8", ("11.8.89",), system="win32", compilers=()), "2022, with the toolset 14.39 or earlier"),
        (replace(facts(nvcc=()), python=replace(facts().python, machine="ppc64le")), "CUDA Toolkit 12.8"),
    ],
)
def test_where_nothing_can_be_fetched_it_says_what_to_install(machine, words):
    for provision in (False, True):
        fix = plan(machine, provision=provision, arch="7.0").reasons[0].fix
        assert words in fix and "--provision" not in fix


def test_windows_gets_a_toolkit_but_never_a_32_bit_compiler():
    x86, x64 = (Compiler("msvc", "19.38.33130", name, name, target=name) for name in ("x86", "x64"))
    machine = facts("2.5.1", "12.1", (), system="win32", compilers=(x86, x64))
    decided = plan(machine, provision=True)
    assert (decided.provision.cuda, decided.compiler) == ("12.1", x64)
    alone = plan(replace(machine, compilers=(x86,)), provision=True).reasons[0]
    assert alone.id == "msvc-wrong-target" and "x64 Native Tools" in alone.fix
    assert "C++ Build Tools" in plan(replace(machine, compilers=())).reasons[0].fix
