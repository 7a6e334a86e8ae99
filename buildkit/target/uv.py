"""An environment that belongs to a uv project, whose `uv sync` removes whatever the project does not list."""

import re

from buildkit.base import files
from buildkit.base.errors import Notice
from buildkit.model.facts import Python


def keeping_notice(python: Python, project: str) -> Notice | None:
    """How to keep an install there. A project that the lock file has would be put back to the locked one, too."""
    folder = python.prefix.parent
    lock = files.read_or_empty(folder / "uv.lock")
    if not lock and not (python.manager == "uv" and (folder / "pyproject.toml").is_file()):
        return None
    if re.search(rf'^name = "{re.escape(project)}"$', lock, re.MULTILINE):
        message = f"This is a uv project's environment. `uv sync` and `uv run` would replace {project} with uv.lock's."
        fix = f"To keep it, use `uv run --no-sync`, and:  uv sync --inexact --no-install-package {project}"
    else:
        message = "This is a uv project's environment, and a plain `uv sync` removes what buildkit installs."
        fix = "To keep it:  uv sync --inexact"
    return Notice("uv-project", message, fix)
