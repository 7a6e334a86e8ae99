"""Finding and downloading the wheel that a project's maintainers publish."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from buildkit.base import downloads
from buildkit.base.context import Context
from buildkit.base.errors import SourceError
from buildkit.base.secrets import mask
from buildkit.base.text import decode, numbers
from buildkit.model.facts import Python
from buildkit.source.sdist import Link, parse_page

_OLD_MANYLINUX = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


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
        if not link.yanked and _fits(file_name(link), project, version, python):
            return link
    wanted = f"{project} {version} for {python.abi} and this platform"
    raise SourceError("download-failed", f"{mask(address)} lists no {wanted}.")


def fetch(link: Link, folder: Path, context: Context) -> Path:
    downloads.download(link.url, folder / file_name(link), context, _access(context), link.sha256)
    return folder / file_name(link)


def file_name(link: Link) -> str:
    return Path(unquote(urlsplit(link.url).path)).name


def _access(context: Context) -> downloads.Access:
    return downloads.Access(context.env.get("REQUESTS_CA_BUNDLE"), is_optional=True)


def _fits(name: str, project: str, version: str, python: Python) -> bool:
    with suppress(InvalidWheelFilename):
        named, found, _, tags = parse_wheel_filename(name)
        fitting = (each for each in tags if (each.interpreter, each.abi) == (python.tag, python.abi))
        is_release = named == canonicalize_name(project) and Version(found.public) == Version(version)
        return is_release and any(each.platform in _platforms(python) for each in fitting)
    return False


def _platforms(python: Python) -> set[str]:
    """The platform tags that this machine takes. Whether a plain `linux` wheel suits its glibc shows as it loads."""
    minor = numbers(python.glibc)[1] if python.glibc else -1
    names = [name for name, needs in _OLD_MANYLINUX.items() if needs <= minor]
    names += [f"manylinux_2_{each}" for each in range(minor + 1)]
    return {python.platform_tag, *(python.platform_tag.replace("linux", name) for name in names)}
