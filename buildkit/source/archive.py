"""Unpacking zip and tar files as they really come, within limits."""

import lzma
import os
import shutil
import stat
import struct
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from buildkit.base import files
from buildkit.base.errors import SourceError
from buildkit.base.text import decode, decode_file, size
from buildkit.model.source import ARCHIVE_SUFFIXES
from buildkit.source import tree
from buildkit.source.products import is_litter

_AGAIN = "Download it again."
_MAX_HEADER = 1 << 24  # tarfile reads a long name or a pax header in one piece
_BAD_DATA = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, struct.error, ValueError)


@dataclass(frozen=True)
class Limits:
    """The bounds past which an archive is refused."""

    size: int = 8 << 30
    members: int = 500_000
    depth: int = 100  # of folders
    nesting: int = 2  # of archives inside the archive


LIMITS = Limits()


@dataclass(frozen=True)
class _Member:
    """One file, folder or link of a zip or tar file."""

    name: str
    size: int = 0
    content: IO[bytes] | None = None  # None for a folder or a link
    executable: bool = False
    time: float = 0
    link: str | None = None  # from the member's folder


def unpack_source(
    archive: Path, destination: Path, name: object, limits: Limits = LIMITS, subdirectory: str = "."
) -> None:
    """Unpack without the folders and archives that wrap the source, as far as `subdirectory` is still there."""
    holder = destination.with_name(destination.name + ".unpacking")
    try:
        for level in range(limits.nesting + 1):
            folder = holder / str(level)
            extract(archive, folder, name, limits)
            inner = _only_file(folder)
            if not inner or not inner.name.lower().endswith(ARCHIVE_SUFFIXES):
                tree.unwrapped(folder, subdirectory).rename(destination)
                return
            archive = inner
        raise _too_large(name, f"is packed more than {limits.nesting} archives deep")
    finally:
        files.remove(holder)


def _only_file(folder: Path) -> Path | None:
    """The single file that a folder holds, perhaps inside a chain of single folders."""
    found = [each for each in files.entries(tree.unwrapped(folder, ".")) if not is_litter(each.name)]
    return found[0] if len(found) == 1 and found[0].is_file() else None


def check_kind(archive: Path, name: object) -> bool:
    """Whether it is a zip. Raises when it is no archive at all."""
    with archive.open("rb") as file:
        head = file.read(1024)
    if head.startswith(b"PK"):
        return True
    if head.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or head[257:262] == b"ustar":
        return False
    if decode_file(head).lstrip().lower().startswith(("<!doctype", "<html", "<?xml", "<head", "<!--", "<body")):
        fix = "A login or error page was saved in its place. Open the link in a browser and download the file itself."
        raise SourceError("archive-is-web-page", f"{name} is an HTML page, not an archive.", fix)
    if not head:
        raise SourceError("archive-truncated", f"{name} is empty.", _AGAIN)
    raise SourceError("archive-unknown-format", f"{name} is not a zip or tar file.", "Unpack it and give the folder.")


def extract(archive: Path, folder: Path, name: object, limits: Limits = LIMITS) -> None:
    """Unpack an archive into a new folder."""
    members = _zip_members(archive, name, limits) if check_kind(archive, name) else _tar_members(archive)
    folder.mkdir(parents=True)
    links: dict[Path, str] = {}
    total = 0
    try:
        for count, member in enumerate(members, 1):
            total += member.size
            _check_totals(count, total, name, limits)
            parts = _parts(member.name, name, limits)
            if not parts:
                continue
            path = folder.joinpath(*parts)
            (path if member.content is None and member.link is None else path.parent).mkdir(parents=True, exist_ok=True)
            if member.link is not None:
                links[path] = member.link
            elif member.content:
                with path.open("wb") as out:
                    shutil.copyfileobj(member.content, out)
                path.chmod(0o755 if member.executable else 0o644)
                os.utime(path, (min(max(member.time, 0), time.time()),) * 2)  # `setup` dates a source by its files
        _make_links(links, folder.resolve(), name)  # last, so that no file is written through one
    except (FileExistsError, NotADirectoryError, IsADirectoryError) as error:
        message = f"{name} has a file and a folder of one name: {Path(error.filename).name}."
        raise SourceError("archive-unsafe", message, "Get the source from somewhere else.") from None
    except _BAD_DATA as error:
        raise _damaged(name, error) from None
    except (NotImplementedError, RuntimeError) as error:  # a password, or a rare compression method
        message = f"{name} cannot be unpacked: {error}."
        raise SourceError("archive-unknown-format", message, "Unpack it yourself and give the folder.") from None
    except OSError as error:
        if error.errno not in (None, 22):  # gzip and bz2 report bad data with no number; a bad offset is EINVAL
            raise
        raise _damaged(name, error) from None


