"""The user's pip settings, as the target's pip would read them. pip itself is asked for them."""

import ast
import re
import sys
from contextlib import suppress
from dataclasses import dataclass

from buildkit.base import downloads, process
from buildkit.base.errors import Refusal
from buildkit.base.process import Environment
from buildkit.model.facts import Python

# pip reads the pip.conf in sys.prefix.
_PIP_FOR_PREFIX = "import runpy, sys; sys.prefix = sys.argv.pop(1); runpy.run_module('pip', None, '__main__')"
_FROM_UV = {
    "UV_DEFAULT_INDEX": "PIP_INDEX_URL",
    "UV_INDEX_URL": "PIP_INDEX_URL",
    "UV_EXTRA_INDEX_URL": "PIP_EXTRA_INDEX_URL",
}


@dataclass(frozen=True)
class IndexSettings:
    """Where the user's pip looks for packages, and how it gets there."""

    indexes: tuple[str, ...]
    find_links: tuple[str, ...]
    access: downloads.Access


def pip_settings(python: Python, env: Environment) -> dict[str, str]:
    """Each setting that applies to an install, by the name of its option."""
    rows = re.findall(r"^([\w:]+)\.([\w-]+)=(.*)$", _ask_pip(python, env, "config", "list"), re.MULTILINE)
    settings: dict[str, str] = {}
    for section in ("global", "install", "download", ":env:"):
        for key, value in (row[1:] for row in rows if row[0] == section):
            with suppress(ValueError, SyntaxError):
                settings[key] = str(ast.literal_eval(value))
    return settings


def index_settings(python: Python, env: Environment) -> IndexSettings:
    """The settings that say where packages are."""
    settings, indexes = pip_settings(python, env), []
    if settings.get("no-index", "0").lower() in ("0", "false", "no", "off"):
        indexes = [
            settings.get("index-url") or _default_index(python, env),
            *settings.get("extra-index-url", "").split(),
        ]
    certificates = settings.get("cert") or env.get("REQUESTS_CA_BUNDLE")
    trusted = tuple(settings.get("trusted-host", "").split())
    access = downloads.Access(certificates, settings.get("client-cert"), settings.get("proxy"), trusted)
    return IndexSettings(tuple(indexes), tuple(settings.get("find-links", "").split()), access)


def _default_index(python: Python, env: Environment) -> str:
    usage = _ask_pip(python, env, "download", "--help")
    if not (found := re.search(r"--index-url.*?\(default:?\s+(\S+?)\)", usage, re.DOTALL)):
        raise Refusal("package-unavailable", "pip did not name its package index.", "Set PIP_INDEX_URL.")
    return found[1]


def _ask_pip(python: Python, env: Environment, *arguments: str) -> str:
    given = {ours: env[theirs] for theirs, ours in reversed(_FROM_UV.items()) if theirs in env}
    given |= {name: value for name, value in env.items() if name not in ("PIP_QUIET", "PIP_PYTHON", "PYTHONPATH")}
    given |= {"COLUMNS": "2000", "PYTHONIOENCODING": "utf-8"}
    argv: process.Argv = [sys.executable, "-c", _PIP_FOR_PREFIX, python.prefix, *arguments]
    return process.run(argv, env=given, cwd=python.prefix, timeout=120).output
