"""Folders of tools in the cache, each with a list of its files' hashes, so that a damaged one is made again."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from buildkit.base import files, schema
from buildkit.base.context import Context

_SEAL = ".buildkit-seal"


@dataclass(frozen=True)
class Seal:
    """The hash of each file, by its name."""

    hashes: dict[str, str]


def tool_folder(folder: Path, fill: Callable[[Path], None], context: Context) -> Path:
    """The folder as `fill` made it. One from a release that sealed none is taken as it is only offline."""
    context.journal.use(folder)
    if folder.exists():
        if _is_whole(folder) or (context.offline and not (folder / _SEAL).exists()):
            return folder
        context.journal.note(f"{folder} is damaged or has no seal, so it is made again", "cache-damaged")
        files.discard(folder)
    with files.atomic(folder) as partial:
        partial.mkdir()
        fill(partial)
        files.write(partial / _SEAL, schema.to_json(Seal(dict(files.hashes_in(partial)))))
    return folder


def _is_whole(folder: Path) -> bool:
    """Python writes bytecode there as it goes. Any that is not the sealed one is deleted, to be written again."""
    if not (seal := schema.read_own(Seal, folder / _SEAL)):
        return False
    try:
        now = dict(files.hashes_in(folder))
    except OSError:
        return False
    changed = {name for name in {*now, *seal.hashes} - {_SEAL} if now.get(name) != seal.hashes.get(name)}
    bytecode = {name for name in changed if "__pycache__/" in name}
    for name in bytecode:
        files.remove(folder / name)
    return changed == bytecode
