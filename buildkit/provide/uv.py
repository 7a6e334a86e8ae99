"""uv, run for one target Python with the user's pip settings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from buildkit.base import files, process
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, Refusal
from buildkit.base.events import Journal, Progress
from buildkit.base.process import Environment
from buildkit.base.secrets import mask, without_secrets
from buildkit.base.text import command_line, dotted, numbers
from buildkit.model.facts import Python
from buildkit.source.sdist import Link, listed
from buildkit.target.pip_settings import IndexSettings, index_settings

NETWORK_FAILURE = re.compile(r"Failed to (?:fetch|download):? `?(\w+://[^\s`]+)?")


@dataclass
class Uv:
    """Its settings go through a private file, as it hands its variables on to each setup.py that it runs."""

    python: Python
    context: Context

    @cached_property
    def settings(self) -> IndexSettings:
        return index_settings(self.python, self.context)

    def run(self, *arguments: str | Path, env: Environment | None = None, **config: Any) -> process.Result:
        """Run a command of uv's. `config` adds to the keys of uv.toml, and replaces any but `find_links`."""
        import tomli_w
        from uv import find_uv_bin

        def follow(line: str) -> None:
            if line.lstrip().startswith(("Downloading", "Building")):
                self.context.journal.emit(Progress(mask(line.strip())))

        config = (
            self._config(is_dated=bool(config.get("exclude_newer")))
            | config
            | {"find_links": [*self.places().find_links, *config.get("find_links", ())]}
        )
        with self.context.home.scratch() as scratch:
            keys = {key.replace("_", "-"): value for key, value in config.items() if value}
            files.write(scratch / "uv.toml", tomli_w.dumps(keys))
            argv: process.Argv = [find_uv_bin(), *arguments, "--config-file", scratch / "uv.toml", "--color=never"]
            result = self.context.journal.run(argv, env={**self._variables(), **(env or {})}, on_line=follow)
        if "No space left" in result.output:
            raise OSError(28, "No space left on device")
        return result

    def install(self, requirements: Sequence[str | Path], *flags: str | Path, doing: str) -> None:
        """Install wheels into the target, or with --target into a folder."""
        argv: process.Argv = ["pip", "install", "--python", self.python.executable, "--link-mode=copy", "--no-build"]
        if not (result := self.run(*argv, *flags, *requirements)).ok:
            raise self.unavailable(doing, result, Refusal)

    def links(self, names: Sequence[str]) -> dict[str, list[Link]]:
        """The files that the indexes list for each package, with what uv does not tell of them."""
        from concurrent.futures import ThreadPoolExecutor

        settings, quiet = self.places(), replace(self.context, journal=Journal())
        with ThreadPoolExecutor(8) as pool:
            found = pool.map(lambda name: listed(name, settings, quiet)[0], names)
            return dict(zip(names, found, strict=True))

    def unavailable(
        self, doing: str, result: process.Result, kind: type[BuildkitError], needs: Sequence[str] = ()
    ) -> BuildkitError:
        """The error for a package that could not be had. A user with no network has to bring the files of `needs`."""
        if self.context.offline:
            fix = self._how_to_bring(needs) if needs else "Run once without --offline, or use a bundle."
            return kind("offline", f"Cannot {doing} offline: {reason(result)}", fix)
        fix = "Check the names, the network and your pip settings (`pip config list`). With no network, add --offline."
        return kind("package-unavailable", f"Cannot {doing}: {reason(result)}", fix)

    def _how_to_bring(self, requirements: Sequence[str]) -> str:
        python, platform = self.python, self.python.platform_tag
        platforms = [platform.replace("linux", "manylinux2014")]
        if numbers(python.glibc or "") >= (2, 28):
            platforms.append(platform.replace("linux", "manylinux_2_28"))
        flags = ["--only-binary=:all:", "--python-version", dotted(python.version)]
        flags += [f"--platform={each}" for each in platforms]
        return mask(
            f"Bring the wheels of {', '.join(requirements)}. On a machine with a network:\n"
            f"  {command_line(['pip', 'download', '-d', 'wheels', *flags, *requirements])}\n"
            "Then copy that folder here, set PIP_FIND_LINKS to its full path, and run this command again."
        )

    def places(self) -> IndexSettings:
        """The settings with only those places that can be looked at. Offline, the kept wheels are among them."""
        settings = self.settings
        given = [each for each in settings.find_links if "://" in each or Path(each).exists()]
        if not self.context.offline:
            return replace(settings, find_links=tuple(given))
        given += [str(each) for each in [self.context.home.cache / "dependencies"] if each.is_dir()]
        indexes, links = (
            tuple(each for each in some if not each.startswith("http")) for some in (settings.indexes, given)
        )
        return replace(settings, indexes=indexes, find_links=links)

    def _config(self, *, is_dated: bool) -> dict[str, Any]:
        """A run for a past day cannot miss a new upload, so it may use the index's pages of the last minutes."""
        settings, cache = self.settings, self.context.home.tool_cache("uv")
        kept = {"cache-control": {"api": "max-age=600", "files": "max-age=600"}} if is_dated else {}
        indexes = self.places().indexes
        return {
            "cache_dir": str(cache / ("dated" if is_dated else "current")),
            "index": [{"url": url, "default": at == 0, **kept} for at, url in enumerate(indexes)],
            "no_index": not indexes,
            "index_strategy": "unsafe-best-match",  # as pip chooses
            "offline": self.context.offline,
            "allow_insecure_host": list(settings.access.trusted_hosts),
            "prerelease": "allow" if {"pre", "all-releases"} & settings.switches else None,
            "python_downloads": "never",
            "http_proxy": settings.access.proxy or self._proxy("http_proxy"),
            "https_proxy": settings.access.proxy or self._proxy("https_proxy"),
            "no_proxy": [] if settings.access.proxy else re.findall(r"[^\s,]+", self._proxy("no_proxy") or ""),
        }

    def _proxy(self, name: str) -> str | None:
        return self.context.env.get(name) or self.context.env.get(name.upper())

    def _variables(self) -> dict[str, str]:
        env = {name: value for name, value in without_secrets(self.context.env).items() if not name.startswith("UV_")}
        access = self.settings.access
        if access.certificates:
            env["SSL_CERT_DIR" if Path(access.certificates).is_dir() else "SSL_CERT_FILE"] = access.certificates
        if access.client_certificate:
            env["SSL_CLIENT_CERT"] = access.client_certificate
        return env | {
            "UV_HTTP_TIMEOUT": f"{max(self.context.stall_seconds, 1):.0f}",
            "UV_NO_WRAP": "1",
            "UV_HTTP_RETRIES": "2",
        }


def reason(result: process.Result) -> str:
    """What uv gives as the cause of a failure, without its hints."""
    said = result.output.rpartition("error: ")[2].partition("\nhint: ")[0]
    said = re.sub(r"^No solution found.*\n|(?m:^\s*cause: )", "", said)
    return mask("\n".join([line.strip() for line in said.splitlines() if line.strip()][:12]))
