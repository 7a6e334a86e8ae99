"""From a recipe's source and the user's overrides to a Source, trying each way in turn."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import quote

from buildkit.base import downloads, files, schema
from buildkit.base.context import Context
from buildkit.base.errors import InputError, Notice, SourceError
from buildkit.base.http_handlers import Access
from buildkit.base.secrets import mask, without_login
from buildkit.base.text import command_line
from buildkit.model.facts import Python
from buildkit.model.recipe import Location
from buildkit.model.requirements import Release
from buildkit.model.source import Kind, Origin, is_url, kind_of
from buildkit.source import archive, sdist
from buildkit.source.checkout import Repositories
from buildkit.source.git import Mirror, RefNotFound
from buildkit.source.snapshot import Source, from_folder, from_unpacked
from buildkit.source.targets import Target, parse_target
from buildkit.target.pip_settings import index_settings

_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class SourceRequest:
    """Which source is wanted, at which revision, and with which submodules."""

    name: str
    location: Location
    override: str | None = None  # --source
    ref: str | None = None
    ref_is_users: bool = False
    submodules: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # for the command that we suggest

    @property
    def subdirectory(self) -> str | None:
        return parse_target(self.override or "").subdirectory or self.location.subdirectory


@dataclass(frozen=True)
class Fetcher:
    """The fetcher of sources, from git, archives, sdists and folders."""

    context: Context
    python: Python | None = None  # whose pip settings say where sdists are

    def fetch(self, wanted: SourceRequest) -> Source:
        """Fetch a source. An archive is not unpacked yet."""
        location = wanted.location
        if wanted.override or location.path:
            source = self._from_path_or_url(wanted.override or location.path or "", wanted)
        elif location.sdist:
            source = self._sdist(location.sdist, wanted)
        else:
            source = self._git_or_archive(wanted)
        origin = source.origin if source.folder else replace(source.origin, subdirectory=wanted.subdirectory)
        return replace(source, origin=origin, submodules=wanted.submodules)

    def release(self, release: Release, access: Access) -> tuple[Source, Path]:
        """An sdist that the resolver has chosen, and its file. From now on NAME==VERSION means that file."""
        origin, local = Origin(Kind.SDIST, release.name, release.version), Target(release.url).path
        source = self._download(
            origin, release.url, files.sha256(local) if local else release.sha256, stable=True, access=access
        )
        files.write(entry := self._cache_entry(origin), schema.to_json(source.origin))
        return source, entry.with_name(source.origin.sha256 or "")

    def _from_path_or_url(self, text: str, wanted: SourceRequest) -> Source:
        """Fetch from a path or URL, whichever kind of source it is."""
        target = parse_target(text)
        text, kind, local = target.place, kind_of(target.place), Path(target.place).expanduser().absolute()
        wanted = (
            replace(wanted, ref=target.ref, ref_is_users=True) if target.ref and not wanted.ref_is_users else wanted
        )
        path = target.path if text.startswith("file:") and (kind is Kind.ARCHIVE or not wanted.ref_is_users) else None
        if path and (path.is_file() or plain_folder(text)):
            text, local = str(path), path
        if not is_url(text) and not local.exists():
            fix = "Check the path, and quote it if it has spaces."
            raise SourceError("source-not-found", f"{text} does not exist.", fix)
        if is_url(text) and kind is Kind.GIT:
            return self._mirror_of(text, wanted)
        if not is_url(text) and _is_repository(local) and (wanted.ref_is_users or _is_bare(local)):
            return self._mirror_of(str(local), wanted)
        if wanted.ref_is_users:
            raise InputError("bad-ref", f"--ref needs a git source, and {mask(text)} is none.", "Leave --ref out.")
        origin = Origin(Kind.ARCHIVE, text, subdirectory=wanted.subdirectory)
        if is_url(text):
            hashed = re.search(r"#sha256=(\w{64})", text)
            return self._download(origin, text, hashed[1] if hashed else None, stable=False)
        if local.is_dir():
            return from_folder(local, self.context, wanted.subdirectory)
        return self._from_archive(local, replace(origin, location=str(local), sha256=files.sha256(local)))

    def _mirror_of(self, url: str, wanted: SourceRequest) -> Source:
        """Fetch from the user's repository, at its default branch if it lacks the recipe's revision.

        The user's repository may be a mirror, which has the recipe's revision, or a fork that lacks it.
        """
        mirror = Mirror(url, self.context)
        try:
            return mirror.source(wanted.ref)
        except SourceError as error:
            if wanted.ref_is_users or not wanted.ref or not (isinstance(error, RefNotFound) or self.context.offline):
                raise
        source = mirror.source(None)
        message = f"{mask(url)} lacks the recipe's revision {wanted.ref}, so its default branch is built."
        self.context.journal.warn(Notice("revision-absent", message, "To choose another, give --ref."))
        return source

    def _git_or_archive(self, wanted: SourceRequest) -> Source:
        location, failures = wanted.location, []
        if location.git:
            try:
                return Mirror(location.git, self.context).source(wanted.ref)
            except SourceError as error:
                if not location.archive:  # even for a missing ref: to git, a login page is an empty repository
                    raise
                failures.append(error)
        url = (location.archive or "").replace("{ref}", quote(wanted.ref or "HEAD"))
        commit = wanted.ref if _COMMIT.fullmatch(wanted.ref or "") else None
        sha256 = location.sha256 if wanted.ref == location.ref else None
        try:
            origin = Origin(Kind.ARCHIVE, url, wanted.ref, commit, subdirectory=wanted.subdirectory)
            source = self._download(origin, url, sha256, stable=bool(commit))
        except SourceError as error:
            if isinstance(error, downloads.NotFound) and failures and isinstance(failures[0], RefNotFound):
                raise failures[0] from None
            failures.append(error)
            saved = f"{wanted.name}-{(wanted.ref or 'source').replace('/', '-')}.zip"
            command = command_line(["buildkit", "build", wanted.name, "--source", saved, *wanted.flags])
            fix = f"On any machine, download {mask(url)}\nThen, with the file here:  {command}"
            raise SourceError(failures[0].id, "\n".join(each.message for each in failures), fix) from None
        for failure in failures:
            self.context.journal.warn(Notice(failure.id, f"{failure.message} The recipe's archive is used instead."))
        return source

    def _sdist(self, project: str, wanted: SourceRequest) -> Source:
        origin = Origin(Kind.SDIST, project, wanted.ref, subdirectory=wanted.subdirectory)
        pinned = wanted.location.sha256 if wanted.ref == wanted.location.ref else None
        is_exact = wanted.ref and not sdist.is_range(wanted.ref)
        if (is_exact or self.context.offline) and (known := self._cached(origin, pinned)):
            return known
        self._need_network(f"{project} {wanted.ref or ''}".strip())
        assert self.python
        settings = index_settings(self.python, self.context)
        links = sdist.find(project, wanted.ref, self.python, settings, self.context)
        found = replace(origin, ref=str(links[0].release_of(project)))
        get = partial(self._download, found, stable=True, access=settings.access)
        source = _first_working([partial(get, link.url, pinned or link.sha256) for link in links])
        files.write(self._cache_entry(origin), schema.to_json(source.origin))
        return source

    def _cache_entry(self, origin: Origin) -> Path:
        key = files.digest(without_login(origin.location), origin.ref)
        return self.context.home.cache / "downloads" / f"{key}.json"

    def _cached(self, origin: Origin, sha256: str | None) -> Source | None:
        entry = self._cache_entry(origin)
        known = schema.read_own(Origin, entry)
        if sha256 and not (known and known.sha256 == sha256.lower()):  # any file with that hash will do
            known = replace(origin, sha256=sha256.lower())
        if not known or not known.sha256:
            return None
        path = entry.with_name(known.sha256)
        if not path.is_file() or files.sha256(path) != known.sha256:
            return None
        self.context.journal.use(entry, path)
        return self._from_archive(path, replace(known, location=origin.location, subdirectory=origin.subdirectory))

    def _download(
        self, origin: Origin, url: str, sha256: str | None, *, stable: bool, access: Access = downloads.DIRECT
    ) -> Source:
        """Download an archive into the cache. A `stable` address always gives the same bytes, so once is enough."""
        if (stable or sha256 or self.context.offline) and (known := self._cached(origin, sha256)):
            return known
        if not url.startswith("file:"):
            self._need_network(mask(url))
        entry = self._cache_entry(origin)
        with self.context.home.scratch() as scratch:
            downloads.download(url, scratch / "file", self.context, access, sha256)
            archive.check_kind(scratch / "file", mask(url))
            origin = replace(origin, sha256=files.sha256(scratch / "file"))
            path = entry.with_name(origin.sha256 or "")
            files.copy(scratch / "file", path)
        note = schema.to_json(replace(origin, location=mask(origin.location)))
        files.write(entry, note)
        files.write(entry.with_stem(files.digest(origin.sha256)), note)  # vouches for it once the address has moved on
        self.context.journal.use(entry, path)
        return self._from_archive(path, origin, entry)

    def _from_archive(self, path: Path, origin: Origin, entry: Path | None = None) -> Source:
        """`entry` leads to it in the cache, and is dropped if it turns out to be damaged."""

        def unpack(folder: Path, _submodules: object) -> Repositories:
            try:
                archive.unpack_source(path, folder, mask(origin.location), subdirectory=origin.subdirectory or ".")
            except SourceError:
                if entry:
                    entry.unlink(missing_ok=True)
                raise
            return {}

        return from_unpacked(origin, unpack, self.context)

    def _need_network(self, what: str) -> None:
        if self.context.offline:
            fix = "Run once without --offline, or give a downloaded file as --source."
            raise SourceError("offline", f"{what} is not in the cache.", fix)


def plain_folder(place: str) -> Path | None:
    """The folder that a path or URL names, if it is built as it lies there and not from a commit."""
    path = Target(place).path
    is_cloned = _is_repository if place.startswith("file:") else _is_bare
    return path.absolute() if path and path.is_dir() and not is_cloned(path) else None


def _is_bare(path: Path) -> bool:
    return (path / "HEAD").is_file() and (path / "objects").is_dir()


def _is_repository(path: Path) -> bool:
    return (path / ".git").exists() or _is_bare(path)


def _first_working(ways: list[Callable[[], Source]]) -> Source:
    for way in ways[:-1]:
        with suppress(SourceError):
            return way()
    return ways[-1]()
