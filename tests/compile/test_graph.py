import json
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from buildkit.base import files
from buildkit.compile.run.slots import Slots
from tests.support import envs
from tests.support.compilers import meeting_compiler, meetings, wrapped_compiler
from tests.support.kit import BUILDKIT, build, buildkit, edit, python_says, tiny_project, tool, wait_for, write


def statuses(ran):
    return {each["name"]: each["status"] for each in ran.record["compilation"]["outcomes"]}


@pytest.mark.slow
def test_caches(target, tmp_path, home):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny", setup="import os; os.getenv('TINY_SWITCH')")
    first = build(project, env)
    assert not first.json["cached"] and not any(" -g " in each and " -c " in each for each in first.record["commands"])
    assert tool("ccache") in " ".join(first.record["commands"]) and list((tmp_path / "ccache").glob("*/*"))
    again = build(project, env, env={"UNRELATED": "1"})
    assert again.json["unchanged"] and "verify" not in again.record["timings"]
    next(envs.site_of(env).glob("tiny*.so")).write_bytes(b"damaged")
    mended = build(project, env)
    assert mended.json["cached"] and python_says(env, "import tiny; print(tiny.answer)") == "42"
    assert not build(project, env, env={"TINY_SWITCH": "1"}).json["cached"]
    edit(project / "other.cpp", "return 1", "return 2")
    assert statuses(build(project, env)) == {"module.cpp": "cached", "other.cpp": "compiled"}
    before = buildkit("cache", "info", "--json").json["bytes"]
    buildkit("cache", "prune", "--max-size", before // 2)
    assert buildkit("cache", "info", "--json").json["bytes"] <= before // 2
    buildkit("cache", "prune", "--all")
    assert buildkit("cache", "info", "--json").json["bytes"] == 0 and files.entries(home.records)


@pytest.mark.slow
def test_a_unit_that_fails_when_accelerated_is_compiled_as_upstream_would(target, tmp_path):
    compiler = wrapped_compiler(
        tmp_path, 'case "$*" in *-I../torch*other.cpp*) echo "error: only when fast"; exit 1;; esac'
    )
    ran = build(tiny_project(tmp_path / "tiny"), target("cpu"), "--no-cache", env={"CXX": compiler})
    assert statuses(ran) == {"module.cpp": "compiled", "other.cpp": "plain"} and ran.record["unrepeatable"]


@pytest.mark.slow
def test_a_killed_compiler_is_retried_with_fewer_jobs_and_then_explained(target, tmp_path):
    compiler = wrapped_compiler(tmp_path, f'mkdir {tmp_path}/once 2>/dev/null || [ -n "$ALWAYS" ] && kill -9 $$')
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    ran = build(project, env, "--jobs", 2, "--no-cache", env={"CXX": compiler})
    assert ran.record["compilation"]["memory_retries"] == 1 and "compile-out-of-memory" in ran.ids("repairs")
    failed = build(project, env, "--no-cache", env={"CXX": compiler, "ALWAYS": "1"}, code=5)
    assert failed.json["error"]["id"] == "compile-out-of-memory"


@pytest.mark.slow
def test_units_wait_for_memory(target, tmp_path):
    write(tmp_path / "system", {"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": str(2 << 30)})
    settings = {"BUILDKIT_SYSTEM_ROOT": tmp_path / "system", "CXX": wrapped_compiler(tmp_path, "sleep 1")}
    first, second = build(tiny_project(tmp_path / "tiny"), target("cpu"), "--jobs", 2, env=settings).record[
        "compilation"
    ]["outcomes"]
    assert second["start"] >= first["start"] + first["seconds"] - 0.05


@pytest.mark.long(after=2)
@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL, signal.SIGTERM])
def test_an_interrupted_build_leaves_a_record_and_no_compiler_and_resumes(sent, target, tmp_path, home):
    hang = f'case "$*" in *other.cpp*) [ -n "$HANG" ] && echo $$ > {tmp_path}/pid && exec sleep 100;; esac'
    env, project, compiler = target("cpu"), tiny_project(tmp_path / "tiny"), wrapped_compiler(tmp_path, hang)
    child = subprocess.Popen(
        [*BUILDKIT, "build", project, "--python", env, "--jobs", "2", "--json"],
        env=os.environ | {"CXX": str(compiler), "HANG": "1", "CCACHE_DISABLE": "1"},
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: files.entries(home.cache / "objects") and files.read_or_empty(tmp_path / "pid"))
    compiling = psutil.Process(int((tmp_path / "pid").read_text()))
    child.send_signal(sent)
    printed = child.communicate()[0]
    assert sent == signal.SIGKILL or (child.returncode, json.loads(printed)["status"]) == (130, "interrupted")
    wait_for(lambda: not compiling.is_running() or compiling.status() == psutil.STATUS_ZOMBIE, 10)
    assert buildkit("logs", "--json").json["builds"][0]["status"] == "interrupted"
    assert statuses(build(project, env, env={"CXX": compiler})) == {"module.cpp": "cached", "other.cpp": "compiled"}
    assert not list((home.cache / "scratch").iterdir()) and not list(Path(home.cache).rglob(f"{files.PARTIAL}*"))


