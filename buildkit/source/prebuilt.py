"""Finding and downloading the wheel that a project's maintainers publish."""

from pathlib import Path

from packaging.version import Version

from buildkit.base import downloads
from buildkit.base.context import Context
from buildkit.base.errors import SourceError
from buildkit.base.http_handlers import Access
from buildkit.base.secrets import mask
from buildkit.base.text import decode
from buildkit.model.facts import Python
from buildkit.source.sdist import NO_WHEEL, Link, file_name, parse_page, wheel_rank


def find(address: str, project: str, version: str, python: Python, context: Context) -> Link:
    """The wheel at this address, or the one for this Python among the links of this page."""
    if context.offline:
        raise SourceError("offline", f"{mask(address)} is not in the cache.")
    if address.endswith(".whl"):
        downloads.check_exists(address, context, _access(context))
        return Link(address)
    with context.home.scratch() as scratch:
        final = downloads.download(address, scratch / "page", context, _access(context))
        links = parse_page(decode((scratch / "page").read_bytes()), final)
    for link in reversed(links):  # of two builds of one release, pages list the later one last
        if not link.yanked and _fits(link, project, version, python):
            return link
    wanted = f"{project} {version} for {python.abi} and this platform"
    raise SourceError("download-failed", f"{mask(address)} lists no {wanted}.")


def fetch(link: Link, folder: Path, context: Context) -> Path:
    downloads.download(link.url, folder / file_name(link.url), context, _access(context), link.sha256)
    return folder / file_name(link.url)


def _access(context: Context) -> Access:
    return Access(context.env.get("REQUESTS_CA_BUNDLE"), is_optional=True)


def _fits(link: Link, project: str, version: str, python: Python) -> bool:
    """Whether a plain `linux` wheel suits this machine's glibc shows as it loads."""
    found = link.release_of(project)
    is_for_this_python = f"-{python.abi}-" in file_name(link.url) and wheel_rank(link.url, python) < NO_WHEEL
    return bool(found and Version(found.public) == Version(version) and is_for_this_python)
