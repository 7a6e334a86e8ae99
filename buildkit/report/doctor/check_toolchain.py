"""torch -> toolkit -> compiler, by the planner's own rules."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import Notice
from buildkit.base.process import Environment
from buildkit.base.text import dotted
from buildkit.compile.toolchain.trial import failed_trial
from buildkit.model.facts import Compiler, Facts, Toolkit, Torch, toolkits_by_fit
from buildkit.model.finding import Finding, error, from_notice, ok, warning
from buildkit.model.recipe import Mismatch
from buildkit.plan import archs, rules
from buildkit.target.hardware import driver_cuda

_RUNTIME = ("vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll")


def chosen_toolkit(facts: Facts) -> Toolkit | None:
    """The toolkit that fits torch best, if it has torch's major version."""
    torch = facts.torch
    best = toolkits_by_fit(facts.toolkits, torch)[:1] if torch and torch.cuda else []
    return next((each for each in best if torch and not rules.version_objection(each, torch, Mismatch.MAJOR)), None)


def check_toolkits(facts: Facts, env: Environment) -> Iterator[Finding]:
    """Check each toolkit against torch, and the chosen one for what it lacks."""
    torch, chosen = facts.torch, chosen_toolkit(facts)
    for name, problem in facts.bad_toolkits.items():
        right = f"Set it to {(chosen or facts.toolkits[0]).home}, or unset it." if facts.toolkits else f"Unset {name}."
        yield Finding("cuda-home-malformed", "error" if torch and torch.cuda else "warning", problem, right)
    for toolkit in facts.toolkits:
        yield _check_version(toolkit, chosen, facts)
        yield from _check_cudnn(toolkit, facts.python.system)
    if torch and torch.cuda and not facts.toolkits:
        message = "There is no nvcc. torch runs without one, but extensions fall back."
        yield warning("nvcc-not-found", message, _toolkit_fix(facts, torch))
    if chosen and torch:
        yield from _check_completeness(chosen, facts, torch)
    if torch and torch.cudnn_version:
        yield ok("cudnn", f"torch brings its own cuDNN {torch.cudnn_version}.")
    if facts.driver and (newest := driver_cuda(env)):
        meaning = "is the newest that the driver runs, not an installed toolkit"
        yield ok("driver-cuda-version", f'The "CUDA Version: {newest}" of nvidia-smi {meaning}.')


def _toolkit_fix(facts: Facts, torch: Torch, flag: str = "") -> str:
    cuda = dotted(torch.cuda or "")
    nearest = rules.fetchable_toolkit(cuda, facts.python)
    if nearest == cuda:
        return f"To fetch the right one, with no root needed:  buildkit toolkit install {cuda}{flag}"
    other = "see which torch to move to:  buildkit advise"
    if nearest:
        other = f"fetch the nearest, which most projects accept:  buildkit toolkit install {nearest}{flag}"
    return f"Install {rules.manual_install(cuda, facts.python.system, torch)}.\nOr {other}"


def _check_version(toolkit: Toolkit, chosen: Toolkit | None, facts: Facts) -> Finding:
    torch, place = facts.torch, f"{toolkit.home} (found by: {toolkit.origin})"
    if not torch or not torch.cuda:
        return ok("toolkit", f"nvcc {toolkit.version} is in {place}.")
    differs = rules.version_objection(toolkit, torch, Mismatch.EXACT)
    if not differs:
        return ok("toolkit", f"nvcc {toolkit.version} matches torch. It is in {place}.")
    message = f"{differs.message} It is in {place}."
    if toolkit is chosen:
        message += " Most projects accept that; those with the exact rule fall back."
        return warning(differs.id, message, _toolkit_fix(facts, torch))
    if not chosen:
        return error(differs.id, message, _toolkit_fix(facts, torch))
    if toolkit is facts.toolkits[0]:
        message += " buildkit passes it over, but pip would use it."
        return warning(differs.id, message, f"For pip, set CUDA_HOME={chosen.home}")
    return ok("toolkit", f"nvcc {toolkit.version} in {place} is for another torch, and is not used.")


def _check_completeness(toolkit: Toolkit, facts: Facts, torch: Torch) -> Iterator[Finding]:
    if toolkit.unfilled_headers:
        message = f"{toolkit.home} lacks {', '.join(toolkit.unfilled_headers)}, and torch's packages do too."
        yield error("cuda-headers-incomplete", message, _toolkit_fix(facts, torch, " --libraries"))
    elif toolkit.missing_headers and toolkit.origin != "provisioned":
        message = f"{toolkit.home} lacks {', '.join(toolkit.missing_headers)}, so a plain pip build fails."
        yield warning("cuda-headers-incomplete", message, "`buildkit build` completes it from torch's own packages.")
    for capability in dict.fromkeys(gpu.capability for gpu in facts.gpus if gpu.visible and gpu.capability):
        if found := archs.objection(archs.parse_archs(capability)[0], torch, toolkit):
            yield from_notice(found, "error")


