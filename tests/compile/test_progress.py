from pathlib import Path
from types import SimpleNamespace

import pytest

from buildkit.base.errors import Notice
from buildkit.base.events import Journal
from buildkit.compile.run.jobs import Job
from buildkit.compile.run.progress import GraphProgress
from buildkit.model.options import Options
from buildkit.model.spec import BuildSpec
from buildkit.plan.planner import decide
from buildkit.source.recipes import catalogue
from tests.support.kit import build, edit, tiny_project, write
from tests.support.standins import facts


def progress_of(jobs, arch="8.0;9.0"):
    recipe, options, heard = catalogue.load(catalogue.find("flash-attn", {})), Options(arch=arch, jobs=2), []
    spec = BuildSpec(recipe, decide("flash-attn", recipe, facts(), options), facts(), options)
    progress = GraphProgress(SimpleNamespace(spec=spec, journal=Journal(heard.append)))
    for at, each in enumerate(jobs):
        progress.add(at, each)
    return progress, heard


def job(kind, seconds, **more):
    return Job(f"{kind}.cu", kind, Path(), None, None, seconds=seconds, **more)


def test_guesses_are_scaled_by_the_units_that_have_finished():
    counting, heard = progress_of([job("cuda", 30)] * 10 + [job("cxx", 10), job("pch", 1e6)])
    counting.begin()
    assert heard[-1].seconds_left is None
    counting.finished(0, 120)
    counting.finished(1, 120)
    assert counting.seconds_left(120) == (8 * 120 + 40) / 2
    assert counting.seconds_left(180) == (8 * 120 + 40) / 2 - 60
    (notice,) = (each for each in heard if isinstance(each, Notice))
    assert "about 9 min" in notice.message and "--arch" in notice.fix and "2 at once on 8 cores" in notice.fix


def test_an_earlier_builds_times_give_the_estimate_before_anything_compiles():
    counting, heard = progress_of([job("cuda", 3600, is_measured=True)] * 4, arch="8.0")
    counting.begin()
    assert "about 2.0 h" in heard[0].message and "--arch" not in heard[0].fix
    assert heard[1].seconds_left == pytest.approx(7200, abs=5)


def test_more_cores_do_not_shorten_the_longest_unit():
    counting, _ = progress_of([job("cuda", 600, is_measured=True), *[job("cuda", 5, is_measured=True)] * 15])
    counting.width = 16
    assert (counting.seconds_left(0), counting.seconds_left(100)) == (600, 500)


@pytest.mark.long
@pytest.mark.heavy
def test_the_recipes_estimate_is_given_until_a_unit_has_been_measured(target, nvcc13, tmp_path):
    project, env = tiny_project(tmp_path / "tiny"), target("cuda13")
    edit(project / "setup.py", "CppExtension", "CUDAExtension")
    edit(project / "setup.py", "'module.cpp', 'other.cpp'", "'k.cu'")
    recipe = 'schema = 1\nname = "tiny"\nunit_seconds = 7200\nsource.path = "tiny"\nmodes.full.modules = ["tiny"]\n'
    write(tmp_path, {"tiny.toml": recipe, "tiny/k.cu": "not CUDA"})
    for _ in range(2):
        assert "about 2.0 h" in build(tmp_path / "tiny.toml", env, "--arch", "8.6", "--jobs", "1", code=5).err
