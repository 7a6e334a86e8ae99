"""One run of uv's resolver. It runs nobody's build code, and sees what is installed as releases of its own."""

import re
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.version import VERSION_PATTERN

from buildkit.base import files, process, schema
from buildkit.base.errors import Notice, Refusal
from buildkit.model.requirements import Need, Release, Request
from buildkit.provide.dependencies.target_packages import TargetPackages
from buildkit.provide.uv import NETWORK_FAILURE, Uv, reason
from buildkit.source import sdist
from buildkit.source.recipes import catalogue
from buildkit.target.packages import name_in

ABSENT = "0+absent"  # the version of a stub that only shows whether anything asks for it
_VERSION = re.compile(VERSION_PATTERN, re.VERBOSE | re.IGNORECASE)
# uv builds an sdist to learn what it requires. It probes an interpreter with -I, and starts a build without.
_GUARD = "import os, sys; sys.flags.isolated or os._exit(1)\n"


class NoSolution(Exception):
    """uv's answer, where it is none."""

    def __init__(self, result: process.Result) -> None:
        self.result, self.reason = result, reason(result)

    def named(self, needs: Iterable[Need]) -> list[Need]:
        """Those whose packages the reason speaks of."""
        words = set(re.findall(r"[\w-]+", self.reason))
        return [each for each in needs if name_in(each.line) in words]


