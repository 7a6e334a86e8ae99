"""ccache and sccache, where the user has them."""

import re
from pathlib import Path

from buildkit.base import process
from buildkit.base.process import Environment
from buildkit.base.text import numbers
from buildkit.target.compiler_variables import read_variable

_OLDEST = {"ccache": (4, 2), "sccache": (0, 9)}


def find(env: Environment) -> tuple[str, ...]:
    """The words to put before a compiler, which are none where neither is on the PATH."""
    for name, oldest in _OLDEST.items():
        if path := process.which(name, env):
            version = re.search(r"\d+\.\d+", process.run([path, "--version"], env=env, timeout=30).output)
            if version and numbers(version[0]) >= oldest:
                return (path,)
    return ()


def start_server(wrapper: tuple[str, ...], user: Environment) -> None:
    """Start sccache's server with the user's own variables, if the build will call sccache and it is not running.

    The server outlives the build. Started by a compile, it would keep the build's TMPDIR, which is then deleted, and
    which can be too long for the name of its socket.
    """
    for program in {*wrapper, *read_variable("CC", user).launcher, *read_variable("CXX", user).launcher}:
        if Path(program).stem == "sccache":
            process.run([program, "--start-server"], env=user, timeout=30)
