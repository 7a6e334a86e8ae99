"""The process that a program under `buildkit run` starts in place of ninja or a compiler."""

import os
import signal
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
from buildkit.cli.output import Output
from buildkit.compile.observed import ObservedCommand
from buildkit.report.records.summary import headline
from buildkit.workflows.run_time_compile import compile_for


def main(folder: str, cache: str, data: str, *argv: str) -> int:
    """All that it says goes to stderr. A failure goes to stdout too, which torch puts into its exception."""
    signals.interrupt_once()
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    out = Output(os.environ, as_json=False)
    context = replace(Context.create(os.environ, out.hear), home=Home(Path(cache), Path(data)))
    try:
        record = compile_for(
            ObservedCommand(argv, Path.cwd(), secrets.without_secrets(os.environ)), Path(folder), _program(), context
        )
    except (Exception, KeyboardInterrupt) as raised:
        error = as_error(raised)
        out.show_error(error, raised)
        out.text(f"{error.message}\n{error.fix}")
        return error.exit_code
    out.close()
    if record:
        out.verdict("ok", headline(record), f"For the wiki:  buildkit report {record.id}", aside=True)
    return 0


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
    sys.exit(main(*sys.argv[1:]))
