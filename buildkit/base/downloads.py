"""Downloads that retry, resume, and never hang."""

import http.client
import io
import os
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeVar
from urllib.parse import unquote, urlsplit

from buildkit import __version__
from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import SourceError
from buildkit.base.events import Progress, Waiting
from buildkit.base.http_handlers import Access, opener
from buildkit.base.secrets import mask, without_login
from buildkit.base.text import size

T = TypeVar("T")
ATTEMPTS = 3
OPTIONAL_SECONDS = 10
_OPTIONAL_RATE = 20_000  # bytes a second, below which compiling is quicker
_HEADWAY = 1 << 20
MAX_DOWNLOAD = 16 << 30
_RETRIED = {408, 416, 425, 429, 500, 502, 503, 504}


class TransientError(SourceError):
    """A failure that another attempt may not meet."""

    wait = 0.0
    made_headway = False  # then the attempts are counted anew


class NotFound(SourceError):
    """The server has no such file."""


DIRECT = Access()


def retrying(attempt: Callable[[], T], context: Context) -> T:
    """Call `attempt` again after each TransientError, with a growing pause."""
    number = 0
    while True:
        try:
            return attempt()
        except TransientError as error:
            if (number := 1 if error.made_headway else number + 1) == ATTEMPTS:
                raise
            stall = context.stall_seconds
            wait = min(max(error.wait, 2**number * stall / 120), stall)
            context.journal.note(error.message)
            context.journal.emit(Waiting(f"{error.message} Trying again in {wait:.0f} s ({number + 1} of {ATTEMPTS})."))
            time.sleep(wait)


def download(url: str, path: Path, context: Context, access: Access = DIRECT, sha256: str | None = None) -> str:
    """Save `url` as `path`, whole or not at all. Returns the address that answered, after redirects."""
    with files.atomic(path) as partial:
        return _transfer(url, partial, context, access, sha256)


def check_exists(url: str, context: Context, access: Access = DIRECT) -> int:
    """A file's size, or 0. It raises as a download's first try would, and uses GET: signed addresses refuse HEAD."""
    with _Transfer(url, io.BytesIO(), access, context, is_hashed=False).begin() as response:
        return response.length or 0


def cached_download(url: str, name: str, sha256: str | None, context: Context, access: Access = DIRECT) -> Path:
    """A file in the cache, downloaded if need be. The caller holds a claim that covers it.

    Where its hash is known, what one run has got of it serves the next.
    """
    path = context.home.cache / "downloads" / f"file-{files.digest(name)}" / name
    files.touch(path.parent)
    if path.is_file() and (not sha256 or files.sha256(path) == sha256.lower()):
        return path
    if not sha256:
        download(url, path, context, access)
        return path
    begun = path.with_name(f"{sha256.lower()}.part")
    begun.parent.mkdir(parents=True, exist_ok=True)
    _transfer(url, begun, context, access, sha256)
    os.replace(begun, path)
    return path


def _transfer(url: str, path: Path, context: Context, access: Access, sha256: str | None) -> str:
    """Bring `path` to its end, from what it holds already."""
    context.journal.log(f"GET {url}")

    furthest = 0

    def attempt() -> None:
        nonlocal furthest
        try:
            transfer.attempt()
        except TransientError as error:
            if access.is_optional and not out.tell():
                raise SourceError(error.id, error.message, error.fix) from None
            error.made_headway, furthest = out.tell() > furthest + _HEADWAY, max(furthest, out.tell())
            raise
        out.flush()
        if sha256 and (found := files.sha256(path)) != sha256.lower():
            transfer.start_again()
            message = f"{mask(url)} has the SHA-256 {found}, but {sha256} was expected."
            raise TransientError("hash-mismatch", message, "Try again. If it repeats, the server has a different file.")

    with path.open("ab") as out:
        transfer = _Transfer(url, out, access, context, is_hashed=bool(sha256))
        retrying(attempt, context)
    return transfer.final_url


