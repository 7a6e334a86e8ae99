"""A CUDA toolkit from NVIDIA's redistributable archives, or from a mirror of them."""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from buildkit.base import downloads, files, schema
from buildkit.base.context import Context
from buildkit.base.errors import InputError, Refusal, SourceError
from buildkit.base.events import Progress
from buildkit.base.http_handlers import Access
from buildkit.base.secrets import mask
from buildkit.base.text import decode_file, numbers
from buildkit.model.cuda_tables import cuda_release, cuda_table
from buildkit.model.source import is_url
from buildkit.plan.rules import OLDEST_FETCHABLE_CUDA
from buildkit.source import archive

MIRROR = "BUILDKIT_CUDA_MIRROR"
_FIX = f"{MIRROR} names the folder of a mirror that holds NVIDIA's redistrib_X.Y.Z.json files and their archives."
# Each is one component, by the names that it has had.
_CORE = (("cuda_nvcc",), ("cuda_cudart",))
_SINCE_13 = (("cuda_crt",), ("libnvvm",))
_WHERE_LISTED = (("cuda_cccl", "cccl"), ("cuda_profiler_api", "cuda_nvprof"))
_LIBRARIES = (("libcublas",), ("libcusparse",), ("libcusolver",), ("libcurand",))


@dataclass(frozen=True)
class Archive:
    """One component's file for one platform, as a manifest lists it."""

    relative_path: str
    sha256: str


def _base(context: Context) -> str:
    base = context.env.get(MIRROR, "").strip() or cuda_table().archives
    return (base if is_url(base) else Path(base).expanduser().absolute().as_uri()).rstrip("/")


def is_reachable(version: str, context: Context) -> bool:
    """Whether the nearest release that can be fetched has a manifest there. It gets one short try."""
    access = Access(context.env.get("REQUESTS_CA_BUNDLE"), is_optional=True)
    with suppress(SourceError):
        return not context.offline and bool(
            _manifest(_base(context), max(version, OLDEST_FETCHABLE_CUDA, key=numbers), access, context)
        )
    return False


def install(version: str, platform: str, folder: Path, context: Context, *, libraries: bool) -> None:
    """Fill `folder` with the components that a build needs."""
    base, access = _base(context), Access(context.env.get("REQUESTS_CA_BUNDLE"))
    needed = [*_CORE, *(_SINCE_13 if numbers(version) >= (13,) else ()), *(_LIBRARIES if libraries else ())]
    try:
        url, manifest = _manifest(base, version, access, context)
        chosen = {names: _archive(manifest, names, platform, url) for names in (*needed, *_WHERE_LISTED)}
        if absent := [names[0] for names in needed if not chosen[names]]:
            raise SourceError("", f"{url} has no {', '.join(absent)} for {platform}.")
        for each in filter(None, chosen.values()):
            name = PurePosixPath(each.relative_path).name
            saved = downloads.cached_download(f"{base}/{each.relative_path}", name, each.sha256, context, access)
            context.journal.emit(Progress(f"unpacking {name}"))
            _unpack(saved, folder)
    except (SourceError, InputError) as error:
        fix = f"Run the same command again: it goes on where it stopped.\n{_FIX}"
        is_transient = isinstance(error, downloads.TransientError)
        raise Refusal("package-unavailable", error.message, fix if is_transient else _FIX) from None
    _lay_out_libraries(folder, platform)


def _manifest(base: str, version: str, access: Access, context: Context) -> tuple[str, dict[str, object]]:
    """The newest manifest of a release that the server has, and its masked address."""
    release = cuda_release(version)
    newest = release.last_patch if release and release.last_patch is not None else 3
    names = [f"redistrib_{version}.{patch}.json" for patch in range(newest, -1, -1)]
    with context.home.scratch() as scratch:
        for name in names:
            url = f"{base}/{name}"
            try:
                downloads.download(url, scratch / name, context, access)
                return mask(url), dict(json.loads(decode_file((scratch / name).read_bytes())))
            except downloads.NotFound:
                continue
            except (ValueError, TypeError):
                raise SourceError("", f"{mask(url)} is not a manifest. It may be a login or error page.") from None
    raise SourceError("", f"{mask(base)} has no {' or '.join(names)}.")


def _archive(manifest: dict[str, object], names: tuple[str, ...], platform: str, url: str) -> Archive | None:
    for name in names:
        if isinstance(component := manifest.get(name), dict) and platform in component:
            reader = schema.Reader(f"{url}, {name}", "manifest", strict=False)
            found = reader.read(Archive, component[platform])
            if not re.fullmatch(r"[0-9a-fA-F]{64}", found.sha256):
                raise reader.error("sha256", "is not a SHA-256")
            if not re.fullmatch(r"\w[\w.+-]*", PurePosixPath(found.relative_path).name):
                raise reader.error("relative_path", "names no file")
            return found
    return None


def _unpack(saved: Path, folder: Path) -> None:
    """Each archive has one top folder. Of the files in them, only LICENSE is in more than one."""
    aside = folder / "_"
    archive.extract(saved, aside, saved.name)
    for top in files.entries(aside):
        for child in files.entries(top):
            files.merge(child, folder / child.name)
    files.remove(aside)


def _lay_out_libraries(folder: Path, platform: str) -> None:
    """Put the libraries where nvcc and torch look for them."""
    if platform.startswith("windows"):
        for path in list(folder.glob("lib/*.lib")):
            files.merge(path, folder / "lib/x64" / path.name)
    elif not os.path.lexists(folder / "lib64"):
        (folder / "lib64").symlink_to("lib")
