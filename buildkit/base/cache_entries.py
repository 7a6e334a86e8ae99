"""Which entries of the cache are buildkit's own.

BUILDKIT_HOME may be a folder of the user's that has a `cache/` already, so lying there proves nothing. An entry is ours
only if it has a name of the form that we give, and where another tool could give such a name, what we put inside.
"""

import re
from contextlib import suppress
from pathlib import Path

from buildkit.base import files

_DIGEST = "[0-9a-f]{32}"
# For each part of the cache: the pattern of an entry's name, and a glob for a file that such a folder holds, or the
# pattern of how such a file starts. An empty one means that the name is proof enough.
PARTS: dict[str, dict[str, str]] = {
    "wheels": {_DIGEST: "reads.json|*/*.whl", rf"fits-{_DIGEST}\.json": ""},
    "objects": {_DIGEST: "0.o"},
    "headers": {_DIGEST: "0.o", rf"{_DIGEST}\.json": r"\{"},
    "git": {_DIGEST: "HEAD"},
    "downloads": {rf"{_DIGEST}\.json": r'\{\s*"kind": "\w+",\s*"location"', f"(wheel|file)-{_DIGEST}": ""},
    "dependencies": {rf"{_DIGEST}\.json": r'\{\s*"wheels"', r".*-.*-.*-.*-.*\.sha256": r"[0-9a-f]{64}\Z"},
    "tools": {_DIGEST: "*.dist-info|.buildkit-seal", r"pip-for-\d\.\d+": "pip"},
    "views": {_DIGEST: "bin/nvcc"},
    "facts": {rf"{_DIGEST}\.json": r'\{\s*"version"', rf"(run|trial|compiled)-{_DIGEST}(\.json)?": ""},
    "costs": {rf"{_DIGEST}\.json": r"\{", f"graph-{_DIGEST}": ""},
    "repodata": {"conda": ".buildkit|*.shards-cache-v1", "uv": ".buildkit"},
    "ports": {rf"{_DIGEST}\.json": r'\{\s*"ports"'},
    "kept": {r".+-[0-9a-f]{8}": "compile_commands.json"},
    "runs": {"[0-9a-f]{16}": "site/backend"},
    "extensions": {r"torch[\d.]+-[0-9a-f]{12}": ""},
    "blobs": {r"[0-9a-f]{64}-\d+-[xr]": ""},
}


def own_entries(cache: Path, part: str) -> list[tuple[Path, ...]]:
    """Our entries in one part. A download comes with the notes that vouch for it, after it, and they go together."""
    entries: dict[Path, list[Path]] = {}
    for path in files.entries(cache / part):
        if _is_ours(path, PARTS[part]):
            entries.setdefault(_vouched_for(path) or path, []).append(path)
    return [tuple(dict.fromkeys([subject, *notes])) for subject, notes in entries.items()]


def _is_ours(path: Path, kinds: dict[str, str]) -> bool:
    proof = next((proof for name, proof in kinds.items() if re.fullmatch(name, path.name)), None)
    if proof is None or path.is_symlink():
        return False
    if not proof:
        return True
    if path.suffix in (".json", ".sha256"):
        return bool(re.match(proof, _start_of(path)))
    return any(next(path.glob(each), None) for each in proof.split("|"))


def _vouched_for(note: Path) -> Path | None:
    """The downloaded file that one of our notes describes. Its own name could be anybody's."""
    subject = None
    if note.suffix == ".sha256":
        subject = note.with_suffix(".whl")
    elif note.parent.name == "downloads" and (named := re.search(r'"sha256": "([0-9a-f]{64})"', _start_of(note))):
        subject = note.with_name(named[1])
    return subject if subject and subject.is_file() else None


def _start_of(path: Path) -> str:
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return file.read(4096)
    return ""
