"""The build's own setuptools and requirements, kept beside the target and never in it."""

import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.base import files, process
from buildkit.base.context import Context
from buildkit.base.errors import InstallError, Notice, Refusal
from buildkit.base.text import numbers
from buildkit.model.options import Mode, Options
from buildkit.model.requirements import Need, Request, Solution
from buildkit.model.spec import BuildSpec
from buildkit.provide import own_packages
from buildkit.provide.tool_folders import tool_folder
from buildkit.provide.uv import Uv
from buildkit.source.project import setup_script, uses_cmake
from buildkit.target import packages
from buildkit.target.interpreter import target_environment

_SUPPLIED = {"torch", "ninja", "pip", "setuptools", "wheel"}  # the target's torch, and our own of the others
_OLD_WHEEL = "wheel<0.46"
_ANY_WHEEL = Requirement("wheel!=0.46.0,!=0.46.1")  # those two have no bdist_wheel
_OLDEST_CMAKE = "3.25.2"  # which knows C++20 for CUDA


def provide(tree: Path, requires: Sequence[str], spec: BuildSpec, context: Context) -> Path:
    """A folder of build tools to put first on PYTHONPATH. The spec's pins are an earlier build's exact versions."""
    python = spec.facts.python
    tools = _tools(tree, requires, spec, context)

    def fill(folder: Path) -> None:
        if tools.fetched:
            _install(tools.fetched, folder, spec, Uv(python, context))
        present = {package.name for package in packages.packages_in(folder)}
        for distribution in (each for each in tools.copied if each.name.lower() not in present):
            own_packages.copy(distribution, folder)
        if tools.fetched or numbers(python.version)[:2] != sys.version_info[:2]:  # copied bytecode is our Python's
            process.run([python.executable, "-m", "compileall", "-q", folder], env=target_environment(context.env))

    return tool_folder(tools.folder, fill, context)


def check(tree: Path, requires: Sequence[str], spec: BuildSpec, context: Context) -> None:
    """For a plan: raise what `provide` would, as far as that shows with nothing built."""
    tools = _tools(tree, requires, spec, context)
    if tools.fetched and not tools.folder.exists():
        _resolved(tools.fetched, spec, Uv(spec.facts.python, context), may_build=False)


def _tools(tree: Path, requires: Sequence[str], spec: BuildSpec, context: Context) -> "_Tools":
    needed = _needed_tools(tree, requires, spec, context)
    tools = _Tools.of(list(map(Requirement, spec.pins)) or needed, ("setuptools", "packaging"), spec, context)
    if not context.offline or tools.folder.exists():
        return tools
    needs_packaging = any("packaging" in text for text in (setup_script(tree), *requires))
    return _at_hand(tools, spec, context, needs_packaging=needs_packaging)


def _resolved(wanted: list[Requirement], spec: BuildSpec, uv: Uv, *, may_build: bool) -> Solution:
    from buildkit.provide.dependencies.resolver import resolve

    request = Request(tuple(Need(str(each), f"what {spec.plan.name} needs to be built") for each in wanted))
    options = Options(deps=not spec.pins, as_of=spec.options.day)
    try:
        return resolve(request, uv, options, may_build=may_build, apart=True)
    except InstallError as error:
        raise Refusal(error.id, error.message, error.fix) from None


def _install(wanted: list[Requirement], folder: Path, spec: BuildSpec, uv: Uv) -> None:
    from buildkit.provide.dependencies.wheel_store import WheelStore

    wheels = WheelStore(uv.context).fetch(_resolved(wanted, spec, uv, may_build=True).fetched, (), uv.settings.access)
    if wheels:
        uv.install(wheels, "--no-deps", "--no-cache", "--target", folder, doing="install the build's tools")


@dataclass(frozen=True)
class _Tools:
    """Build tools: those that are copied from buildkit's own install, those that are fetched, and their place."""

    wanted: list[Requirement]
    copied: list[Distribution]
    fetched: list[Requirement]
    folder: Path

    @classmethod
    def of(cls, wanted: list[Requirement], from_own: Sequence[str], spec: BuildSpec, context: Context) -> "_Tools":
        python = spec.facts.python
        copied = list(filter(None, (own_packages.find(each, python) for each in wanted if _name(each) in from_own)))
        fetched = [each for each in wanted if _name(each) not in {own.name.lower() for own in copied}]
        versions = sorted((each.name, each.version) for each in copied)
        day = [spec.options.day] if spec.options.day and fetched else []
        key = files.digest(versions, sorted(map(str, fetched)), python.abi, python.platform, *day)
        return cls(wanted, copied, fetched, context.home.cache / "tools" / key)


