"""The user's pip settings, as the target's pip would read them. pip itself is asked for them."""

import ast
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from buildkit.base import process
from buildkit.base.context import Context
from buildkit.base.errors import Refusal
from buildkit.base.http_handlers import Access
from buildkit.base.secrets import without_login
from buildkit.model.facts import Python

# pip reads the pip.conf in sys.prefix.
_PIP_FOR_PREFIX = "import runpy, sys; sys.prefix = sys.argv.pop(1); runpy.run_module('pip', None, '__main__')"
_FROM_UV = {
    "UV_DEFAULT_INDEX": "PIP_INDEX_URL",
    "UV_INDEX_URL": "PIP_INDEX_URL",
    "UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL",
}
_OFF = ("", "0", "false", "no", "off", "n", "f")
_FORMATS = ("only-binary", "no-binary")
_LISTS = ("extra-index-url", "find-links", "trusted-host", "constraint")  # a file's add to those of the settings


@dataclass(frozen=True)
class IndexSettings:
    """Where the user's pip looks for packages, how it gets there, and which files it takes."""

    indexes: tuple[str, ...]
    find_links: tuple[str, ...]
    access: Access
    switches: frozenset[str] = frozenset()  # such as pre, prefer-binary and require-hashes
    formats: tuple[tuple[str, str], ...] = ()  # each only-binary and no-binary, with one name or :all:, in order
    constraints: tuple[str, ...] = ()  # files

    def format_of(self, name: str) -> str | None:
        """only-binary or no-binary, if one holds for a package. As for pip, the last word on it counts."""
        return next((option for option, each in reversed(self.formats) if each in (name, ":all:")), None)

    def with_login(self, url: str) -> str:
        """A file's address with the login that its server has here. A private index wants that for its files too."""
        for each in (*self.indexes, *self.find_links):
            if (given := urlsplit(each)).username and urlsplit(without_login(each))[:2] == urlsplit(url)[:2]:
                return urlsplit(url)._replace(netloc=given.netloc).geturl()
        return url

    def without(self, url: str) -> "IndexSettings | None":
        """With no place on this address's server, unless it is not among them or is the only one."""

        def others(places: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(
                each for each in places if urlsplit(without_login(each))[:2] != urlsplit(without_login(url))[:2]
            )

        fewer = replace(self, indexes=others(self.indexes), find_links=others(self.find_links))
        return fewer if fewer != self and (fewer.indexes or fewer.find_links) else None


def index_settings(python: Python, context: Context) -> IndexSettings:
    """pip's own settings, and over them the options of the requirements files."""
    settings: dict[str, str] = {}
    rows = re.findall(r"^([\w:]+)\.([\w-]+)=(.*)$", _ask_pip(python, context, "config", "list"), re.MULTILINE)
    for section in ("global", "install", "download", ":env:"):
        for key, value in (row[1:] for row in rows if row[0] == section):
            with suppress(ValueError, SyntaxError):
                settings[key] = str(ast.literal_eval(value))
    formats: list[tuple[str, str]] = []
    for option, value in (*settings.items(), *context.index_options):
        for name in map(canonicalize_name, re.findall(r"[^\s,]+", value) if option in _FORMATS else ()):
            formats = (
                [each for each in formats if each[0] != option] if name == ":none:" else [*formats, (option, name)]
            )
    lists = {option: settings.get(option, "").split() for option in _LISTS}
    for option, value in context.index_options:
        settings[option] = value
        lists.get(option, []).append(value)
        if option == "index-url":
            lists["extra-index-url"].clear()
    # pip reads its setting no-build-isolation the other way round.
    switches = {key for key, value in settings.items() if (value.lower() in _OFF) == (key == "no-build-isolation")}
    indexes = []
    if "no-index" not in switches:
        indexes = [settings.get("index-url") or _default_index(python, context), *lists["extra-index-url"]]
    certificates = settings.get("cert") or context.env.get("REQUESTS_CA_BUNDLE") or context.env.get("CURL_CA_BUNDLE")
    access = Access(certificates, settings.get("client-cert"), settings.get("proxy"), (*lists["trusted-host"],))
    return IndexSettings(
        tuple(indexes), tuple(lists["find-links"]), access, frozenset(switches), tuple(formats), (*lists["constraint"],)
    )


def _default_index(python: Python, context: Context) -> str:
    usage = _ask_pip(python, context, "download", "--help")
    if not (found := re.search(r"--index-url.*?\(default:?\s+(\S+?)\)", usage, re.DOTALL)):
        raise Refusal("package-unavailable", "pip did not name its package index.", "Set PIP_INDEX_URL.")
    return found[1]


def _ask_pip(python: Python, context: Context, *arguments: str) -> str:
    env = context.env
    given = {ours: env[theirs] for theirs, ours in reversed(_FROM_UV.items()) if theirs in env}
    given |= {name: value for name, value in env.items() if name not in ("PIP_QUIET", "PIP_PYTHON", "PYTHONPATH")}
    given |= {"COLUMNS": "2000", "PYTHONIOENCODING": "utf-8"}
    argv: process.Argv = [sys.executable, "-c", _PIP_FOR_PREFIX, python.prefix, *arguments]
    if (key := (*argv, *given.items())) not in context.answers:
        context.answers[key] = process.run(argv, env=given, cwd=python.prefix, timeout=120).output
    return str(context.answers[key])
