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
from buildkit.base.errors import Notice
from buildkit.base.text import dotted, numbers
from buildkit.model.options import Mode
from buildkit.model.plan import Plan
from buildkit.provide import own_packages
from buildkit.provide.old_pins import OldPins
from buildkit.provide.pip import Pip
from buildkit.provide.tool_folders import tool_folder
from buildkit.source.project import setup_script, uses_cmake
from buildkit.target import packages
from buildkit.target.interpreter import target_environment

_SUPPLIED = {"torch", "ninja", "pip", "setuptools", "wheel"}  # the target's torch, and our own of the others
_OLD_WHEEL = "wheel<0.46"
_ANY_WHEEL = Requirement("wheel!=0.46.0,!=0.46.1")  # those two have no bdist_wheel
_OLDEST_CMAKE = "3.25.2"  # which knows C++20 for CUDA


def provide(tree: Path, requires: Sequence[str], pins: Sequence[str], plan: Plan, pip: Pip) -> Path:
    """A folder of build tools to put first on PYTHONPATH. `pins` are an earlier build's exact versions."""
    python, needed = pip.python, _needed_tools(tree, requires, plan, pip)
    tools = _Tools.of(list(map(Requirement, pins)) or needed, ("setuptools", "packaging"), pip)
    if pip.context.offline and not tools.folder.exists():
        tools = _at_hand(
            tools, pip, needs_packaging=any("packaging" in text for text in (setup_script(tree), *requires))
        )

    def fill(folder: Path) -> None:
        if lacking := sorted(map(str, tools.fetched)):
            flags = [*pip.kept_wheels(), *(["--no-deps"] if pins else [])]
            doing = f"get {', '.join(lacking)} for Python {dotted(python.version)}"
            pip.run("install", "--target", folder, *flags, *lacking, doing=doing, needs=lacking)
        present = {package.name for package in packages.packages_in(folder)}
        for distribution in (each for each in tools.copied if each.name.lower() not in present):
            own_packages.copy(distribution, folder)
        files.remove(folder / "torch")  # a requirement of a requirement must not hide the target's
        if numbers(python.version)[:2] != sys.version_info[:2]:  # the bytecode that was copied is another Python's
            process.run([python.executable, "-m", "compileall", "-q", folder], env=target_environment(pip.context.env))

    return tool_folder(tools.folder, fill, pip.context)


@dataclass(frozen=True)
class _Tools:
    """Build tools: those that are copied from buildkit's own install, those that pip gets, and their place."""

    wanted: list[Requirement]
    copied: list[Distribution]
    fetched: list[Requirement]
    folder: Path

    @classmethod
    def of(cls, wanted: list[Requirement], from_own: Sequence[str], pip: Pip) -> "_Tools":
        python = pip.python
        copied = list(filter(None, (own_packages.find(each, python) for each in wanted if _name(each) in from_own)))
        fetched = [each for each in wanted if _name(each) not in {own.name.lower() for own in copied}]
        versions = sorted((each.name, each.version) for each in copied)
        key = files.digest(versions, sorted(map(str, fetched)), python.abi, python.platform)
        return cls(wanted, copied, fetched, pip.context.home.cache / "tools" / key)


def _at_hand(tools: _Tools, pip: Pip, *, needs_packaging: bool) -> _Tools:
    """With no network: leave out what the target has, and take `wheel` too from buildkit's own install."""
    present, wanted = packages.installed(pip.python), []
    for each in tools.wanted:
        loose = _ANY_WHEEL if str(each) == _OLD_WHEEL else each
        is_spare = packages.satisfies(present, loose) or (_name(each) == "packaging" and not needs_packaging)
        if each not in tools.fetched or not is_spare:
            wanted.append(loose if own_packages.find(loose, pip.python) else each)
    return _Tools.of(wanted, ("setuptools", "packaging", "wheel"), pip)


def _needed_tools(tree: Path, requires: Sequence[str], plan: Plan, pip: Pip) -> list[Requirement]:
    """setuptools, and whatever else the build requires and the target lacks."""
    asked = packages.applicable(list(requires), pip.python)
    setuptools = _setuptools(tree, plan, pip, [each for each in asked if _name(each) == "setuptools"])
    wanted = [setuptools, Requirement("packaging")]
    # Before 70.1 setuptools had no bdist_wheel. Since then it offers its own copy of the wheel package.
    if "70.1" not in setuptools.specifier or numbers(pip.python.version) < (3, 8):
        wanted.append(Requirement(_OLD_WHEEL))
    in_target = packages.installed(pip.python)
    lacking = [each for each in asked if not is_supplied(each.name) and not packages.satisfies(in_target, each)]
    if uses_cmake(tree) and "cmake" not in map(_name, lacking) and not _has_cmake(pip):
        lacking.append(Requirement(f"cmake>={_OLDEST_CMAKE}"))
    pins = OldPins(pip)
    return list(dict.fromkeys(wanted + [Requirement(pins.relaxed(str(each))) for each in lacking]))


def _has_cmake(pip: Pip) -> bool:
    env = pip.context.env
    program = shutil.which("cmake", path=pip.python.executable.parent) or process.which("cmake", env)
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


def _setuptools(tree: Path, plan: Plan, pip: Pip, asked: list[Requirement]) -> Requirement:
    """The setuptools that this project and torch can be built with.

    64 brought --build-option; 70 took away what old torch imports; 81 changed what numpy.distutils calls,
    and warns of pkg_resources, which 82 took.
    """
    script, torch = setup_script(tree), plan.torch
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
        "setuptools>=64" + (f",{windows}" if pip.python.system == "win32" and plan.mode is not Mode.PYTHON else "")
    )
    for _, limit, why in [need for need in needs if need[0]][:1]:
        requirement.specifier &= limit
        message = f"{why}, so the build gets a setuptools{limit} of its own."
        pip.context.journal.repair(Notice("setuptools-pkg-resources", message))
    for each in asked:
        requirement.specifier &= each.specifier if "64" in each.specifier or str(each.specifier)[:1] == ">" else ""
    return requirement
