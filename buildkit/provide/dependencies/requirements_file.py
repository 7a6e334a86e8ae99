"""Reading a requirements file as pip does, or the pip section of a conda environment file."""

import argparse
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote, urljoin

from packaging.requirements import InvalidRequirement, Requirement

from buildkit.base import downloads
from buildkit.base.errors import InputError, SourceError
from buildkit.base.secrets import mask
from buildkit.base.text import decode_file
from buildkit.model.requirements import Need
from buildkit.model.source import ARCHIVE_SUFFIXES, is_url
from buildkit.provide.uv import Uv
from buildkit.source.sdist import file_name
from buildkit.source.targets import Target, parse_target
from buildkit.target import packages

_COMMENT = re.compile(r"(^|\s+)#.*$")
_WITH_VALUE: tuple[str, ...] = (
    "-r --requirement",
    "-c --constraint",
    "-e --editable",
    "-i --index-url --pypi-url",
    "-f --find-links",
)
_WITH_VALUE += ("--extra-index-url", "--trusted-host", "--only-binary", "--no-binary", "--hash", "--use-feature")
_WITH_VALUE += ("-C --config-settings", "--global-option", "--install-option", "--all-releases", "--only-final")
_SWITCHES = ("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-build-isolation")


class _Options(argparse.ArgumentParser):
    """The options of one line, in their order."""

    class Keep(argparse.Action):
        def __call__(self, parser: object, found: argparse.Namespace, value: object, name: str | None = None) -> None:
            found.given.append((self.dest.replace("_", "-"), value or "1"))

    def __init__(self) -> None:
        super().__init__(add_help=False)
        for names in (*_WITH_VALUE, *_SWITCHES):
            self.add_argument(*names.split(), action=self.Keep, nargs=0 if names in _SWITCHES else None)

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


