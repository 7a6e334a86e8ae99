"""The channel by which setuptools, CMake and a running program hand their commands to the compile service.

A client connects to a Unix socket, writes a Request as one line of JSON, and reads an Answer as another.
"""

import json
import os
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from buildkit.base import schema
from buildkit.compile.command import ObservedCommand

_GATHER = 0.3  # seconds for CMake's build tool to start the other compiles that it runs at once
_LONGEST_FOLDER = 70  # a socket's path has room for about 100 bytes


@dataclass(frozen=True)
class Request:
    """A process that a client is about to start."""

    # setuptools sends `foresee` as it rehearses, and then `start`. See backend/observe.py.
    kind: Literal["foresee", "start", "cmake", "program"]
    command: ObservedCommand
    sources: tuple[str, ...] = ()  # of setuptools' extensions
    build_lib: str = ""  # where it links them
    pythons_flags: tuple[str, ...] = ()  # that it adds to each link
    is_guess: bool = False  # whether the project may come to issue something else than is foreseen


@dataclass(frozen=True)
class Answer:
    """How the service's work ended. With no status, the client is to start the process itself."""

    status: int | None = None
    output: str = ""
    argv: tuple[str, ...] = ()  # the repaired words to start it with
    is_traced: bool = True  # whether the service knows what that process reads


def receive(connection: socket.socket) -> Request:
    with connection.makefile("rb") as stream:
        return schema.Reader("the compile channel", "request").read(Request, json.loads(stream.readline()))


def reply(connection: socket.socket, answer: Answer) -> None:
    with suppress(OSError), connection:  # the client may have been killed
        connection.sendall(json.dumps(schema.plain(answer)).encode() + b"\n")


@dataclass(frozen=True)
class Channel:
    """A socket that only this user can reach."""

    address: str
    listener: socket.socket

    def serve_waiting(self, answer: Callable[[list[Request]], list[Answer]]) -> None:
        """Answer all who are waiting now, together."""
        waiting = self._accept()
        if any(request.kind == "cmake" for request in waiting.values()):
            time.sleep(_GATHER)
            waiting |= self._accept()
        if waiting:
            for connection, each in zip(waiting, answer(list(waiting.values())), strict=True):
                reply(connection, each)

    def _accept(self) -> dict[socket.socket, Request]:
        found = {}
        with suppress(BlockingIOError):
            while True:
                connection = self.listener.accept()[0]
                connection.setblocking(True)
                with suppress(ValueError, ConnectionError):  # it was killed as it asked
                    found[connection] = receive(connection)
        return found


@contextmanager
def listening() -> Iterator[Channel]:
    """Open a channel, in the temporary folder: a home may be on a file system that holds no sockets."""
    parent = tempfile.gettempdir() if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="buildkit-", dir=parent) as folder,
        socket.socket(socket.AF_UNIX) as listener,  # type: ignore[attr-defined,unused-ignore]
    ):
        listener.bind(address := os.path.join(folder, "socket"))
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        yield Channel(address, listener)
