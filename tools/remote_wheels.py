"""Reading some members of a wheel on the package index, with range requests in place of a whole download."""

import io
import os
import re
import sys
import urllib.request
import zipfile
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from urllib.request import url2pathname

from packaging.version import Version

from buildkit.base.context import Context
from buildkit.source import sdist
from buildkit.target.interpreter import probe_python
from buildkit.target.pip_settings import index_settings

_BLOCK = 1 << 21


class _Remote(io.RawIOBase):
    """A file on a server that answers range requests."""

    def __init__(self, url: str) -> None:
        self._url, self._at = url, 0
        self._block = lru_cache(8)(self._get)
        with self._open(0, 0) as answer:
            self._size = int(answer.headers["Content-Range"].rpartition("/")[2])

    def _open(self, first: int, last: int) -> "urllib.request._UrlopenRet":
        return urllib.request.urlopen(
            urllib.request.Request(self._url, headers={"Range": f"bytes={first}-{last}"}), timeout=600
        )

    def _get(self, number: int) -> bytes:
        with self._open(number * _BLOCK, min((number + 1) * _BLOCK, self._size) - 1) as answer:
            return bytes(answer.read())

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, count: int = -1) -> bytes:
        end, parts = self._size if count < 0 else min(self._at + count, self._size), []
        while self._at < end:
            number, start = divmod(self._at, _BLOCK)
            parts.append(self._block(number)[start : start + end - self._at])
            self._at += len(parts[-1])
        return b"".join(parts)


@cache
def wheels_of(project: str, platform: str = r"linux\w*_x86_64|any") -> dict[Version, str]:
    """The address of a wheel of each release, from the indexes that pip is set to use."""
    context = Context.create(os.environ)
    settings = index_settings(probe_python(Path(sys.executable), context.env), context)
    links = [each for each in sdist.listed(project, settings, context)[0] if re.search(rf"({platform})\.whl", each.url)]
    found = ((each.release_of(project), each.url) for each in links if "cp27" not in each.url)
    return {version: url for version, url in found if version and not (version.is_prerelease or version.local)}


def members(url: str, pattern: str) -> Iterator[tuple[str, str]]:
    """The name and the text of each member that matches."""
    with zipfile.ZipFile(url2pathname(url[7:]) if url.startswith("file:") else _Remote(url)) as wheel:
        for each in sorted(wheel.infolist(), key=lambda each: each.header_offset):
            if re.search(pattern, each.filename):
                yield each.filename, wheel.read(each).decode("latin-1")
