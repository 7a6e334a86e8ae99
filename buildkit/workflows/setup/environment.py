"""Making the environment of a `setup`: the interpreter and torch. Each step may be repeated after an interruption."""

import sys
from collections.abc import Iterable
from datetime import date, timedelta
from pathlib import Path

from buildkit.base import files, process, schema
from buildkit.base.context import Context
from buildkit.base.text import numbers
from buildkit.model import torch_table
from buildkit.model.facts import Python
from buildkit.model.options import Options
from buildkit.model.requirements import Need, Request
from buildkit.model.stack import Environment, Stack
from buildkit.model.stored.environment import ENVIRONMENT_NAME
from buildkit.provide import interpreters, torch_wheels
from buildkit.provide.dependencies.resolver import resolve
from buildkit.provide.uv import Uv
from buildkit.target import packages
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.workflows.build.batch import install_solution

_ORIGIN = "what an environment needs"
_PRELOAD = "import ctypes, glob, os; [ctypes.CDLL(each) for each in glob.glob(os.path.join({!r}, 'libcudart.so.*'))]\n"


def note(folder: Path, environment: Environment) -> None:
    """Write down that `setup` has made this folder, and how far it has got."""
    files.write(folder / ENVIRONMENT_NAME, schema.to_json(environment))


def make(folder: Path, environment: Environment, context: Context, *, anew: bool = False) -> Python:
    """An environment with no package yet. The note comes first, so that a folder without it is never ours."""
    if anew:
        for path in (each for each in files.entries(folder) if each.name != ENVIRONMENT_NAME):
            files.remove(path)
    note(folder, environment)
    interpreters.make_venv(folder, environment.stack.python, context)
    return python_of(folder, context)


def python_of(folder: Path, context: Context) -> Python:
    return probe_python(find_interpreter(str(folder), context.env), context.env)


def install_torch(environment: Environment, companions: Iterable[str], pins: tuple[str, ...], uv: Uv) -> None:
    """Install torch with what has to match it, and with pip and setuptools, as any environment has them.

    They are of the code's day, but no older than this torch, which needs a NumPy and the rest of its own time.
    """
    stack, release = environment.stack, torch_table.release_of(environment.stack.torch)
    settled = (date.fromisoformat(release.day) + timedelta(30)).isoformat() if release else None
    day = max(environment.as_of, settled) if environment.as_of and settled else None
    needs = torch_wheels.needs_for(stack, companions, uv)
    # Before 2.2 torch's builder imports what setuptools 70 took away.
    tools = ["pip", "numpy", "setuptools<70" if numbers(stack.torch) < (2, 2) else "setuptools"]
    tools += ["numpy<2"] if numbers(stack.torch) < (2, 3) else []
    if bundles_runtime := _bundles_its_runtime(stack, needs[0]):
        tools.append(f"nvidia-cuda-runtime-cu{numbers(stack.cuda or '')[0]}")
    needs += [Need(line, _ORIGIN) for line in tools] + [Need(line, "the record", is_constraint=True) for line in pins]
    solution = resolve(Request(tuple(needs), brings_torch=True), uv, Options(as_of=day), may_build=True)
    install_solution(solution, needs, uv, force=False)
    if bundles_runtime:
        files.write(
            uv.python.site / "buildkit_cudart.pth", _PRELOAD.format(str(uv.python.site / "nvidia/cuda_runtime/lib"))
        )


def _bundles_its_runtime(stack: Stack, torch: Need) -> bool:
    """Whether it has libcudart under a name of its own, so that an extension would not find that library."""
    is_labelled = " @ " in torch.line or "+" in torch.line
    return (
        sys.platform == "linux"
        and is_labelled
        and numbers(stack.cuda or "0") >= (11,)
        and numbers(stack.torch) < (2, 2)
    )


def hook_run_time_builds(python: Python, options: Options, context: Context) -> None:
    """Have the environment's own Python ask buildkit for the toolchain, when a program compiles as it runs."""
    from buildkit.compile.jit import plain_python

    command = process.own_module(
        "buildkit", "env", "--json", *options.result_flags(), *(["--provision"] if options.provision else [])
    )
    variables = {"BUILDKIT_HOME": str(context.home.data)} if context.home.cache.parent == context.home.data else {}
    package = str(Path(plain_python.__file__).parents[2])
    files.copy(Path(plain_python.__file__), python.site / "_buildkit_run.py")
    watcher = f"_buildkit_run.Watcher({command!a}, {variables!a}, {package!a})"
    line = f"import sys, _buildkit_run; sys.meta_path.insert(0, {watcher})\n"
    files.write_if_changed(python.site / "buildkit_run.pth", line)


def versions_in(python: Python) -> dict[str, str]:
    """Each installed distribution's version."""
    return {name: each.version for name, each in sorted(packages.installed(python).items())}
