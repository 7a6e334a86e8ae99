"""A target as the user spells it, which is any way that pip takes."""

import os
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from packaging.requirements import InvalidRequirement, Requirement

from buildkit.base.errors import InputError
from buildkit.model.source import Kind, is_url, kind_of

_EXTRAS = r"(?:\[(?P<extras>[\w., -]*)\])?"
_NAMED = re.compile(rf"(?P<name>[\w.-]+)\s*{_EXTRAS}\s*@\s*(?P<place>(?:[\w+.-]+://|file:|git\+|[.~]*/).*)")
_FRAGMENT = re.compile(r"[#&](subdirectory|egg)=([^&]*)")
_WITH_REF = re.compile(r"(?P<url>(?:[\w+.-]+://[^/]*/|[\w+.-]+@[\w.-]+:).*[^/])@(?P<ref>[^@]+)")


@dataclass(frozen=True)
class Target:
    """The parts of `name[extras] @ place@ref#subdirectory=folder`, or of `place[extras]==version`."""

    place: str  # a path, a URL, or the name of a recipe or of a project on the package index
    ref: str | None = None
    subdirectory: str | None = None
    extras: tuple[str, ...] = ()
    name: str | None = None
    versions: str = ""  # such as ==1.2 or >=1

    @property
    def release(self) -> str | None:
        """The one version that it asks for, if it does. `pip freeze` gives it with the label of a stack."""
        return found[1] if (found := re.fullmatch(r"===?([^,*]+?)([+.]torch\d.*)?", self.versions)) else None

    @property
    def is_range(self) -> bool:
        """Whether it allows several versions, of which the resolver chooses."""
        return bool(self.versions and not self.release)

    @property
    def path(self) -> Path | None:
        """Where it is on this machine, if it is a path or a file: URL."""
        if self.place.startswith("file:"):
            return Path(url2pathname(urlsplit(self.place).path))
        return None if is_url(self.place) else Path(os.path.expanduser(self.place))

    @property
    def is_wheel(self) -> bool:
        path = urlsplit(self.place).path if is_url(self.place) else self.place
        return path.lower().endswith(".whl") and not os.path.isdir(path)

    def as_pip_takes_it(self) -> "Target":
        """To pip, a folder's file: URL without git+ means its files as they lie there, even in a repository."""
        is_folder = self.place.startswith("file:") and not self.ref and self.path and self.path.is_dir()
        return replace(self, place=str(self.path)) if is_folder else self

    def __str__(self) -> str:
        """The shortest spelling of the source, which leaves out the extras."""
        text = self.place + (f"@{self.ref}" if self.ref else "") + self.versions
        mark = "&" if is_url(self.place) and "#" in self.place else "#"
        parts = {"subdirectory": self.subdirectory, "egg": self.name}
        fragment = "&".join(f"{key}={value}" for key, value in parts.items() if value)
        return text + mark + fragment if fragment else text


def parse_target(text: str) -> Target:
    """A file or folder that exists is taken as it stands, whatever is in its name."""
    if _exists(text):
        return Target(text)
    if named := _NAMED.fullmatch(text.strip()):
        target = parse_target(named["place"]).as_pip_takes_it()
        return replace(target, name=named["name"], extras=target.extras + _listed(named["extras"]))
    with suppress(InvalidRequirement):
        if (wanted := Requirement(text)).specifier and not wanted.marker:
            return Target(wanted.name, extras=tuple(sorted(wanted.extras)), versions=str(wanted.specifier))
    if (extra := re.fullmatch(rf"(?P<rest>.+?){_EXTRAS}", text)) and extra["extras"] is not None:
        return replace(parse_target(extra["rest"]), extras=_listed(extra["extras"]))
    parts, place = dict(_FRAGMENT.findall(text)), re.sub(r"&(?=sha256=)", "#", _FRAGMENT.sub("", text))
    place = place.removeprefix("git+") if re.match(r"git\+[\w.-]+@", place) else place
    egg = parse_target(parts["egg"]) if parts.get("egg") else Target("")
    subdirectory = parts.get("subdirectory")
    subdirectory = _inside(unquote(subdirectory) if is_url(place) else subdirectory) if subdirectory else None
    target = Target(place, None, subdirectory, egg.extras, egg.place or None)
    pinned = _WITH_REF.fullmatch(place)
    if pinned and kind_of(place) is Kind.GIT and not place.rstrip("/").endswith(".git") and not _exists(place):
        return replace(target, place=pinned["url"], ref=pinned["ref"])
    return target


def _exists(text: str) -> bool:
    is_file_url = text.removeprefix("git+").startswith("file:") and "#" not in text
    return os.path.lexists(url2pathname(urlsplit(text).path) if is_file_url else os.path.expanduser(text))


def _listed(extras: str | None) -> tuple[str, ...]:
    return tuple(re.findall(r"[\w.-]+", extras or ""))


def _inside(subdirectory: str) -> str:
    path = posixpath.normpath(subdirectory.replace("\\", "/"))
    if PureWindowsPath(path).anchor or path.partition("/")[0] == "..":
        message = f"The subdirectory '{subdirectory}' is not inside the source."
        raise InputError("bad-arguments", message, "Give its path from the top of the repository.")
    return path
