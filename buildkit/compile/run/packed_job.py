"""A compile packed for another machine: its command, its files by hash, and a digest of all that it must see there.

The folders that travel are *roots*: the scratch folder, through which torch and Python are reached, the toolkit, and a
fetched host compiler. The rest, such as a system's g++ and headers, must be the same on both machines.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from buildkit.base import files, process
from buildkit.compile.analysis.preprocess import dry_run, preprocess
from buildkit.compile.analysis.units import HERE
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.run.jobs import Command, Job
from buildkit.compile.trace.build_trace import programs_of
from buildkit.compile.trace.inputs import Fingerprints

Roots = tuple[Path, ...]  # the scratch folder first
_MARKER = re.compile(r'\n# \d+ "[^\n]*')
_NVCC_STEPS = ("cudafe++", "cicc", "ptxas", "fatbinary")


@dataclass(frozen=True)
class PackedJob:
    """In its job and its files' paths, each root is replaced by a NUL and its number."""

    job: Job
    files: dict[str, str]  # each path's blob
    folders: tuple[str, ...]  # that are searched; nvcc chooses its own by which of them exist
    roots: Roots  # the sender's
    digest: str
    is_tied: bool  # whether a root's path is compiled in, so that only a worker with that very folder will do


@dataclass(frozen=True)
class Seen:
    """What a compile reads on one machine."""

    digest: str  # of every pass's text, of nvcc's steps and of the programs
    paths: list[Path]  # files and folders
    is_tied: bool
    is_local: bool  # whether it is for this very processor, or runs a script, which may read anything


def named(text: str, roots: Roots) -> str:
    for at, root in sorted(enumerate(roots), key=lambda each: -len(str(each[1]))):  # one may lie in another
        text = re.sub(rf"{re.escape(str(root))}(?![\w.+-])", f"\0{at}", text)
    return text


def located(text: str, roots: Roots) -> str:
    return re.sub(r"\0(\d)", lambda found: str(roots[int(found[1])]), text)


def moved(command: Command, move: Callable[[str], str]) -> Command:
    env = {name: move(value) for name, value in command.env.items()}
    return Command(tuple(map(move, command.argv)), Path(move(str(command.cwd))), Path(move(str(command.output))), env)


def blob_name(path: Path, fingerprints: Fingerprints) -> str:
    """A file's time is part of it, since nvcc's line information and GCC's `#pragma once` both read that."""
    found = path.stat()
    return f"{fingerprints.of_content(path)}-{int(found.st_mtime)}-{'x' if found.st_mode & 0o100 else 'r'}"


def pack(job: Job, env: dict[str, str], context: CompileContext) -> tuple[PackedJob, dict[str, Path]] | None:
    """A job's fast command, packed, and the file of each of its blobs. None if it cannot be followed."""
    assert job.fast
    toolkit, compiler = context.spec.plan.toolkit, context.spec.plan.compiler
    fetched = compiler.fetched_roots if compiler else ()
    roots = (context.tree.parent, *fetched, *([toolkit.home] if toolkit and toolkit.home != Path("/usr") else []))
    command = _unwrapped(ObservedCommand(job.fast.words, job.fast.cwd, job.fast.env))  # as it would run here
    if not (seen := examine(command, roots, context.fingerprints)) or seen.is_local:
        return None
    paths = [*seen.paths, *(path for root in fetched for path in root.rglob("*"))]
    inside = [path for path in paths if any(map(Path(os.path.normpath(path)).is_relative_to, roots))]
    blobs = {path: blob_name(path, context.fingerprints) for path in inside if path.is_file()}
    folders = tuple(named(str(path), roots) for path in inside if path.is_dir())
    portable = moved(replace(job.fast, argv=command.argv, env=env), lambda text: named(text, roots))
    listed = {named(str(path), roots): blob for path, blob in blobs.items()}
    packed = PackedJob(replace(job, fast=portable, plain=None), listed, folders, roots, seen.digest, seen.is_tied)
    return packed, {blob: path for path, blob in blobs.items()}


def _unwrapped(command: ObservedCommand) -> ObservedCommand:
    """Without a script around nvcc, where nvcc itself would take the same steps."""
    if not command.is_nvcc:
        return command
    wrapped = dry_run(command)
    bare = replace(command, argv=(os.path.join(wrapped.variables.get("_HERE_", ""), "nvcc"), *command.argv[1:]))
    return bare if dry_run(bare).timeless == wrapped.timeless else command


def examine(command: ObservedCommand, roots: Roots, fingerprints: Fingerprints) -> Seen | None:
    def read(text: str) -> tuple[str, bool]:
        text = _MARKER.sub(lambda marker: named(marker[0], roots), text)
        return sha256(text.encode("utf-8", "surrogateescape")).hexdigest(), any(str(root) in text for root in roots)

    if not (found := preprocess(command, roots[0] / "tmp", read)):
        return None
    searched = [*found.folders, *re.findall(r'"-I([^"]+)"', found.steps)]  # GCC lists only one of two that are the same
    folders = [_in_tree(name, command) for name in sorted(set(searched))]
    # The code that nvcc generates includes headers of the toolkit's that no preprocessing shows.
    cudas = [each for each in folders if command.is_nvcc and (each / "crt/host_runtime.h").is_file()]
    programs = [_in_tree(str(path), command) for path in _programs(command)]
    hashes = [fingerprints.of_content(path) for path in programs]
    hashes += sorted({fingerprints.of_content(path) for each in cudas for path in each.glob("crt/*")})
    digest = files.digest([text for text, _ in found.passes], named(found.steps, roots), hashes, full=True)
    paths = [*programs, *folders, *(_in_tree(name, command) for name in found.files)]
    paths += [path for each in cudas for pattern in ("*.h*", "crt/*") for path in each.glob(pattern)]
    is_local = "=native" in f"{command.argv}{found.steps}" or any(map(_is_script, programs_of(command)))
    return Seen(digest, paths, any(is_tied for _, is_tied in found.passes), is_local)


def _is_script(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(2) == b"#!"
    return False


def _in_tree(name: str, command: ObservedCommand) -> Path:
    return command.cwd / name.removeprefix(f"{HERE}/")


def _programs(command: ObservedCommand) -> list[Path]:
    """All that the command starts, with the files that nvcc reads for itself."""
    found = programs_of(command)
    host = found[-1] if len(found) > 1 or not command.is_nvcc else Path(process.which("gcc", command.env) or "gcc")
    for name in ("cc1plus", "cc1", "as"):
        said = process.run([host, f"-print-prog-name={name}"], env=command.env, cwd=command.cwd).last()
        found.append(Path(process.which(said, command.env) or said))
    if command.is_nvcc:
        known = dry_run(command).variables
        folders = [known.get("CICC_PATH", ""), *known.get("PATH", "").split(os.pathsep)]
        for name in _NVCC_STEPS:
            places = (Path(folder, name) for folder in filter(None, folders))
            found += [path for path in places if _in_tree(str(path), command).is_file()][:1]
        found += [Path(known.get("_HERE_", ""), name) for name in ("nvcc", "nvcc.profile")]
        found.append(Path(known.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc"))
    return found
