"""Written by `buildkit setup` for code that compiles as it runs, so that it needs no `buildkit run`.

As a program first imports torch's extension builder, this asks buildkit for the toolchain. To turn that off, delete
buildkit_run.pth. It runs on Python 3.7 and later.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # typing takes longer to import than Python takes to start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_ASKING = "BUILDKIT_RUN_ASKING"


class Watcher:
    """`command`, given `variables`, prints those of the toolchain. Scripts in the folder `package` are left alone."""

    def __init__(self, command: list[str], variables: dict[str, str], package: str) -> None:
        self._command, self._variables, self._package = command, variables, package

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch.utils.cpp_extension":
            return None
        sys.meta_path.remove(self)
        is_ours = "_buildkit_backend" in sys.modules or "".join(sys.argv[:1]).startswith(self._package)
        if is_ours or _ASKING in os.environ or not self._set_variables():
            return None
        if "BUILDKIT_RUN" in os.environ and sys.platform != "win32":
            package = sys.modules["_buildkit_backend"] = type(sys)("_buildkit_backend")
            package.__path__ = [os.path.join(os.environ["BUILDKIT_RUN"], "site", "backend")]
            __import__("_buildkit_backend.import_hook", fromlist=["watch"]).watch(os.environ["BUILDKIT_RUN"])
        return __import__("importlib.util").util.find_spec(name)  # type: ignore[no-any-return]

    def _set_variables(self) -> bool:
        import json
        import subprocess

        try:
            answer = json.loads(
                subprocess.check_output(self._command, env={**self._variables, **os.environ, _ASKING: "1"})
            )
        except (OSError, subprocess.CalledProcessError) as error:
            sys.stderr.write(f"! buildkit did not choose a toolchain, so torch looks for one itself: {error}\n")
            return False
        os.environ.update(answer["variables"])
        for name in answer["unset"]:
            os.environ.pop(name, None)
        return True
