"""The wheels of dependencies, downloaded once and kept. They are all that there is offline, and go into bundles."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import downloads, files, schema
from buildkit.base.context import Context
from buildkit.base.errors import InstallError, Interrupted, SourceError
from buildkit.base.events import Event, Journal, Progress, Waiting
from buildkit.base.http_handlers import Access
from buildkit.base.text import size
from buildkit.model.facts import Python
from buildkit.model.requirements import Need, Release
from buildkit.source.sdist import file_name
from buildkit.source.targets import Target
from buildkit.target.packages import name_in

_LARGE = 20 << 20


@dataclass(frozen=True)
class BuiltWheels:
    """DIGEST.json: what was built of one source."""

    wheels: tuple[str, ...]


@dataclass(frozen=True)
class WheelStore:
    """The folder `dependencies` of the cache. NAME.sha256 holds the hash that a wheel had when it came."""

    context: Context

    @property
    def folder(self) -> Path:
        return self.context.home.cache / "dependencies"

    def fetch(self, releases: Sequence[Release], needs: Sequence[Need], access: Access) -> list[Path]:
        """The file of each release, downloaded side by side."""
        stop, journal = threading.Event(), self.context.journal

        def follow(event: Event) -> None:
            if stop.is_set():
                raise Interrupted()
            journal.emit(event)

        quiet, paths = replace(self.context, journal=Journal(follow)), []
        with ThreadPoolExecutor(8) as pool:
            try:
                sizes = list(pool.map(lambda each: self._to_download(each, quiet, access), releases))
                if sum(sizes) >= _LARGE:
                    journal.emit(Waiting(f"{size(sum(sizes))} to download, in {len(list(filter(None, sizes)))} files"))
                for release, path in zip(
                    releases, pool.map(lambda each: self._fetch(each, quiet, access), releases), strict=True
                ):
                    check_hashes(path, release, needs)
                    paths.append(path)
                    journal.emit(Progress(str(release), len(paths), len(releases)))
            except SourceError as error:
                raise InstallError("package-unavailable", error.message, error.fix) from None
            finally:
                stop.set()
        return paths

    def _to_download(self, release: Release, context: Context, access: Access) -> int:
        """Its size, or 0 where it is here already or the server does not say."""
        if Target(release.url).path or (self.folder / file_name(release.url)).is_file():
            return 0
        with suppress(SourceError):  # the download says what is wrong
            return release.size or downloads.check_exists(release.url, context, access)
        return 0

    def _fetch(self, release: Release, context: Context, access: Access) -> Path:
        path, local = self.folder / file_name(release.url), Target(release.url).path
        if local and local.parent == self.folder:
            if not self._is_whole(path):
                files.discard(path)
                raise SourceError(
                    "hash-mismatch", f"{path} was damaged, and is dropped.", "Run the same command again."
                )
        elif not (release.sha256 and path.is_file() and files.sha256(path) == release.sha256):
            if (
                release.sha256 and (release.size or _LARGE) >= _LARGE and not local
            ):  # what one run has got serves the next
                with context.home.claim(path):
                    self.folder.mkdir(parents=True, exist_ok=True)
                    downloads.cached_download(release.url, path.name, release.sha256, context, access).replace(path)
            else:
                downloads.download(release.url, path, context, access, release.sha256)
            files.write(path.with_suffix(".sha256"), release.sha256 or files.sha256(path))
        self.context.journal.use(path, path.with_suffix(".sha256"))
        return path

    def _is_whole(self, path: Path) -> bool:
        """A bundle of an earlier release has no note of the hash."""
        return path.is_file() and files.read_or_empty(path.with_suffix(".sha256")) in ("", files.sha256(path))

    def keep(self, wheel: Path) -> Path:
        files.copy(wheel, path := self.folder / wheel.name)
        files.write(path.with_suffix(".sha256"), files.sha256(path))
        return path

    def keep_built(self, wheel: Path, key: str) -> Path:
        files.write(self.folder / f"{key}.json", schema.to_json(BuiltWheels((wheel.name, files.sha256(wheel)))))
        return self.keep(wheel)

    def built_from(self, key: str) -> Path | None:
        known = schema.read_own(BuiltWheels, self.folder / f"{key}.json")
        path = self.folder / known.wheels[0] if known else None
        return path if known and path and path.is_file() and files.sha256(path) == known.wheels[-1] else None

    def old_pin_note(self, line: str, python: Python) -> Path:
        """The file that is there once a pin has been set aside, so that an offline install may do the same."""
        return self.folder / f"{files.digest('old pin', line, python.abi, python.platform)}.json"

    def note_old_pin(self, line: str, python: Python) -> None:
        files.write(path := self.old_pin_note(line, python), schema.to_json(BuiltWheels(())))
        self.context.journal.use(path)


def check_hashes(path: Path, release: Release, needs: Sequence[Need]) -> None:
    """Hold a file to each requirement for its package. Of a wheel that was built here, the sdist has been checked."""
    for need in (each for each in needs if name_in(each.line) == release.name and not release.is_built):
        need.check_hashes(path)