def _check_cudnn(toolkit: Toolkit, system: str) -> Iterator[Finding]:
    """Check a toolkit's cuDNN, which is often copied in by hand with a folder forgotten."""
    parts = {
        "include": [path for folder in toolkit.include_dirs for path in folder.glob("cudnn*.h")],
        "lib": [path for folder in toolkit.library_dirs for path in folder.glob("*cudnn*")],
    }
    if system == "win32":
        parts["bin"] = [*toolkit.home.glob("bin/cudnn*.dll"), *toolkit.home.glob("bin/x64/cudnn*.dll")]
    if not any(parts.values()):
        return
    headers = [path for path in parts["include"] if path.name in ("cudnn.h", "cudnn_version.h")]
    text = "".join(map(files.read_or_empty, headers))
    version = ".".join(re.findall(r"#\s*define\s+CUDNN_(?:MAJOR|MINOR|PATCHLEVEL)\s+(\d+)", text)[:3])
    cudnn = f"cuDNN {version}".strip()
    if lacking := [name for name, paths in parts.items() if not paths]:
        fix = f"Copy each of {', '.join(parts)} from the cuDNN archive. torch's wheels do not need it."
        yield warning("cudnn-incomplete", f"The {cudnn} in {toolkit.home} lacks its {' and '.join(lacking)} part.", fix)
    else:
        yield ok("cudnn", f"{toolkit.home} has {cudnn}.")


def check_compiler(facts: Facts, context: Context) -> Iterator[Finding]:
    """Check that Python has its headers, and that a host compiler fits torch and nvcc."""
    torch, toolkit = facts.torch, chosen_toolkit(facts)
    if missing := rules.headers_objection(facts.python):
        yield from_notice(missing, "warning")
    if broken := rules.compiler_variable_objection(facts):
        yield from_notice(broken, "error")
    if broken or not torch:
        return
    found = rules.choose_compiler(facts, torch, toolkit)
    while isinstance(found, Compiler) and (failed := failed_trial(toolkit, found, facts, context)):
        facts = replace(facts, failed_trials=(*facts.failed_trials, failed))
        found = rules.choose_compiler(facts, torch, toolkit)
    majors = rules.fetchable_compilers(facts.python, torch, toolkit)
    fix = rules.compiler_to_install(facts.python, torch, toolkit)
    fix = "To fetch one that fits:  buildkit build NAME --provision" if majors else fix
    if isinstance(found, Notice):
        yield from_notice(found, "error" if toolkit else "warning", found.fix or fix)
        return
    if passed_over := rules.passed_over(found, facts, torch, toolkit):
        yield from_notice(passed_over, "warning", f"buildkit uses {found.cxx} instead. pip needs to be told.")
    if doubt := rules.pair_objection(found, torch, toolkit):
        yield from_notice(doubt, "warning", fix)
    else:
        yield ok("compiler", f"{found} ({found.cxx}) fits torch{' and nvcc' if toolkit else ''}.")
    if rules.needs_newer_libstdcxx(found, torch):
        message = f"{found} links to GLIBCXX {found.glibcxx}, and this Python loads one that ends at {torch.glibcxx}."
        fix = "`buildkit build` links to the target's own. What pip builds may not load."
        yield warning("glibcxx-not-found", message, fix)


def check_windows(facts: Facts, env: Environment) -> Iterator[Finding]:
    """On Windows, check the Visual C++ runtime and CUDA_PATH."""
    if facts.python.system != "win32":
        return
    system32 = Path(env.get("SYSTEMROOT", "C:/Windows"), "System32")
    folders = [system32, facts.python.prefix, facts.python.prefix / "Library/bin"]
    if lacking := [name for name in _RUNTIME if not any((folder / name).is_file() for folder in folders)]:
        fix = "Install Microsoft's current Visual C++ Redistributable (x64)."
        message = f"The Visual C++ runtime lacks {', '.join(lacking)}."
        yield Finding("windows-runtime-dll-missing", "warning" if facts.torch else "error", message, fix)
    else:
        yield ok("vc-runtime", "The Visual C++ runtime is installed.")
    chosen = chosen_toolkit(facts)
    if chosen and not env.get("CUDA_PATH") and not env.get("CUDA_HOME") and len(facts.toolkits) > 1:
        message = "CUDA_PATH is not set, so pip may take any of the toolkits."
        yield warning("cuda-path-unset", message, f"Set CUDA_PATH={chosen.home}")
