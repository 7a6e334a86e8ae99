"""pip, run inside the target Python whether or not the target has one, with the user's own pip settings."""

import configparser
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, Refusal
from buildkit.base.events import Progress
from buildkit.base.secrets import mask, without_secrets
from buildkit.base.text import command_line, dotted, numbers
from buildkit.model.facts import Python
from buildkit.provide import own_packages
from buildkit.provide.tool_folders import tool_folder
from buildkit.provide.wheel_store import WheelStore
from buildkit.target import packages
from buildkit.target.pip_settings import pip_settings

# These would send an install somewhere else than where we ask.
_OVERRULED = {"PIP_USER": "0", "PIP_REQUIRE_VIRTUALENV": "0", "PIP_NO_INPUT": "1", "PIP_BREAK_SYSTEM_PACKAGES": "1"}
_DROPPED = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON", "PIP_QUIET", "PIP_REQUIRE_HASHES")
_OLDEST_PIP = Requirement("pip>=22.3")


@dataclass(frozen=True)
class Pip:
    """pip, as run in one target Python."""

    python: Python
    context: Context

    def run(
        self, *arguments: str | Path, doing: str, error: type[BuildkitError] = Refusal, needs: Sequence[str] = ()
    ) -> None:
        """Run a pip command. A failure raises `error`, whose message starts with "Cannot" and `doing`.

        `needs` are the requirements whose files a user with no network has to bring.
        """
        lacking = [*needs, str(_OLDEST_PIP)]
        try:
            command = self._command
            lacking.pop()
            self._run([*command, *arguments], doing, error)
        except BuildkitError as failed:
            if failed.id != "offline" or not needs:
                raise
            message = f"Cannot {doing} offline: there is no suitable copy on this machine."
            raise error("offline", message, self._how_to_bring(lacking)) from None

    def _how_to_bring(self, requirements: Sequence[str]) -> str:
        python, platform = self.python, self.python.platform_tag
        platforms = [platform]
        if python.system == "linux":
            platforms = [platform.replace("linux", each) for each in ("manylinux2014", "manylinux_2_28")]
            platforms = platforms[: 1 + (numbers(python.glibc or "") >= (2, 28))]
        flags = ["--only-binary=:all:", "--python-version", dotted(python.version)]
        flags += [f"--platform={each}" for each in platforms]
        return (
            f"Bring the wheels of {', '.join(requirements)}. On a machine with a network:\n"
            f"  {command_line(['pip', 'download', '-d', 'wheels', *flags, *requirements])}\n"
            "Then copy that folder here, set PIP_FIND_LINKS to its full path, and run this command again."
        )

    @property
    def wheel_store(self) -> WheelStore:
        return WheelStore(self.context)

    def kept_wheels(self) -> list[str]:
        """Flags that offer pip the wheels fetched before, which is all that it has offline."""
        return ["--find-links", self.wheel_store.without_damage().as_uri(), "--prefer-binary"]

    def _run(self, argv: list[str | Path], doing: str, error: type[BuildkitError]) -> None:
        def follow(line: str) -> None:
            if line.lstrip().startswith(("Collecting", "Downloading", "Processing", "Installing", "Building")):
                self.context.journal.emit(Progress(mask(line.strip())))

        with self.context.home.scratch() as scratch:
            result = self.context.journal.run(argv, env=self._without_logins(scratch), on_line=follow)
        if result.ok:
            return
        said = " ".join(re.findall(r"^(?:ERROR|error): (.*)", result.output, re.MULTILINE)[:2]) or result.last(2)
        if "No space left" in said:
            raise OSError(28, "No space left on device")
        if self.context.offline:
            raise error("offline", f"Cannot {doing} offline: {said}", "Run once without --offline, or use a bundle.")
        fix = "Check the network and your pip settings (`pip config list`). With no network, add --offline."
        raise error("package-unavailable", mask(f"Cannot {doing}: {said}"), fix)

    def _without_logins(self, scratch: Path) -> dict[str, str]:
        """pip's variables. It hands them on to each setup.py that it runs, so its settings go through a file."""
        env, config = self._environment(), configparser.RawConfigParser()
        settings = pip_settings(self.python, env)
        proxies = (env[name] for name in ("https_proxy", "HTTPS_PROXY") if "@" in env.get(name, ""))
        config["global"] = dict(zip(["proxy"], proxies, strict=False)) | settings
        with (scratch / "pip.conf").open("w", encoding="utf-8") as file:
            config.write(file)
        safe = without_secrets(env)
        safe = {name: value for name, value in safe.items() if not name.startswith("PIP_") or value == env[name]}
        return safe | {"PIP_CONFIG_FILE": str(scratch / "pip.conf")}

    def _environment(self) -> dict[str, str]:
        env = {name: value for name, value in self.context.env.items() if name not in _DROPPED}
        if "PIP_DEFAULT_TIMEOUT" not in env or "BUILDKIT_STALL_TIMEOUT" in env:
            env |= dict.fromkeys(("PIP_DEFAULT_TIMEOUT", "PIP_TIMEOUT"), str(self.context.stall_seconds))
        env |= _OVERRULED | {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_PROGRESS_BAR": "off", "COLUMNS": "2000"}
        return env | {"PYTHONIOENCODING": "utf-8"} | ({"PIP_NO_INDEX": "1"} if self.context.offline else {})

    @cached_property
    def _command(self) -> list[str | Path]:
        if own := own_packages.find(_OLDEST_PIP, self.python):
            return [self.python.executable, str(own.locate_file("pip/__pip-runner__.py"))]
        version = dotted(self.python.version)

        def fill(folder: Path) -> None:
            install: list[str | Path] = [sys.executable, "-m", "pip", "install", "--target", folder]
            wanted = ["--only-binary=:all:", "--python-version", version, str(_OLDEST_PIP)]
            self._run([*install, *wanted], f"get a pip for Python {version}", Refusal)

        folder = self.context.home.cache / "tools" / f"pip-for-{version}"
        if (
            self.context.offline
            and not folder.exists()
            and packages.satisfies(packages.installed(self.python), _OLDEST_PIP)
        ):
            return [self.python.executable, "-m", "pip"]
        return [self.python.executable, tool_folder(folder, fill, self.context) / "pip/__pip-runner__.py"]
