"""Wheels for the runtime dependencies that the target lacks. Nothing else may move, torch least of all."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.request import url2pathname

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN

from buildkit.base import files, schema
from buildkit.base.errors import InstallError, Notice
from buildkit.base.process import Environment
from buildkit.base.text import numbers
from buildkit.model.facts import Python
from buildkit.provide import own_packages
from buildkit.provide.pip import Pip
from buildkit.target import packages

_OLD_NUMPY = "numpy<2"  # what torch was built for before 2.3


@dataclass(frozen=True)
class Resolution:
    """The wheels that pip chose for one set of requirements."""

    wheels: tuple[str, ...]  # in the store


def missing_wheels(
    project: str, requires: Sequence[str], pip: Pip, scratch: Path, *, reuse: bool = False
) -> list[Path]:
    """Fetch wheels for the requirements that the target lacks.

    `reuse` takes the wheels that pip last chose for these very requirements, packages and settings.
    """
    python, present = pip.python, packages.installed(pip.python)
    wanted = packages.applicable(list(requires), python)
    own = packages.requirements(present["torch"].metadata, python) if "torch" in present else []
    fixed = {"torch"} | {canonicalize_name(each.name) for each in own if "==" in str(each.specifier)}
    lacking: list[Requirement] = []
    for requirement in (each for each in wanted if not packages.satisfies(present, each)):
        name = canonicalize_name(requirement.name)
        if name in fixed and name in present:
            kept_version = present[name].version
            message = f"{requirement} is asked for, but {name} {kept_version} stays: torch is never changed."
            pip.context.journal.warn(Notice("requirement-unmet", message))
        elif name != "torch":
            lacking.append(requirement)
    lacking += [
        each
        for each in packages.unmet(wanted, python)
        if each not in lacking and packages.name_in(each.name) != project
    ]
    if not lacking:
        return []
    moving = {canonicalize_name(each.name) for each in lacking} | {canonicalize_name(project)}
    staying = [each for name, each in sorted(present.items()) if name not in moving]
    pins = [f"{each.name}=={each.version}" for each in staying if _is_version(each.version)]
    if "torch" in present and numbers(present["torch"].version) < (2, 3):
        pins.append(_OLD_NUMPY)
    held = packages.pins_on({canonicalize_name(each.name) for each in lacking}, staying, present, python)
    others = [f"{each.name}{each.specifier}" for _, each in held]
    store = pip.wheel_store
    for ours in filter(None, (own_packages.find(each, python) for each in lacking if pip.context.offline)):
        store.keep(own_packages.as_wheel(ours, scratch))
    answer = store.folder / f"{_resolution_key(lacking, pins + others, python, pip.context.env)}.json"
    known = schema.read_own(Resolution, answer) if reuse and not any(each.url for each in lacking) else None
    if known and len(kept := list(filter(None, map(store.take, known.wheels)))) == len(known.wheels):
        files.touch(answer)
        return kept
    try:
        wheels = _resolve(lacking, pins + others, pip, scratch)
    except InstallError:
        if not others:
            raise
        wheels = _resolve(lacking, pins, pip, scratch)  # the install then says whose pin that breaks
    files.write(answer, schema.to_json(Resolution(tuple(path.name for path in wheels))))
    return wheels


def _resolution_key(lacking: list[Requirement], pins: list[str], python: Python, env: Environment) -> str:
    settings = sorted((name, value) for name, value in env.items() if name.startswith(("PIP_", "UV_")))
    limits = [
        files.read_or_empty(Path(url2pathname(path.removeprefix("file://"))))
        for path in env.get("PIP_CONSTRAINT", "").split()
    ]
    target = (python.version, python.abi, python.platform, python.glibc)
    return files.digest(sorted(map(str, lacking)), pins, target, settings, limits)


def _resolve(lacking: list[Requirement], pins: list[str], pip: Pip, scratch: Path) -> list[Path]:
    (scratch / "pins.txt").write_text("\n".join(pins), encoding="utf-8")
    names, report = list(map(str, lacking)), scratch / "report.json"
    dry_run: list[str | Path] = ["--dry-run", "--report", report, "-c", scratch / "pins.txt"]
    doing = f"get {', '.join(names)} beside what is installed"
    pip.run(
        "install",
        *dry_run,
        *pip.kept_wheels(),
        *names,
        doing=doing,
        error=InstallError,
        needs=_with_numpy_pin(names, pins),
    )
    chosen = [each["metadata"] for each in json.loads(report.read_text(encoding="utf-8"))["install"]]
    urls = {canonicalize_name(each.name): f" @ {each.url}" for each in lacking if each.url}
    pinned = {canonicalize_name(each["name"]): f"=={each['version']}" for each in chosen}
    exact = [name + urls.get(name, version) for name, version in pinned.items() if name != "torch"]
    return fetch_wheels(exact, pip, scratch)


def _with_numpy_pin(names: list[str], pins: list[str]) -> list[str]:
    return [_OLD_NUMPY if name == "numpy" and _OLD_NUMPY in pins else name for name in names]


def present_wheels(requires: Sequence[str], pip: Pip, scratch: Path) -> list[Path]:
    """Fetch wheels for the dependencies that this target has, and that another with only torch would lack."""
    present = packages.installed(pip.python)

    def closure(requirements: list[Requirement], without: set[str]) -> set[str]:
        found: set[str] = set()
        while requirements:
            name = canonicalize_name(requirements.pop().name)
            if name in present and name not in found | without:
                found.add(name)
                requirements += packages.requirements(present[name].metadata, pip.python)
        return found

    names = closure(packages.applicable(list(requires), pip.python), closure([Requirement("torch")], set()))
    return fetch_wheels([f"{name}=={present[name].version}" for name in sorted(names)], pip, scratch)


def fetch_wheels(exact: list[str], pip: Pip, scratch: Path) -> list[Path]:
    """A wheel for each of these releases, which pip builds where the index has none."""
    folder = scratch / "dependencies"
    files.remove(folder)
    if exact:
        flags: list[str | Path] = ["--no-deps", "--wheel-dir", folder, *pip.kept_wheels()]
        pip.run("wheel", *flags, *exact, doing=f"fetch {', '.join(exact)}", error=InstallError)
    for path in files.entries(folder):
        pip.wheel_store.keep(path)
    return files.entries(folder)


def _is_version(text: str) -> bool:
    return bool(re.fullmatch(VERSION_PATTERN, text, re.VERBOSE | re.IGNORECASE))
