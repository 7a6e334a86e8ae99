"""CC and CXX, which may hold a launcher and arguments as well as a program: `ccache g++ -m64`."""

import itertools
import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from buildkit.base.process import Environment

_CACHES = ("ccache", "sccache")


@dataclass(frozen=True)
class CompilerVariable:
    """The words of one such variable."""

    launcher: tuple[str, ...] = ()
    program: str = ""
    arguments: tuple[str, ...] = ()

    def around(self, program: Path) -> str:
        """The variable's value with another program in it."""
        return shlex.join([*self.launcher, str(program), *self.arguments])


def read_variable(name: str, env: Environment) -> CompilerVariable:
    """The program is the last word before the first option."""
    value = env.get(name, "").strip()
    try:
        words = [value] if os.path.isfile(value) else shlex.split(value)
    except ValueError:
        words = [value]
    command = [
        os.path.expanduser(word) for word in itertools.takewhile(lambda word: word[:1] not in "-@", words)
    ] or words
    command = [os.path.abspath(word) if os.path.isfile(word) and os.sep in word else word for word in command]
    return CompilerVariable(tuple(command[:-1]), "".join(command[-1:]), tuple(words[len(command) :]))


def holding_flags(env: Environment) -> list[str]:
    """Those of CC and CXX that hold more than a compiler's name."""
    return [name for name in ("CC", "CXX") if read_variable(name, env).arguments]


def search_folders(env: Environment) -> list[str]:
    """The PATH without ccache's folder of links, which stands in front of the real compilers."""
    return [folder for folder in os.get_exec_path(env) if Path(folder).name not in _CACHES]


def locate(program: str, env: Environment) -> Path | None:
    """The real compiler of this name, if there is one."""
    found = program and shutil.which(program, path=os.pathsep.join(search_folders(env)))
    return Path(found).absolute() if found else None
