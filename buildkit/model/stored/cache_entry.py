"""An entry of the wheel cache, local or shared.

BASE/reads.json      the variables that the project looked at, which complete the key
BASE/KEY.json        the entry, written last
BASE/SHA256/NAME.whl
fits-DIGEST.json     leads to each BASE from what a machine with no toolchain knows
"""

from dataclasses import dataclass

from buildkit.base.errors import Notice
from buildkit.model.stored.format import FileFormat
from buildkit.model.stored.provenance import Provenance


@dataclass(frozen=True)
class OutsideInputs:
    """What the compilers and linkers took from outside the source. Paths start with a place's name, as in {torch}."""

    files: tuple[str, ...]
    folders: tuple[str, ...]  # searched for headers
    names: tuple[str, ...]  # searched for
    state: str  # a digest of those files, and of which folder has which name


@dataclass(frozen=True)
class Evidence:
    """What has to hold, beside the key, for a build to make this wheel again."""

    outside: OutsideInputs | None  # None when they are not all known
    issued: str  # a digest of the commands, the generated files, and the wheel's other files
    unseen: tuple[str, ...]  # what setup.py may have read beyond the key
    reads: tuple[str, ...]  # all the variables that it looked at
    machine: str  # a digest of the machine as setup.py could see it
    requires: tuple[str, ...]  # what the backend asked for
    ignored_inputs: tuple[str, ...] = ()  # the files that git ignores and the build read
    homes: dict[str, str] | None = None  # the folder of each package, and under "" that of the top-level modules
    foreign: dict[str, str] | None = None  # the hash of each outside file that is not torch's or the toolchain's


@dataclass(frozen=True)
class CacheEntry:
    """One wheel, by its file's name and hash."""

    schema: int
    name: str
    sha256: str
    provenance: Provenance
    repairs: tuple[Notice, ...] = ()
    unrepeatable: str | None = None  # why building again may give other bytes
    evidence: Evidence | None = None  # releases before 0.4.0 kept none


@dataclass(frozen=True)
class ReadVariables:
    """reads.json."""

    names: tuple[str, ...]
    has_legacy_keys: bool = True  # whether a release before 0.4.0 may have put an entry beside it


@dataclass(frozen=True)
class ListedBuilds:
    """fits-DIGEST.json: the inputs of each BASE for one project, torch and Python, the newest first."""

    inputs: tuple[dict[str, str], ...]


CACHE_ENTRY = FileFormat("cache-entry", CacheEntry)
