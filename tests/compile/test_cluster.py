"""`build --scheduler`, on real Dask workers."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import clusters, servers
from tests.support.kit import BUILDKIT, build, edit, lacking, python_says, script, tiny_project, tool, wait_for, write

pytestmark = pytest.mark.heavy


def kernels(folder, count=4):
    project = tiny_project(folder)
    setup = (project / "setup.py").read_text().replace("CppExtension", "CUDAExtension")
    names = [f"k{at}.cu" for at in range(count)]
    code = '#include <c10/util/Half.h>\n#include "common.h"\n'
    code += "namespace { __global__ void k(c10::Half* x) { *x = N + %d; } }\n"
    sources = {name: code % at + f"void go{at}() {{ k<<<1, 1>>>(nullptr); }}\n" for at, name in enumerate(names)}
    return write(
        project, {"setup.py": setup.replace("'other.cpp'", repr(names)[1:-1]), "common.h": "#define N 1\n", **sources}
    )


def workers_of(record):
    return [each["worker"] for each in record["compilation"]["outcomes"]]


def hiding(*folders):
    """Words that start a worker for which these folders are empty, as on a machine with no shared disk."""
    words = [tool("unshare"), "--mount", "--map-root-user", "sh", "-c"]
    if subprocess.run([*words, "true"]).returncode:
        lacking("mount namespaces")
    return [*words, "".join(f"mount -t tmpfs none '{each}' && " for each in folders) + 'exec "$@"', "-"]


@pytest.mark.long
def test_two_workers_with_no_shared_disk_and_one_killed_give_the_local_wheel(target, nvcc13, tmp_path):
    env, project, homes = target("cuda13"), kernels(tmp_path / "tiny"), (tmp_path / "kept", tmp_path / "killed")
    words = [project, "--python", env, "--arch", "8.6", "--no-cache", "--no-install", "--json"]
    local = build(words[0], env, *words[3:])
    stack, toolkit = Path(local.record["plan"]["torch"]["path"]), local.json["toolkit"]["home"]
    with clusters.running(*homes, before=hiding(project, tmp_path / "home", stack.parent, toolkit)) as cluster:
        running = subprocess.Popen([*BUILDKIT, "build", *words, "--scheduler", cluster.address], stdout=subprocess.PIPE)
        wait_for(lambda: list(homes[1].glob("cache/scratch/*/0.job")) or running.poll() is not None)
        cluster.kill(homes[1])
        said = json.loads(running.communicate(timeout=600)[0])
        assert said["wheel"]["sha256"] == local.json["wheel"]["sha256"]
        assert all(workers_of(json.loads(Path(said["record"]).read_text()))), said["warnings"]
        assert "was lost with" in Path(said["log"]).read_text()

        # Each file is sent once, unless it has been damaged there. A compile error is this machine's to show.
        blobs = {path: path.stat().st_ino for path in (homes[0] / "cache/blobs").iterdir()}
        (damaged,) = (path for path in blobs if path.read_bytes() == b"#define N 1\n")
        damaged.unlink()
        damaged.write_text("#define N 2\n")
        write(project, {"k0.cu": "not CUDA"})
        failed = build(project, env, *words[3:], "--scheduler", cluster.address, code=5)
        assert "k0.cu" in failed.json["error"]["message"] and damaged.read_text() == "#define N 1\n"
        assert "no-workers" not in failed.ids("warnings")
        assert all(path.stat().st_ino == inode for path, inode in blobs.items() if path != damaged)


def test_a_worker_is_passed_over_for_a_unit_whose_system_headers_it_lacks(target, tmp_path):
    env, extra = target("cpu"), write(tmp_path / "system", {"local.h": ""})
    project = tiny_project(tmp_path / "tiny")
    edit(project / "module.cpp", "ANSWER 42", "ANSWER 42\n#if __has_include(<local.h>)\nint only_here;\n#endif")
    with clusters.running(tmp_path / "worker", before=hiding(extra)) as cluster:
        ran = build(project, env, "--scheduler", cluster.address, env={"CPATH": extra})
    assert ran.ids("warnings") == ["worker-unfit", "no-workers"]
    sent = {each["name"]: bool(each["worker"]) for each in ran.record["compilation"]["outcomes"]}
    assert sent == {"module.cpp": False, "other.cpp": True}  # the longer one is offered first


def test_the_only_worker_may_come_back(target, tmp_path):
    env, project, homes = target("cpu"), tiny_project(tmp_path / "tiny"), (tmp_path / "first", tmp_path / "second")
    with clusters.running(homes[0]) as cluster:
        words = ["build", project, "--python", env, "--json", "--scheduler", cluster.address]
        running = subprocess.Popen([*BUILDKIT, *words], stdout=subprocess.PIPE)
        wait_for((homes[0] / "cache").exists)
        cluster.kill(homes[0])
        cluster.start(homes[1])
        said = json.loads(running.communicate(timeout=180)[0])
    assert all(workers_of(json.loads(Path(said["record"]).read_text()))) and not said["warnings"]


@pytest.mark.long
def test_with_no_workers_or_no_scheduler_it_goes_on_here(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    with clusters.running() as cluster:
        assert build(project, env, "--scheduler", cluster.address, "--no-cache").ids("warnings") == ["no-workers"]
    gone = f"tcp://127.0.0.1:{servers.free_port()}"
    assert build(project, env, "--scheduler", gone, "--no-cache").ids("warnings") == ["scheduler-unreachable"]


def test_units_are_placed_by_memory(target, tmp_path):
    """Two threads, and room for one unit until one has been measured."""
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    with clusters.running(tmp_path / "worker", flags=("--nthreads=2", "--memory-limit=2GiB")) as cluster:
        ran = build(project, env, "--scheduler", cluster.address, "--no-cache")
    first, second = ran.record["compilation"]["outcomes"]
    assert first["worker"] and second["worker"] and second["start"] >= first["start"] + first["seconds"]


@pytest.mark.long
def test_what_a_worker_could_not_repeat_stays_here(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    wrapper = script(tmp_path / "site/g++", f'exec {tool("g++")} $SITE_FLAGS "$@"')
    with clusters.running(tmp_path / "worker") as cluster:
        for settings in ({"CFLAGS": "-march=native"}, {"CXX": wrapper, "SITE_FLAGS": "-DANSWER=5"}):
            assert not any(workers_of(build(project, env, "--scheduler", cluster.address, env=settings).record))
    assert python_says(env, "import torch, tiny; print(tiny.answer)") == "5"


@pytest.mark.long
def test_a_scheduler_that_falls_silent_is_given_up(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    with clusters.running(tmp_path / "worker") as cluster:
        running = subprocess.Popen([*BUILDKIT, "build", project, "--python", env, "--scheduler", cluster.address])
        wait_for((tmp_path / "worker/cache").exists)
        cluster.scheduler.send_signal(signal.SIGSTOP)
        assert running.wait(timeout=180) == 0
