"""Installing conda-forge packages with no conda, through the user's mirror if they have one."""

import asyncio
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from buildkit.base import downloads, process
from buildkit.base.context import Context
from buildkit.base.errors import Refusal, SourceError
from buildkit.base.events import Progress
from buildkit.base.secrets import mask
from buildkit.provide.toolkits.condarc import CondaSettings, read_settings

_SOLVER = Path(__file__).with_name("solver.py")


def install(specs: Sequence[str], prefix: Path, final: Path, context: Context) -> list[str]:
    """Fill `prefix`, which the caller renames to `final`. Returns the packages' file names."""
    import rattler

    home, journal, settings = context.home, context.journal, read_settings(context.env)
    journal.emit(Progress(f"resolving {' '.join(specs)}"))
    with home.scratch() as scratch:
        records = _solve(specs, settings, scratch, context)
        for record in records:  # by our own downloader, for its progress, retries and stall limit
            sha256 = record.sha256.hex() if record.sha256 else None
            try:
                saved = downloads.cached_download(record.url, record.file_name, sha256, context, settings.access)
            except SourceError as error:
                raise Refusal("package-unavailable", error.message, error.fix) from None
            record.url = saved.as_uri()
        journal.emit(Progress("unpacking"))
        try:
            options: dict[str, Any] = {"show_progress": False, "alternative_target_prefix": final}
            asyncio.run(rattler.install(records, prefix, cache_dir=scratch / "packages", **options))
        except Exception as error:  # rattler's errors share no base class
            message = f"Cannot unpack {' '.join(specs)}: {error}"
            raise Refusal("package-unavailable", message, "Check the disk's free space.") from None
    return sorted(record.file_name for record in records)


def _solve(specs: Sequence[str], settings: CondaSettings, scratch: Path, context: Context) -> list[Any]:
    import rattler

    env, access = dict(context.env), settings.access
    if access.certificates:
        env["SSL_CERT_DIR" if os.path.isdir(access.certificates) else "SSL_CERT_FILE"] = access.certificates
    if access.proxy:
        env |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), access.proxy)
    cache, verifies = context.home.tool_cache("conda"), "" if access.trusted_hosts else "yes"
    argv: process.Argv = [sys.executable, _SOLVER, scratch, cache, verifies, settings.channel, *specs]
    if not (result := process.run(argv, env=env, timeout=10 * context.stall_seconds)).ok:
        why = " ".join(result.output.split())[:400] or "the channel did not answer"
        fix = "Check the network and your .condarc. BUILDKIT_CONDA_CHANNEL names a mirror of conda-forge."
        raise Refusal(
            "package-unavailable", mask(f"Cannot resolve {' '.join(specs)} on {settings.channel}: {why}"), fix
        )
    records = []
    for path in sorted(scratch.glob("*.json")):
        name, url, channel = path.with_suffix(".source").read_text(encoding="utf-8").split("\n")
        records.append(rattler.RepoDataRecord(rattler.PackageRecord.from_index_json(path), name, url, channel))
    return records
