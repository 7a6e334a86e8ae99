"""The files of a compile that has no project around it, as a Source, so that they can be scanned and ported."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.compile.backend.stamps import stamp
from buildkit.compile.command import ObservedCommand
from buildkit.model.porting import SUPPLIED, Porting
from buildkit.model.source import Kind, Origin
from buildkit.port.store import apply_ports
from buildkit.source.checkout import Repositories
from buildkit.source.snapshot import Source, from_unpacked

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*[<"]([^>"\r\n\0]+)')


@dataclass(frozen=True)
class JitSources:
    """The units and all that they may include from the user's folders, as they were read."""

    root: Path  # holds them all
    units: tuple[Path, ...]
    contents: dict[Path, bytes]
    stamps: dict[str, list[int] | None]  # from before each was read
    folders: frozenset[Path]  # the user's, in which headers are looked for
    aliases: dict[Path, Path]  # other names of those files, through linked folders

    @classmethod
    def of(cls, commands: Sequence[ObservedCommand], stack: Sequence[Path]) -> "JitSources":
        """`stack` has the folders of torch, CUDA and Python, whose headers are never ported."""
        named = {_real(each.cwd / folder / "x").parent for each in commands for folder in _include_folders(each)}
        theirs = [each.resolve() for each in (*stack, Path("/usr/include"))]
        folders = {each for each in named if each.is_dir() and not any(map(each.is_relative_to, theirs))}
        units = tuple(_real(each.cwd / (each.source or "")) for each in commands)
        waiting, contents, stamps = list(units), {}, {}
        reals: dict[Path, Path] = {}
        for path in waiting:
            if path not in contents and os.path.isfile(path):
                stamps[str(path)], contents[path] = stamp(str(path)), path.read_bytes()
                names = map(os.fsdecode, _INCLUDE.findall(contents[path]))
                sought = [folder / name for name in names for folder in (path.parent, *folders)]
                reals |= {each: _real(each) for each in sought}
                waiting += map(reals.__getitem__, sought)
        aliases = {name: real for name, real in reals.items() if real in contents and ".." not in name.parts}
        stamps |= {
            str(name): stamp(str(name)) for name in (*aliases, *(each.cwd / (each.source or "") for each in commands))
        }
        folders |= {path.parent for path in contents}
        return cls(Path(os.path.commonpath(list(folders))), units, contents, stamps, frozenset(folders), aliases)

    def as_source(self, context: Context) -> Source:
        """With a setup.py that only names the units, since that is where the scan looks for them."""
        units = [each.relative_to(self.root).as_posix() for each in self.units]

        def write(tree: Path, _submodules: object) -> Repositories:
            self._write(tree)
            for name, real in (each for each in self.aliases.items() if each[0].is_relative_to(self.root)):
                if not os.path.lexists(link := tree / name.relative_to(self.root)):
                    link.parent.mkdir(parents=True, exist_ok=True)
                    link.symlink_to(tree / real.relative_to(self.root))
            files.write(tree / "setup.py", f"units = {units!r}\n")
            return {}

        texts = sorted((str(path), content.decode("latin-1")) for path, content in self.contents.items())
        origin = Origin(Kind.FOLDER, str(self.root), sha256=files.digest(units, texts, full=True))
        return from_unpacked(origin, write, context)

    def _write(self, tree: Path) -> None:
        for path, content in self.contents.items():
            files.write(tree / path.relative_to(self.root), content)

    def lay_out(self, tree: Path, porting: Porting) -> None:
        """The ported copies, and links to whatever else lies beside them, which an #include may name by a macro."""
        self._write(tree)
        apply_ports(porting, tree)
        between = {above for each in self.folders for above in each.parents if self.folders & {*above.parents}}
        for folder in sorted(self.folders | between):
            (tree / folder.relative_to(self.root)).mkdir(parents=True, exist_ok=True)
        for path in (each for folder in self.folders | between for each in files.entries(folder)):
            if not os.path.lexists(link := tree / path.relative_to(self.root)):
                real = path.resolve()
                has_copy = real.is_relative_to(self.root) and (tree / real.relative_to(self.root)).exists()
                link.symlink_to(tree / real.relative_to(self.root) if has_copy and path.is_symlink() else path)

    def moved(self, command: ObservedCommand, tree: Path, porting: Porting) -> ObservedCommand:
        """The compile of the copy in place of the user's files."""

        def in_copy(before: str, word: str) -> str:
            option = "-I" if word.startswith("-I") and word != "-I" else ""
            if word == command.source:
                return str(tree / _real(command.cwd / word).relative_to(self.root))
            if (option or before == "-I") and (path := (command.cwd / word[len(option) :]).resolve()) in self.folders:
                return f"{option}{tree / path.relative_to(self.root)}"
            return word

        argv = [*map(in_copy, ("", *command.argv), command.argv)]
        if porting.supplies_headers:
            argv.append(f"-I{tree / SUPPLIED}")
        return replace(command, argv=tuple(argv))


def _real(path: Path) -> Path:
    """A linked file keeps its own place, since that is where its includes are looked for."""
    return Path(os.path.realpath(path.parent), path.name)


def _include_folders(command: ObservedCommand) -> list[str]:
    words = command.arguments
    return [word[2:] or after for word, after in zip(words, [*words[1:], ""], strict=True) if word.startswith("-I")]
