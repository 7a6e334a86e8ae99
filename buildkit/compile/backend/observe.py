"""Hand the compile service each process that build_ext is about to start, with its folder and variables.

It either does the work itself, or has the process run as it stands. To put all extensions in one graph, a
forked copy of this process first rehearses build_ext and starts no compiler. The rehearsal ends as soon as any code
would run that is not a known tool's, so nothing of the project's ever runs twice. Where the project overrides how an
extension is built, the rehearsal goes without that override, and its commands are a guess.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import sysconfig
import threading
from contextlib import contextmanager
from types import FrameType
from typing import Any, Callable, Iterator

from . import channel
from .frames import TOOLS, Owner, owner

_COMPILED = re.compile(r"\.(cu|cpp|cc|cxx|c)$")
shown = threading.local()  # `now` is set while a process that buildkit has accounted for is started


def build_observed(command: Any, build: Callable[[], None], settings: dict[str, Any]) -> None:
    """Run `build`, which builds the extensions of this build_ext command."""
    if settings["rehearse"] and sys.platform != "win32":
        command.parallel = None
        sys.stdout.flush()
        sys.stderr.flush()
        child = os.fork()
        if not child:
            _rehearse(command, build, settings["tree"], settings["channel"])
        os.waitpid(child, 0)
    with _showing(command, "start", settings["channel"]):
        build()


def _rehearse(command: Any, build: Callable[[], None], tree: str, address: str) -> None:
    def end_at_unknown_code(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and owner(frame, tree) in (Owner.PROJECT, Owner.OTHER):
            os._exit(0)

    try:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        is_guess = _drop_overrides(command, tree) or any(each.optional for each in command.extensions)
        with _showing(command, "foresee", address, is_guess):
            sys.setprofile(end_at_unknown_code)
            build()
    finally:
        os._exit(0)


def _drop_overrides(command: Any, tree: str) -> bool:
    """Make the command one of torch's or setuptools' own class, if it has the project's way to build an extension.

    It then writes beside the source, and leaves out each extension for which a tool would generate a file.
    """
    classes = type(command).__mro__
    own = [each for each in classes if each.__module__.partition(".")[0] not in (*TOOLS, "builtins", "abc")]
    if not any(name == "build_extension" or name.startswith("get_") for each in own for name in vars(each)):
        return False
    command.__class__ = next(each for each in classes if not set(own).intersection(each.__mro__))
    command.build_temp, command.build_lib = (
        os.path.join(os.path.dirname(tree), "guess", each) for each in ("temp", "lib")
    )
    command.extensions = [each for each in command.extensions if all(map(_COMPILED.search, map(str, each.sources)))]
    return True


@contextmanager
def _showing(command: Any, kind: str, address: str, is_guess: bool = False) -> Iterator[None]:
    original = subprocess.Popen.__init__

    def start(popen: Any, args: Any, *rest: Any, **options: Any) -> None:
        answer: dict[str, Any] = {"status": None}
        described = channel.described(args, rest, options)
        if described:
            answer = channel.ask(
                address,
                kind=kind,
                is_guess=is_guess,
                command=described,
                sources=[os.path.abspath(source) for each in command.extensions for source in each.sources],
                build_lib=os.path.abspath(command.build_lib),
                pythons_flags=(sysconfig.get_config_var("LDSHARED") or "").split(),
            )
        shown.now = answer.get("is_traced", False)
        try:
            original(popen, args if answer["status"] is None else channel.stand_in(answer), *rest, **options)
        finally:
            shown.now = False

    subprocess.Popen.__init__ = start  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        subprocess.Popen.__init__ = original  # type: ignore[method-assign]
