"""Swapping whole entries into the target, so that a failure, or the command after a crash, puts everything back.

All that is new is first laid out in the claim's folder, inside the site folder. Then all that is old goes out, and
only then does anything new come in, so the two are never there together.
"""

import errno
import glob
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from buildkit.base import files, owners, schema, signals
from buildkit.base.claims import claimed
from buildkit.base.context import Context
from buildkit.base.errors import InstallError, Interrupted, Notice
from buildkit.base.events import Waiting
from buildkit.target import packages
from buildkit.wheels.replacement import Replacement, files_in, is_metadata

FOLDER = ".buildkit-swap"
_JOURNAL = "journal.json"


@dataclass(frozen=True)
class Step:
    """One entry of a swap, with a digest of its files' sizes and times before and after. None means absent."""

    path: str  # relative to the site folder, which may be mounted elsewhere next time
    project: str
    old: str | None
    new: str | None


@dataclass(frozen=True)
class SwapJournal:
    """What a swap will move. It is written before anything moves, and deleted once the install has been checked."""

    steps: tuple[Step, ...]  # number N waits as new/N, and is kept as old/N


@contextmanager
def exclusive(site: Path, context: Context) -> Iterator[None]:
    """Be the only buildkit at work on a site folder, of any home or user, and settle a swap that was cut short."""
    journal = context.journal
    with claimed(site / FOLDER, lambda: journal.emit(Waiting("waiting for another buildkit's install"))):
        with signals.held_back():
            if notice := _Swap(site).settle():
                journal.repair(notice)
        try:
            yield
        finally:
            if not (site / FOLDER / _JOURNAL).exists():
                _pointer(site, context).unlink(missing_ok=True)


@contextmanager
def scratch_in(site: Path) -> Iterator[Path]:
    """A folder from which staged files go into the target with no copy. Use it inside `exclusive`."""
    folder = site / FOLDER / f"{files.PARTIAL}{owners.new_name()}"
    try:
        folder.mkdir()
        shutil.copymode(site / FOLDER, folder)
        yield folder
    finally:
        files.remove(folder)


def recover(site: Path, context: Context) -> None:
    """Settle a swap that was cut short, if there is one, or say that this user cannot."""
    if not os.path.exists(site / FOLDER / _JOURNAL):
        return
    try:
        with exclusive(site, context):
            return
    except OSError as error:
        message = f"An install into {site} has not finished, and cannot be undone from here: {error.strerror}."
        fix = "Its packages may be absent. Run `buildkit doctor` as a user who may write there,"
        fix += f" or delete {site / FOLDER} and build them again."
        context.journal.warn(Notice("install-unfinished", message, fix))


def recover_all(context: Context) -> None:
    """The same, for each site folder in which an install from this home has begun."""
    for pointer in files.entries(context.home.swaps):
        with suppress(OSError):
            with pointer.open("rb") as file:
                site = Path(os.fsdecode(file.read(1 << 16)))
            if pointer != _pointer(site, context):  # a file of the user's
                continue
            recover(site, context)
            if not (site / FOLDER / _JOURNAL).exists():
                pointer.unlink()


def install(entries: list[Replacement], site: Path, context: Context, check: Callable[[], None]) -> None:
    """Swap the entries in, and put everything back unless `check` passes. Call it inside `exclusive`."""
    swap = _Swap(site)
    with signals.held_back() as arrived:
        try:
            swap.prepare(entries)
            files.write(_pointer(site, context), os.fsencode(site))
            swap.go_forward()
            check()
            if arrived:
                raise Interrupted()
            swap.finish()
        except OSError as error:
            message = (
                f"Cannot install into {site}: {error.strerror} ({error.filename}). The previous install is intact."
            )
            cause = "disk-full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "install-failed"
            raise InstallError(cause, message, "Check the free space and the permissions there.") from None
        finally:
            swap.settle()


def _pointer(site: Path, context: Context) -> Path:
    return context.home.swaps / files.digest(site)


@dataclass(frozen=True)
class _Move:
    """A step, and the three places where its files can be."""

    step: Step
    path: Path
    old: Path
    new: Path

    @property
    def is_in(self) -> bool:
        return bool(self.step.new) and not os.path.lexists(self.new)

    @property
    def is_out(self) -> bool:
        return not self.step.old or os.path.lexists(self.old)

    def is_as_left(self) -> bool:
        """Whether the target has there what the swap has left. A move between file systems can leave a part."""
        now = _stamp(self.path)
        if self.is_in or not self.is_out:
            return now == (self.step.new if self.is_in else self.step.old)
        return now == self.step.new or _listing(self.path) <= _listing(self.old)


