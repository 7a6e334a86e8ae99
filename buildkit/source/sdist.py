"""Finding a source distribution on the user's package indexes (PEP 503 and PEP 691)."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename
from packaging.version import Version

from buildkit.base import downloads, files
from buildkit.base.context import Context
from buildkit.base.errors import InputError, SourceError
from buildkit.base.secrets import mask
from buildkit.base.text import decode
from buildkit.model.source import is_url
from buildkit.target.pip_settings import IndexSettings

_ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.1"


@dataclass(frozen=True)
class Link:
    """One file that a package index lists."""

    url: str
    sha256: str | None = None
    yanked: bool = False

    def version_of(self, project: str) -> Version | None:
        """The file's version, if it is an sdist of this project."""
        with suppress(ValueError):
            name, version = parse_sdist_filename(unquote(urlsplit(self.url).path.rpartition("/")[2]))
            return version if name == canonicalize_name(project) else None
        return None


class _Anchors(HTMLParser):
    """A parser that collects the links of an HTML index page."""

    def __init__(self) -> None:
        super().__init__()
        self.links: list[Link] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (href := dict(attrs).get("href")):
            url, _, fragment = href.partition("#")
            sha256 = fragment.removeprefix("sha256=") if fragment.startswith("sha256=") else None
            self.links.append(Link(url, sha256, "data-yanked" in dict(attrs)))


def parse_page(page: str, address: str) -> list[Link]:
    """The links of an index page in JSON or HTML, made absolute."""
    try:
        links = [
            Link(urldefrag(entry["url"]).url, entry["hashes"].get("sha256"), bool(entry.get("yanked")))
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
            found.append(replace(link, url=urljoin(address, link.url)))
    return [link for link in found if address.startswith("file:") or link.url.startswith("http")]


def is_range(ref: str) -> bool:
    """Whether it allows several releases, as >=1.2 does."""
    return ref.startswith(("<", ">", "=", "!", "~"))


def find(project: str, ref: str | None, settings: IndexSettings, scratch: Path, context: Context) -> list[Link]:
    """Where the release `ref` is, or else the newest that it allows: one link for each index that has it."""
    try:
        allowed = SpecifierSet(ref if ref and is_range(ref) else "")
        wanted = Version(ref) if ref and not allowed else None
    except ValueError:
        raise InputError("bad-ref", f"'{ref}' is not a release number.", "For a branch, give --source too.") from None
    links, failure = listed(project, settings, scratch, context)
    found: dict[Version, list[Link]] = {}
    for link in links:
        if (version := link.version_of(project)) and (wanted or not link.yanked):
            found.setdefault(version, []).append(link)
    chosen = wanted or max(allowed.filter(found), default=None)
    if chosen in found:
        return found[chosen]
    if failure:
        raise failure
    newest = ", ".join(map(str, sorted(found)[-5:]))
    fix = f"The newest there are {newest}." if found else "Check your pip settings, or give the file as --source."
    message = f"No sdist of {project} {ref or ''} is on {mask(', '.join(settings.indexes)) or 'any index'}."
    raise SourceError("sdist-not-found", message.replace("  ", " "), fix)


def listed(
    project: str, settings: IndexSettings, scratch: Path, context: Context
) -> tuple[list[Link], SourceError | None]:
    """The files that the indexes list for a project, and the first failure to reach one."""
    pages = [*settings.find_links, *(f"{url.rstrip('/')}/{canonicalize_name(project)}/" for url in settings.indexes)]
    links, failure = [], None
    for page in pages:
        try:
            links += _links(page, replace(settings.access, accept=_ACCEPT), scratch / "page", context)
        except downloads.NotFound:
            continue
        except SourceError as error:
            context.journal.note(error.message)
            failure = failure or error
    return links, failure


def _links(page: str, access: downloads.Access, saved: Path, context: Context) -> list[Link]:
    if not is_url(page) or page.startswith("file:"):
        path = Path(url2pathname(urlsplit(page).path) if is_url(page) else page).expanduser().absolute()
        listing = path if path.is_file() else path / "index.html"
        if listing.is_file():
            return parse_page(decode(listing.read_bytes()), listing.as_uri())
        return [Link(each.as_uri()) for each in files.entries(path)]
    answered = downloads.download(page, saved, context, access)
    host = urlsplit(page).netloc  # a private index wants its login for the files too
    links = parse_page(decode(saved.read_bytes()), answered)
    return [replace(link, url=link.url.replace(f"://{host.rpartition('@')[2]}/", f"://{host}/", 1)) for link in links]
