"""Calling a project's PEP 517 hooks in the target, and hearing what buildkit's code there says meanwhile."""

import json
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit.base import process
from buildkit.base.errors import BuildError
from buildkit.base.events import Journal
from buildkit.model.spec import BuildSpec
from buildkit.source.project import Backend

_LAUNCH = Path(__file__).parents[1] / "backend" / "launch.py"
_CATCHING = threading.Lock()


@dataclass(frozen=True)
class HookCaller:
    """A project's backend, started behind backend/driver.py."""

    spec: BuildSpec
    backend: Backend
    env: dict[str, str]
    settings: dict[str, object]  # for the driver
    on_idle: Callable[[], None] | None = None

    def call(
        self, hook: str, tree: Path, project: Path, journal: Journal, on_line: process.OnLine, *arguments: str
    ) -> Any:
        """What the hook returns for a project in a copy of the source. A failure raises BuildError."""
        from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller, HookMissing

        plan, settings_file = self.spec.plan, tree.parent / "spec.json"
        settings_file.write_text(json.dumps(self.settings | {"tree": str(tree)}), encoding="utf-8")

        afterwards, warned = ExitStack(), list[list[warnings.WarningMessage]]()

        def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
            argv: process.Argv = [self.spec.facts.python.executable, _LAUNCH, "driver", settings_file, *cmd[1:]]
            journal.command(argv)
            result = process.run(
                argv, env={**self.env, **(extra_environ or {})}, cwd=project, on_line=on_line, on_idle=self.on_idle
            )
            if not result.ok:
                raise BuildError("build-failed", f"The build of {plan.name} failed with status {result.status}.")
            # The library now raises the backend's warnings. Catching those is global, so threads take turns.
            afterwards.enter_context(_CATCHING)
            warned.append(afterwards.enter_context(warnings.catch_warnings(record=True)))
            warnings.simplefilter("always")

        try:
            caller = BuildBackendHookCaller(str(project), self.backend.name, self.backend.path, run)
            with afterwards:
                answer = getattr(caller, hook)(*arguments, {"--build-option": list(plan.flags)} if plan.flags else None)
        except (BackendUnavailable, HookMissing, ValueError, FileNotFoundError) as error:
            journal.log(getattr(error, "traceback", "") or repr(error))
            raise BuildError("build-failed", f"The backend {self.backend.name} did not answer: {error}") from None
        for warning in warned[0]:
            on_line(f"{warning.filename}:{warning.lineno}: {warning.message}")
        return answer
