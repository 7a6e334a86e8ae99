"""Reading a pip requirements file, or the pip section of a conda environment file."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from buildkit.base.errors import InputError, Notice
from buildkit.base.process import Environment
from buildkit.base.secrets import mask
from buildkit.base.text import command_line, decode_file
from buildkit.model.facts import Python
from buildkit.model.source import ARCHIVE_SUFFIXES, is_url
from buildkit.source.targets import Target, parse_target
from buildkit.target import packages

_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_ONE_VALUE = ("--index-url",)
_SEVERAL_VALUES = ("--extra-index-url", "--find-links", "--trusted-host", "--constraint")
_SWITCHES = ("--no-index", "--pre", "--prefer-binary", "--no-build-isolation")
_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")


@dataclass
class Requirements:
    """What some files ask for."""

    sources: list[tuple[str, bool]] = field(default_factory=list)  # each target, and whether it is editable
    packages: list[Requirement] = field(default_factory=list)  # from the package index, or wheels
    pip_variables: dict[str, str] = field(default_factory=dict)  # the files' options, as pip takes them from variables
    notices: list[Notice] = field(default_factory=list)


class RequirementsReader:
    """Collects what files ask of one target. Paths are tried from the file's folder first, then from the current."""

    def __init__(self, python: Python, env: Environment) -> None:
        self._python, self._env = python, env
        self._seen: set[Path] = set()
        self.found = Requirements()

    def read(self, path: Path) -> None:
        """Add a file, and those that it names."""
        if path.resolve() in self._seen:
            return
        self._seen.add(path.resolve())
        try:
            text = decode_file(path.read_bytes())
        except OSError as error:
            raise InputError("requirements-unreadable", f"Cannot read {path}: {error.strerror}.", "Check -r.") from None
        is_conda = path.suffix.lower() in (".yml", ".yaml")
        for line in self._pip_section(text, path) if is_conda else text.replace("\\\n", "").split("\n"):
            if line := re.sub(r"(^|\s)#.*", "", line).strip():
                self._line(re.sub(r"\$\{([A-Z0-9_]+)\}", lambda name: self._env.get(name[1], name[0]), line), path)

    def _pip_section(self, text: str, path: Path) -> list[str]:
        import yaml

        try:
            entries = list(yaml.safe_load(text)["dependencies"])
            lines = [str(line) for each in entries if isinstance(each, dict) for line in each.get("pip") or ()]
        except (yaml.YAMLError, KeyError, TypeError) as error:
            said = " ".join(str(error).split()) if isinstance(error, yaml.YAMLError) else "it lists no dependencies"
            message = f"{path} is not a conda environment file: {said}."
            raise InputError("requirements-invalid", message, "Mend it, or give a requirements.txt.") from None
        conda = [each.rpartition("::")[2] for each in entries if isinstance(each, str)]
        pins = (re.fullmatch(r"pytorch\s*(==?|[<>]=?|\s)\s*(\d+(?:\.\d+)*).*", each) for each in conda)
        lines += [f"torch{pin[1]}{pin[2]}" if pin[1][0] in "<>" else f"torch=={pin[2]}.*" for pin in pins if pin]
        if others := [each for each in conda if not re.match(r"(python|pip|pytorch)(?![\w-])", each)]:
            listed = ", ".join(others[:12]) + (f" and {len(others) - 12} more" if len(others) > 12 else "")
            message = f"Only the pip section of {path.name} is used. These are not installed: {listed}."
            self.found.notices.append(Notice("conda-packages-left", message, "Install those that you need."))
        return lines

    def _line(self, line: str, path: Path) -> None:
        option = _OPTION.fullmatch(line)
        if not option:
            self._requirement(line, path, editable=False)
            return
        name, value, variables = _SHORT.get(option[1], option[1]), option[2], self.found.pip_variables
        variable = "PIP_" + name[2:].upper().replace("-", "_")
        if name == "--editable":
            self._requirement(value, path, editable=True)
        elif name == "--requirement" and value and not is_url(value):
            self.read(Path(self._located(value, path)))
        elif name in _SWITCHES and not value:
            variables |= {} if name == "--no-build-isolation" else {variable: "1"}
        elif name in (*_ONE_VALUE, *_SEVERAL_VALUES) and value:
            value, *more = re.split(r"\s+(?=-)", value, maxsplit=1)
            is_path = name in ("--find-links", "--constraint") and not is_url(value)
            value = Path(self._located(value, path)).absolute().as_uri() if is_path else value.strip("'\"")
            earlier = variables.get(variable, self._env.get(variable, "")) if name in _SEVERAL_VALUES else ""
            variables[variable] = f"{earlier} {value}".strip()
            for rest in more:
                self._line(rest, path)
        else:
            raise _unsupported(name, line, path)

    def _requirement(self, line: str, path: Path, *, editable: bool) -> None:
        if option := re.search(r"\s(--[a-z][\w-]*|-[Cfi])(?=[\s=]|$)", line):
            raise _unsupported(option[1], line, path)
        text, *marker = re.split(r"\s;|;\s" if "://" in line else ";", line, maxsplit=1)
        if marker and not packages.applicable([str(_parsed(f"any;{marker[0]}", line, path))], self._python):
            return
        target = parse_target(text.strip().strip("'\"")).as_pip_takes_it()
        is_place = editable or is_url(target.place) or re.search(r"[/\\]|^\.", target.place)
        if not (is_place or target.place.lower().endswith((*ARCHIVE_SUFFIXES, ".whl"))):
            self.found.packages.append(_parsed(text, line, path))
            return
        place = target.place if is_url(target.place) else self._located(target.place, path)
        if (urlsplit(place).path if is_url(place) else place).endswith(".whl"):
            name = re.split(r"[/\\]", place)[-1].partition("-")[0]
            url = place if is_url(place) else Path(place).absolute().as_uri()
            self.found.packages.append(_parsed(f"{name}{_extras(target)} @ {url}", line, path))
        else:
            self.found.sources.append((f"{replace(target, place=place)}{_extras(target)}", editable))

    def _located(self, text: str, path: Path) -> str:
        text = os.path.expanduser(text.strip("'\"").removeprefix("file:").replace("\\", "/"))
        beside = path.absolute().parent / text
        return str(beside if beside.exists() or not os.path.exists(text) else Path(text).absolute())


def _extras(target: Target) -> str:
    return f"[{','.join(target.extras)}]" if target.extras else ""


def _parsed(text: str, line: str, path: Path) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement:
        message = mask(f"{path} has a line that is no requirement: {line}")
        raise InputError(
            "requirements-invalid", message, "Write it as NAME, NAME==VERSION, ./FOLDER or a URL."
        ) from None


def _unsupported(option: str, line: str, path: Path) -> InputError:
    message = mask(f"{path} uses the pip option {option} in a way that buildkit does not support: {line}")
    by_pip = command_line(["buildkit", "run", "--", "pip", "install", "--no-build-isolation", "-r", path])
    fix = f"Take it out, or leave that file to pip:  {by_pip}"
    return InputError("pip-option-unsupported", message, fix)
