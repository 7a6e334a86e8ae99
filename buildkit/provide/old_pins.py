"""Upper pins that were written before the target's Python existed, such as numpy<1.20, and are set aside."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from buildkit.base.errors import BuildkitError, InstallError, Notice
from buildkit.base.text import dotted
from buildkit.model.facts import Python
from buildkit.provide import dependencies
from buildkit.provide.pip import Pip
from buildkit.source import sdist
from buildkit.target import packages
from buildkit.target.pip_settings import IndexSettings, index_settings

_AS_LOWER_BOUND = {"==": ">=", "~=": ">=", ">=": ">=", ">": ">", "!=": "!="}


def _bound(specifier: Specifier) -> str:
    return specifier.version if specifier.operator == "!=" else specifier.version.partition("+")[0].rstrip(".*")


def _fits(tag: Tag, python: Python) -> bool:
    system = {"win32": "win_", "darwin": "macosx"}.get(python.system, f"_{python.machine}")
    is_for_system = tag.platform == "any" or (
        system in tag.platform and ("linux" in tag.platform) == (python.system == "linux")
    )
    return is_for_system and (
        tag.abi in ("none", "abi3") or tag.interpreter == "cp" + dotted(python.version).replace(".", "")
    )


@dataclass(frozen=True)
class OldPins:
    """The judge of one project's pins. It asks the index only about those that the target does not meet."""

    pip: Pip
    may_build: bool = True  # a plan runs nobody's setup.py
    _known: dict[str, dict[Version, bool | None]] = field(default_factory=dict)
    _built: dict[str, bool] = field(default_factory=dict)

    def relaxed(self, line: str) -> str:
        """A requirement as it is, or else without its upper limit and with a warning."""
        python = self.pip.python
        wanted = next(iter(packages.applicable([line], python)), None)
        if not wanted or not self._is_unmeetable(wanted):
            return line
        loose = Requirement(line)
        kept = [each for each in wanted.specifier if each.operator in _AS_LOWER_BOUND]
        bounds = (_AS_LOWER_BOUND[each.operator] + _bound(each) for each in kept)
        loose.specifier = SpecifierSet(",".join(bounds))
        message = f"The project asks for {wanted}, and no such release is built for Python {dotted(python.version)}."
        fix = f"The limit is set aside, so a newer {wanted.name} is used. Check the results that depend on it."
        self.pip.context.journal.warn(Notice("old-pin-set-aside", message, fix))
        return str(loose)

    def _is_unmeetable(self, wanted: Requirement) -> bool:
        """Whether the pin's releases are only for other Pythons, while a later one has a wheel for this one."""
        name = canonicalize_name(wanted.name)
        is_capped = any(each.operator in ("<", "<=", "==", "~=") for each in wanted.specifier)
        if not is_capped or name == "torch" or packages.satisfies(packages.installed(self.pip.python), wanted):
            return False
        fits = self.releases(name)
        allowed = list(wanted.specifier.filter(fits))
        if not allowed or any(fits[each] for each in allowed):
            return False
        has_later = any(fitting and version > max(allowed) for version, fitting in fits.items())
        return has_later and (fits[max(allowed)] is not None or not self._builds(f"{name}=={max(allowed)}"))

    def _builds(self, release: str) -> bool:
        """Whether pip can make a wheel of a release that has only an sdist. The wheel is kept for the install."""
        if not self.may_build:
            return True
        if release not in self._built:
            with self.pip.context.home.scratch() as scratch:
                try:
                    self._built[release] = bool(dependencies.fetch_wheels([release], self.pip, scratch))
                except InstallError as error:  # only the release's own failure counts, and not the network's
                    self._built[release] = not re.search(
                        r"Failed to build|subprocess-exited|metadata-gen", error.message
                    )
        return self._built[release]

    @cached_property
    def _settings(self) -> IndexSettings:
        return index_settings(self.pip.python, self.pip.context.env)

    def releases(self, name: str) -> dict[Version, bool | None]:
        """Each release, and whether one of its wheels is for this Python. It is None for one that has only an sdist."""
        if name not in self._known:
            context = self.pip.context
            fits = self._known[name] = {}
            with suppress(BuildkitError), context.home.scratch() as scratch:
                for link in [] if context.offline else sdist.listed(name, self._settings, scratch, context)[0]:
                    if released := link.version_of(name):
                        fits.setdefault(released, None)
                    with suppress(ValueError):
                        project, version, _, tags = parse_wheel_filename(
                            unquote(urlsplit(link.url).path).split("/")[-1]
                        )
                        is_for_us = any(_fits(tag, self.pip.python) for tag in tags)
                        fits |= {version: is_for_us or bool(fits.get(version))} if project == name else {}
        return self._known[name]
