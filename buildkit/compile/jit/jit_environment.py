"""The lasting folder and the variables with which a program compiles by one plan."""

import json
import os
import shlex
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit import __version__
from buildkit.base import files, nesting, process, schema
from buildkit.base.context import Context
from buildkit.base.home import is_plain, temporary_folder
from buildkit.base.process import Environment
from buildkit.compile import backend
from buildkit.compile.backend.stamps import stamp
from buildkit.compile.jit.programs import PYTHONS
from buildkit.compile.project import cmake, environment
from buildkit.compile.project.repair_settings import repair_settings
from buildkit.compile.toolchain.assemble import Toolchain, assemble
from buildkit.compile.toolchain.view import assemble_view
from buildkit.model.plan import ArchOrigin
from buildkit.model.spec import BuildSpec
from buildkit.model.variables import COMPILER_VARIABLES
from buildkit.plan import archs
from buildkit.plan.without_toolchain import covers
from buildkit.target.toolkits import toolkit_parents

_MADE_FOR = "made-for.json"
_BACKEND = Path(backend.__file__).parent


@dataclass(frozen=True)
class JitConfig:
    """What a folder was made for. The compiles of a running program read it back."""

    spec: BuildSpec
    toolchain: Toolchain


@dataclass(frozen=True)
class JitEnvironment:
    """A stack's folder, and where its modules are built."""

    stack: JitConfig
    folder: Path
    modules: Path
    jobs: int
    tools: Path | None
    is_borrowed: bool = False  # whether the modules' folder is that of a machine with a toolchain

    def changes(self, user: Environment) -> dict[str, str | None]:
        """The variables to set, and with None those to unset."""
        plan, python, toolchain = self.stack.spec.plan, self.stack.spec.facts.python, self.stack.toolchain
        first = [self.folder / "bin", *toolchain.path, python.executable.parent]
        rest = (toolchain.env.get("PATH") or user.get("PATH", os.defpath)).split(os.pathsep)
        changes: dict[str, str | None] = dict.fromkeys(environment.OTHER_TOOLS & user.keys()) | toolchain.env
        changes |= {"PATH": os.pathsep.join(dict.fromkeys([*map(str, first), *rest])), "MAX_JOBS": str(self.jobs)}
        changes |= {"TORCH_EXTENSIONS_DIR": str(self.modules), "TORCH_NO_COMPILER_WRAPPER": "1"}
        changes |= cmake.variables(self.stack.spec, toolchain, user)
        if plan.archs:
            changes["TORCH_CUDA_ARCH_LIST"] = ";".join(plan.archs)
        changes["PIP_CACHE_DIR"] = str(self.folder / "pip")  # pip would reuse a wheel that it built for another torch
        if python.system != "win32":
            changes["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self.folder / "site"), user.get("PYTHONPATH")]))
        active = {"VIRTUAL_ENV": str(python.prefix)} if (python.prefix / "pyvenv.cfg").exists() else {}
        return changes | nesting.marks(self.folder, changes, user) | active

    def chosen_from(self, context: Context) -> list[Path]:
        """The files and folders of which a change may call for other variables."""
        spec, home = self.stack.spec, context.home
        plan, python, cuda = spec.plan, spec.facts.python, self.stack.toolchain.cuda
        sites = [each for each in python.search_path if each.name.endswith("-packages")]
        paths = [python.executable, *sites, *(each for site in sites for each in site.glob("*.pth"))]
        paths += [plan.torch.path / "version.py", self.folder / "stack.json", home.toolkits, home.compilers]
        paths += [plan.compiler.cxx, plan.compiler.cc] if plan.compiler else []
        paths += [plan.toolkit.nvcc, *plan.toolkit.include_dirs] if plan.toolkit else toolkit_parents(context.env)
        paths += [cuda / "bin"] if cuda else []
        paths += [self.modules.parent, self.modules] if _lacks(spec) else []
        paths += [self.tools / "packaging", self.tools / "wheel"] if self.tools else []
        return [*paths, *map(Path, os.get_exec_path(context.env)), *_backend_files()]


def jit_environment(spec: BuildSpec, tools: Path | None, context: Context) -> JitEnvironment:
    """Make the folder, unless it is there. `tools` has a setuptools for a target that lacks one."""
    plan, python, home = spec.plan, spec.facts.python, context.home
    is_windows = python.system == "win32"
    view = assemble_view(plan.toolkit, spec.facts.cuda_wheels, home) if plan.toolkit and not is_windows else None
    settled = replace(plan, jobs=1, warnings=()), python.executable, python.version, _torch_stamp(spec)
    flags = spec.options.port, spec.options.debug_info, context.env.get("CC"), context.env.get("CXX")
    name = f"torch{plan.torch.release}-{files.digest(schema.plain(settled), flags, view, __version__)[:12]}"
    rest = sys.executable, [stamp(str(each)) for each in _backend_files()], tools, spec.options.allow_minor_mismatch
    parent = home.cache / "runs" if is_plain(home.cache) or is_windows else temporary_folder() / "runs"
    folder = parent / files.digest(name, rest, home.cache, any(gpu.visible for gpu in spec.facts.gpus))[:16]
    if not (stack := schema.read_own(JitConfig, folder / "stack.json")):
        with home.claim(folder):
            stack = schema.read_own(JitConfig, folder / "stack.json") or _fill(folder, name, spec, tools, context)
    users = context.env.get("TORCH_EXTENSIONS_DIR")
    own = (Path(users).absolute() if users else home.cache / "extensions") / name
    modules = _borrowed(own.parent, spec) or own
    if plan.compiler and modules == own and not (own / _MADE_FOR).exists():
        with suppress(OSError):  # the user's folder may be read-only
            files.write(own / _MADE_FOR, schema.to_json(_MadeFor.of(spec)))
    for used in filter(None, (folder, modules, tools)):
        files.touch(used)
    return JitEnvironment(stack, folder, modules, plan.jobs, tools, modules != own)


@dataclass(frozen=True)
class _MadeFor:
    """What the modules in a folder are compiled for."""

    target: str
    archs: tuple[str, ...]

    @classmethod
    def of(cls, spec: BuildSpec) -> "_MadeFor":
        options, python = spec.options, spec.facts.python
        return cls(
            files.digest(python.executable, _torch_stamp(spec), options.port, options.debug_info), spec.plan.archs
        )


def _borrowed(parent: Path, spec: BuildSpec) -> Path | None:
    """Where this machine cannot compile all: the newest folder of one that can, for this torch and these GPUs."""
    if not _lacks(spec):
        return None
    origin, asked = archs.asked_for(spec.options.arch, spec.facts) if spec.plan.torch.cuda else (ArchOrigin.NOBODY, ())
    found = []
    for path in parent.glob(f"torch*/{_MADE_FOR}"):
        made = schema.read_own(_MadeFor, path)
        has_more = made and (made.archs or not spec.plan.compiler) and any(path.parent.glob("*/"))
        if made and has_more and made.target == _MadeFor.of(spec).target and covers(made.archs, asked, origin):
            found.append((bool(made.archs), max(each.lstat().st_mtime for each in path.parent.iterdir()), path.parent))
    return max(found)[2] if found else None


def _lacks(spec: BuildSpec) -> str:
    """Why this machine cannot compile all that this torch could load. It is empty where it can."""
    plan = spec.plan
    return plan.reasons[0].message if plan.reasons and (plan.torch.cuda or not plan.compiler) else ""


def _torch_stamp(spec: BuildSpec) -> list[int] | None:
    return stamp(str(spec.plan.torch.path / "version.py"))


def _backend_files() -> list[Path]:
    return sorted(_BACKEND.glob("*.py"))


def _fill(folder: Path, name: str, spec: BuildSpec, tools: Path | None, context: Context) -> JitConfig:
    """In place, since its files hold its path. stack.json comes last, and says that it is whole."""
    files.remove(folder)
    folder.mkdir(parents=True)
    stack = JitConfig(spec, assemble(spec.plan, spec.facts, folder, context))
    environment.offer_ninja(folder)
    if spec.facts.python.system != "win32":
        for program, words in PYTHONS.items():
            command = shlex.join([str(spec.facts.python.executable), *words])
            files.write(folder / "bin" / program, f'#!/bin/sh\nexec {command} "$@"\n')
            (folder / "bin" / program).chmod(0o755)
        _share_downloads(folder / "pip", context.env)
    shutil.copytree(_BACKEND, folder / "site/backend", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(_BACKEND / "startup.py", folder / "site/sitecustomize.py")
    service = process.own_module("buildkit.cli.jit_service", folder, context.home.cache, context.home.data)
    settings = repair_settings(spec, stack.toolchain) | {
        "stack": name,
        "torch": str(spec.plan.torch.path),
        "torch_stamp": _torch_stamp(spec),
        "tools": tools and str(tools),
        "service": service,
        "variables": COMPILER_VARIABLES,
        "lacks": _lacks(spec),
        "stack_folders": [f"{each}{os.sep}" for each in _stack_folders(spec, stack.toolchain, context)],
    }
    files.write(folder / "settings.json", json.dumps(settings))
    files.write(folder / "stack.json", schema.to_json(stack))
    return stack


def _stack_folders(spec: BuildSpec, toolchain: Toolchain, context: Context) -> list[Path]:
    """Those that hold the toolchain's files, the system's and torch's, as opposed to the user's."""
    plan, home = spec.plan, context.home
    found = [
        *map(Path, ("/usr/bin", "/usr/include", "/usr/lib", "/usr/lib64", "/usr/libexec", "/bin", "/lib", "/lib64"))
    ]
    found += [home.toolkits, home.compilers, home.cache / "views", home.cache / "runs", spec.facts.python.include]
    found += [plan.torch.path, plan.torch.path.with_name("nvidia"), *([toolchain.cuda] if toolchain.cuda else ())]
    found += [plan.toolkit.home] if plan.toolkit and plan.toolkit.home != Path("/usr") else []
    return [*found, *(each.resolve() for each in found)]


def _share_downloads(cache: Path, user: Environment) -> None:
    """Let pip's cache for this stack keep what the user's has downloaded."""
    import platformdirs

    cache.mkdir()
    for path in Path(user.get("PIP_CACHE_DIR") or platformdirs.user_cache_path("pip")).absolute().glob("http*"):
        (cache / path.name).symlink_to(path)