def _at_hand(tools: _Tools, spec: BuildSpec, context: Context, *, needs_packaging: bool) -> _Tools:
    """With no network: leave out what the target has, and take `wheel` too from buildkit's own install."""
    present, wanted = packages.installed(spec.facts.python), []
    for each in tools.wanted:
        loose = _ANY_WHEEL if str(each) == _OLD_WHEEL else each
        is_spare = packages.satisfies(present, loose) or (_name(each) == "packaging" and not needs_packaging)
        if each not in tools.fetched or not is_spare:
            wanted.append(loose if own_packages.find(loose, spec.facts.python) else each)
    return _Tools.of(wanted, ("setuptools", "packaging", "wheel"), spec, context)


def _needed_tools(tree: Path, requires: Sequence[str], spec: BuildSpec, context: Context) -> list[Requirement]:
    """setuptools, and whatever else the build requires and the target lacks."""
    asked = packages.applicable(list(requires), spec.facts.python)
    setuptools = _setuptools(tree, spec, context, [each for each in asked if _name(each) == "setuptools"])
    wanted = [setuptools, Requirement("packaging")]
    # Before 70.1 setuptools had no bdist_wheel. Since then it offers its own copy of the wheel package.
    if "70.1" not in setuptools.specifier or numbers(spec.facts.python.version) < (3, 8):
        wanted.append(Requirement(_OLD_WHEEL))
    in_target = packages.installed(spec.facts.python)
    lacking = [each for each in asked if not is_supplied(each.name) and not packages.satisfies(in_target, each)]
    if uses_cmake(tree) and "cmake" not in map(_name, lacking) and not _has_cmake(spec, context):
        lacking.append(Requirement(f"cmake>={_OLDEST_CMAKE}"))
    return list(dict.fromkeys(wanted + lacking))


def _has_cmake(spec: BuildSpec, context: Context) -> bool:
    env = context.env
    program = shutil.which("cmake", path=spec.facts.python.executable.parent) or process.which("cmake", env)
    version = re.search(r"version (\S+)", process.run([program, "--version"], env=env).output) if program else None
    return bool(version and numbers(version[1]) >= numbers(_OLDEST_CMAKE))


def is_supplied(requirement: str) -> bool:
    """Whether buildkit sees to this build requirement itself."""
    return packages.name_in(requirement) in _SUPPLIED


def versions_in(folder: Path) -> tuple[str, ...]:
    """The packages in a folder of build tools, as exact requirements."""
    return tuple(f"{package.name}=={package.version}" for package in packages.packages_in(folder))


def _name(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def _setuptools(tree: Path, spec: BuildSpec, context: Context, asked: list[Requirement]) -> Requirement:
    """The setuptools that this project and torch can be built with.

    64 brought --build-option; 70 took away what old torch imports; 81 changed what numpy.distutils calls,
    and warns of pkg_resources, which 82 took.
    """
    script, torch = setup_script(tree), spec.plan.torch
    is_old = "pkg_resources import packaging" in script or "setuptools.dep_util" in script
    needs = [
        (torch.needs_pkg_resources, "<70", f"torch {torch.release} imports pkg_resources"),
        (is_old, "<70", "setup.py is older than 70"),
        ("pkg_resources" in script, "<81", "setup.py imports pkg_resources"),
        ("numpy.distutils" in script, "<81", "setup.py imports numpy.distutils"),
    ]
    # On Windows torch reaches nvcc by replacing a method that setuptools 84 no longer calls, and
    # before 2.8 it imports private names that 74 and 75.9 moved.
    windows = "<74" if numbers(torch.version) < (2, 8) else "<84"
    requirement = Requirement(
        "setuptools>=64"
        + (f",{windows}" if spec.facts.python.system == "win32" and spec.plan.mode is not Mode.PYTHON else "")
    )
    for _, limit, why in [need for need in needs if need[0]][:1]:
        requirement.specifier &= limit
        message = f"{why}, so the build gets a setuptools{limit} of its own."
        context.journal.repair(Notice("setuptools-pkg-resources", message))
    for each in asked:
        requirement.specifier &= each.specifier if "64" in each.specifier or str(each.specifier)[:1] == ">" else ""
    return requirement
