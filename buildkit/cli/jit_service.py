"""The process that serves one compile of a program under `buildkit run`."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from buildkit.base import process, secrets, signals
from buildkit.base.context import Context
from buildkit.base.errors import as_error
from buildkit.base.home import Home
from buildkit.base.text import inert
from buildkit.cli.output import Output
from buildkit.compile import channel
from buildkit.report.records.summary import headline
from buildkit.workflows.run.compile import compile_for


def main(folder: str, cache: str, data: str) -> None:
    """Serve the one request on its standard input. All that it says goes to stderr."""
    signals.interrupt_once()
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    out, connection = Output(os.environ, as_json=False), socket.socket(fileno=0)
    context = replace(Context.create(os.environ, out.hear), home=Home(Path(cache), Path(data)))
    try:
        call = channel.receive(connection).command
        with context.cleanup:
            record = compile_for(
                replace(call, env=secrets.without_secrets(call.env)), Path(folder), _program(), context
            )
    except (Exception, KeyboardInterrupt) as raised:
        error = as_error(raised)
        out.show_error(error, raised)
        said = secrets.mask(inert(f"{error.message}\n{error.fix}\n"))  # which torch puts into its exception
        channel.reply(connection, channel.Answer(error.exit_code, said))
        return
    out.close()
    if record:
        out.verdict("ok", headline(record), f"For the wiki:  buildkit report {record.id}", aside=True)
    channel.reply(connection, channel.Answer(0))


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    process.kill_descendants(os.getpid())  # other threads may be waiting for theirs


def _program() -> list[str]:
    """The program that asks, without its arguments, which may hold a password."""
    with suppress(psutil.Error):
        words = psutil.Process(os.getppid()).cmdline()[1:]
        if script := next((word for word in words[:2] if word.endswith(".py")), None):
            return ["python", script]
        return ["python", *words[:2]] if words[:1] == ["-m"] else ["COMMAND"]
    return ["COMMAND"]


if __name__ == "__main__":
    main(*sys.argv[1:])
