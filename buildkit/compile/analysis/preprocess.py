"""Running every preprocessing pass of a compile, and collecting the text and the files that each reads."""

from __future__ import annotations

import re
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from buildkit.base import process
from buildkit.compile.command import ObservedCommand

T = TypeVar("T")
_SHOWING = ("-dI", "-v", "-fno-working-directory", "-fpch-preprocess")
_SEARCHED = re.compile(r'^ignoring nonexistent directory "(.*)"$|^ (\S.*)$', re.MULTILINE)
_ASSEMBLER_READS = re.compile(r'\.inc(?:bin\b|lude(?:\s|\\t)*\\?")', re.IGNORECASE)
_SETS_MACROS = re.compile(r"\n#pragma GCC (?:target|optimize)")  # in a C compile, but not in its preprocessing alone
_INCLUDED = re.compile(r'\n#(?:include|include_next|import) [<"]([^>"\n]+)[>"]')


@dataclass(frozen=True)
class Preprocessed(Generic[T]):
    """All passes of one compile: nvcc has one for the host and one for each architecture."""

    passes: tuple[T, ...]
    files: tuple[str, ...]  # from the dependency files, in the order read
    folders: frozenset[str]  # searched for headers
    names: frozenset[str]  # searched for
    steps: str  # nvcc's own account of what it would run, which shows flags from every source


def preprocess(
    command: ObservedCommand, work: Path, read: Callable[[str], T], *, limit: int | None = None
) -> Preprocessed[T] | None:
    """`read` is given the text of each pass, or of the first `limit`. None when they do not show all that is read."""
    env = command.env | {"LC_ALL": "C"}
    files: dict[str, None] = {}
    passes, folders, names = [], set(), set()
    with tempfile.TemporaryDirectory(dir=work) as folder:
        text_file, dependency_file = Path(folder, "text"), Path(folder, "dependencies")
        shown = [*_SHOWING, "-MD", "-MF", str(dependency_file), "-o", str(text_file)]
        lines, steps = (
            _nvcc_passes(command) if command.is_nvcc else ([shlex.join([command.tool, *command.arguments, "-E"])], "")
        )
        for line in lines[:limit]:
            result = process.run(["/bin/sh", "-c", f"{line} {shlex.join(shown)}"], env=env, cwd=command.cwd)
            if not result.ok or not text_file.exists() or not dependency_file.exists():
                return None
            text = _text_of(text_file)
            if _hides_something(text, command):
                return None
            passes.append(read(text))
            names.update(_INCLUDED.findall(text))
            files |= dict.fromkeys(_prerequisites(_text_of(dependency_file)))
            folders.update(search_path(result.output))
    return Preprocessed(tuple(passes), tuple(files), frozenset(folders), frozenset(names), steps) if passes else None


def _hides_something(text: str, command: ObservedCommand) -> bool:
    """Whether the compile reads more than this text shows, or the text does not say which file each line is from."""
    is_c = (command.source or "").endswith(".c")
    if "\n# " not in text or "#pragma GCC pch_preprocess" in text:
        return True
    joined = re.sub(r'"(?<!\\")\s*"', "", text)  # as adjacent string literals are
    return bool(_ASSEMBLER_READS.search(joined) or (is_c and _SETS_MACROS.search(text)))


def macros_after(command: ObservedCommand) -> set[str]:
    """The macros that are defined at the end of a host compile's source."""
    lines: list[str] = []
    process.run([*command.argv, "-E", "-dM"], env=command.env, cwd=command.cwd, on_line=lines.append)
    return set(re.findall(r"^#define (\w+)", "\n".join(lines), re.MULTILINE))


def host_compile(command: ObservedCommand) -> ObservedCommand | None:
    """The host compiler's command that nvcc runs for a C++ file, if that is all that it runs."""
    steps = dry_run(command).steps
    return ObservedCommand(tuple(shlex.split(steps[0])), command.cwd, command.env) if len(steps) == 1 else None


def _nvcc_passes(command: ObservedCommand) -> tuple[list[str], str]:
    """The shell commands with which nvcc would preprocess, each without its output, and all its steps."""
    dry = dry_run(command)
    path = f"PATH={shlex.quote(dry.variables['PATH'])}; " if "PATH" in dry.variables else ""
    passes = [found[1] for line in dry.steps if (found := re.fullmatch(r'(.* -E .*) -o "[^"]*" *', line))]
    return [path + line for line in passes if "tmpxft_" not in line], dry.timeless


@dataclass(frozen=True)
class DryRun:
    """What nvcc would set, and run: `gcc ... -o "/tmp/tmpxft_PID_0-N_a.ii"` for each step."""

    variables: dict[str, str]
    steps: list[str]

    @property
    def timeless(self) -> str:
        """The steps without the names of their temporary files."""
        return re.sub(r'[^\s"=]*tmpxft_\w+-\d+', "", "\n".join(self.steps))


def dry_run(command: ObservedCommand) -> DryRun:
    argv = [command.tool, "--dryrun", *command.arguments, "-c", "-o", "unit.o"]
    result = process.run(argv, env=command.env, cwd=command.cwd)
    if "_stdout 2>" in result.output:  # under --threads it redirects each step, and lists them in no fixed order
        serial = {"NVCC_APPEND_FLAGS": f"{command.env.get('NVCC_APPEND_FLAGS', '')} --threads=1"}
        result = process.run([*argv, "--threads=1"], env=command.env | serial, cwd=command.cwd)
    said = re.findall(r"^#\$ (.*)", result.output, re.MULTILINE) if result.ok else []
    settings = [line for line in said if re.match(r"\w+=", line)]
    return DryRun(dict(line.partition("=")[::2] for line in settings), [line for line in said if line not in settings])


def _text_of(path: Path) -> str:
    return "\n" + path.read_bytes().decode("utf-8", "surrogateescape")


def _prerequisites(rule: str) -> list[str]:
    """The files of a Makefile rule, as a compiler writes one."""
    words = re.findall(r"(?:\\[ #]|\S)+", rule.replace("\\\n", " ").partition(": ")[2])
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]


def search_path(verbose: str) -> list[str]:
    """The folders that `-v` lists, with those that do not exist yet."""
    ignored, _, rest = verbose.partition('#include "..." search starts here:')
    absent = [found[1] for found in _SEARCHED.finditer(ignored) if found[1]]
    return absent + [found[2] for found in _SEARCHED.finditer(rest.partition("End of search list.")[0]) if found[2]]
