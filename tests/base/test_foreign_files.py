"""BUILDKIT_HOME may be a folder of the user's. buildkit deletes only what it made there."""

import os
import time

import pytest

from buildkit.base.cache_entries import PARTS
from tests.support.kit import build, buildkit, commit, stored_bytes, tiny_project, wheel_file, write, zipped

NAMES = ["notes.txt", "run-1/results.csv", ".partial-thesis", f"{'a' * 32}/data.bin", "b" * 64, "c" * 32]
FOREIGN = [f"cache/{part}/{name}" for part in (*PARTS, "scratch", "claims") for name in NAMES]
FOREIGN += [f"{folder}/{name}" for folder in ("swaps", "toolkits", "compilers", "bundled") for name in NAMES]
FOREIGN += ["cache/dependencies/half-1.0-py3-none-any.whl", f"cache/downloads/{'d' * 32}.json", ".partial-mine"]
FOREIGN += ["cache/repodata/conda/mine.json", "toolkits/cuda-12.4/nvvm/a", "toolkits/cuda-12.4/version.json"]


@pytest.mark.slow
def test_the_users_files_stay_and_ours_are_pruned(target, tmp_path, home, server):
    env = target("cpu")
    write(home.data, dict.fromkeys(FOREIGN, "mine"))
    for path in home.data.rglob("*"):
        os.utime(path, (time.time() - 30 * 86400,) * 2)
    project = tiny_project(
        tmp_path / "tiny", setup="import functools; setup = functools.partial(setup, install_requires='dep')"
    )
    wheel_file(tmp_path / "links", "dep", "1.0", {"dep.py": ""})
    settings = {"PIP_FIND_LINKS": tmp_path / "links", "PIP_NO_INDEX": 1}
    commit(project)
    for number in "12":  # one address, and two archives
        zipped(write(project, {"n.txt": number}), tmp_path / "served/tiny.zip")
        buildkit("plan", f"{server.url}/tiny.zip", "--python", env, env=settings)
    build(f"git+{project.as_uri()}", env, "--keep", env=settings)
    build(project, env, env=settings | {"BUILDKIT_CACHE_SIZE": "1"})
    buildkit("run", "--python", env, "--", "python", "-c", "")
    buildkit("toolkit", "remove", "12.4", code=2)
    buildkit("cache", "prune", "--all")

    assert all((home.data / name).read_text() == "mine" for name in FOREIGN)
    assert set(stored_bytes(home.cache)) == {str(home.data / name) for name in FOREIGN if name.startswith("cache/")}
    assert buildkit("cache", "info", "--json").json["bytes"] == 0


def test_a_toolkit_of_an_earlier_release_is_still_removed(home):
    write(home.toolkits, {"cuda-12.8/conda-meta/history": "", "cuda-13.0/nvvm/bin/cicc": ""})
    buildkit("toolkit", "remove", "cuda")
    assert not os.listdir(home.toolkits)
