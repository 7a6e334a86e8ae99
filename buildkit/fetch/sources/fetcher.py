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
from buildkit.base.secrets import mask, without_login
from buildkit.base.text import command_line
from buildkit.fetch.pip import Pip
from buildkit.fetch.sources import archive, sdist, tree
from buildkit.fetch.sources.folder import from_folder
from buildkit.fetch.sources.git import ALL_SUBMODULES, Mirror, RefNotFound
from buildkit.fetch.targets import Target, parse_target
from buildkit.model.facts import Python
from buildkit.model.recipe import Location
from buildkit.model.source import Kind, Origin, Source, is_url, kind_of

Fetched = Callable[[str | None], Source]  # gives the Source of the project in a subdirectory, or of the only one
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


@dataclass(frozen=True)
class Fetcher:
    """The fetcher of sources, from git, archives, sdists and folders."""

    context: Context
    python: Python | None = None  # whose pip settings say where sdists are

    def fetch(self, wanted: SourceRequest) -> Source:
        """Fetch a source. Each copy of it is checked for the submodules that the build needs."""
        location = wanted.location
        subdirectory = parse_target(wanted.override or "").subdirectory or location.subdirectory
        if wanted.override or location.path:
            fetched = self._from_path_or_url(wanted.override or location.path or "", wanted)
        elif location.sdist:
            fetched = self._sdist(location.sdist, wanted)
        else:
            fetched = self._git_or_archive(wanted)
        source = fetched(subdirectory)

        def copy_to(destination: Path) -> None:
            source.copy_to(destination)
            tree.subfolder(destination, source.origin.subdirectory or ".", mask(source.origin.location))
            ignored = [f"{name}/" for name in (source.ignored.names if source.ignored else ())]
            needed = tuple(
                path
                for path in wanted.submodules
                if path != ALL_SUBMODULES and not any(name.startswith(f"{path}/") for name in ignored)
            )
            tree.require_submodules(destination, needed, mask(source.origin.location))

        return replace(source, copy_to=copy_to)

    def _from_path_or_url(self, text: str, wanted: SourceRequest) -> Fetched:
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
        if is_url(text):
            hashed = re.search(r"#sha256=(\w{64})", text)
            return self._download(Origin(Kind.ARCHIVE, text), text, hashed[1] if hashed else None, stable=False)
        if local.is_dir():
            return partial(from_folder, local, self.context.home)
        return _from_archive(local, Origin(Kind.ARCHIVE, str(local), sha256=files.sha256(local)))

    def _mirror_of(self, url: str, wanted: SourceRequest) -> Fetched:
        """Fetch from the user's repository, at its default branch if it lacks the recipe's revision.

        The user's repository may be a mirror, which has the recipe's revision, or a fork that lacks it.
        """
        mirror = Mirror(url, self.context)
        try:
            return _from_git(mirror.source(wanted.ref, wanted.submodules))
        except SourceError as error:
            if wanted.ref_is_users or not wanted.ref or not (isinstance(error, RefNotFound) or self.context.offline):
                raise
        source = _from_git(mirror.source(None, wanted.submodules))
        message = f"{mask(url)} lacks the recipe's revision {wanted.ref}, so its default branch is built."
        self.context.journal.warn(Notice("revision-absent", message, "To choose another, give --ref."))
        return source

    def _git_or_archive(self, wanted: SourceRequest) -> Fetched:
        location, failures = wanted.location, []
        if location.git:
            try:
                return _from_git(Mirror(location.git, self.context).source(wanted.ref, wanted.submodules))
            except SourceError as error:
                if not location.archive:  # even for a missing ref: to git, a login page is an empty repository
                    raise
                failures.append(error)
        url = (location.archive or "").replace("{ref}", quote(wanted.ref or "HEAD"))
        commit = wanted.ref if _COMMIT.fullmatch(wanted.ref or "") else None
        sha256 = location.sha256 if wanted.ref == location.ref else None
        try:
            source = self._download(Origin(Kind.ARCHIVE, url, wanted.ref, commit), url, sha256, stable=bool(commit))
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

    def _sdist(self, project: str, wanted: SourceRequest) -> Fetched:
        origin = Origin(Kind.SDIST, project, wanted.ref)
        pinned = wanted.location.sha256 if wanted.ref == wanted.location.ref else None
        is_exact = wanted.ref and not sdist.is_range(wanted.ref)
        if (is_exact or self.context.offline) and (known := self._cached(origin, pinned)):
            return known
        self._need_network(f"{project} {wanted.ref or ''}".strip())
        assert self.python
        settings = Pip(self.python, self.context).index_settings()
        with self.context.home.scratch() as scratch:
            links = sdist.find(project, wanted.ref, settings, scratch, self.context)
        found = replace(origin, ref=str(links[0].version_of(project)))
        get = partial(self._download, found, stable=True, access=settings.access)
        source = _first_working([partial(get, link.url, pinned or link.sha256) for link in links])
        files.write(self._cache_entry(origin), schema.to_json(source(None).origin))
        return source

    def _cache_entry(self, origin: Origin) -> Path:
        key = files.digest(without_login(origin.location), origin.ref)
        return self.context.home.cache / "downloads" / f"{key}.json"

    def _cached(self, origin: Origin, sha256: str | None) -> Fetched | None:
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
        return _from_archive(path, replace(known, location=origin.location))

    def _download(
        self, origin: Origin, url: str, sha256: str | None, *, stable: bool, access: downloads.Access = downloads.DIRECT
    ) -> Fetched:
        """Download an archive into the cache. A `stable` address always gives the same bytes, so once is enough."""
        if (stable or sha256 or self.context.offline) and (known := self._cached(origin, sha256)):
            return known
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
        return _from_archive(path, origin, on_damage=entry.unlink)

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


def _first_working(ways: list[Callable[[], Fetched]]) -> Fetched:
    for way in ways[:-1]:
        with suppress(SourceError):
            return way()
    return ways[-1]()


def _from_git(source: Source) -> Fetched:
    return lambda subdirectory: replace(source, origin=replace(source.origin, subdirectory=subdirectory))


def _from_archive(path: Path, origin: Origin, on_damage: Callable[[], None] | None = None) -> Fetched:
    def copy_to(subdirectory: str | None, destination: Path) -> None:
        try:
            archive.unpack_project(path, destination, mask(origin.location), subdirectory=subdirectory)
        except SourceError:
            if on_damage:
                on_damage()
            raise

    return lambda subdirectory: Source(replace(origin, subdirectory=subdirectory), partial(copy_to, subdirectory))
