"""Run one PEP 517 hook, through pyproject-hooks' own script, with buildkit's repairs in place.

`_driver_settings` in project/wheel_build.py makes the settings. With a `channel`, each process of build_ext is handed
to the compile service, and with `rehearse` once beforehand too: see observe.py.
"""

from __future__ import annotations

import json
import os
import runpy
import sys
from typing import Any

from . import flags, for_msvc, messages, observe, reads, script_repairs, setup_patches
from .ignored import IgnoredFiles


def main(settings_file: str, hook_script: str, *arguments: str) -> None:
    with open(settings_file, encoding="utf-8") as file:
        settings = json.load(file)
    if sys.flags.ignore_environment:  # as an embedded Python does
        sys.path[:0] = filter(None, os.environ["PYTHONPATH"].split(os.pathsep))
    ignored = IgnoredFiles(settings["tree"], settings["ignored"])
    reads.Watcher(settings["tree"], [hook_script, *arguments[1:]], ignored, settings["channel"]).install()
    import setuptools  # noqa: F401  (first, so that its distutils is the one that torch sees)

    setup_patches.prepare(settings)
    script_repairs.before_script(settings)
    _hook_build_ext(settings)
    _hook_distribution(settings)
    sys.argv[:] = [hook_script, *arguments]
    runpy.run_path(hook_script, run_name="__main__")


def _hook_distribution(settings: dict[str, Any]) -> None:
    """Say where each package lies in the source, which is also where an in-place build puts its modules."""
    from setuptools import Distribution

    original, tree = Distribution.run_commands, settings["tree"]

    def run_commands(distribution: Any) -> None:
        start = os.getcwd()
        script_repairs.before_commands(distribution, settings)
        original(distribution)
        folders = {"": "", **(distribution.package_dir or {})}
        messages.tell(
            "homes", folders={name: os.path.relpath(os.path.join(start, each), tree) for name, each in folders.items()}
        )

    Distribution.run_commands = run_commands  # type: ignore[method-assign,assignment]


def _hook_build_ext(settings: dict[str, Any]) -> None:
    """torch's BuildExtension, and every subclass of it, ends by calling this method of setuptools."""
    from setuptools.command.build_ext import build_ext

    original = build_ext.build_extensions

    def build_extensions(command: Any) -> None:
        extensions = command.extensions
        messages.tell(
            "declared",
            modules=[each.name for each in extensions if not each.optional],
            units=sum(len(e.sources) for e in extensions),
        )
        flags.repair(command, settings, messages.repaired)
        script_repairs.before_compiling(command, settings)
        if command.compiler.compiler_type == "msvc":
            for_msvc.repair(command, settings)
        command.force = True  # a module that an earlier build left in the source may have been copied as package data
        if settings["channel"]:
            observe.build_observed(command, lambda: original(command), settings)
        else:
            original(command)

    build_ext.build_extensions = build_extensions  # type: ignore[method-assign,assignment]
