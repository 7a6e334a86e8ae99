"""Built wheels by key, in the home and in a team's shared store. model/stored/cache_entry.py has the layout."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from buildkit.base import files, schema
from buildkit.base.context import Context
from buildkit.base.errors import Notice, SourceError
from buildkit.base.secrets import mask
from buildkit.model.facts import Facts
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.stored.cache_entry import CACHE_ENTRY, CacheEntry, ListedBuilds, ReadVariables
from buildkit.wheels.keys import key_of, legacy_key, python_input, read_values, torch_input
from buildkit.wheels.stores import FolderStore, Store, open_store

_MOST_LISTED = 200


class _Damaged(Exception):
    pass


def shared_address(options: Options, context: Context) -> str | None:
    """The team's cache, if this build may use it."""
    shared = options.shared_cache or context.env.get("BUILDKIT_SHARED_CACHE")
    is_remote = shared and "://" in shared and not shared.startswith("file:")
    return None if not options.cache or (context.offline and is_remote) else shared


def listed_inputs(name: str, facts: Facts, options: Options, context: Context) -> list[dict[str, str]]:
    """The inputs of each compiled build of a project that either cache has for this torch and Python."""
    assert facts.torch
    listing, address = (
        _listing(name, torch_input(facts.torch), python_input(facts.python)),
        shared_address(options, context),
    )
    with context.home.scratch() as scratch:
        found = _listed(FolderStore(context.home.cache / "wheels", shared=False), listing, scratch)
        try:
            shared = _listed(open_store(address, context), listing, scratch) if address else []
        except (SourceError, OSError) as error:
            context.journal.warn(
                Notice("cache-unavailable", mask(f"The shared cache {address} was passed over: {error}"))
            )
            shared = []
    return found + [each for each in shared if each not in found]


def _listing(name: str, torch: str, python: str) -> str:
    return f"fits-{files.digest(name, torch, python)}.json"


def _listed(store: Store, listing: str, scratch: Path) -> list[dict[str, str]]:
    known = schema.read_own(ListedBuilds, scratch / listing) if store.get(listing, scratch / listing) else None
    return list(known.inputs) if known else []


class WheelCache:
    """The entries for one set of inputs. An entry that it finds has the right key, but may still be stale."""

    def __init__(
        self, inputs: dict[str, str], recipe: Recipe, scratch: Path, context: Context, shared: str | None
    ) -> None:
        self.inputs, self._recipe, self._scratch, self._journal = inputs, recipe, scratch, context.journal
        self._env = context.env
        self.base = key_of(inputs)
        self._local = FolderStore(context.home.cache / "wheels", shared=False)
        self._address, self._shared = shared, open_store(shared, context) if shared else None

    def key(self, reads: tuple[str, ...]) -> str:
        return key_of(self.inputs | read_values(reads, self._recipe, self._env))

    def path(self, entry: CacheEntry) -> Path:
        return self._local.root / self._wheel_name(entry)

    def find_local(self) -> CacheEntry | None:
        try:
            entry = self._entry_in(self._local)
        except _Damaged:
            return None
        if not entry or not self.path(entry).is_file() or files.sha256(self.path(entry)) != entry.sha256:
            return None
        self._journal.use(self._local.root / self.base)
        return entry

    def find_shared(self) -> CacheEntry | None:
        """The shared entry. Its wheel is copied into the home, but becomes an entry there only once verified."""
        download = self._scratch / "shared.whl"
        try:
            if not self._shared or not (entry := self._entry_in(self._shared)):
                return None
            if not self._shared.get(self._wheel_name(entry), download) or files.sha256(download) != entry.sha256:
                raise _Damaged("its wheel is missing or does not have the recorded hash.")
        except (SourceError, OSError, _Damaged) as error:
            self.distrust(str(error), keep_writing=isinstance(error, _Damaged))
            return None
        self.keep(download, entry)
        return entry

    def peek_shared(self) -> CacheEntry | None:
        """The shared entry without its wheel, for a plan."""
        with suppress(SourceError, OSError, _Damaged):
            return self._entry_in(self._shared) if self._shared else None
        return None

    def distrust(self, why: str, *, keep_writing: bool = True) -> None:
        message = mask(f"The shared cache {self._address} was passed over: {why}")
        self._journal.warn(Notice("cache-unavailable", message, "This costs only a local build."))
        self._shared = self._shared if keep_writing else None

    def keep(self, wheel: Path, entry: CacheEntry) -> None:
        self._local.put(self._wheel_name(entry), wheel)

    def publish(self, entry: CacheEntry, *, share: bool) -> None:
        self._index(self._local, entry)
        self._journal.use(self._local.root / self.base)
        if share and self._shared:
            try:
                self._shared.put(self._wheel_name(entry), self.path(entry))
                self._index(self._shared, entry)
            except (SourceError, OSError) as error:
                self._journal.warn(
                    Notice("cache-unavailable", mask(f"The wheel was not shared to {self._address}: {error}"))
                )

    def _wheel_name(self, entry: CacheEntry) -> str:
        return f"{self.base}/{entry.sha256}/{entry.name}"

    def _entry_in(self, store: Store) -> CacheEntry | None:
        saved = self._scratch / "entry.json"
        if not store.get(f"{self.base}/reads.json", saved):
            return None
        if not (reads := schema.read_own(ReadVariables, saved)):
            raise _Damaged("its list of variables is damaged.")
        names = [self.key(reads.names)]
        if reads.has_legacy_keys:
            names.append(self._legacy_key(reads.names))
        if not any(store.get(f"{self.base}/{name}.json", saved) for name in names):
            return None
        entry = CACHE_ENTRY.read_or_none(saved)
        if not entry or not re.fullmatch(r"[0-9a-f]{64}/[\w.+!-]+\.whl", f"{entry.sha256}/{entry.name}"):
            raise _Damaged("its entry is damaged.")
        key = self.key if entry.evidence else self._legacy_key
        return entry if entry.provenance.key == key(entry.provenance.reads) else None

    def _legacy_key(self, reads: tuple[str, ...]) -> str:
        return legacy_key(self.inputs, reads, self._recipe, self._env)

    def _index(self, store: Store, entry: CacheEntry) -> None:
        """Write the entry. Other builds may have looked at more variables, so the list of them only grows."""
        saved = self._scratch / "entry.json"
        known = schema.read_own(ReadVariables, saved) if store.get(f"{self.base}/reads.json", saved) else None
        names = tuple(sorted({*entry.provenance.reads, *(known.names if known else ())}))
        reads = ReadVariables(names, has_legacy_keys=bool(known and known.has_legacy_keys))
        for name, content in ((f"{self.key(reads.names)}.json", entry), ("reads.json", reads)):
            files.write(saved, schema.to_json(content))
            store.put(f"{self.base}/{name}", saved)
        list_build(store, self._recipe.name, self.inputs, self._scratch)


def list_build(store: Store, name: str, inputs: dict[str, str], scratch: Path) -> None:
    """Enter a compiled build where a machine with no toolchain will look for it."""
    if inputs.get("compiler"):
        listing = _listing(name, inputs["torch"], inputs["python"])
        others = [each for each in _listed(store, listing, scratch) if each != inputs]
        files.write(scratch / listing, schema.to_json(ListedBuilds((inputs, *others[:_MOST_LISTED]))))
        store.put(listing, scratch / listing)
