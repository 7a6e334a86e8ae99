"""A real Windows Python with a real torch, under Wine. The Python is conda-forge's."""

import asyncio
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import filelock
import rattler
from rattler.package.build_string import BuildString

from buildkit.provide.toolkits.condarc import read_settings
from tests.support import envs
from tests.support.kit import ROOT, Ran, lacking, tool

_UNIX_PATHS = ("BUILDKIT_", "PIP_", "SSL_CERT_", "CUDA_", "CCACHE_", "PYTHON", "VIRTUAL_ENV", "REQUESTS_CA", "CURL_CA")
_ADDRESSES = ("PIP_INDEX_URL", "PIP_TRUSTED_HOST")


def path(place):
    return "Z:" + str(place).replace("/", "\\")


@dataclass
class Windows:
    prefix: Path
    python: Path  # the folder of one that has torch

    def run(self, *argv, code=0, env=None):
        given = {name: path(value) if isinstance(value, Path) else value for name, value in (env or {}).items()}
        words = [tool("wine"), *(path(each) if isinstance(each, Path) else each for each in argv)]
        done = subprocess.run(words, input=b"", capture_output=True, env=self._variables() | given, timeout=900)
        ran = Ran(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))
        assert ran.code == code and "Traceback" not in ran.said, ran.said
        return ran

    def control(self, program, *words):
        """With no pipes, which Wine's own services would hold open."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run([tool(program), *words], env=self._variables(), timeout=300, **quiet)

    def _variables(self):
        env = {
            name: value for name, value in os.environ.items() if name in _ADDRESSES or not name.startswith(_UNIX_PATHS)
        }
        env |= {"PIP_CERT": path(os.environ["PIP_CERT"])} if "PIP_CERT" in os.environ else {}
        env |= {"WINEPREFIX": str(self.prefix), "WINEDEBUG": "-all", "LC_ALL": "C.UTF-8"}
        return env | {"WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe="}  # or it offers them, and waits on a crash


def python_with_torch():
    folder = envs.KEPT / "envs/windows"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            solving = rattler.solve(
                [read_settings(os.environ).channel],
                ["python=3.11"],
                platforms=["win-64", "noarch"],
                virtual_packages=[_windows_10()],
            )
            records = asyncio.run(solving)
            records = [each for each in records if each.subdir == "win-64"]
            asyncio.run(rattler.install(records, folder, platform=rattler.Subdir("win-64"), show_progress=False))
            # NumPy 2 calls a function that Wine 8's C runtime lacks.
            wheels_for_windows(
                "install", "--no-compile", "--target", folder / "Lib/site-packages", "torch==2.5.1", "numpy<2"
            )
            (folder / "complete").touch()
    return folder


def _windows_10():
    return rattler.GenericVirtualPackage(rattler.PackageName("__win"), rattler.Version("10"), BuildString("0"))


def wheels_for_windows(*words):
    """uv, because pip would take the requirements that hold for this machine."""
    flags = ["--python-platform", "windows", "--python-version", "3.11", "--only-binary", ":all:", "--quiet"]
    done = subprocess.run([sys.executable, "-m", "uv", "pip", *words, *flags], capture_output=True, text=True)
    if done.returncode:
        lacking(f"wheels for Windows: {done.stderr[-500:]}")


def own_wheel(folder):
    shutil.copytree(ROOT, folder / "checkout", ignore=shutil.ignore_patterns(".*", "tests", "build", "*.egg-info"))
    words = ["wheel", "--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, folder / "checkout"]
    subprocess.run([sys.executable, "-m", "pip", *words], check=True)
    return next(folder.glob("*.whl"))