class _Transfer:
    """One download, which each attempt resumes where it can."""

    def __init__(self, url: str, out: IO[bytes], access: Access, context: Context, *, is_hashed: bool) -> None:
        self.url, self.final_url, self.out, self.access, self.context = url, url, out, access, context
        # Resuming is safe while the file on the server is the same, or where a hash will show that it was not.
        self.validator: str | None = None
        self.is_hashed = is_hashed

    def start_again(self) -> None:
        self.out.seek(0)
        self.out.truncate()

    @property
    def _stall_seconds(self) -> float:
        return (
            min(self.context.stall_seconds, OPTIONAL_SECONDS) if self.access.is_optional else self.context.stall_seconds
        )

    def begin(self) -> http.client.HTTPResponse:
        return self._guarded(self._open)

    def attempt(self) -> None:
        with self.begin() as response:
            self.final_url = response.geturl()
            if response.getcode() != 206:
                self.start_again()
            self.validator = response.headers.get("ETag") or response.headers.get("Last-Modified")
            length = response.headers.get("Content-Length", "")
            total = self.out.tell() + int(length) if length.isdecimal() else 0
            name = unquote(urlsplit(self.url).path.rstrip("/").rpartition("/")[2])
            read = getattr(response, "read1", response.read)
            mark, marked_at = self.out.tell(), time.monotonic()
            least = _OPTIONAL_RATE * self._stall_seconds if self.access.is_optional else 1024
            while block := self._guarded(lambda: read(1 << 18)):
                self.out.write(block)
                if max(self.out.tell(), total) > MAX_DOWNLOAD:
                    raise self._error(SourceError, f"it is over the limit of {size(MAX_DOWNLOAD)}")
                if self.out.tell() - mark >= least:
                    mark, marked_at = self.out.tell(), time.monotonic()
                elif time.monotonic() - marked_at > self._stall_seconds:
                    raise self._error(TransientError, "the transfer stalled")
                self.context.journal.emit(Progress(name, self.out.tell(), total, in_bytes=True))
            if self.out.tell() < total:
                raise self._error(TransientError, f"the connection closed after {self.out.tell()} of {total} bytes")

    def _open(self) -> http.client.HTTPResponse:
        headers = {"User-Agent": f"buildkit/{__version__}", "Accept": self.access.accept}
        if self.out.tell() and (self.validator or self.is_hashed):
            headers |= {"Range": f"bytes={self.out.tell()}-"} | ({"If-Range": self.validator} if self.validator else {})
        address = urllib.parse.quote(without_login(self.url), safe="%/:?&=#+,;@~[]!$'()*")
        request = urllib.request.Request(address, headers=headers)
        response: http.client.HTTPResponse = opener(self.url, self.access, self.context).open(
            request, None, self._stall_seconds
        )
        return response

    def _guarded(self, step: Callable[[], T]) -> T:
        """Run a network step, and turn its failure into a SourceError of the right kind."""
        try:
            return step()
        except urllib.error.HTTPError as error:
            error.close()
            said = f"the server answered {error.code} {error.reason.splitlines()[0] if error.reason else ''}".strip()
            if error.code in (401, 403):
                fix = "If it needs a login, put that in the URL or in ~/.netrc."
                raise SourceError("login-required", f"Cannot download {mask(self.url)}: {said}.", fix) from None
            if error.code == 416:  # what is here is as long as the file, or longer
                self.start_again()
            kind = NotFound if error.code in (404, 410) else TransientError if error.code in _RETRIED else SourceError
            failure = self._error(kind, said)
            if isinstance(failure, TransientError) and error.headers.get("Retry-After", "").isdecimal():
                failure.wait = int(error.headers["Retry-After"])
            raise failure from None
        except (ValueError, http.client.InvalidURL) as error:
            raise self._error(SourceError, str(error)) from None
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "reason", None) or error
            kind = NotFound if self.url.startswith("file:") else TransientError
            raise self._error(kind, str(reason) or type(reason).__name__) from None

    def _error(self, kind: type[SourceError], why: str) -> SourceError:
        message = mask(f"Cannot download {self.url}: {why}.")
        return kind("download-failed", message, "Check the address, the network and HTTPS_PROXY.")
