"""What a source is, and how a build remembers it."""

import enum
import re
from dataclasses import dataclass
from pathlib import Path

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")


class Kind(enum.Enum):
    """The ways in which a source can come."""

    GIT = "git"
    ARCHIVE = "archive"
    SDIST = "sdist"
    FOLDER = "folder"


@dataclass(frozen=True)
class Origin:
    """Where a source came from, and the commit or hash that pins it."""

    kind: Kind
    location: str
    ref: str | None = None
    commit: str | None = None
    sha256: str | None = None  # of the archive, or of a folder's files
    subdirectory: str | None = None  # of the project, where the source is a whole repository around it

    @property
    def identity(self) -> str:
        """The commit or hash that names this very source."""
        return (self.commit if self.kind is Kind.GIT else self.sha256) or ""

    def __str__(self) -> str:
        pinned = f"commit {self.commit}" if self.kind is Kind.GIT else f"sha256 {self.sha256}"
        ref = f" {self.ref}" if self.ref and self.ref != self.commit else ""
        inside = f", in {self.subdirectory}" if self.subdirectory else ""
        return f"{self.location}{ref}, {pinned}{inside}"


@dataclass(frozen=True)
class Clone:
    """The git checkout that a user's folder lies in."""

    commit: str
    remote: str = ""  # with no login
    has_changes: bool = False  # uncommitted edits, or files that git neither tracks nor ignores
    is_pushed: bool = False  # whether the remote is known to have the commit
    folder: str = ""  # the source's, from the top of the checkout
    submodules: tuple[str, ...] = ()  # those that are checked out, likewise

    @property
    def is_on_remote(self) -> bool:
        """Whether the remote has this very source."""
        return bool(self.remote) and self.is_pushed and not self.has_changes

    def __str__(self) -> str:
        state = "with uncommitted changes" if self.has_changes else "with no uncommitted change"
        unpushed = ", not pushed" if self.remote and not self.is_pushed else ""
        return f"{self.remote or 'no remote'}, commit {self.commit}{unpushed}, {state}"


@dataclass(frozen=True)
class IgnoredFiles:
    """What lies in a user's folder without being source: a build may read it, and only then does it count."""

    root: Path
    names: tuple[str, ...]  # of files, and of folders that are too large to list


@dataclass(frozen=True)
class SourceFacts:
    """What is known of a source that is one revision already, and not the recipe's to choose."""

    marks: frozenset[str] = frozenset()  # those of the recipe's that it has
    absent_submodules: frozenset[str] = frozenset()  # that cannot be fetched either


def is_url(text: str) -> bool:
    """Whether the text is a URL or an SSH address, as opposed to a path."""
    return bool(re.match(r"[A-Za-z][\w+.-]+://|[\w.-]+@[\w.-]+:", text))


def short_name(text: str) -> str:
    """The last part of a path or URL, without its suffix, or the login and query that may hold a secret."""
    place = re.split(r"[?#]", text)[0] if is_url(text) else text
    last = re.split(r"[/\\@]", place.rstrip("/\\"))[-1]
    return re.sub(r"(?i)(\.git|\.zip|\.toml|\.t[gbx]z2?|\.tar(\.\w+)?)$", "", last)


def kind_of(text: str) -> Kind:
    """The kind of source that a path or URL is, by its spelling alone.

    A local file with another name is still taken for an archive when it is opened.
    """
    if re.split(r"[?#]" if is_url(text) else "$", text.lower())[0].endswith(ARCHIVE_SUFFIXES):
        return Kind.ARCHIVE
    if re.match(r"https?://.*/(zip|zipball|tarball|tar\.gz)/", text):
        return Kind.ARCHIVE
    return Kind.GIT if is_url(text) or text.rstrip("/\\").endswith(".git") else Kind.FOLDER