class _Swap:
    """The swap that a site folder's journal describes. Each method is safe to repeat from any point."""

    def __init__(self, site: Path) -> None:
        self._site, self._folder = site, site / FOLDER

    def prepare(self, entries: list[Replacement]) -> None:
        present = [entry.path for entry in entries if os.path.lexists(entry.path)]
        places = [(path.lstat().st_ino, os.path.realpath(path.parent), path.name.casefold()) for path in present]
        if twice := [path for path, place in zip(present, places, strict=True) if places.count(place) > 1]:
            raise OSError(errno.EEXIST, "one entry has two names there; uninstall the old release", str(twice[0]))
        steps = []
        for name in ("old", "new"):
            (self._folder / name).mkdir()
            shutil.copymode(self._folder, self._folder / name)
        for at, entry in enumerate(entries):
            new = self._folder / "new" / str(at)
            for path in (*entry.new, *entry.kept):
                source, place = str(entry.new.get(path, path)), str(new) + str(path).removeprefix(str(entry.path))
                os.makedirs(os.path.dirname(place), exist_ok=True)
                if source.startswith(str(self._folder) + os.sep):
                    os.rename(source, place)
                else:  # a copy gets the group and the permissions that files get in this place
                    shutil.copy2(source, place, follow_symlinks=False)
            steps.append(Step(os.path.relpath(entry.path, self._site), entry.project, _stamp(entry.path), _stamp(new)))
        files.write(self._folder / _JOURNAL, schema.to_json(SwapJournal(tuple(steps))))
        (self._folder / _JOURNAL).chmod(0o644)

    def go_forward(self, moves: list[_Move] | None = None) -> None:
        moves = self._moves() if moves is None else moves
        for move in (each for each in reversed(moves) if not each.is_out):
            _move(move.path, move.old)
        for move in (each for each in moves if each.step.new and not each.is_in):
            files.remove(move.path)
            _move(move.new, move.path)

    def _go_back(self, moves: list[_Move]) -> None:
        for move in (each for each in reversed(moves) if each.is_in):
            _move(move.path, move.new)
        for move in (each for each in moves if each.is_out):
            files.remove(move.path)
            if move.step.old:
                _move(move.old, move.path)

    def finish(self) -> None:
        (self._folder / _JOURNAL).unlink(missing_ok=True)
        for name in ("old", "new"):
            files.discard(self._folder / name)  # what another user has left there may only be renamed
        files.sweep(self._folder)

    def settle(self) -> Notice | None:
        """Undo the swap, touching only what is as it left it. What the user has since changed or installed stays."""
        moves = self._moves()
        changed = [move for move in moves if not move.is_as_left()]
        reinstalled = self._with_other_metadata(moves) | {
            each.step.project for each in changed if is_metadata(each.path)
        }
        free = [move for move in moves if move not in changed and move.step.project not in reinstalled]
        if (changed or reinstalled) and any(move.is_in for move in moves):
            self.go_forward(free)  # the user has built on the new files, which had been verified
        else:
            self._go_back(free)
        self._drop_orphans([move for move in moves if move not in changed and move not in free])
        self.finish()
        names = ", ".join(dict.fromkeys(move.step.project for move in reversed(moves)))
        if changed or reinstalled:
            message = f"An install of {names} was cut short. It has been changed since, so those changes were kept."
            return Notice("install-left", message, "If it does not import, build it again.")
        message = f"An install of {names} was cut short. What it replaced has been put back."
        return Notice("install-restored", message) if moves else None

    def _with_other_metadata(self, moves: list[_Move]) -> set[str]:
        """The projects that another installer has installed meanwhile."""
        known, projects = {move.path for move in moves}, {move.step.project for move in moves}
        return {each.name for each in packages.packages_in(self._site) if each.info not in known} & projects

    def _drop_orphans(self, moves: list[_Move]) -> None:
        """Of a project that has been installed or uninstalled since, remove what no distribution now lists."""
        names = tuple(move.path.name for move in moves)
        present = packages.packages_in(self._site) if moves else []
        listed = [Path(os.path.normpath(path)) for each in present for path in (each.info, *each.paths(names))]
        owned = {place for path in listed for place in (path, *path.parents)}
        for move in (each for each in moves if each.path not in owned and each.path.suffix != ".pth"):
            files.remove(move.path)

    def _moves(self) -> list[_Move]:
        journal = schema.read_own(SwapJournal, self._folder / _JOURNAL)
        old, new = self._folder / "old", self._folder / "new"
        if not journal and (self._folder / _JOURNAL).exists() and files.entries(old):
            raise OSError(errno.EIO, f"its journal is damaged, and {old} holds what it replaced", str(self._folder))
        return [
            _Move(step, Path(os.path.normpath(self._site / step.path)), old / str(at), new / str(at))
            for at, step in enumerate(journal.steps if journal else ())
        ]


def _listing(entry: Path) -> set[tuple[str, int, int]]:
    found = {path: path.lstat() for path in files_in(entry)}
    return {(path.relative_to(entry).as_posix(), each.st_size, each.st_mtime_ns) for path, each in found.items()}


def _stamp(entry: Path) -> str | None:
    return files.digest(sorted(_listing(entry))) if os.path.lexists(entry) else None


def _remove_bytecode(module: Path) -> None:
    """Python writes it beside a module, and would take it for a new file of the same size and second."""
    if module.suffix == ".py":
        with suppress(OSError):
            for path in module.with_name("__pycache__").glob(f"{glob.escape(module.stem)}.*.pyc"):
                path.unlink()
            module.with_name("__pycache__").rmdir()


def _move(source: Path, destination: Path) -> None:
    """Move a file or folder so that `destination` appears only whole. A container's image is another file system."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    for path in (source, destination):
        _remove_bytecode(path)
    try:
        source.rename(destination)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with files.atomic(destination) as partial:
            if source.is_dir() and not source.is_symlink():
                shutil.copytree(source, partial, symlinks=True)
            else:
                shutil.copy2(source, partial, follow_symlinks=False)
        files.remove(source)
