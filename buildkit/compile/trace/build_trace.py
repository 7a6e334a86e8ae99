"""The BuildTrace: all that a build issued and read. By it a later one tells whether it would make the same wheel."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

from buildkit.base import files, process
from buildkit.base.secrets import mask
from buildkit.compile.analysis.preprocess import Preprocessed
from buildkit.compile.command import ObservedCommand
from buildkit.compile.context import CompileContext
from buildkit.compile.trace.inputs import outside_state
from buildkit.model.source import IgnoredFiles
from buildkit.model.stored.cache_entry import OutsideInputs
from buildkit.model.variables import private

_BOOKKEEPING = re.compile(r"/(build\.ninja|\.ninja_\w+|.*\.pyc|\.git(/.*)?)$")
_DIRECTIVE_NAME = re.compile(r'[<"]([\w./+-]+)[>"]')
_FORCED_INCLUDES = ("-include", "-imacros", "--pre-include")
_LINKER_FOLDERS = ("/usr/local/lib64", "/usr/local/lib")  # which ld searches, and the compiler does not list


@dataclass(frozen=True)
class Moment:
    """The state of all that the compiles so far have read or looked for."""

    written: str  # a digest of what the build has changed in the scratch copy, apart from its objects and modules
    outside: OutsideInputs


class BuildTrace:
    """Make it when the scratch copy is ready, before the project's code runs."""

    def __init__(self, context: CompileContext, ignored: IgnoredFiles | None) -> None:
        self._ignored, self._offered = ignored, set(ignored.names if ignored else ())
        self._context, self._places, self._scratch = context, context.places, context.tree.parent
        self._issued: list[str] = []
        self._outputs: set[str] = set()
        self.modules: dict[str, str] = {}  # by hash
        self._files: dict[str, str] = {}
        self._folders: set[str] = set()
        self._names: set[str] = set()
        self._examined: set[str] = set()
        self._at_start = self._stamps()
        self.blind_spot: str | None = None  # why not all that was compiled is known
        # Whether even a dry run makes the modules whose link is not seen. Their bytes are then compared.
        self.remade = False

    def issue(self, commands: Sequence[ObservedCommand], pythons_flags: Sequence[str] = ()) -> None:
        """Enter commands that are about to run, with the files that the build has made or changed so far."""
        for command in commands:
            output = os.path.normpath(command.output or "")
            self._outputs |= {output, f"{output}.d"}
        written = self._written()
        for command in commands:
            words = list(map(self._timeless, self.words_of(command, pythons_flags)))
            cpu = self._context.cpu if "=native" in f"{words}{command.env.get('NVCC_APPEND_FLAGS')}" else None
            variables = self._context.variables_of(command)
            salt = self._context.salt if self._may_hold_secret(words, variables) else None
            self._issued.append(files.digest(words, self._places.name(str(command.cwd)), variables, cpu, written, salt))

    def _may_hold_secret(self, words: list[str], variables: dict[str, str | None]) -> bool:
        """Whether its digest must be of no use outside this home. It then matches no other home's."""
        recipe, values = self._context.spec.recipe, {name: value or "" for name, value in variables.items()}
        set_by_project, text = " ".join(private(values, recipe).values()), " ".join([*words, *values.values()])
        users = (value for value in private(self._context.env, recipe).values() if len(value) > 2)
        return mask(text) != text or any(value in set_by_project for value in users)

    def compiled(self, command: ObservedCommand, read: Preprocessed[Any] | None) -> None:
        """Enter what a compile reads."""
        if not read:
            self.blind_spot = f"{Path(command.source or command.tool).name} could not be followed"
            return
        fresh = [Path(path) for name in read.files if (path := os.path.join(command.cwd, name)) not in self._examined]
        self._add_files([*programs_of(command), *command.named_files(), *fresh])
        self._folders.update(filter(None, (self._outside(command.cwd / folder) for folder in read.folders)))
        self._names.update(name for name in read.names if not os.path.isabs(name))
        self._names.update(_DIRECTIVE_NAME.findall(" ".join(command.arguments)))
        forced = (name for option in _FORCED_INCLUDES for name in _values(option, command.arguments))
        self._names.update(name for name in forced if not os.path.isabs(name))
        for each in fresh:
            self._examine(each)
        for folder in read.folders:
            self._add_linked(command.cwd / folder, read)

    def _add_linked(self, folder: Path, read: Preprocessed[Any]) -> None:
        """GCC gives a system header by its real path. Enter the one by which it was found: a link may be retargeted."""
        name, real = self._outside(folder), os.path.realpath(folder)
        if not name or re.match(r"\{(torch|python|cuda|toolkit|compilers)\}|/usr/(include|lib)\b", name):
            return
        if real != str(folder):
            self._add_files(folder / each[len(real) + 1 :] for each in read.files if each.startswith(real + os.sep))
        present = set(os.listdir(folder)) if os.access(folder, os.R_OK) and folder.is_dir() else set()
        sought = (folder / each for each in read.names if each.partition("/")[0] in present)
        self._add_files(path for path in sought if os.path.realpath(path) in read.files)

    def adopt(self, earlier: OutsideInputs) -> bool:
        """Enter all that an earlier build took from outside the source, if none of it has changed."""
        fingerprints = self._context.fingerprints
        now = outside_state(earlier.files, earlier.folders, earlier.names, self._places, fingerprints, self._ignored)
        if now == earlier.state:
            self._files = {name: fingerprints.of_named(name, self._places) for name in earlier.files} | self._files
            self._folders.update(earlier.folders)
            self._names.update(earlier.names)
        return now == earlier.state

    def is_inside(self, path: str) -> bool:
        """Whether a file that was entered is the scratch copy's, however it was reached."""
        if path.startswith(tuple(f"{self._scratch / name}{os.sep}" for name in ("src", "tmp"))):
            return True
        return path not in self._examined and not self._outside(Path(path))

    def file_names(self) -> list[str]:
        """Those of the scratch copy as it is now, with its folders, and where each link leads."""
        walks = (*os.walk(self._context.tree), *os.walk(self._scratch / "tmp"))
        paths = [os.path.join(folder, name) for folder, folders, names in walks for name in folders + names]
        listed = (f"{path} -> {os.readlink(path)}" if os.path.islink(path) else path for path in paths)
        return sorted(self._timeless(each) for each in listed if not _BOOKKEEPING.search(each))

    def words_of(self, command: ObservedCommand, pythons_flags: Sequence[str] = ()) -> list[str]:
        """Its words, in which only a path that says where something is has given way to its place's name."""
        return [
            self._places.name(word) if _only_locates(word, before) or word in pythons_flags else word
            for before, word in pairwise(("", *command.argv))
        ]

    def linked(self, command: ObservedCommand) -> None:
        """Enter the objects, archives and scripts that a link names, and each place where it may find a library."""
        self._add_files(programs_of(command))
        inputs = command.named_files()
        words = [part for word in command.arguments for part in word.split(",")]
        listing = process.run([*self._context.cc, "-print-search-dirs"], env=command.env | {"LC_ALL": "C"})
        defaults = listing.output.partition("libraries: =")[2].strip().split(os.pathsep)
        folders = [command.cwd / each for each in (*_values("-L", words), *filter(None, defaults), *_LINKER_FOLDERS)]
        is_static = any("static" in word for word in words if word.startswith("-"))
        for name in _values("-l", words):
            for folder in folders:
                shared, archive = (
                    folder / (name[1:] if name[0] == ":" else f"lib{name}{end}") for end in (".so", ".a")
                )
                inputs += [shared] if shared.exists() and not is_static else [shared, archive]
        self._add_files(inputs)
        self._names.update(path.name for path in inputs)  # an ignored file may come to have such a name
        for path in (each for each in inputs if each.is_file()):
            self._follow_link_input(path)

    def _follow_link_input(self, path: Path) -> None:
        """A thin archive, and a linker script under a library's name, only point to other files."""
        with path.open("rb") as file:
            head = file.read(4096)
        if head.startswith(b"!<thin>"):
            self.blind_spot = f"{path.name} is a thin archive"
        elif b"\0" not in head and not head.startswith(b"!<arch>"):
            self._add_files(path.parent / name for name in re.findall(r"[\w./+-]+\.[ao]\b", files.read_or_empty(path)))

    def opened(self, path: Path) -> None:
        """Enter an ignored file that the backend reads, as the user has it: the copy may be changed next."""
        if self._ignored and path.is_relative_to(self._context.tree):
            path = self._ignored.root / path.relative_to(self._context.tree)
        self._add_files([path])

    def ignored_inputs(self) -> tuple[str, ...]:
        """The ignored files of the user's folder that were read."""
        own = (
            name.removeprefix("{source}/") for name, found in self._files.items() if found and name[:8] == "{source}"
        )
        return tuple(sorted(name for name in own if not self._offered.isdisjoint(_with_parents(name))))

    def made(self, module: Path) -> None:
        """Enter a module as its link left it. In the wheel it then stands for its commands."""
        self.modules[files.sha256(module)] = module.name

    def issued(self, wheel: Path) -> str:
        """A digest of every command, and of every file in the wheel that no observed link made."""
        with zipfile.ZipFile(wheel) as archive:
            hashes = {name: files.sha256(zipfile.Path(archive, name)) for name in archive.namelist() if name[-1] != "/"}
        members = {
            name: self.modules.get(each, each) for name, each in hashes.items() if not name.endswith("-info/RECORD")
        }
        unseen = (name for name in members if name.endswith((".so", ".pyd")) and hashes[name] not in self.modules)
        for name in () if self.remade else (each for each in unseen if not self._is_from_source(each, hashes[each])):
            self.blind_spot = f"{name} was made by a step that could not be observed"
        return files.digest(self._issued, members)

    def _is_from_source(self, member: str, digest: str) -> bool:
        """Whether a file of the wheel is a copy of one that the source had at the start."""
        named = (path for path in self._at_start if os.path.basename(path) == os.path.basename(member))
        return any(
            self._is_as_at_start(path) and self._context.fingerprints.of_content(path) == digest for path in named
        )

    def outside(self) -> OutsideInputs | None:
        """None when there is a blind spot."""
        fingerprints = self._context.fingerprints
        if changed := [name for name, then in self._files.items() if fingerprints.of_named(name, self._places) != then]:
            self.blind_spot = f"{changed[0]} changed during the build"
        return None if self.blind_spot else self._outside_now()

    def moment(self) -> Moment:
        return Moment(self._written(), self._outside_now())

    def has_changed_since(self, then: Moment) -> bool:
        """Whether a compile of that moment might now read something else."""
        return self._written() != then.written or not self.adopt(then.outside)

    def _outside_now(self) -> OutsideInputs:
        fingerprints = self._context.fingerprints
        read, folders, names = (tuple(sorted(each)) for each in (self._files, self._folders, self._names))
        state = outside_state(read, folders, names, self._places, fingerprints, self._ignored)
        return OutsideInputs(read, folders, names, state)

    def _add_files(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if (name := self._outside(path)) and name not in self._files:
                self._files[name] = self._context.fingerprints.of_named(name, self._places)

    def _outside(self, path: Path) -> str | None:
        """The path by its place's name. None within the source or the temporary folder, which `_written` follows."""
        name = self._places.name(str(path))
        if name.startswith("{scratch}"):
            real = os.path.realpath(path)
            name = self._places.name(real)
            if name.removeprefix("{scratch}/src/") in self._offered and self._is_as_at_start(real):
                return name.replace("{scratch}/src", "{source}", 1)  # a copy of an ignored file
        if (
            name.startswith("{scratch}")
            and not re.match(r"{scratch}/(src|tmp|libstdcxx)(/|$)", name)
            and path.is_file()
        ):
            self.blind_spot = f"{path.name} was made beside the source"
        return None if name.startswith("{scratch}") else name

    def _is_as_at_start(self, path: str) -> bool:
        return os.path.exists(path) and files.stamp(os.lstat(path)) == self._at_start.get(path)

    def _examine(self, path: Path) -> None:
        """Enter what a file may look for without including it, and what is looked for beside it first."""
        name, text = self._outside(path), files.read_or_empty(path)
        if name:  # a file of the project's may be written anew
            self._examined.add(str(path))
        directives = (
            " ".join(re.findall(r"^[ \t]*#(?:.*\\\n)*.*", text, re.MULTILINE))
            if not name or "has_include" in text.lower() or name[0] != "{"
            else ""
        )
        sought = _DIRECTIVE_NAME.findall(directives)
        self._names.update(each for each in sought if not os.path.isabs(each))
        self._add_files(path.parent / each for each in sought if os.path.isabs(each) or f'"{each}"' in directives)

    def _stamps(self) -> dict[str, tuple[int, ...]]:
        walks = (*os.walk(self._context.tree), *os.walk(self._scratch / "tmp"))
        paths = (os.path.join(folder, name) for folder, _, names in walks for name in names)
        return {path: files.stamp(os.lstat(path)) for path in paths if not _BOOKKEEPING.search(path)}

    def _written(self) -> str:
        now, found = self._stamps(), {}
        for path in sorted({*now, *self._at_start} - self._outputs):
            if now.get(path) != self._at_start.get(path):
                content = Path(path).read_bytes() if os.path.isfile(path) else b"absent"
                found[self._timeless(path)] = sha256(content.replace(bytes(self._scratch), b"")).hexdigest()
        return files.digest(found)

    def _timeless(self, text: str) -> str:
        return text.replace(str(self._scratch), "{scratch}")


def _with_parents(name: str) -> list[str]:
    return [name, *map(str, PurePosixPath(name).parents)]


def _only_locates(word: str, before: str) -> bool:
    """Whether it says where a program or an input is. A path in a macro or an rpath ends up in the module."""
    return bool(re.match("(-[ILB]|-isystem|-ccbin)?=?/", word)) and before not in ("-Xlinker", "-rpath", "-R")


def programs_of(command: ObservedCommand) -> list[Path]:
    """The compiler, and nvcc's host compiler. Either may be a script that adds flags."""
    names = [command.tool, *_values("-ccbin", command.arguments)]
    return [command.cwd / (name if os.sep in name else process.which(name, command.env) or name) for name in names]


def _values(option: str, words: Sequence[str]) -> list[str]:
    """The values of an option that is written -Lx, -L=x or -L x."""
    pairs = zip(words, [*words[1:], ""], strict=False)
    given = (word[len(option) :].removeprefix("=") or following for word, following in pairs if word.startswith(option))
    return list(filter(None, given))
