"""Finding and probing the target interpreter and its torch, and reading what our scripts there print."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from buildkit import __version__
from buildkit.base import files, process, schema, secrets
from buildkit.base.context import Context
from buildkit.base.errors import InputError, Refusal
from buildkit.base.process import Environment
from buildkit.base.text import numbers
from buildkit.model.facts import Python, Torch

MARKER = "@@buildkit "  # starts each line that our scripts in the target print for us
_SCRIPT = Path(__file__).with_name("in_target.py")
IMPORT_TIMEOUT = 900  # a cold torch on a network disk takes minutes


def message_in(line: str) -> dict[str, Any] | None:
    """The message that one of our scripts printed in this line, if there is one."""
    _, marker, rest = line.partition(MARKER + "{")
    try:
        return dict(json.loads("{" + rest)) if marker else None
    except ValueError:
        return None


def messages_in(output: str) -> list[dict[str, Any]]:
    """Every message that our scripts printed in this output."""
    return [message for message in map(message_in, output.split("\n")) if message]


def target_environment(env: Environment) -> dict[str, str]:
    """The variables to run the target with: no secrets, and output in UTF-8."""
    return secrets.without_secrets(env) | {"PYTHONIOENCODING": "utf-8:backslashreplace", "PYTHONSAFEPATH": ""}


def find_interpreter(wanted: str | None, env: Environment) -> Path:
    """The interpreter that --python names, or else the active one, the project's .venv, or the one on PATH.

    Links are not followed, because a venv's python is a link to another installation.
    """
    active = env.get("VIRTUAL_ENV") or env.get("CONDA_PREFIX")
    name = wanted or active or project_environment()
    if not name:
        if found := process.which("python", env) or process.which("python3", env):
            return Path(found)
        raise Refusal("python-not-found", "There is no active environment and no python on PATH.", "Give --python.")
    path = Path(os.path.abspath(os.path.expanduser(name)))
    inside = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
    for candidate in (path, *(path / each for each in inside)):
        if candidate.is_file():
            return candidate
    if found := process.which(name, env) or (process.which(f"python{name}", env) if numbers(name) else None):
        return Path(found)
    fix = "Give --python the path of an interpreter or of an environment's folder."
    raise InputError("python-not-found", f"There is no Python at {name}.", fix)


def project_environment() -> str | None:
    """The .venv of the current folder, or of the nearest project around it that has one."""
    here = Path(os.path.abspath(""))
    projects = (each for each in here.parents if os.path.isfile(each / "pyproject.toml"))
    return next((str(each / ".venv") for each in (here, *projects) if os.path.isfile(each / ".venv/pyvenv.cfg")), None)


def probe_python(executable: Path, env: Environment) -> Python:
    """Ask an interpreter for its facts."""
    result = process.run([executable, _SCRIPT, "python"], env=target_environment(env), timeout=120)
    if not (found := messages_in(result.output)):
        message = f"{executable} does not run as a Python interpreter: {result.last(3) or 'it printed nothing'}"
        raise InputError("python-not-found", message, "Check --python.")
    python = schema.Reader(executable, "probe").read(Python, found[0])
    uv = re.search(r"^uv *=", files.read_or_empty(python.prefix / "pyvenv.cfg"), re.MULTILINE)
    is_one_site = os.path.realpath(python.site) == os.path.realpath(python.scheme["purelib"])  # as lib64 -> lib
    return replace(
        python,
        scheme=python.scheme | {"platlib": python.scheme["purelib"]} if is_one_site else python.scheme,
        has_headers=(python.include / "Python.h").is_file(),
        writable=os.access(next(path for path in (python.site, *python.site.parents) if path.exists()), os.W_OK),
        manager="uv" if uv else "conda" if (python.prefix / "conda-meta").is_dir() else "pip",
    )


def probe_torch(python: Python, context: Context, *, fresh: bool = False) -> tuple[Torch | None, str | None]:
    """torch's facts, or why it does not import; neither when it is not installed."""
    folder = next((path / "torch" for path in python.search_path if (path / "torch/__init__.py").is_file()), None)
    cached, env = None, context.env
    if folder:
        stamps = _stamps([python.executable, folder, folder / "version.py", *files.entries(folder / "lib")])
        key = files.digest(__version__, folder, stamps, env.get("LD_LIBRARY_PATH"), env.get("LD_PRELOAD"))
        cached = context.home.cache / "facts" / f"{key}.json"
        if not fresh and (known := schema.read_own(Torch, cached)):
            return known, None
    result = process.run([python.executable, _SCRIPT, "torch"], env=target_environment(env), timeout=IMPORT_TIMEOUT)
    if not (found := messages_in(result.output)):
        absent = not folder and re.search(r"No module named '?torch'?$", result.last())
        return None, None if absent else result.last(40) or f"Python ended with status {result.status}."
    torch = _with_build_needs(schema.Reader(python.executable, "probe").read(Torch, found[0]))
    if cached:
        with suppress(OSError):  # a home that cannot be written must not stop `plan` or `doctor`
            files.write(cached, schema.to_json(torch))
    return torch, None


def _stamps(paths: Iterable[Path]) -> list[tuple[int, int]]:
    return [(path.stat().st_mtime_ns, path.stat().st_size) for path in paths if path.exists()]


def _with_build_needs(torch: Torch) -> Torch:
    """Read from torch's own files what it asks of a build. Importing cpp_extension would need setuptools."""
    helper = files.read_or_empty(torch.path / "utils/cpp_extension.py")
    listed = re.search(r"supported_arches = \[(.*?)\]", helper, re.DOTALL)
    guards = "".join(files.read_or_empty(torch.path / "include" / name) for name in ("ATen/ATen.h", "c10/util/C++17.h"))
    needed = re.findall(r"#\s*error.*?C\+\+ ?(\d\d)", guards)
    default = re.findall(r"""prefix \+ ['"]c\+\+(\d\d)""", helper) or re.findall(r"-std=c\+\+(\d\d)", helper)
    oldest_gcc = re.search(r"__GNUC__ < (\d+)\s+#\s*error", guards)
    return replace(
        torch,
        known_archs=tuple(re.findall(r"\d+\.\d[a-z]?", listed[1])) if listed else (),
        cxx_standard=max(map(int, needed), default=11),
        default_standard=max(map(int, default), default=11),
        oldest_gcc=int(oldest_gcc[1]) if oldest_gcc else None,
        needs_pkg_resources=bool(re.search(r"^\s*(from|import) pkg_resources", helper, re.MULTILINE)),
        glibcxx=newest_glibcxx(torch.libstdcxx) if torch.libstdcxx else None,
    )


def newest_glibcxx(library: Path) -> str | None:
    """The newest GLIBCXX symbol version in a libstdc++."""
    try:
        found = re.findall(rb"\0GLIBCXX_(3\.4\.\d+)(?=\0)", library.read_bytes())
    except OSError:
        return None
    return max((version.decode() for version in found), key=numbers, default=None)
