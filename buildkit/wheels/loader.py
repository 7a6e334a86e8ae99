"""Load modules in the target, from an empty folder, so that no source tree can stand in for the install."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from buildkit.base import process
from buildkit.base.context import Context
from buildkit.base.events import Journal, Progress
from buildkit.model.facts import Python
from buildkit.target.interpreter import IMPORT_TIMEOUT, message_in, target_environment
from buildkit.wheels import binary

_SCRIPT = Path(__file__).with_name("import_check.py")
NEEDS_GPU = r"no NVIDIA driver|No CUDA GPUs|libcuda\.so|0 active drivers|not compiled with CUDA enabled"


@dataclass(frozen=True)
class LoadResult:
    """Where a module was loaded from, or why it did not load."""

    origin: Path | None = None
    error: str | None = None

    @property
    def lacks_symbol(self) -> bool:
        """Whether the dynamic loader refused the module for a symbol that nothing defines."""
        return "undefined symbol" in (self.error or "")


@dataclass(frozen=True)
class Loader:
    """A target Python that is waiting for modules to load. It is good for one `load`."""

    child: subprocess.Popen[bytes]
    spec: Path
    journal: Journal

    def load(
        self,
        modules: dict[str, Path | None],
        first: Sequence[Path] = (),
        *,
        link_only: bool = False,
        excused: str = NEEDS_GPU,
        statements: Sequence[str] = (),
        patiently: bool = False,
    ) -> dict[str, LoadResult]:
        """Load each module, and return how each went.

        `first` leads sys.path. `link_only` resolves each file's symbols without importing its package. So does
        an error of the package's that matches `excused`. `statements` are imports to try too, all in one process.
        Each has two minutes, unless `patiently`.
        """
        listed: list[dict[str, object]] = [
            {
                "name": name,
                "file": path and str(path),
                "library": bool(path and (link_only or not binary.is_python_module(path))),
                "excused": excused,
            }
            for name, path in modules.items()
        ]
        listed += (
            [{"library": True, "statements": list(statements), "seconds": 0 if patiently else 120}]
            if statements
            else []
        )
        self.spec.write_text(json.dumps({"paths": list(map(str, first)), "modules": listed}), "utf-8")
        results: dict[str, LoadResult] = {}

        def follow(line: str) -> None:
            if said := message_in(line):
                origin = Path(said["origin"]) if "origin" in said else None
                results[said["name"]] = LoadResult(
                    origin, self.journal.hide(said["error"]) if "error" in said else None
                )
                self.journal.emit(Progress(said["name"], len(results), len(modules) + len(statements)))
            elif line.strip():
                self.journal.log(line)

        assert self.child.stdin
        with suppress(OSError), self.child.stdin:  # it has crashed already, which the results will say
            os.write(self.child.stdin.fileno(), b"go\n")
        process.watch(self.child, follow, timeout=None if patiently else IMPORT_TIMEOUT)
        crashed = [*modules, *[each for each in statements if each not in results][:1]]
        unknown = dict.fromkeys(statements, LoadResult())  # after a crash
        return unknown | dict.fromkeys(crashed, LoadResult(error="Python crashed or hung while loading it.")) | results


@contextmanager
def loader(python: Python, scratch: Path, context: Context) -> Iterator[Loader]:
    """Start a Loader. The target imports torch from now on, while the caller unpacks what is to be loaded."""
    (scratch / "empty").mkdir(exist_ok=True)
    argv = [python.executable, _SCRIPT, scratch / "imports.json"]
    context.journal.command(argv)
    child = process.start(argv, env=target_environment(context.env), cwd=scratch / "empty", interactive=True)
    try:
        yield Loader(child, scratch / "imports.json", context.journal)
    finally:
        if child.stdin and not child.stdin.closed:
            process.stop(child)
            child.communicate()


def load_all(
    modules: dict[str, Path | None], python: Python, scratch: Path, context: Context, *, link_only: bool = False
) -> dict[str, LoadResult]:
    """Load modules that are in the target already."""
    with loader(python, scratch, context) as waiting:
        return waiting.load(modules, link_only=link_only)
