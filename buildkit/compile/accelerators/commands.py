"""A unit's accelerated command: the project's own, edited to be quick and repeatable."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from buildkit.base import files, process
from buildkit.compile.accelerators.allocation import RARE_COLLECTION, huge_page_variables
from buildkit.compile.analysis.units import HERE, Unit
from buildkit.compile.context import CompileContext
from buildkit.compile.run.jobs import Command

# ccache moves the macros and include folders that it knows behind all other flags. That changes the meaning of those
# that it does not know, and of an option that passes on the next word. These long options are known to be neither.
_HARMLESS = (
    r"expt-|extended-lambda|use_fast_math|generate-(code|line-info)|ptxas-options|threads|std\b|param\b"
    r"|objdir-as-tempdir|frandom-seed|compiler-options '?-fPIC"
)
_MAY_BE_REORDERED = re.compile(rf" (-Wp,|-Xpreprocessor|-X\w+ -[DUIi]|--(?!{_HARMLESS}))")


class Commands:
    """Makes the edits that need no analysis, as none of them changes what the compiler reads."""

    def __init__(self, context: CompileContext) -> None:
        self._context, self._tree, toolkit = context, context.tree, context.spec.plan.toolkit
        self._nvcc_help = process.run([toolkit.nvcc, "--help"], env=context.env).output if toolkit else ""
        generated = self._tree.parent / "generated"
        self.huge_pages = huge_page_variables(context.cc[0], context.env, generated) if toolkit else {}

    def edits(self, unit: Unit, before: Sequence[str], *, roomy: bool) -> list[str]:
        """What `compile` adds to the unit's command, for its object's key."""
        return [*before, unit.source, *self._added(unit, roomy=roomy)]

    def compile(self, unit: Unit, before: Sequence[str], key: str, *, roomy: bool) -> Command:
        """`roomy` says that it reads few enough headers for GCC to keep its garbage longer."""
        # nvcc writes the object's name into it, so an edit of the source must leave that name as it is.
        flags = [self._context.places.name(flag) for flag in (unit.tool, *unit.flags)]
        name = files.digest(self.edits(unit, before, roomy=roomy), flags, self._context.variables_of(unit.observed))
        output, env = f"../objects/{name[:16]}.o", dict(unit.observed.env)
        argv = [unit.tool, *before, *unit.flags, "-c", unit.source, "-o", output, *self._added(unit, roomy=roomy)]
        if unit.is_cuda and unit.has_line_info:  # which spells out relative paths
            argv = [_from_cwd(word) if word in (unit.tool, unit.source) or word[:2] == "-I" else word for word in argv]
        if unit.is_cuda:
            env = self.huge_pages | env
        if wrapper := self._wrapper(unit, argv):
            argv, env = [*wrapper, *argv], env | self._keyed_by(key)
        return Command(tuple(argv), self._tree, self._tree / output, env)

    def _wrapper(self, unit: Unit, argv: Sequence[str]) -> Sequence[str]:
        """The user's launcher, or else the object cache where it is known to compile this command as it stands."""
        # Neither caches a precompiled header's unit, and sccache's server has another /proc/self.
        if "-Winvalid-pch" in argv or any(HERE in word for word in argv):
            return ()
        found = self._context.wrapper
        is_reordered = _MAY_BE_REORDERED.search(" ".join(argv))
        # sccache runs nvcc's steps itself, and loses their files under --objdir-as-tempdir.
        is_split = unit.is_cuda and any(Path(path).stem == "sccache" for path in found)
        return unit.observed.launcher or (() if is_reordered or is_split else found)

    def _keyed_by(self, key: str) -> dict[str, str]:
        """Variables that add our key to ccache's and sccache's, which miss nvcc's host pass and its variables."""
        files.write(self._tree.parent / "generated" / key, key)
        return {"CCACHE_EXTRAFILES": f"../generated/{key}", "SCCACHE_C_CUSTOM_CACHE_BUSTER": key}

    def precompile(self, header: Unit, key: str) -> Command:
        """The command that precompiles a header."""
        output = f"../objects/{key[:16]}.o"
        argv = (header.tool, *header.flags, RARE_COLLECTION, "-c", header.source, "-o", output)
        return Command(argv, self._tree, self._tree / output, header.observed.env)

    def _added(self, unit: Unit, *, roomy: bool) -> list[str]:
        collection = [RARE_COLLECTION] if roomy and self._context.is_gcc else []
        return [*self._repeatable(unit), *(f"-Xcompiler={flag}" for flag in collection)] if unit.is_cuda else collection

    def _repeatable(self, unit: Unit) -> list[str]:
        """Flags that keep the folder, the process id and chance out of nvcc's output."""
        seed = f"{unit.module}:{unit.name}"
        # Names in anonymous namespaces hold a hash of the source's real path, unless the front ends are given another.
        named = re.sub(r"[^\w./]", lambda odd: f"_{ord(odd[0]):x}_", seed, flags=re.ASCII)
        wanted = ["--objdir-as-tempdir", f"--frandom-seed={int(files.digest(seed)[:7], 16)}"]
        offered = [flag for flag in wanted if flag.partition("=")[0] in self._nvcc_help]
        return [f"-Xcudafe=--orig_src_path_name={named}", f"-Xcicc=--orig_src_path_name={named}", *offered]


def _from_cwd(word: str) -> str:
    option = "-I" if word.startswith("-I") else ""
    return option + os.path.join(HERE, word[len(option) :])
