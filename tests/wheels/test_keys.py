import os
from dataclasses import replace
from pathlib import Path

import pytest

from buildkit.model.facts import Machine
from buildkit.model.options import Options
from buildkit.model.recipe import Patch
from buildkit.model.source import Kind, Origin
from buildkit.model.spec import BuildSpec
from buildkit.plan.planner import decide
from buildkit.source.recipes import catalogue
from buildkit.wheels.keys import build_inputs, key_of
from tests.support.standins import facts, gcc

APEX = catalogue.load(catalogue.find("apex", {}))


def key(machine=None, recipe=APEX, commit="a" * 40, location="here", **options):
    machine, chosen = machine or facts(), Options(**{"arch": "8.6"} | options)
    origin = Origin(Kind.GIT, location, commit=commit)
    return key_of(
        build_inputs(BuildSpec(recipe, decide("apex", recipe, machine, chosen), machine, chosen), origin, os.environ)
    )


@pytest.mark.parametrize(
    "change",
    [
        {"commit": "b" * 40},
        {"recipe": replace(APEX, patches=(Patch("a", "b", "c", "d"),))},
        {"features": ["xentropy"]},
        {"mode": "cpp"},
        {"arch": "9.0"},
        {"accel": False},
        {"debug_info": True},
        {"machine": facts(python="3.12.1")},
        {"machine": facts(torch="2.9.0")},
        {"machine": replace(facts(), torch=replace(facts().torch, cxx11_abi=False))},
        {"machine": facts(nvcc=("12.8.61",))},
        {"machine": facts(compilers=(gcc("12.2.0"),))},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_part_of_the_key_makes_a_miss(change):
    assert key(**change) != key()


@pytest.mark.parametrize("name", ["CFLAGS", "CXXFLAGS", "LDFLAGS", "NVCC_APPEND_FLAGS"])
def test_compiler_variables_make_a_miss(name, monkeypatch):
    before = key()
    monkeypatch.setenv(name, "-O1")
    assert key() != before


def test_a_fallback_never_has_the_key_of_a_full_build():
    assert key(facts(nvcc=())) == key(mode="python") != key()


def test_places_and_job_counts_do_not_matter():
    elsewhere = replace(facts(machine=Machine(1, 1 << 30)), python=replace(facts().python, executable=Path("/other")))
    assert key(elsewhere, location="a mirror", jobs=7) == key()


def test_arguments_of_a_compiler_make_a_miss_and_a_launcher_does_not(monkeypatch):
    before = key()
    monkeypatch.setenv("CXX", "ccache g++")
    assert key() == before
    monkeypatch.setenv("CXX", "g++ -DFAST")
    assert key() != before
