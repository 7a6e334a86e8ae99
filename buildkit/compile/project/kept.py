"""--keep: the build folder, moved to where it lasts, with a compile_commands.json for clangd."""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from buildkit.base import files
from buildkit.base.home import Home
from buildkit.compile.command import ObservedCommand
from buildkit.model.spec import BuildSpec
from buildkit.source.snapshot import Source

_FOR_CLANG = re.compile(r"-(I|D|U|isystem|include|std)(?:=?(.+))?")
_AS_CUDA = ("-x", "cuda", "--cuda-host-only", "-nocudalib", "-Wno-unknown-cuda-version")


def keep(tree: Path, commands: Sequence[ObservedCommand], spec: BuildSpec, source: Source, home: Home) -> Path:
    """Move the scratch copy into the cache, over the one that this project and target last left there."""
    origin, original = source.origin, source.folder
    key = files.digest(origin.location, origin.subdirectory, spec.facts.python.executable)
    folder = home.cache / "kept" / f"{spec.plan.name}-{key[:8]}"

    def lasting(found: re.Match[str]) -> str:
        path = Path(found[0])
        if not path.is_relative_to(tree):
            return os.path.realpath(path)
        inside = path.relative_to(tree)
        return str(original / inside if original and (original / inside).exists() else folder / "src" / inside)

    def located(word: str) -> str:
        return re.sub(rf"{re.escape(str(tree.parent))}/.*", lasting, word)

    entries = [
        {
            "directory": located(str(each.cwd)),
            "file": located(os.path.normpath(each.cwd / each.source)),
            "arguments": [
                *map(located, _arguments(each, tree)),
                "-c",
                located(os.path.normpath(each.cwd / each.source)),
            ],
        }
        for each in commands
        if each.source
    ]
    files.discard(folder)
    with files.atomic(folder) as partial:
        files.write(partial / "compile_commands.json", json.dumps(entries, indent=2) + "\n")
        shutil.move(tree, partial / "src")
    return folder


def _arguments(command: ObservedCommand, tree: Path) -> Iterator[str]:
    """clangd stops at nvcc's own flags, so a CUDA unit keeps only those that say what its text means."""
    words = iter(word for word in command.arguments if word != command.source)
    if not command.is_nvcc:
        yield from (command.tool, *words)
        return
    yield from ("clang++", *_AS_CUDA, f"--cuda-path={tree.parent / 'cuda'}", f"-isystem{tree.parent}/cuda/include/cccl")
    for word in words:
        if found := _FOR_CLANG.fullmatch(word):
            yield f"-{found[1]}{'=' if found[1] == 'std' else ''}{found[2] or next(words, '')}"
