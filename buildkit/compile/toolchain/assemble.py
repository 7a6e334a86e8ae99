"""The plan's toolkit and host compiler, set up in a scratch folder."""

from __future__ import annotations

import shlex
import sys
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.base import files, process
from buildkit.base.context import Context
from buildkit.base.errors import Notice
from buildkit.base.home import is_plain
from buildkit.base.text import dotted, numbers
from buildkit.compile.toolchain import msvc
from buildkit.compile.toolchain.view import assemble_view
from buildkit.model.facts import Compiler, Facts, Torch
from buildkit.model.plan import Plan
from buildkit.plan import rules
from buildkit.target.compiler_variables import locate, read_variable


@dataclass(frozen=True)
class Toolchain:
    env: dict[str, str] = field(default_factory=dict)
    path: tuple[Path, ...] = ()
    libstdcxx_dir: Path | None = None
    cc: tuple[str, ...] = ()  # the C compiler and its arguments, without any launcher
    cxx: str = ""  # the C++ compiler alone
    cuda: Path | None = None  # the toolkit, by a path that outlasts the build where there is a plain one


def assemble(plan: Plan, facts: Facts, scratch: Path, context: Context) -> Toolchain:
    compiler, toolkit, journal = plan.compiler, plan.toolkit, context.journal
    if not compiler:
        return Toolchain()
    if compiler.kind == "msvc":
        host, cuda_home = (
            Toolchain(msvc.environment(compiler, facts.python, scratch, context.env)),
            toolkit.home if toolkit else None,
        )
    else:
        host, cuda_home = _host_compilers(compiler, scratch, context), scratch / "cuda" if toolkit else None
    for root in compiler.fetched_roots if numbers(facts.python.version) < (3, 9) else ():
        _supply_crypt_header(root)
    lasting = cuda_home
    if toolkit and compiler.kind != "msvc":
        view = assemble_view(toolkit, facts.cuda_wheels, context.home)
        lasting = view if is_plain(view) else cuda_home
        (scratch / "cuda").symlink_to(view)
        journal.log(f"CUDA_HOME is {view}")
        if lent := [name for name in toolkit.missing_headers if name not in toolkit.unfilled_headers]:
            message = f"The toolkit lacks {', '.join(lent)}, so it was completed from torch's own NVIDIA packages."
            journal.repair(Notice("cuda-headers-incomplete", message))
    env = host.env | ({"CUDA_HOME": str(cuda_home), "CUDA_PATH": str(cuda_home)} if cuda_home else {})
    path = (cuda_home / "bin",) if cuda_home else ()
    return Toolchain(env, path, _libstdcxx(compiler, plan.torch, scratch, context), host.cc, host.cxx, lasting)


def _supply_crypt_header(root: Path) -> None:
    """Before 3.9, Python.h includes crypt.h and uses nothing of it. A fetched compiler's own headers lack that file."""
    for folder in (each for each in root.glob("*/sysroot/usr/include") if not (each / "crypt.h").exists()):
        files.write(folder / "crypt.h", "/* Written by buildkit, for the Python.h of Python 3.8 and older. */\n")


def _host_compilers(compiler: Compiler, scratch: Path, context: Context) -> Toolchain:
    """CC and CXX for the plan's compiler, with the launchers and arguments that the user gave them."""
    folder = compiler.cxx.parent
    if not is_plain(folder):  # nvcc and older setuptools split them at spaces
        (scratch / "host").symlink_to(folder.parent)
        folder = scratch / "host" / folder.name
    c_program = folder / compiler.cc.name if compiler.cc.parent == compiler.cxx.parent else compiler.cc
    cc, cxx = read_variable("CC", context.env), read_variable("CXX", context.env)
    if (named := locate(cc.program, context.env)) and named != compiler.cc:
        message = f"CC is {named}, which is not {compiler} as the C++ compiler is. {compiler.cc} is used instead."
        context.journal.warn(Notice("compilers-differ", message, "Set CC and CXX to the same release."))
    env = {"CC": cc.around(c_program), "CXX": cxx.around(folder / compiler.cxx.name)}
    if cxx.launcher:  # torch would take it for the compiler. The planner has checked the real one.
        env["TORCH_DONT_CHECK_COMPILER_ABI"] = "1"
    return Toolchain(env, cc=(str(c_program), *cc.arguments), cxx=str(folder / compiler.cxx.name))


def _libstdcxx(compiler: Compiler, torch: Torch, scratch: Path, context: Context) -> Path | None:
    """Link against the libstdc++ that the target will load, and take only what that one lacks from the archive."""
    if not (torch.libstdcxx and rules.needs_newer_libstdcxx(compiler, torch)):
        return None
    folder = scratch / "libstdcxx"
    folder.mkdir()
    (folder / "target.so").symlink_to(torch.libstdcxx)
    archive = Path(process.run([compiler.cxx, "-print-file-name=libstdc++.a"], env=context.env).last())
    if archive.is_absolute():
        (folder / "newer.a").symlink_to(archive)
    inputs = " ".join(f'"{path}"' for path in sorted(folder.iterdir(), reverse=True))
    (folder / "libstdc++.so").write_text(f"INPUT({inputs})\n", encoding="utf-8")
    message = (
        f"{compiler} has a newer libstdc++ ({compiler.glibcxx}) than the target ({torch.glibcxx}), "
        "so it links to the target's."
    )
    context.journal.repair(Notice("glibcxx-not-found", message))
    return folder


def banner_home(scratch: Path, torch: Torch) -> Path:
    """A CUDA_HOME whose nvcc only says its version. On Windows, which cannot run it, the driver answers."""
    version = dotted(torch.cuda or "12.0")
    banner = f"Cuda compilation tools, release {version}, V{version}.0"
    nvcc = scratch / "banner" / "bin" / "nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(f"#!/bin/sh\necho {shlex.quote(banner)}\n", encoding="utf-8")
    if sys.platform != "win32":
        nvcc.chmod(0o755)
    return nvcc.parent.parent
