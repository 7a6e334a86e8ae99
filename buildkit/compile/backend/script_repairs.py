"""Repairs for a setup.py that was written for older tools. port/repairs.py decides on those that have an id."""

from __future__ import annotations

import importlib
import os
import re
import sys
from typing import Any

from . import flags, messages

_PATH_OPTION = re.compile(
    r"(?<![^\s,=])(-I|/I|-isystem|-iquote|-idirafter|-include|-imacros|--include-path|--system-include|--pre-include|@)"
    r"([= ]?)([^\s,]+)"
)
_TAKES_PATH = re.compile(r"-(I|isystem|iquote|idirafter|include|imacros|-include-path|-system-include|-pre-include)")


def before_script(settings: dict[str, Any]) -> None:
    repairs = settings["repairs"]
    sys.path += [os.path.join(settings["tree"], folder) for folder in repairs.get("helper-above", ())]
    if "cpp-extension-not-imported" in repairs:
        importlib.import_module("torch.utils.cpp_extension")


def before_commands(distribution: Any, settings: dict[str, Any]) -> None:
    """Mend what setup() was given."""
    name = distribution.metadata.name or ""
    valid = name.strip("._- ")
    if valid and valid != name:
        distribution.metadata.name = valid
        messages.repaired("distribution-name", f"Today's tools refuse the name {name}, so pip knows it as {valid}.")
    if "subpackage-omitted" in settings["repairs"]:
        build_py = distribution.get_command_class("build_py")(distribution)
        build_py.package_dir = distribution.package_dir or {}
        listed = list(distribution.packages or ())
        found = [each for package in listed for each in _subpackages(package, build_py.get_package_dir(package))]
        distribution.packages = list(dict.fromkeys([*listed, *found]))


def _subpackages(package: str, top: str) -> list[str]:
    found = []
    for folder, folders, names in os.walk(top or "."):
        folders[:] = sorted(each for each in folders if each.isidentifier() and each != "build")
        if folder != (top or ".") and any(name.endswith(".py") for name in names):
            found.append(".".join([package, *os.path.relpath(folder, top or ".").split(os.sep)]))
    return found


def before_compiling(command: Any, settings: dict[str, Any]) -> None:
    """Mend a build_ext command, after `flags.repair`."""
    repairs = settings["repairs"]
    if "numpy-headers" in repairs:
        command.compiler.include_dirs.append(importlib.import_module("numpy").get_include())
    if "c-compiled-as-cxx" in repairs:
        _compile_c_as_c(command.compiler)
    for extension in command.extensions:
        given = extension.extra_compile_args
        lists = dict(given) if isinstance(given, dict) else {"cxx": given, "nvcc": given}
        if getattr(command, "use_ninja", False):
            lists = {tool: _with_full_paths(words) for tool, words in lists.items()}
            extension.include_dirs = [_full_path(each) for each in extension.include_dirs]
        units = {os.path.basename(source) for source in extension.sources}
        if "kernel-template-stubs" in repairs and any(each.endswith(".cu") for each in units):
            lists["nvcc"] = [*lists["nvcc"], "-static-global-template-stub=false"]
        if units.intersection(repairs.get("warp-functions", ())):
            lists["nvcc"] = _in_step(lists["nvcc"], settings)
        extension.extra_compile_args = (
            lists if isinstance(given, dict) or lists["cxx"] != lists["nvcc"] else lists["cxx"]
        )


def _with_full_paths(words: list[str]) -> list[str]:
    """ninja runs compilers in its build folder. Before torch used it, they ran in the project's."""
    found = []
    for before, word in zip(["", *words], words):
        if _TAKES_PATH.fullmatch(before):
            found.append(_full_path(word))
        else:
            found.append(_PATH_OPTION.sub(lambda each: each[1] + each[2].strip() + _full_path(each[3]), word))
    return found


def _full_path(path: str) -> str:
    if os.path.isabs(path) or not os.path.exists(path):
        return path
    messages.repaired("relative-path", "Relative paths in the compiler's flags are taken from the project's folder.")
    return os.path.abspath(path)


def _compile_c_as_c(compiler: Any) -> None:
    """torch has replaced the method `compile` of this object. Its class still has that of setuptools."""
    by_torch = compiler.compile

    def compile(sources: list[str], **options: Any) -> list[str]:
        given = options.get("extra_postargs") or []
        words = given.get("cxx", []) if isinstance(given, dict) else given
        for_c = {**options, "extra_postargs": [each for each in words if not re.match(r"[-/]std.*\+\+", each)]}
        in_c, others = (
            [each for each in sources if each.endswith(".c")],
            [each for each in sources if not each.endswith(".c")],
        )
        objects = type(compiler).compile(compiler, in_c, **for_c) if in_c else []
        return [*objects, *(by_torch(others, **options) if others else [])]

    compiler.compile = compile


def _in_step(words: list[str], settings: dict[str, Any]) -> list[str]:
    """The flags with each architecture from 7.0 on compiled from compute_60."""
    others, targets = flags.split_architectures(words)
    targets = targets or flags.choose_targets(set(), settings["archs"], settings["accepted"], True, False)
    chosen = set()
    for target in targets:
        kind, number = target.rstrip("af").split("_")
        virtual = f"compute_{number if int(number) < 70 else 60}"
        chosen.add(f"-gencode=arch={virtual},code={f'sm_{number}' if kind == 'sm' else virtual}")
    return [*others, *sorted(chosen)]
