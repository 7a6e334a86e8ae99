"""Finding a source distribution on the user's package indexes (PEP 503 and PEP 691)."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

from packaging import tags
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from buildkit.base import downloads, files
from buildkit.base.context import Context
from buildkit.base.errors import InputError, SourceError
from buildkit.base.http_handlers import Access
from buildkit.base.secrets import mask
from buildkit.base.text import decode, dotted, numbers
from buildkit.model.facts import Python
from buildkit.model.source import is_url
from buildkit.target.pip_settings import IndexSettings

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"
_OLD_MANYLINUX = {5: "manylinux1", 12: "manylinux2010", 17: "manylinux2014"}
NO_WHEEL = 1 << 20


@dataclass(frozen=True)
class Link:
    """One file that a package index lists."""

    url: str
    sha256: str | None = None
    yanked: bool = False
    pythons: str = ""  # its requires-python
    uploaded: str = ""  # the day

    def release_of(self, project: str) -> Version | None:
        """The file's version, if it is a wheel or an sdist of this project."""
        parse = parse_wheel_filename if file_name(self.url).endswith(".whl") else parse_sdist_filename
        with suppress(ValueError):
            name, version = parse(file_name(self.url))[:2]
            return version if name == canonicalize_name(project) else None
        return None

    def runs_on(self, python: Python) -> bool:
        with suppress(ValueError):  # pip passes over a requires-python that is not valid
            return dotted(python.version, 3) in SpecifierSet(self.pythons)
        return True


def file_name(url: str) -> str:
    return re.split(r"[/\\]", unquote(re.split("[?#]", url)[0]))[-1]


def wheel_rank(url: str, python: Python) -> int:
    """Where pip puts a file among the wheels for this Python, from 0 for the best to NO_WHEEL."""
    with suppress(ValueError):
        ranks = _tag_ranks(numbers(python.version)[:2], python.abi, python.platform_tag, python.glibc)
        return min(ranks.get(tag, NO_WHEEL) for tag in parse_wheel_filename(file_name(url))[3])
    return NO_WHEEL


@cache
def _tag_ranks(version: tuple[int, ...], abi: str, platform: str, glibc: str | None) -> dict[tags.Tag, int]:
    names: list[str] = []
    for minor in range(numbers(glibc)[1] if glibc else -1, -1, -1):
        names += filter(None, [f"manylinux_2_{minor}", _OLD_MANYLINUX.get(minor)])
    platforms = [*(platform.replace("linux", name) for name in names), platform]
    if not glibc:  # Windows, macOS or musl, whose tags packaging knows for this machine
        platforms = [platform, *tags.platform_tags()]
    found = [
        *tags.cpython_tags(version, [abi], platforms),
        *tags.compatible_tags(version, abi.rstrip("mtu"), platforms),
    ]
    return {tag: rank for rank, tag in reversed(list(enumerate(found)))}


class _Anchors(HTMLParser):
    """A parser that collects the links of an HTML index page."""

    def __init__(self) -> None:
        super().__init__()
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := dict(attrs).get("href")):
            url, _, fragment = href.partition("#")
            sha256 = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None
            pythons, uploaded = (dict(attrs).get(name) or "" for name in ("data-requires-python", "data-upload-time"))
            self.links.append(Link(url, sha256, "data-yanked" in dict(attrs), pythons, uploaded[:10]))


def parse_page(page: str, address: str) -> list[Link]:
    """The links of an index page in JSON or HTML, made absolute."""
    try:
        links = [
            Link(
                urldefrag(entry["url"]).url,
                entry["hashes"].get("sha256"),
                bool(entry.get("yanked")),
                entry.get("requires-python") or "",
                (entry.get("upload-time") or "")[:10],
            )
            for entry in json.loads(page)["files"]
        ]
    except (ValueError, KeyError, TypeError, AttributeError):
        anchors = _Anchors()
        with suppress(AssertionError):  # html.parser's word for markup that it cannot follow
            anchors.feed(page)
        links = anchors.links
    found = []
    for link in links:
        with suppress(ValueError):
            found.append(link if link.url.startswith("https://") else replace(link, url=urljoin(address, link.url)))
    return [link for link in found if address.startswith("file:") or link.url.startswith("http")]


def is_range(ref: str) -> bool:
    """Whether it allows several releases, as >=1.2 does."""
    return ref.startswith(("<", ">", "=", "!", "~"))


def find(project: str, ref: str | None, python: Python, settings: IndexSettings, context: Context) -> list[Link]:
    """Where the release `ref` is, or else the newest that it allows: one link for each index that has it."""
    try:
        allowed = SpecifierSet(ref if ref and is_range(ref) else "")
        wanted = Version(ref) if ref and not allowed else None
    except ValueError:
        raise InputError("bad-ref", f"'{ref}' is not a release number.", "For a branch, give --source too.") from None
    links, failure = listed(project, settings, context)
    found: dict[Version, list[Link]] = {}
    for link in links:
        is_offered = wanted or (not link.yanked and link.runs_on(python))
        if (version := link.release_of(project)) and is_offered and not file_name(link.url).endswith(".whl"):
            found.setdefault(version, []).append(link)
    chosen = wanted or max(allowed.filter(found), default=None)
    if chosen in found:
        return [replace(link, url=settings.with_login(link.url)) for link in found[chosen]]
    if failure:
        raise failure
    newest = ", ".join(map(str, sorted(found)[-5:]))
    fix = f"The newest there are {newest}." if found else "Check your pip settings, or give the file as --source."
    message = f"No sdist of {project} {ref or ''} is on {mask(', '.join(settings.indexes)) or 'any index'}."
    raise SourceError("sdist-not-found", message.replace("  ", " "), fix)


def listed(project: str, settings: IndexSettings, context: Context) -> tuple[list[Link], SourceError | None]:
    """The files that the indexes list for a project, and the first failure to reach one."""
    pages = [*settings.find_links, *(f"{url.rstrip('/')}/{canonicalize_name(project)}/" for url in settings.indexes)]
    links, failure = [], None
    for page in pages:
        try:
            if (key := ("links", page)) not in context.answers:
                context.answers[key] = _links(page, replace(settings.access, accept=_ACCEPT), context)
            links += context.answers[key]
        except downloads.NotFound:
            continue
        except SourceError as error:
            context.journal.note(error.message)
            failure = failure or error
    return links, failure


def _links(page: str, access: Access, context: Context) -> list[Link]:
    if not is_url(page) or page.startswith("file:"):
        path = Path(url2pathname(urlsplit(page).path) if is_url(page) else page).expanduser().absolute()
        listing = path if path.is_file() else path / "index.html"
        if listing.is_file():
            return parse_page(decode(listing.read_bytes()), listing.as_uri())
        return [Link(each.as_uri()) for each in files.entries(path)]
    with context.home.scratch() as scratch:
        answered = downloads.download(page, scratch / "page", context, access)
        return parse_page(decode((scratch / "page").read_bytes()), answered)
