"""A unit: an observed compile, freed from the folders that it happened to run in."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.compile.command import CXX_SUFFIXES, ObservedCommand

_PATH_OPTIONS = ("-I", "-isystem", "-iquote", "-include")
_LINE_INFO = ("-lineinfo", "--generate-line-info")
MODULE_FLAG = "-DTORCH_EXTENSION_NAME="
# Links beside the scratch copy, which is the working folder of every accelerated command.
TORCH_INCLUDE = "../torch"
PYTHON_INCLUDE = "../python"
HERE = "/proc/self/cwd"  # that folder by an absolute path which is the same in every home


@dataclass(frozen=True)
class Unit:
    """Its paths are relative, so that objects have the same bytes in every home."""

    index: int
    observed: ObservedCommand
    tool: str
    source: str
    flags: tuple[str, ...]

    @property
    def is_cuda(self) -> bool:
        return self.observed.is_nvcc

    @property
    def is_cxx(self) -> bool:
        return not self.is_cuda and self.source.endswith(CXX_SUFFIXES)

    @property
    def has_line_info(self) -> bool:
        return any(flag in _LINE_INFO for flag in self.flags)

    @property
    def module(self) -> str:
        """The name that torch gives the extension's compiles."""
        return next((flag.removeprefix(MODULE_FLAG) for flag in self.flags if flag.startswith(MODULE_FLAG)), "")

    @property
    def shared_flags(self) -> tuple[str, ...]:
        """The flags without the module's name."""
        return tuple(flag for flag in self.flags if not flag.startswith(MODULE_FLAG))

    @property
    def name(self) -> str:
        """The source, for people."""
        return self.source.removeprefix(f"{HERE}/").removeprefix("../generated/")

    def command(self, tree: Path, before: Sequence[str] = ()) -> ObservedCommand:
        """The compile in the scratch copy, with these flags ahead of its own."""
        return ObservedCommand((self.tool, *before, *self.flags, self.source), tree, self.observed.env)


class Relocator:
    """Rewrites commands to run in the scratch copy, and to reach torch's and Python's headers by links beside it."""

    def __init__(self, tree: Path, torch_include: Path, python_include: Path) -> None:
        self._tree = tree
        self._links = {torch_include: TORCH_INCLUDE, python_include: PYTHON_INCLUDE}
        for folder, link in self._links.items():
            if not (tree / link).is_symlink():
                (tree / link).symlink_to(folder)

    def unit(self, index: int, observed: ObservedCommand, arguments: Sequence[str], *, absolute: bool = False) -> Unit:
        """`absolute` keeps the project's absolute paths absolute, for code that takes __FILE__ apart."""

        def moved(given: str) -> str:
            path = self._path(given, cwd)
            is_projects = os.path.isabs(given) and Path(given).is_relative_to(self._tree)
            return os.path.normpath(os.path.join(HERE, path)) if absolute and is_projects else path

        words, source, cwd = iter(arguments), observed.source or "", observed.cwd
        flags: list[str] = []
        for word in words:
            if word in _PATH_OPTIONS:
                given = next(words, "")
                searched = word == "-include" and not (cwd / given).exists()
                path = given if searched else moved(given)
                flags += [f"-I{path}"] if word == "-I" else [word, path]
            elif word.startswith("-I"):
                flags.append("-I" + moved(word[2:]))
            elif word != source:
                flags.append(word)
        tool = observed.tool if os.sep not in observed.tool else self._path(observed.tool, cwd)
        return Unit(index, observed, tool, moved(source), tuple(flags))

    def relative(self, text: str) -> str:
        """Preprocessed text with its files named alike however they were reached, in markers and in __FILE__."""
        scratch, links = self._tree.parent, {str(folder): link for folder, link in self._links.items()}
        for alias in (scratch / "links").glob("*"):
            links[str(alias)] = self._path(str(alias), scratch)
        for folder, link in (*links.items(), (self._tree, "."), (HERE, "."), (scratch, "..")):
            text = text.replace(f'"{folder}/', f'"{link}/')
        return text.replace('"./', '"')

    def timeless(self, text: str) -> str:
        """The text without the names of the folders that differ between homes, and with nothing else confused."""
        for at, folder in enumerate((self._tree.parent, *self._links)):
            text = text.replace(f'"{folder}/', f'"\0{at}/')
        return text

    def _path(self, given: str, cwd: Path) -> str:
        path = cwd / given
        if cwd == self._tree and not os.path.isabs(given):
            return given
        path = path.resolve() if ".." in path.parts else path  # after a link, `..` is not the folder before it
        real = path.resolve()
        for folder, link in self._links.items():
            if real.is_relative_to(folder.resolve()):
                return os.path.normpath(link / real.relative_to(folder.resolve()))
        return os.path.relpath(path, self._tree) if path.is_relative_to(self._tree.parent) else str(path)