def _damaged(name: object, error: Exception) -> SourceError:
    return SourceError("archive-truncated", f"{name} is truncated or damaged ({error}).", _AGAIN)


def _too_large(name: object, what: str) -> SourceError:
    return SourceError("archive-too-large", f"{name} {what}.", "If it is sound, unpack it and give the folder.")


def _check_totals(count: int, total: int, name: object, limits: Limits) -> None:
    if count > limits.members:
        raise _too_large(name, f"has more than {limits.members:,} members")
    if total > limits.size:
        raise _too_large(name, f"unpacks to more than {size(limits.size)}")


def _escapes(name: object, member: object) -> SourceError:
    message = f"{name} has a member that escapes its folder: {member}."
    return SourceError("archive-unsafe", message, "Nothing was written outside. Get the source from somewhere else.")


def _parts(member: str, name: object, limits: Limits) -> tuple[str, ...]:
    path = PureWindowsPath(member)  # takes both kinds of slash
    if path.anchor or ".." in path.parts or (os.name == "nt" and ":" in member):
        raise _escapes(name, member)
    if len(path.parts) > limits.depth:
        raise _too_large(name, f"has folders more than {limits.depth} deep")
    return path.parts


def _make_links(links: dict[Path, str], root: Path, name: object) -> None:
    def check(path: Path, target: str) -> Path:
        reached = Path(os.path.realpath(path.parent / target))
        if not reached.is_relative_to(root) or not Path(os.path.realpath(path.parent)).is_relative_to(root):
            raise _escapes(name, f"{path.name} -> {target}")
        return reached

    for path, target in links.items():
        reached = check(path, target)
        if os.name != "nt":
            path.symlink_to(target)
        elif reached.is_file():  # links need a privilege on Windows
            shutil.copyfile(reached, path)
        elif reached.is_dir() and not path.resolve().is_relative_to(reached):
            shutil.copytree(reached, path)
    for path, target in links.items():  # a later link can redirect an earlier one
        check(path, target)


def _zip_members(archive: Path, name: object, limits: Limits) -> Iterator[_Member]:
    with archive.open("rb") as file:  # zipfile holds the whole directory in memory, so its size is checked first
        file.seek(max(0, archive.stat().st_size - 70_000))
        tail = file.read()
    if (at := tail.rfind(b"PK\x06\x06")) >= 0 and b"PK\x06\x07" in tail[at:]:
        _check_totals(struct.unpack_from("<Q", tail, at + 32)[0], 0, name, limits)
    with zipfile.ZipFile(archive) as zipped:
        _check_totals(len(zipped.filelist), sum(info.file_size for info in zipped.filelist), name, limits)
        for info in zipped.filelist:
            member, mode = info.filename, info.external_attr >> 16
            if not info.flag_bits & 0x800:  # no encoding declared: macOS means UTF-8 and Chinese Windows GBK
                with suppress(UnicodeError):
                    member = decode(info.orig_filename.encode("cp437"))
            if member.endswith(("/", "\\")):
                yield _Member(member)
                continue
            with zipped.open(info) as content:
                if stat.S_ISLNK(mode):
                    yield _Member(member, link=decode(content.read(4096)))
                else:
                    yield _Member(
                        member,
                        info.file_size,
                        content,
                        bool(mode & stat.S_IXUSR),
                        time.mktime((*info.date_time, 0, 0, -1)),
                    )


class _StrictInfo(tarfile.TarInfo):
    """A tar header that is refused when it is cut short or oversized.

    tarfile takes a header that was cut short for the end of the archive, and trusts any header's size.
    """

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # the real end, a block of zeros
                raise
            raise EOFError(error) from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.type in (b"L", b"K", b"x", b"g", b"X") and self.size > _MAX_HEADER:
            raise ValueError("a header is oversized")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive, tarinfo=_StrictInfo, encoding="utf-8") as tar:
        while info := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            name = decode(info.name.encode("utf-8", "surrogateescape"))
            if info.isdir():
                yield _Member(name)
            elif info.issym():
                yield _Member(name, link=info.linkname)
            elif info.islnk():
                yield _Member(name, link="../" * (len(PureWindowsPath(name).parts) - 1) + info.linkname)
            elif info.isfile():
                yield _Member(name, info.size, tar.extractfile(info), bool(info.mode & stat.S_IXUSR), info.mtime)
        stream: Any = tar.fileobj
        stream.read(1 << 20)  # gzip checks its sum at the end of the stream
