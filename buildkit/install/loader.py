"""Load modules in the target, from an empty folder, so that no source tree can stand in for the install."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from buildkit import process
from buildkit.install import binary
from buildkit.journal import Journal, Progress
from buildkit.probe.facts import Python
from buildkit.probe.target import IMPORT_TIMEOUT, message_in, target_environment

_SCRIPT = Path(__file__).with_name("import_check.py")


@dataclass(frozen=True)
class Loaded:
    origin: Path | None = None
    error: str | None = None


@dataclass(frozen=True)
class Loader:
    """Good for one `load`."""

    child: subprocess.Popen[bytes]
    spec: Path
    journal: Journal

    def load(
        self, modules: dict[str, Path | None], first: Sequence[Path] = (), *, link_only: bool = False
    ) -> dict[str, Loaded]:
        """`first` leads sys.path. `link_only` resolves each file's symbols without importing its package."""
        listed = [
            {"name": name, "library": str(path) if path and (link_only or not binary.is_python_module(path)) else None}
            for name, path in modules.items()
        ]
        self.spec.write_text(json.dumps({"paths": list(map(str, first)), "modules": listed}), "utf-8")
        results: dict[str, Loaded] = {}

        def follow(line: str) -> None:
            if said := message_in(line):
                results[said["name"]] = Loaded(Path(said["origin"]) if "origin" in said else None, said.get("error"))
                self.journal.emit(Progress(said["name"], len(results), len(modules)))
            elif line.strip():
                self.journal.log(line)

        assert self.child.stdin
        with suppress(OSError), self.child.stdin:  # it has crashed already, which the results will say
            os.write(self.child.stdin.fileno(), b"go\n")
        process.watch(self.child, follow, timeout=IMPORT_TIMEOUT)
        return dict.fromkeys(modules, Loaded(error="Python crashed or hung while loading it.")) | results


@contextmanager
def loader(python: Python, scratch: Path, journal: Journal) -> Iterator[Loader]:
    """The target imports torch from now on, while the caller unpacks what is to be loaded."""
    (scratch / "empty").mkdir(exist_ok=True)
    argv = [python.executable, _SCRIPT, scratch / "imports.json"]
    journal.command(argv)
    child = process.start(argv, env=target_environment(), cwd=scratch / "empty", interactive=True)
    try:
        yield Loader(child, scratch / "imports.json", journal)
    finally:
        if child.stdin and not child.stdin.closed:
            process.stop(child)
            child.communicate()


def load_all(
    modules: dict[str, Path | None], python: Python, scratch: Path, journal: Journal, *, link_only: bool = False
) -> dict[str, Loaded]:
    with loader(python, scratch, journal) as waiting:
        return waiting.load(modules, link_only=link_only)
