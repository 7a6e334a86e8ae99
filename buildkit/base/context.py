"""The Context: what every stage is given in place of global state."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from buildkit.base import nesting, secrets
from buildkit.base.errors import InputError
from buildkit.base.events import Journal, Listener
from buildkit.base.home import Home, has_user_folder, temporary_folder
from buildkit.base.process import Environment


@dataclass(frozen=True)
class Context:
    """Where things are kept, where events go, the user's variables, and whether the network may be used."""

    home: Home
    journal: Journal
    env: Environment
    offline: bool = False
    cleanup: ExitStack = field(default_factory=ExitStack)  # the entry point closes it
    index_options: tuple[tuple[str, str], ...] = ()  # the pip options of the requirements files, in their order
    answers: dict[object, Any] = field(default_factory=dict)  # of slow programs and servers, for this command alone

    @classmethod
    def create(cls, env: Mapping[str, str], listener: Listener | None = None, root: str | None = None) -> Context:
        """Make the context of an entry point, with a read-only copy of `env`. `root` overrides BUILDKIT_HOME."""
        secrets.remember(env)
        env = nesting.undone(env)
        root = root or env.get("BUILDKIT_HOME")
        if not has_user_folder():  # pip, git, setuptools and ccache each want one
            env = {**env, "HOME": str(temporary_folder())}
        return cls(Home.at(Path(root)) if root else Home.default(), Journal(listener), MappingProxyType(dict(env)))

    def lasting_scratch(self) -> Path:
        """A scratch folder that stays until the command ends."""
        return self.cleanup.enter_context(self.home.scratch())

    @property
    def stall_seconds(self) -> float:
        """How long a connection may be silent."""
        value = self.env.get("BUILDKIT_STALL_TIMEOUT") or "60"
        with suppress(ValueError):
            if 0 < float(value) < 1e6:
                return float(value)
        raise InputError("bad-setting", f"BUILDKIT_STALL_TIMEOUT is {value!r}.", "Set it to a number of seconds.")
