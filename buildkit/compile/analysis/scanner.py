"""The Scanner: preprocesses one build's commands, and reads torch's headers."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path

from buildkit.base import files, process
from buildkit.compile.analysis.preprocess import Preprocessed, preprocess, search_path
from buildkit.compile.analysis.scan import Scan, parse
from buildkit.compile.analysis.statements import WORD
from buildkit.compile.analysis.units import PYTHON_INCLUDE, TORCH_INCLUDE, Relocator
from buildkit.compile.command import ObservedCommand

OVERLAYS = "../slim"
Scans = Preprocessed[Scan]
_FILE_NAME = re.compile(r"__(BASE_)?FILE__|__builtin_FILE|source_location")
_OFFSET = re.compile(r"__FILE__[\s)]*\+|&[\s(]*__FILE__[\s)]*\[")
_LENGTH = re.compile(r"(?:-D ?|--define-macro[= ])\w+=\(?[1-9]\d{1,2}(?![\d.])")  # a number that may be a path's
_COMMENT = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:[^"\\\n]|\\.)*")', re.DOTALL)


class Scanner:
    """`toolkit` lists the folders of CUDA's own headers."""

    def __init__(self, tree: Path, relocator: Relocator, compiler: Path, toolkit: Iterable[Path] = ()) -> None:
        self.tree, self.relocator = tree, relocator
        built_in = process.run([compiler, "-x", "c++", "-E", "-v", os.devnull], env={"PATH": os.defpath, "LC_ALL": "C"})
        folders = [
            TORCH_INCLUDE,
            PYTHON_INCLUDE,
            OVERLAYS,
            "../cuda",
            *search_path(built_in.output),
            *map(str, toolkit),
        ]
        stack = tuple(os.path.normpath(folder) + os.sep for folder in folders)
        self._is_stack = cache(lambda path: os.path.normpath(path).startswith(stack))
        self._is_stacks_file = cache(lambda name: self._is_stack(relocator.relative(f'"{name}')[1:]))
        self.code = cache(self._code)

    def scan(self, command: ObservedCommand, limit: int | None = None) -> Scans | None:
        """Every pass of the command, or the first `limit`. None when it does not preprocess."""

        def read(text: str) -> Scan:
            digest = sha256(self.relocator.timeless(text).encode("utf-8", "surrogateescape")).hexdigest()
            return parse(self.relocator.relative(text), self._is_stack, digest)

        return preprocess(command, self.tree.parent / "tmp", read, limit=limit)

    def own_files(self, command: ObservedCommand, read: Scans) -> list[Path]:
        """The files that it read which are not the stack's."""
        return [command.cwd / name for name in read.files if not self._is_stacks_file(name)]

    def uses_file_names(self, command: ObservedCommand, read: Scans) -> bool:
        """Whether the project's own text asks for a file's name, as opposed to the macros of torch and assert."""
        texts = map(files.read_or_empty, self.own_files(command, read))
        return any(_FILE_NAME.search(text) for text in (*command.argv, *texts))

    def needs_real_path(self, command: ObservedCommand, read: Scans) -> bool:
        """Whether a file's name may be cut by the length of the source folder's path, or matched against that path."""
        flags = [word for word in command.arguments if word.startswith(("-D", "-f", "-X", "--compiler-options"))]
        texts = (*flags, *map(files.read_or_empty, self.own_files(command, read)))
        is_measured = bool(_LENGTH.search(" ".join(command.arguments)))
        return is_measured or any(_OFFSET.search(text) or str(self.tree) in text for text in texts)

    def _code(self, path: str) -> str:
        """One of the stack's headers without its comments, each line in its place."""
        text = files.read_or_empty(self.tree / path)
        return _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n") or " ", text)

    def mentions(self, paths: Iterable[str], name: str) -> bool:
        """Whether any of these headers of the stack's has the word."""
        return any(name in _words(self.code(path)) for path in paths)


@lru_cache(maxsize=1 << 13)
def _words(text: str) -> frozenset[str]:
    return frozenset(WORD.findall(text))