@dataclass
class RequirementsFiles:
    """What some files ask of one target."""

    uv: Uv
    folder: str = "."  # from which paths are taken first
    sources: list[tuple[str, bool, tuple[str, ...]]] = field(default_factory=list)  # a target, -e, and its setup flags
    needs: list[Need] = field(default_factory=list)
    index_options: list[tuple[str, str]] = field(default_factory=list)
    conda: list[Need] = field(default_factory=list)  # the packages outside the pip section of an environment.yml
    _reading: list[str] = field(default_factory=list)

    def read(self, place: str, *, constraints: bool = False) -> None:
        """Add a file or URL, and those that it names."""
        if (whole := place if is_url(place) else os.path.realpath(place)) in self._reading:
            raise InputError("requirements-invalid", mask(f"{place} includes itself."), "Take that -r out.")
        self._reading.append(whole)
        text = self._text_of(place)
        is_conda = place.lower().endswith((".yml", ".yaml"))
        for number, line in enumerate(self._pip_section(text, place), 1) if is_conda else _logical_lines(text):
            line = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda name: self.uv.context.env.get(name[1]) or name[0], line)
            origin = mask(place if is_conda else f"{place}, line {number}")
            if line := _COMMENT.sub("", line).strip():
                self._line(line, Need("", origin, constraints), place)
        self._reading.pop()

    def _text_of(self, place: str) -> str:
        try:
            if not (path := Target(place).path):
                path = self.uv.context.lasting_scratch() / "requirements.txt"
                downloads.download(place, path, self.uv.context, self.uv.settings.access)
            return decode_file(path.read_bytes())
        except (OSError, SourceError) as error:
            message = mask(f"Cannot read {place}: {getattr(error, 'strerror', error)}.")
            raise InputError("requirements-unreadable", message, "Check -r and -c.") from None

    def _pip_section(self, text: str, place: str) -> list[str]:
        import yaml

        try:
            entries = list(yaml.safe_load(text)["dependencies"])
            lines = [str(line) for each in entries if isinstance(each, dict) for line in each.get("pip") or ()]
        except (yaml.YAMLError, KeyError, TypeError) as error:
            said = " ".join(str(error).split()) if isinstance(error, yaml.YAMLError) else "it lists no dependencies"
            message = f"{place} is not a conda environment file: {said}."
            raise InputError("requirements-invalid", message, "Mend it, or give a requirements.txt.") from None
        conda = [each.rpartition("::")[2] for each in entries if isinstance(each, str)]
        pins = (re.fullmatch(r"pytorch\s*(==?|[<>]=?|\s)\s*(\d+(?:\.\d+)*).*", each) for each in conda)
        lines += [f"torch{pin[1]}{pin[2]}" if pin[1][0] in "<>" else f"torch=={pin[2]}.*" for pin in pins if pin]
        others = (each for each in conda if not re.match(r"(python|pip|pytorch)(?![\w-])", each))
        self.conda += [Need(each, mask(Path(place).name)) for each in others]
        return lines

    def _line(self, line: str, blank: Need, file: str) -> None:
        text, *rest = re.split(r"(?:^|\s)(?=-)", line, maxsplit=1)
        try:
            words = shlex.split("".join(rest).replace("\\", "/"))
            given = _Options().parse_args(words, argparse.Namespace(given=[])).given
        except ValueError as error:
            message = mask(f"{blank.origin} has options that pip does not take ({error}): {line}")
            raise InputError(
                "pip-option-unsupported", message, "Mend that line. A path with spaces needs quotes."
            ) from None
        options = dict(given)
        if text := str(options.get("editable", text)).strip():
            self._requirement(text, given, blank, file)
        elif nested := options.get("requirement") or options.get("constraint"):
            place = urljoin(file, nested) if is_url(file) else _located(nested, os.path.dirname(file), self.folder)
            self.read(place, constraints="requirement" not in options)
        else:
            for name, value in given:
                self.index_options.append(
                    (name, _located(value, os.path.dirname(file), ".") if name == "find-links" else value)
                )

    def _requirement(self, line: str, options: list[tuple[str, str]], blank: Need, file: str) -> None:
        text, *marker = re.split(r"\s;|;\s" if "://" in line else ";", line, maxsplit=1)
        if marker and not packages.applicable([_parsed(f"any;{marker[0]}", line, blank)], self.uv.python):
            return
        need = replace(blank, hashes=tuple(value.lower() for name, value in options if name == "hash"))
        if not all(re.fullmatch(r"sha(256|384|512):[0-9a-f]+", each) for each in need.hashes):
            raise InputError("requirements-invalid", f"{need.origin} has a bad hash.", "Write it as --hash=sha256:HEX.")
        target, is_editable = parse_target(text.strip().strip("'\"")).as_pip_takes_it(), "editable" in dict(options)
        is_place = is_editable or is_url(target.place) or re.search(r"[/\\]|^\.", target.place)
        if not (is_place or target.place.lower().endswith((*ARCHIVE_SUFFIXES, ".whl"))):
            self.needs.append(replace(need, line=_parsed(text, line, blank)))
            return
        target = replace(target, place=_located(target.place, self.folder, os.path.dirname(file)))
        extras = f"[{','.join(target.extras)}]" if target.extras else ""
        if target.is_wheel:
            url = target.place if is_url(target.place) else Path(target.place).as_uri()
            self.needs.append(
                replace(need, line=_parsed(f"{file_name(url).partition('-')[0]}{extras} @ {url}", line, blank))
            )
        else:
            if target.path and target.path.is_file():
                replace(need, line=text).check_hashes(target.path)
            elif sha256 := next((each for each in need.hashes if each.startswith("sha256:")), None):
                target = replace(target, place=f"{target.place.partition('#')[0]}#{sha256.replace(':', '=')}")
            flags = [value for name, value in options if name in ("config-settings", "global-option", "install-option")]
            flags = [word for each in flags for word in re.sub(r"^--(build|global)-option=", "", each).split()]
            self.sources.append((f"{target}{extras}", is_editable, tuple(flags)))


def constraints_in(uv: Uv) -> list[Need]:
    """Those of the files that pip's own settings name."""
    found = RequirementsFiles(uv)
    for place in uv.settings.constraints:
        found.read(place, constraints=True)
    return found.needs


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its number. A backslash at the end joins the next, unless the whole line is a comment."""
    first, begun = 0, ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        first, is_comment = first if begun else number, _COMMENT.match(line)
        if line.endswith("\\") and not is_comment:
            begun += line.strip("\\")
        else:
            yield first, begun if is_comment else begun + line
            begun = ""


def _located(text: str, *folders: str) -> str:
    """A path from the first of these folders that has it. A URL stays as it is."""
    if is_url(text):
        return text
    path = os.path.expanduser(unquote(text[5:]) if text.startswith("file:") else text.replace("\\", "/"))
    places = [os.path.abspath(os.path.join(folder, path)) for folder in folders]
    return next(filter(os.path.exists, places), places[0])


def _parsed(text: str, line: str, need: Need) -> str:
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        message = mask(f"{need.origin} is no requirement: {line}")
        raise InputError(
            "requirements-invalid", message, "Write it as NAME, NAME==VERSION, ./FOLDER or a URL."
        ) from None
