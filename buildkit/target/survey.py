"""All the probes, run together."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from buildkit.base.context import Context
from buildkit.base.text import dotted
from buildkit.model.facts import Facts, Python
from buildkit.target.compilers import find_compilers, variable_fault
from buildkit.target.hardware import find_gpus, measure_machine
from buildkit.target.interpreter import find_interpreter, probe_python, probe_torch
from buildkit.target.packages import cuda_wheels, installed
from buildkit.target.toolkits import find_toolkits


def survey(target: str | None, context: Context, cuda_home: str | None = None, *, with_torch: bool = True) -> Facts:
    """Find the target interpreter, and probe it and its machine."""
    python = probe_python(find_interpreter(target, context.env), context.env)
    return survey_of(python, context, cuda_home, with_torch=with_torch)


def survey_of(
    python: Python, context: Context, cuda_home: str | None = None, *, fresh: bool = False, with_torch: bool = True
) -> Facts:
    """Probe a known interpreter's torch and machine. `fresh` passes over the cached facts about torch."""
    wheels, fetched = cuda_wheels(installed(python)), context.home.python(dotted(python.version)) / "include"
    if python.system == "win32" and not python.has_headers and (fetched / "Python.h").is_file():
        python = replace(python, include=fetched, has_headers=True)
    with ThreadPoolExecutor() as pool:
        toolkits = pool.submit(find_toolkits, python, wheels, context, cuda_home)
        compilers = pool.submit(find_compilers, python, context)
        hardware = pool.submit(find_gpus, context.env)
        torch, torch_error = probe_torch(python, context, fresh=fresh) if with_torch else (None, None)
    max_jobs = context.env.get("MAX_JOBS", "").strip()
    gpus, driver, driver_error = hardware.result()
    return Facts(
        python=python,
        machine=measure_machine(context.env),
        torch=torch,
        torch_error=torch_error,
        toolkits=toolkits.result()[0],
        bad_toolkits=toolkits.result()[1],
        cuda_wheels=wheels,
        compilers=compilers.result(),
        gpus=gpus,
        driver=driver,
        driver_error=driver_error,
        arch_list=context.env.get("TORCH_CUDA_ARCH_LIST") or None,
        max_jobs=int(max_jobs) if max_jobs.isdecimal() and len(max_jobs) < 9 else None,  # torch passes over others too
        compiler_error=variable_fault(python, context.env),
    )
