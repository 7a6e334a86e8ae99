"""Rewriting a wheel so that it names its stack and has the same bytes every time."""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import IO

from packaging.version import InvalidVersion, Version

from buildkit.base import files, schema
from buildkit.model.plan import Plan
from buildkit.model.stored.provenance import PROVENANCE_NAME, Provenance
from buildkit.source.wheel_metadata import info_folder


def stack_label(plan: Plan) -> str:
    """The local version label of a build, such as torch2.9.1.cu128.full."""
    return f"torch{plan.torch.release}.{plan.torch.variant}.{plan.mode}"


def finish(
    raw: Path,
    folder: Path,
    plan: Plan,
    provenance: Provenance,
    *,
    without: Collection[str] = (),
    quickly: bool = False,
) -> tuple[Path, Provenance]:
    """Rewrite a wheel into `folder` with its stack's label, its provenance, and a fixed order and date.

    `without` names files to leave out, and `quickly` compresses less.
    """
    name, version, *tags = raw.name.split("-")
    try:
        local = str(Version(f"{version}{'.' if '+' in version else '+'}{stack_label(plan)}"))
    except InvalidVersion:
        local = version
    path = folder / "-".join([name, local, *tags])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(raw) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        old_stem, stem = info_folder(old).removesuffix(".dist-info"), f"{name}-{local}"
        info, listing = f"{stem}.dist-info", io.StringIO()
        record = csv.writer(listing, lineterminator="\n")

        def add(member: str, content: IO[bytes], size: int, executable: bool = False) -> None:
            entry, total = zipfile.ZipInfo(member, (1980, 1, 1, 0, 0, 0)), hashlib.sha256()
            entry.external_attr, entry.create_system = (0o100755 if executable else 0o100644) << 16, 3
            entry.file_size, entry.compress_type = size, zipfile.ZIP_DEFLATED
            entry._compresslevel = 1 if quickly else None  # type: ignore[attr-defined]
            with content, new.open(entry, "w") as packed:
                while block := content.read(1 << 20):
                    total.update(block)
                    packed.write(block)
            record.writerow([member, f"sha256={base64.urlsafe_b64encode(total.digest()).rstrip(b'=').decode()}", size])

        def add_text(member: str, data: bytes) -> None:
            add(member, io.BytesIO(data), len(data))

        renamed = {
            re.sub(rf"^{re.escape(old_stem)}(?=\.(dist-info|data)/)", stem, each.filename): each
            for each in old.infolist()
            if not each.is_dir() and "__pycache__/" not in each.filename and each.filename not in without
        }
        for member in sorted(renamed.keys() - {f"{info}/RECORD"}, key=lambda each: (each.startswith(info), each)):
            given = renamed[member]
            if member != f"{info}/METADATA":
                add(member, old.open(given), given.file_size, bool(given.external_attr >> 16 & 0o100))
                continue
            data = re.sub(rb"(?m)^Version: [^\r\n]*", f"Version: {local}".encode(), old.read(given), count=1)
            add_text(member, data)
        provenance = replace(provenance, contents=files.digest(listing.getvalue()))
        add_text(f"{info}/{PROVENANCE_NAME}", schema.to_json(schema.plain(provenance, sparse=True)).encode())
        record.writerow([f"{info}/RECORD", "", ""])
        add_text(f"{info}/RECORD", listing.getvalue().encode())
    return path, provenance
