"""Real torch installs, made once and kept between runs, and throw-away environments that see them.

python -m tests.support.envs NAME FOLDER  makes such an environment.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import platformdirs

from buildkit.model.torch_table import wheel_index

KEPT = Path(os.environ.get("BUILDKIT_DEV_CACHE") or platformdirs.user_cache_path("buildkit-dev"))
STACKS = {
    "cpu": (None, "torch==2.13.0+cpu" if sys.platform == "linux" else "torch==2.13.0", "numpy"),
    "cuda13": (None, "torch==2.14.1", "numpy", "packaging"),
    "cuda12": (None, "torch==2.9.1", "numpy"),
    "cuda11": ("3.11", "torch==2.0.1", "numpy<2"),
    "cuda9": ("3.7", "torch==1.1.0", "numpy"),
    "torch21": ("3.11", "torch==2.1.2", "numpy<2"),
    "torch25": ("3.11", "torch==2.5.1", "numpy"),
}
# Collecting garbage is a quarter of a process that only imports torch, and the tests start a thousand of those.
HURRY = "import atexit, gc; gc.disable(); atexit.register(gc.freeze)\n"


class Missing(Exception):
    pass


def interpreter(version):
    if not version or sys.version.startswith(f"{version}."):
        return Path(sys.executable)
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for path in [*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")]:
        if path and subprocess.run([path, "-V"], capture_output=True).returncode == 0:
            return Path(path)
    raise Missing(f"Python {version}")


def stack(name):
    version, *packages = STACKS[name]
    folder = KEPT / "envs" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            print(f"Installing {packages[0]} into {folder}, once.", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            subprocess.run([interpreter(version), "-m", "venv", folder], check=True)
            install = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile", *packages]
            done = subprocess.run(install, capture_output=True, text=True)
            if done.returncode and "+cpu" in packages[0]:  # only PyTorch's own index has that build
                done = subprocess.run(
                    [*install, "--extra-index-url", wheel_index("cpu", None)], capture_output=True, text=True
                )
            if done.returncode:
                raise Missing(f"{packages[0]}: {done.stderr[-500:]}")
            warm = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
            subprocess.run(
                [folder / "bin/python", "-c", "import torch.utils.cpp_extension"], env=warm, capture_output=True
            )
            (folder / "complete").touch()
    return folder


def site_of(folder):
    return next(Path(folder).glob("lib/python*/site-packages"))


def overlay(name, folder, start=HURRY):
    """A venv with no pip of its own. With no `name` it has no torch either."""
    python = stack(name) / "bin/python" if name else sys.executable
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True)
    if name:
        point_at(name, folder, start)
    return Path(folder)


def point_at(name, folder, start=HURRY):
    (site_of(folder) / "stack.pth").write_text(f"{site_of(stack(name))}\n{start}")


if __name__ == "__main__":
    overlay(*sys.argv[1:], start="")
