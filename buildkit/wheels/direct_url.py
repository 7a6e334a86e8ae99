"""direct_url.json, by which pip and uv know where an installed package came from (PEP 610)."""

import json
import re
from pathlib import Path
from urllib.parse import quote

from buildkit.base.secrets import mask, without_login
from buildkit.model.record import Record
from buildkit.model.source import Kind, Origin, is_url
from buildkit.source.targets import Target
from buildkit.target.packages import Package

NAME = "direct_url.json"


def describe(record: Record) -> str | None:
    """The file for a build. A release from the package index has none, as its name and version say it all."""
    taken = record.prebuilt
    origin = Origin(Kind.ARCHIVE, taken.url, sha256=taken.sha256) if taken else record.source
    return of_origin(origin) if origin and origin.kind is not Kind.SDIST else None


def of_origin(origin: Origin) -> str:
    """The file for what is installed from a repository, an archive, a wheel or a folder."""
    document: dict[str, object] = {"url": _url(origin.location)}
    if origin.kind is Kind.GIT:
        asked = {"requested_revision": origin.ref} if origin.ref else {}
        document["vcs_info"] = {"vcs": "git", "commit_id": origin.commit, **asked}
    elif origin.kind is Kind.ARCHIVE:
        document["archive_info"] = {"hash": f"sha256={origin.sha256}", "hashes": {"sha256": origin.sha256}}
    else:
        document["dir_info"] = {}
    return json.dumps(document | ({"subdirectory": origin.subdirectory} if origin.subdirectory else {}))


def _url(location: str) -> str:
    if not is_url(location):
        return Path(location).absolute().as_uri()
    url = re.sub(r"^([\w.-]+@[\w.-]+):/?(?!/)", r"ssh://\1/", location.removeprefix("git+").partition("#")[0])
    return mask(url if url.startswith("ssh://") else without_login(url))


def checkout_of(package: Package) -> str | None:
    """The URL of the folder that an installed package is an editable install of."""
    found = package.direct_url
    return str(found["url"]) if (found.get("dir_info") or {}).get("editable") else None


def target_of(package: Package) -> str | None:
    """Its source as pip would spell it, with the one project that it is of."""
    if not (found := package.direct_url):
        return None
    url, place = found["url"], found.get("subdirectory") or "."
    if vcs := found.get("vcs_info"):
        return f"git+{url}@{vcs.get('commit_id')}#subdirectory={quote(place)}" if vcs.get("vcs") == "git" else None
    target = Target(url)
    url = str(target.path or url)
    return url if target.is_wheel else f"{url}#subdirectory={quote(place) if is_url(url) else place}"