@dataclass
class UvCompile:
    """What stays the same, or only grows, from one run to the next."""

    uv: Uv
    folder: Path  # an environment in which no build can start, and a wheel with no content for each stub
    stubs: dict[str, str]  # the version of each package that needs no download
    requires: dict[tuple[str, str], list[str]]  # of each stub and sdist
    request: Request
    with_dependencies: bool
    only_binary: set[str]
    no_binary: set[str]

    @classmethod
    def beside(cls, target: TargetPackages, request: Request, uv: Uv, with_dependencies: bool) -> "UvCompile":
        """With a stub for each package that is installed or being built, and for each that must not be fetched."""
        # The package index has a stranger's project under the name of a recipe that has no sdist.
        recipes = catalogue.known(uv.context.env).items()
        own = [name for name, path in recipes if not re.search(r"(?m)^\s*sdist\s*=", files.read_or_empty(path))]
        stubs = dict.fromkeys(own if request.brings_torch else ["torch", *own], ABSENT) | {
            name: each.version for name, each in target.present.items()
        }
        stubs = {name: version for name, version in (stubs | request.built).items() if _VERSION.fullmatch(version)}
        requires: dict[tuple[str, str], list[str]] = {each: [] for each in stubs.items()}
        movable = (each for name, each in target.present.items() if name in stubs and name not in target.held)
        requires |= {(each.name, each.version): each.requires for each in movable}
        formats = {name: uv.settings.format_of(name) for _, name in uv.settings.formats}
        formats |= dict.fromkeys(request.from_source, "no-binary")
        only_binary = {name for name, each in formats.items() if each == "only-binary"}
        no_binary = formats.keys() - only_binary - {":all:", *stubs}
        return cls(uv, _prepared_folder(stubs, uv), stubs, requires, request, with_dependencies, only_binary, no_binary)

    def fetched(self, chosen: dict[str, Release]) -> list[Release]:
        """Those that the target lacks. A file that is asked for by its address replaces another of the same version."""
        return [each for each in chosen.values() if each.is_direct or each.version != self.stubs.get(each.name)]

    def failure_of(self, needs: Iterable[Need]) -> NoSolution | None:
        try:
            self.run(needs)
        except NoSolution as failure:
            return failure
        return None

    def failure_alone(self, need: Need, limits: Iterable[Need] = (), *, wheels_only: bool = False) -> NoSolution | None:
        """Why one requirement cannot be met even with no regard to any other but these limits, if it cannot."""
        alone = replace(self, with_dependencies=False, only_binary={":all:"} if wheels_only else self.only_binary)
        return alone.failure_of([replace(need, is_constraint=False), *limits])

    def run(self, needs: Iterable[Need], dates: Mapping[str, str | bool] | None = None) -> dict[str, Release]:
        """A release of each package. `dates` has a package's last day or False, and under "" that of all others."""
        needs, lock = list(needs), self.folder / "pylock.toml"
        files.write(self.folder / "needs.in", "".join(f"{each.line}\n" for each in needs if not each.is_constraint))
        while True:
            self._write_preferences(lock)
            result = self.uv.run(*self._arguments(lock), **self._config(needs, dict(dates or {})))
            if result.ok:
                listed = schema.parse_toml(lock.read_text(encoding="utf-8")).get("packages", ())
                hashes = {name_in(each.line): each.hashes for each in needs if each.hashes}
                return {each["name"]: self._release(each, hashes.get(each["name"], ())) for each in listed}
            wanted = re.search(r"Failed to (?:download and )?build `([\w.-]+)==([^`]+)`", result.output)
            if wanted and (wanted[1], wanted[2]) not in self.requires:
                self.requires[wanted[1], wanted[2]] = []  # until it is chosen, and looked into
            elif not self._passes_over_a_server(result.output):
                raise NoSolution(result)

    def _write_preferences(self, lock: Path) -> None:
        """uv keeps the versions that it finds in the file that it is to write."""
        versions = (self.stubs | self.request.preferred).items()
        listed = "".join(f'[[packages]]\nname = "{name}"\nversion = "{version}"\n' for name, version in versions)
        files.write(lock, f'lock-version = "1.0"\ncreated-by = "buildkit"\n{listed or "packages = []"}')

    def _arguments(self, lock: Path) -> list[str | Path]:
        words: list[str | Path] = ["pip", "compile", self.folder / "needs.in", "--output-file", lock, "--quiet"]
        words += ["--python", self.folder / "env", "--no-build-isolation"]
        words += [f"--only-binary={name}" for name in self.only_binary] + [
            f"--no-binary={name}" for name in self.no_binary
        ]
        return words if self.with_dependencies else [*words, "--no-deps"]

    def _config(self, needs: list[Need], dates: dict[str, str | bool]) -> dict[str, Any]:
        known = [
            {"name": name, "version": version, "requires-dist": lines, "provides-extra": _extras(lines)}
            for (name, version), lines in self.requires.items()
        ]
        return {
            "find_links": [str(self.folder)],
            "dependency_metadata": known,
            "constraint_dependencies": [each.line for each in needs if each.is_constraint],
            "override_dependencies": [f"{name}==={ABSENT}" for name, each in self.stubs.items() if each == ABSENT],
            "exclude_dependencies": [name for name in self.request.built if name not in self.stubs],
            "exclude_newer": dates.pop("", None),
            "exclude_newer_package": dates,
        }

    def _passes_over_a_server(self, output: str) -> bool:
        """pip goes on without an index that does not answer, as long as it has another place to look."""
        failed = NETWORK_FAILURE.search(output)
        fewer = self.uv.settings.without(failed[1]) if failed and failed[1] else None
        if not (failed and fewer):
            return False
        self.uv.context.journal.warn(
            Notice("index-unreachable", f"{failed[1]} does not answer, so its index is passed over.")
        )
        self.uv.settings = fewer
        return True

    def _release(self, package: dict[str, Any], hashes: tuple[str, ...]) -> Release:
        """The file that pip would take: the most specific wheel, of those with an allowed hash."""
        given = [*package.get("wheels", ()), *(package[key] for key in ("sdist", "archive") if key in package)]
        found = []
        for each in given:
            url = self.uv.settings.with_login(each.get("url") or (self.folder / each["path"]).resolve().as_uri())
            found.append(
                Release(
                    package["name"],
                    package["version"],
                    url,
                    each.get("hashes", {}).get("sha256"),
                    "archive" in package,
                    size=each.get("size"),
                )
            )
        found.sort(key=lambda each: sdist.wheel_rank(each.url, self.uv.python))
        return next((each for each in found if f"sha256:{each.sha256}" in hashes), found[0])


def _prepared_folder(stubs: dict[str, str], uv: Uv) -> Path:
    folder = uv.context.lasting_scratch()
    if not (result := uv.run("venv", "--quiet", "--python", uv.python.executable, folder / "env")).ok:
        raise Refusal("python-not-found", f"uv cannot use {uv.python.executable}: {reason(result)}")
    files.write(next(folder.glob("env/[lL]ib/**/site-packages")) / "guard.pth", _GUARD)
    for name, version in stubs.items():
        stem = f"{name.replace('-', '_')}-{version}"
        with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    return folder


def _extras(lines: list[str]) -> list[str]:
    return sorted(set(re.findall(r"""extra *== *["']([^"']+)""", "\n".join(lines))))
