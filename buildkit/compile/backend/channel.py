"""The client's end of the channel to the compile service. compile/channel.py has the other, and describes both."""

from __future__ import annotations

import json
import os
import socket
import subprocess
from typing import Any


def described(args: Any, rest: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any] | None:
    """The process that these arguments of Popen would start. It is None for one that a shell would start."""
    if not isinstance(args, (list, tuple)) or rest or options.get("shell") or options.get("executable"):
        return None
    env = os.environ if options.get("env") is None else options["env"]
    return {
        "argv": [os.fsdecode(word) for word in args],
        "cwd": os.path.abspath(os.fsdecode(options.get("cwd") or ".")),
        "env": {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()},
    }


def stand_in(answer: dict[str, Any]) -> list[str]:
    """A command that only ends as the service's work did."""
    return ["/bin/sh", "-c", 'printf %s "$1"; exit "$2"', "sh", answer["output"][:30_000], str(answer["status"])]


def ask(address: str, **request: object) -> dict[str, Any]:
    """Ask the service that listens at this address, and wait for its answer."""
    with socket.socket(socket.AF_UNIX) as connection:  # type: ignore[attr-defined,unused-ignore]
        connection.connect(address)
        return _exchange(connection, request)


def ask_new_service(argv: list[str], **request: Any) -> dict[str, Any]:
    """Start a service for this one request. A running program has none, since most never compile."""
    ours, theirs = socket.socketpair()
    with theirs:
        service = subprocess.Popen(
            argv, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env=request["command"]["env"]
        )
    try:
        with ours:
            return _exchange(ours, request)
    except BaseException:
        service.terminate()
        raise
    finally:
        service.wait()


def _exchange(connection: socket.socket, request: dict[str, Any]) -> dict[str, Any]:
    connection.sendall(json.dumps(request).encode() + b"\n")
    with connection.makefile("rb") as stream:
        return dict(json.loads(stream.readline() or '{"status": 1, "output": "buildkit has gone away"}'))
