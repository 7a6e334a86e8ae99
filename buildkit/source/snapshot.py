"""The snapshot: one copy of a source, made in one way from a user's folder, an unpacked archive or a git commit.

The recipe is drafted from it, the ports are found in it, and each build works in a copy of it.
"""

import errno
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.secrets import mask
from buildkit.base.text import decode_file
from buildkit.model.source import Clone, IgnoredFiles, Kind, Origin
from buildkit.source import checkout, ignored, products, tree
from buildkit.source.checkout import Repositories
from buildkit.source.gitignore import IgnoreRules
from buildkit.source.layout import folder_to_copy
from buildkit.source.project import PROJECT_FILES

_LARGEST_LINKED = 64 << 20  # a larger file behind a link to somewhere else is taken for a checkpoint


@dataclass(frozen=True)
class Snapshot:
    """A source's files as they were at one moment."""

    tree: Path  # nobody writes there
    left_out: tuple[Path, ...]  # of the original
    repositories: Repositories
    # Only a user's folder has the rest.
    hashes: dict[str, str]  # of each file, and the text of each link
    ignored: IgnoredFiles | None = None
    shape: str = "fetched"  # a digest of what it has beside its content: subfolders, modes, and which files are newer
    taken: float = 0


@dataclass(frozen=True)
class Source:
    """Where a source came from, and its snapshot. One that is known by a commit or hash is unpacked only when read."""

    origin: Origin
    take: Callable[[tuple[str, ...]], Snapshot]  # is given the submodules, which only git can add
    submodules: tuple[str, ...] = ()  # that the build needs
    clone: Clone | None = None  # of a user's folder

    @cached_property
    def snapshot(self) -> Snapshot:
        found, name = self.take(self.submodules), mask(self.origin.location)
        tree.subfolder(found.tree, self.origin.subdirectory or ".", name)
        tree.require_submodules(found.tree, self.submodules, found.ignored, name)
        return found

    @property
    def folder(self) -> Path | None:
        """The user's folder, where the source is one."""
        return Path(self.origin.location) if self.origin.kind is Kind.FOLDER else None

    @property
    def ignored(self) -> IgnoredFiles | None:
        return self.snapshot.ignored if self.folder else None

    @property
    def shape(self) -> str:
        return self.snapshot.shape if self.folder else Snapshot.shape

    @cached_property
    def project(self) -> Path:
        """The project's folder in the snapshot."""
        top = self.snapshot.tree
        if self.origin.subdirectory:
            return top / self.origin.subdirectory
        return tree.project_root(top, mask(self.origin.location))

    def project_in(self, copy: Path) -> Path:
        """The project's folder in a copy of the snapshot."""
        return copy / self.project.relative_to(self.snapshot.tree)

    def copy_to(self, folder: Path) -> None:
        """Copy the snapshot, without any ignored file, into a folder that does not exist yet."""
        names = set(self.ignored.names if self.ignored else ())

        def ignored_ones(parent: str, inside: list[str]) -> list[str]:
            place = Path(parent).relative_to(self.snapshot.tree)
            return [each for each in inside if (place / each).as_posix() in names]

        shutil.copytree(self.snapshot.tree, folder, symlinks=True, ignore=ignored_ones if names else None)

    def copy_to_stand_alone(self, folder: Path, needed: list[str], context: Context) -> None:
        """Copy it for another machine: with these ignored files, and with its history if the build asks git."""
        self.copy_to(folder)
        ignored.take_along(self.ignored, needed, folder)
        if "." in self.snapshot.repositories and checkout.asks_git(self.project):
            checkout.add_git(folder, {".": self.snapshot.repositories["."]}, context.env, alone=True)


def from_folder(folder: Path, context: Context, subdirectory: str | None = None) -> Source:
    """The Source of a user's folder. What git ignores, or cannot be read, is set apart and not hashed."""
    given = folder.resolve()
    project = (
        tree.subfolder(given, subdirectory, folder).resolve() if subdirectory else tree.project_root(given, folder)
    )
    root = folder_to_copy(project, given)
    snapshot = _Copier(root, context, is_users=True).run()
    place = project.relative_to(root).as_posix() if project != root else None
    clone = checkout.describe(root, snapshot.left_out, snapshot.repositories, context.env)
    content = files.digest(list(snapshot.hashes.items()), full=True)
    return Source(Origin(Kind.FOLDER, str(root), sha256=content, subdirectory=place), lambda _: snapshot, clone=clone)


def from_unpacked(origin: Origin, unpack: Callable[[Path, tuple[str, ...]], Repositories], context: Context) -> Source:
    """The Source of an archive or a commit, which `unpack` writes into a folder, with the wanted submodules."""

    @cache
    def take(submodules: tuple[str, ...]) -> Snapshot:
        root = context.lasting_scratch() / "unpacked"
        return _Copier(root, context, is_users=False, repositories=unpack(root, submodules)).run()

    return Source(origin, lambda submodules: take(submodules if origin.kind is Kind.GIT else ()))