@pytest.mark.slow
def test_eight_processes_share_one_home_and_one_target(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    argv = [*BUILDKIT, "build", project, "--python", env, "--json"]
    children = [subprocess.Popen(argv, stdout=subprocess.PIPE) for _ in range(8)]
    results = [json.loads(child.communicate()[0]) for child in children]
    assert [each["status"] for each in results] == ["succeeded"] * 8
    assert sum(not each["cached"] for each in results) == 1
    assert python_says(env, "import tiny; print(tiny.answer)") == "42"


def test_a_free_slot_goes_to_the_longest_job_that_fits():
    def job(seconds, memory):
        return slots.ask(seconds, lambda running, taken: memory if running < 2 and taken + memory <= 10 else None)

    slots = Slots()
    first, second = slots.take(), slots.take()
    turns = short, large, longest, dropped = job(1, 1), job(5, 8), job(9, 4), job(7, 1)
    slots.leave(dropped, first)
    assert [each.done() for each in turns[:3]] == [False, False, True] and dropped.cancelled()
    slots.leave(second)
    assert short.done() and not large.done()
    slots.leave(longest)
    assert large.done()


@pytest.mark.slow
def test_a_unit_compiles_while_another_is_still_analysed(target, tmp_path):
    compiler = meeting_compiler(tmp_path, " -c *module.cpp", "other.cpp -E")
    build(tiny_project(tmp_path / "tiny"), target("cpu"), "--jobs", 2, env={"CXX": compiler})
    assert meetings(tmp_path) == 2


def two_projects(folder, setup=""):
    """The second's module is `second`."""
    tiny_project(folder / "a")
    tiny_project(folder / "b", name="second", setup=setup)
    for name in "ab":
        (folder / name / f"of_{name}.cpp").write_text("")
        edit(folder / name / "setup.py", "'other.cpp'", f"'other.cpp', 'of_{name}.cpp'")
    return folder


@pytest.mark.slow
def test_the_projects_of_a_repository_compile_at_the_same_time(target, tmp_path):
    compiler, env = meeting_compiler(tmp_path, " -c *of_a.cpp", " -c *of_b.cpp"), target("cpu")
    builds = build(two_projects(tmp_path / "both"), env, "--jobs", 2, env={"CXX": compiler}).json["builds"]
    assert meetings(tmp_path) == 2 and [each["cached"] for each in builds] == [False, False]
    record = json.loads(Path(builds[1]["record"]).read_text())
    assert {each["status"] for each in record["compilation"]["outcomes"]} <= {"compiled", "cached"}
    assert sum(" -c of_b.cpp" in each for each in record["commands"]) == 1
    assert python_says(env, "import tiny, second; print(second.answer)") == "42"


@pytest.mark.slow
def test_a_project_that_looks_for_an_earlier_one_is_built_as_in_its_turn(target, tmp_path):
    setup = (
        "import os, torch\ntry:\n    import tiny\n    os.environ['CXXFLAGS'] = os.environ['CFLAGS'] = '-DANSWER=7'\n"
    )
    repository, env = two_projects(tmp_path / "both", setup + "except ImportError:\n    pass"), target("cpu")
    build(repository, env, "--jobs", 2, env={"CXX": meeting_compiler(tmp_path, " -c *of_a.cpp", " -c *of_b.cpp")})
    assert meetings(tmp_path) == 2 and python_says(env, "import second; print(second.answer)") == "7"
