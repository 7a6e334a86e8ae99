"""A Python of a given version, and a virtual environment made from it."""

import os
import sys
from pathlib import Path

from buildkit.base import files, process
from buildkit.base.context import Context
from buildkit.base.errors import Refusal
from buildkit.provide.toolkits.provision import install_python

# It prints its version, if it can make environments and has the headers that extensions need.
_ASK = (
    "import os, ssl, sys, sysconfig, venv; assert sys.implementation.name == 'cpython';"
    "assert os.path.exists(os.path.join(sysconfig.get_path('include'), 'Python.h'));"
    "assert not sysconfig.get_config_var('Py_GIL_DISABLED'); print('%d.%d' % sys.version_info[:2])"
)


def python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def make_venv(folder: Path, version: str, context: Context) -> None:
    """Make an environment with nothing in it, or finish one."""
    result = context.journal.run([find(version, context), "-m", "venv", "--without-pip", folder], context.env)
    if not result.ok:
        message = f"Cannot make a Python {version} environment in {folder}: {result.last()}"
        raise Refusal("python-not-found", message, "Check that folder's permissions, or give another.")
    files.write(folder / ".gitignore", "*\n")


def find(version: str, context: Context) -> Path:
    """One that is installed and has its headers, or else conda-forge's."""
    env, home = context.env, Path(os.path.expanduser("~"))
    pyenv = Path(env.get("PYENV_ROOT") or home / ".pyenv")
    found = [
        Path(sys.executable),
        *sorted(pyenv.glob(f"versions/{version}.*/bin/python"), reverse=True),
        process.which(f"python{version}", env),
        *home.glob(f".local/share/uv/python/cpython-{version}.*/bin/python"),
        *home.glob(f"AppData/Local/Programs/Python/Python{version.replace('.', '')}/python.exe"),
    ]
    for path in filter(None, found):
        if process.run([path, "-I", "-c", _ASK], env=env, timeout=60).output.strip() == version:
            return Path(path)
    return install_python(version, context) / ("python.exe" if sys.platform == "win32" else "bin/python")