class _Copier:
    """One walk of a folder, which copies each file of the source as it hashes it."""

    def __init__(
        self, root: Path, context: Context, *, is_users: bool, repositories: Repositories | None = None
    ) -> None:
        self._root, self._env, self._is_users = root, context.env, is_users
        self._tree = context.lasting_scratch() / "src"
        self._home = (context.home.cache, context.home.data)  # which may lie inside the folder
        is_chosen = any(map(root.is_relative_to, self._home))  # a bundle or a matrix has put it there
        self._rules = IgnoreRules(root, context.env) if is_users and not is_chosen else None
        self._repositories = repositories or {}
        self._hashes: dict[str, str] = {}
        self._found: dict[str, os.stat_result] = {}
        self._ignored: list[str] = []
        self._left_out: list[Path] = []

    def run(self) -> Snapshot:
        began = time.time()
        self._tree.mkdir()
        self._add_tree(self._root, "")
        if self._rules and "." not in self._repositories and checkout.top_of(self._root):
            self._repositories[".."] = partial(checkout.read_state, self._root, self._env)
        if not self._is_users:
            return Snapshot(self._tree, tuple(self._left_out), self._repositories, {})
        apart = IgnoredFiles(self._root, tuple(self._ignored))
        ignored.take_along(apart, ignored.likely_needed(apart), self._tree)  # they may be all that shows a CUDA build
        return Snapshot(
            self._tree, tuple(self._left_out), self._repositories, self._hashes, apart, self._shape(), began
        )

    def _shape(self) -> str:
        times = {name: each.st_mtime_ns for name, each in self._found.items() if stat.S_ISREG(each.st_mode)}
        ranks = {time: rank for rank, time in enumerate(sorted(set(times.values())))}
        modes = {name: each.st_mode & stat.S_IXUSR for name, each in self._found.items()}
        order = {name: ranks[time] for name, time in times.items()}
        return files.digest(modes, order, self._ignored, sorted(self._repositories))

    def _add_tree(self, top: Path, prefix: str) -> None:
        """`top` is the root, or a folder elsewhere that the link `prefix` leads to."""
        rules = None if prefix else self._rules
        for folder, folders, names in os.walk(top):
            here = Path(folder)
            place = prefix + "".join(f"{part}/" for part in here.relative_to(top).parts)
            if ".git" in (*folders, *names):
                self._repositories[place.rstrip("/") or "."] = partial(checkout.read_state, here, self._env)
            if rules:
                rules.enter(here)
            listed, folders[:] = [*sorted(folders), *sorted(names)], []
            for path in (here / each for each in listed):
                name = place + path.name
                if self._leaves_out(path):
                    continue
                if self._is_set_apart(name, path, rules):
                    self._ignored += ignored.listing(name, path, self._leaves_out)
                elif self._add(name, path, top):
                    folders.append(path.name)

    def _leaves_out(self, path: Path) -> bool:
        """Whether it is left out. If so it is noted, as an earlier build's objects show which modules are stale."""
        if is_out := self._is_left_out(path):
            self._left_out.append(path)
        return is_out

    def _is_left_out(self, path: Path) -> bool:
        return products.is_left_out(path) or path in self._home

    def _is_set_apart(self, name: str, path: Path, rules: IgnoreRules | None) -> bool:
        if not rules or name in PROJECT_FILES:
            return False
        return rules.ignores(path) or name.endswith(".whl") or products.is_cmake_output(path)

    def _add(self, name: str, path: Path, top: Path) -> bool:
        """Copy a file or link, or make a folder. Returns whether it is a folder to walk."""
        try:
            found = path.lstat()
            if stat.S_ISDIR(found.st_mode):
                (self._tree / name).mkdir()
                self._found[name] = found
                return True
            if stat.S_ISLNK(found.st_mode):
                self._add_link(name, path, top)
            elif stat.S_ISREG(found.st_mode):
                self._add_file(name, path, top)
        except OSError as error:
            if not self._is_users or os.access(path, os.R_OK) or error.errno == errno.ENOSPC:  # the fault is the copy's
                raise
            self._ignored.append(name)
        return False

    def _add_link(self, name: str, path: Path, top: Path) -> None:
        """What a link reaches outside the user's folder is copied, so that a build cannot write there."""
        target = Path(os.path.realpath(path))
        is_inside = target.is_relative_to(top)
        if (is_inside or not self._is_users) and os.name != "nt":
            (self._tree / name).symlink_to(os.path.relpath(target, path.parent) if is_inside else os.readlink(path))
            self._found[name], self._hashes[name] = path.lstat(), os.readlink(path)
        elif path.is_file():
            self._add_file(name, path, top)
        elif (
            path.is_dir() and top == self._root and not top.is_relative_to(target) and ignored.holds_code(target, ".py")
        ):
            (self._tree / name).mkdir()
            self._found[name] = path.stat()
            self._add_tree(target, f"{name}/")
        elif top.is_relative_to(target):
            self._ignored.append(name)
        elif path.is_dir():  # data, of which there may be terabytes
            self._ignored += ignored.listing(name, target, self._is_left_out)

    def _add_file(self, name: str, path: Path, top: Path) -> None:
        found, copy = path.stat(), self._tree / name
        if found.st_size > _LARGEST_LINKED and (top != self._root or path.is_symlink()):
            self._ignored.append(name)
            return
        total = hashlib.sha256()
        with path.open("rb") as file, copy.open("wb") as out:
            head = block = file.read(1 << 20)
            while block:
                total.update(block)
                out.write(block)
                block = file.read(1 << 20)
        self._found[name], self._hashes[name] = found, total.hexdigest()
        _mend(copy, head)
        copy.chmod(0o755 if found.st_mode & stat.S_IXUSR or head.startswith(b"#!") else 0o644)
        os.utime(copy, ns=(found.st_mtime_ns,) * 2)


def _mend(path: Path, head: bytes) -> None:
    """Undo what Windows does to scripts and settings."""
    if head.startswith(b"#!"):
        if head[:256].partition(b"\n")[0].endswith(b"\r"):
            path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
    elif path.name in (*PROJECT_FILES, "setup.cfg") and (head.startswith(b"\xef\xbb\xbf") or b"\0" in head[:256]):
        path.write_bytes(decode_file(path.read_bytes()).encode())
