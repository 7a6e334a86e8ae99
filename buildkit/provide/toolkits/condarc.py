"""What the user's conda settings say about reaching conda-forge.

No library that pip can install reads these files: conda itself is not on the index, and rattler has its own format.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any

from buildkit.base import files
from buildkit.base.errors import InputError
from buildkit.base.http_handlers import Access
from buildkit.base.process import Environment
from buildkit.base.text import decode_file

CHANNEL = "conda-forge"


@dataclass(frozen=True)
class CondaSettings:
    """The channel's name or address, and how to reach it."""

    channel: str
    access: Access


def read_settings(env: Environment) -> CondaSettings:
    """Merge the files and the variables as conda does. BUILDKIT_CONDA_CHANNEL names another channel."""
    layers = [_read(path, env) for path in _search_path(env)]
    layers.append({name[6:].lower(): value for name, value in env.items() if name.startswith("CONDA_")})

    def values(key: str) -> list[Any]:
        return [layer[key] for layer in reversed(layers) if layer.get(key) is not None]

    def entries(key: str, name: str) -> list[Any]:
        return [table[name] for table in values(key) if isinstance(table, dict) and table.get(name)]

    listed = [each for value in values("channels") + values("default_channels") for each in _as_list(value)]
    mirrors = [each for value in entries("mirrored_channels", CHANNEL) for each in _as_list(value)]
    mirrors += [each for each in listed if re.fullmatch(rf"\w+://.*/{CHANNEL}/?", each)]
    roots = entries("custom_channels", CHANNEL) + values("channel_alias")
    channels = [*(f"{str(root).rstrip('/')}/{CHANNEL}" for root in roots[:1]), *mirrors, CHANNEL]
    channel = env.get("BUILDKIT_CONDA_CHANNEL") or channels[0].rstrip("/")
    origin = re.match(r"(\w+)://(?:[^/]*@)?([^/:]*)", channel)
    scopes = [f"{origin[1]}://{origin[2]}", origin[1]] if origin else ["https"]
    proxies = [str(each) for scope in scopes for each in entries("proxy_servers", scope)]
    verify = str(next(iter(values("ssl_verify")), True))
    is_off = verify.lower() in ("false", "no", "off", "0")
    is_path = not is_off and verify.lower() not in ("true", "yes", "on", "1", "truststore")
    certificates = os.path.expanduser(verify) if is_path else None
    access = Access(certificates, proxy=next(iter(proxies), None), trusted_hosts=("*",) if is_off else ())
    return CondaSettings(channel, access)


def _as_list(value: object) -> list[str]:
    return list(map(str, value)) if isinstance(value, list) else [each.strip() for each in str(value).split(",")]


def _search_path(env: Environment) -> Iterator[Path]:
    """conda's and mamba's files, from the weakest to the strongest."""
    home, program = Path(env.get("HOME") or os.path.expanduser("~")), env.get("CONDA_EXE")
    root = env.get("CONDA_ROOT") or (program and Path(program).parent.parent)
    machine, user = (env.get(name) and Path(env[name], "conda") for name in ("PROGRAMDATA", "XDG_CONFIG_HOME"))
    folders: list[str | Path | None] = ["/etc/conda", "/var/lib/conda", machine, root, env.get("MAMBA_ROOT_PREFIX")]
    folders += [user, home / ".config/conda", home / ".conda", home, env.get("CONDA_PREFIX")]
    names = (".condarc", "condarc", "condarc.d", ".mambarc")
    places = [Path(folder, name) for folder in filter(None, folders) for name in names]
    for place in places + [Path(env[name]).expanduser() for name in ("MAMBARC", "CONDARC") if env.get(name)]:
        inside = [path for path in files.entries(place) if path.suffix in (".yml", ".yaml")]
        yield from (path for path in (place, *inside) if os.path.isfile(path) and os.access(path, os.R_OK))


def _read(path: Path, env: Environment) -> dict[str, Any]:
    import yaml

    def expanded(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: expanded(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(expanded, value))
        return Template(value).safe_substitute(env) if isinstance(value, str) else value

    try:
        found = yaml.safe_load(decode_file(path.read_bytes()))
    except yaml.YAMLError as error:
        message = f"{path} is not valid YAML: {' '.join(str(error).split())}."
        raise InputError("bad-setting", message, "Mend that place: conda cannot read it either.") from None
    return expanded(found) if isinstance(found, dict) else {}
