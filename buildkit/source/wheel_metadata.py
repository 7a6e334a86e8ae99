"""Reading a wheel's name and metadata."""

import lzma
import re
import zipfile
import zlib
from email.message import Message
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base.errors import InstallError

DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError)  # the last: a password


def info_folder(wheel: zipfile.ZipFile) -> str:
    """The name of a wheel's dist-info folder."""
    for name in wheel.namelist():
        if re.fullmatch(r"[^/]+\.dist-info/METADATA", name):
            return name.partition("/")[0]
    raise InstallError("wheel-invalid", f"{wheel.filename} has no METADATA.", "Build it again with --no-cache.")


def metadata(path: Path) -> Message:
    """A wheel's METADATA."""
    with zipfile.ZipFile(path) as wheel:
        return BytesHeaderParser().parsebytes(wheel.read(f"{info_folder(wheel)}/METADATA"))


def requires(path: Path) -> list[str]:
    """A wheel's runtime requirements."""
    return metadata(path).get_all("Requires-Dist") or []


def project_name(path: Path) -> str:
    return canonicalize_name(path.name.partition("-")[0])
