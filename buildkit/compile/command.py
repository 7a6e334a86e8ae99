"""Commands as a build issued them: the words, the folder and the variables of each process."""

from __future__ import annotations

import json
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.base import process

CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".c++", ".C")
SOURCE_SUFFIXES = (*CXX_SUFFIXES, ".cu", ".cuh", ".c")
_LINKED = re.compile(r"\.(o|a|dylib|so(\.\d+)*)$")
_WRAPPERS = ("ccache", "sccache")
# Words that a shell takes as they stand. Anything else, such as $VARIABLE or &&, is left to the shell.
_PLAIN_WORDS = re.compile(
    r"""(?:[\w @%+=:,./\[\]-]|[^\w\x00-\x7f]|(?<=[\w/.])~|'[^']*'|"(?:[^"$`\\]|\\["\\])*"|\\.)*"""
)
_DEPENDENCY_FLAGS = ("-MD", "-MMD", "-MP", "--generate-dependencies-with-compile")
_DEPENDENCY_OPTIONS = ("-MF", "-MT", "-MQ", "--dependency-output")


@dataclass(frozen=True)
class ObservedCommand:
    """One process. This is all that the analysis and the graph know of a project's build."""

    argv: tuple[str, ...]
    cwd: Path
    env: dict[str, str] = field(hash=False)

    @property
    def output(self) -> Path | None:
        return self.cwd / self.argv[self.argv.index("-o") + 1] if self.argv[:-1].count("-o") == 1 else None

    @property
    def source(self) -> str | None:
        """The one C, C++ or CUDA file that it compiles to an object, if that is what it does."""
        named = [word for word in self.arguments if word.endswith(SOURCE_SUFFIXES) and (self.cwd / word).is_file()]
        return named[0] if len(named) == 1 and "-c" in self.argv and self.output else None

    @property
    def is_link(self) -> bool:
        """Whether it only joins objects and libraries. One that also compiles, or has a response file, does more."""
        words = self.arguments
        inputs = [word for word in words if not word.startswith("-") and not os.path.isdir(self.cwd / word)]
        unknown = [word for word in inputs if not _LINKED.search(word) and os.path.exists(self.cwd / word)]
        has_objects = any(word.endswith(".o") for word in inputs)
        return has_objects and not unknown and not any(word == "-" or re.search("(^|,)@", word) for word in words)

    @property
    def tool(self) -> str:
        """The program, behind any ccache."""
        return next((word for word in self.argv if Path(word).name not in _WRAPPERS), "")

    @property
    def launcher(self) -> tuple[str, ...]:
        """The ccache in front of the program."""
        return self.argv[: self.argv.index(self.tool)]

    @property
    def is_nvcc(self) -> bool:
        return Path(self.tool).name == "nvcc"

    @property
    def arguments(self) -> list[str]:
        """What follows the tool, without the words that only say which files to write."""
        kept, words = [], iter(self.argv[self.argv.index(self.tool) + 1 :])
        for word in words:
            if word in ("-o", *_DEPENDENCY_OPTIONS):
                next(words, None)
            elif word not in ("-c", "", *_DEPENDENCY_FLAGS):
                kept.append(word)
        return kept

    def named_files(self) -> list[Path]:
        """The files that any part of an argument names, as in -Wl,--version-script=FILE and @FILE."""
        parts = {part for word in self.arguments for part in (word, *re.split("[,=@]", word))}
        return sorted(self.cwd / part for part in parts if os.path.isfile(self.cwd / part))

    def with_output(self, output: Path) -> tuple[str, ...]:
        at = self.argv.index("-o") + 1
        return (*self.argv[:at], str(output), *self.argv[at + 1 :])


def ninja_commands(ninja: ObservedCommand) -> list[ObservedCommand] | None:
    """What ninja would run, as ninja itself reads its file. None when that takes more than starting programs."""
    lines: list[str] = []
    listing = process.run([ninja.argv[0], "-t", "compdb"], env=ninja.env, cwd=ninja.cwd, on_line=lines.append)
    commands = [edge["command"] for edge in json.loads("\n".join(lines))] if listing.ok else []
    if not commands or not all(_PLAIN_WORDS.fullmatch(each) and "=" not in each.partition(" ")[0] for each in commands):
        return None
    return [ObservedCommand(tuple(shlex.split(each)), ninja.cwd, ninja.env) for each in commands if each]
