import itertools
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import filelock
import pytest
from hypothesis import settings

from buildkit.base.home import Home
from buildkit.provide.toolkits.provision import install_toolkit
from buildkit.provide.uv import Uv
from buildkit.target.interpreter import probe_python
from tests.support import envs, kit, servers

settings.register_profile("seeded", derandomize=True, max_examples=120, deadline=None, database=None)
settings.load_profile("seeded")
_LEAKY = (
    "BUILDKIT_",
    "CUDA_",
    "TORCH_",
    "APEX_",
    "NVCC_",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
    "MAX_JOBS",
    "FORCE_",
    "NO_COLOR",
    "PYTHONDONTWRITEBYTECODE",  # every command would compile buildkit anew
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Take the mark `long(after=N)` off a test's first N cases."""
    seen = Counter()
    for item in items:
        seen[item.function] += 1
        if (mark := item.get_closest_marker("long")) and seen[item.function] <= mark.kwargs.get("after", 0):
            item.own_markers.remove(mark)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(_LEAKY) or name in ("CC", "CXX", "CFLAGS", "CXXFLAGS")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("BUILDKIT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    return Home.at(tmp_path / "home")


@pytest.fixture(scope="session")
def warm_home(tmp_path_factory):
    """A home that has built once for a torch, so that each test need not probe that torch again."""
    base = tmp_path_factory.getbasetemp()
    clean = {name: value for name, value in os.environ.items() if not name.startswith(_LEAKY)}

    def make(stack):
        folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"warm-{stack}"
        with filelock.FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                words = [
                    kit.tiny_project(folder / "tiny"),
                    "--python",
                    envs.overlay(stack, folder / "env"),
                    "--mode",
                    "cpp",
                ]
                settings = {"BUILDKIT_HOME": str(folder / "home"), "CCACHE_DISABLE": "1"}
                subprocess.run([*kit.BUILDKIT, "build", *words], env=clean | settings, check=True, capture_output=True)
        return Home.at(folder / "home")

    return make


@pytest.fixture
def target(tmp_path, home, warm_home):
    """target("cpu") is a fresh environment with that real torch."""
    numbers = itertools.count()

    def make(stack=None, name=None):
        try:
            for part in ("facts", "tools") if stack in ("cpu", "cuda13") else ():
                if not (home.cache / part).exists():
                    shutil.copytree(warm_home(stack).cache / part, home.cache / part)
            return envs.overlay(stack, tmp_path / (name or f"env{next(numbers)}"))
        except envs.Missing as missing:
            kit.lacking(missing)

    return make


@pytest.fixture(scope="session")
def own_python():
    return probe_python(Path(sys.executable), os.environ)


@pytest.fixture
def nvcc13(own_python, monkeypatch):
    """The machine's own CUDA 13.0, or one fetched once."""
    if "release 13.0" not in os.popen("nvcc -V 2>&1").read():
        fetched = install_toolkit("13.0", Uv(own_python, kit.context(envs.KEPT / "home")))
        monkeypatch.setenv("PATH", f"{fetched / 'bin'}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with no toolkit and no GPU. Returns the one folder on its PATH, which has the usual tools."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("sh", "git", "g++", "gcc", "as", "ld", "which", "uname", "dirname", "sleep", "cat"):
        (folder / name).symlink_to(kit.tool(name))
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("BUILDKIT_TOOLKIT_DIRS", str(tmp_path / "local"))
    monkeypatch.setenv("BUILDKIT_SYSTEM_ROOT", str(tmp_path / "system"))
    return folder


@pytest.fixture
def apex(tmp_path):
    return Path(shutil.copytree(kit.PROJECTS / "apex", tmp_path / "apex"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("BUILDKIT_STALL_TIMEOUT", "2")
    (tmp_path / "served").mkdir()
    with servers.serving(tmp_path / "served") as running:
        yield running
