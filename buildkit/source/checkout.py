"""Enough of git in a build's copy that setuptools_scm, `git describe` and `git rev-parse` answer as in the original.

The copy gets a repository of its own, which only reads the original's objects. So no build can change the user's.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from buildkit.base import files
from buildkit.base.process import Environment
from buildkit.base.secrets import mask, without_login
from buildkit.model.porting import SUPPLIED
from buildkit.model.source import Clone

# The files that may work out a version as a project is built, and what shows that they need tags or branches for it.
BUILD_FILES = ("*setup*.py", "*version*.py", "*build*.py", "*.toml", "setup.cfg", "CMakeLists.txt", "*.cmake")
ASKS_FOR_HISTORY = (
    "setuptools.scm|scm_version|versioneer|versioningit|hatch.vcs|dunamai|dynamic.versioning|git.versioning|pbr"
    "|git.*(describe|rev-list|abbrev-ref|symbolic-ref|[ \"'](tag|branch)[ \"'])"
)
_PLACES = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")  # as a hook has them


@dataclass(frozen=True)
class GitState:
    """What git knows of one checkout."""

    objects: Path  # the folder; a shallow clone's list of cut-off commits lies beside it
    index: Path
    head: str  # as in the file HEAD
    refs: str  # as in the file packed-refs
    url: str = ""
    changed: frozenset[bytes] = frozenset()  # the tracked files that have uncommitted edits


Repositories = dict[str, Callable[[], GitState | None]]  # by the folder in a snapshot; ".." is one around it


def ask_git(folder: Path, env: Environment, *arguments: str | Path, given: bytes = b"") -> bytes | None:
    """What git prints in a folder. None means that it failed, or is not installed."""
    env = {name: value for name, value in env.items() if name not in _PLACES} | {"GIT_OPTIONAL_LOCKS": "0"}
    argv = ["git", "-c", "core.fsmonitor=false", *map(str, arguments)]
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.run(argv, cwd=folder, env=env, input=given, capture_output=True, check=True).stdout
    return None


def top_of(folder: Path) -> Path | None:
    """The top of the checkout that a folder lies in."""
    return next((each for each in (folder, *folder.parents) if os.path.exists(each / ".git")), None)


def asks_git(project: Path) -> bool:
    """Whether a project's build files mention git, or a tool that asks it."""
    paths = (path for depth in ("", "*/") for pattern in BUILD_FILES for path in project.glob(depth + pattern))
    return any(re.search(f"{ASKS_FOR_HISTORY}|rev-parse|git.* log", files.read_or_empty(path)) for path in paths)


def _git_text(folder: Path, env: Environment, *arguments: str) -> str:
    """What git prints. It is empty if git fails."""
    return os.fsdecode(ask_git(folder, env, *arguments) or b"")


def read_state(folder: Path, env: Environment) -> GitState | None:
    """The state of the user's checkout that holds this folder. None means that git does not take it for one."""
    ask = partial(_git_text, folder, env)
    if not (
        places := ask("rev-parse", "--git-path", "objects", "--git-path", "index", "--git-path", "HEAD").splitlines()
    ):
        return None
    objects, index, head = ((folder / each).resolve() for each in places)
    branch = ask("symbolic-ref", "--quiet", "HEAD")
    changed = ask_git(folder, env, "diff", "--no-relative", "--no-ext-diff", "--name-only", "-z") or b""
    return GitState(
        objects,
        index,
        f"ref: {branch}" if branch else ask("rev-parse", "HEAD") or files.read_or_empty(head),
        ask("for-each-ref", "--format=%(objectname) %(refname)"),
        ask("config", "--get", "remote.origin.url").strip(),
        frozenset(changed.split(b"\0")),
    )


def describe(folder: Path, left_out: Collection[Path], inner: Iterable[str], env: Environment) -> Clone | None:
    """The checkout of a user's folder. What is `left_out` of a build is no change. `inner` are the checkouts in it."""
    ask = partial(_git_text, folder, env)
    if not (top := top_of(folder)) or not (commit := ask("rev-parse", "--verify", "--quiet", "HEAD").strip()):
        return None
    listed = ask("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--", ".")
    changed = {top / each[3:] for each in listed.split("\0") if each} - set(left_out)
    holding = [
        each.split("/")[2]
        for each in ask("for-each-ref", "--contains", "HEAD", "--format=%(refname)", "refs/remotes").split()
    ]
    name = "origin" if "origin" in holding or not holding else holding[0]
    remote = mask(without_login(ask("config", "--get", f"remote.{name}.url").strip()))
    is_pushed = bool(holding) or commit in files.read_or_empty(top / ".git/shallow")  # as a clone of one tag
    inside = [(folder / each).relative_to(top).as_posix() for each in inner if each not in (".", "..")]
    return Clone(commit, remote, bool(changed), is_pushed, folder.relative_to(top).as_posix(), tuple(sorted(inside)))


def add_git(tree: Path, repositories: Repositories, env: Environment, *, alone: bool = False) -> None:
    """Give each checkout in a copy its `.git`. With `alone`, that does without the original."""
    for place, read in sorted(repositories.items(), reverse=True):  # a submodule before what holds it
        if state := read():
            folder = Path(os.path.normpath(tree / place))
            _write_repository(folder, state, env, holds_files=place != "..")
            _hide_our_changes(folder, state, env)
            if alone:
                _pack_history(folder, env)


def _write_repository(folder: Path, state: GitState, env: Environment, *, holds_files: bool) -> None:
    git = folder / ".git"
    (git / "refs").mkdir(parents=True)
    files.write(git / "HEAD", state.head)
    files.write(git / "packed-refs", state.refs)
    files.write(git / "objects/info/alternates", f"{state.objects}\n")
    excluded = files.read_or_empty(state.objects.with_name("info") / "exclude")
    files.write(git / "info/exclude", f"{excluded}\n/{SUPPLIED}/\n" if holds_files else "*\n")
    for path in (state.index, state.objects.with_name("shallow"), *state.index.parent.glob("sharedindex.*")):
        if path.is_file():
            shutil.copyfile(path, git / ("index" if path == state.index else path.name))
    if state.url:
        ask_git(folder, env, "config", "remote.origin.url", mask(without_login(state.url)))
    # A setup.py may run `git submodule update`. git would clone over the snapshot's submodules, and fail.
    declared = _git_text(folder, env, "config", "-f", ".gitmodules", "-z", "--name-only", "--get-regexp", r"\.path$")
    for key in filter(None, declared.split("\0")):
        ask_git(folder, env, "config", f"{key.removesuffix('.path')}.update", "none")


def _hide_our_changes(folder: Path, state: GitState, env: Environment) -> None:
    """A port, or a product that was left out, must not make git call the source edited."""
    ask_git(folder, env, "update-index", "-q", "--refresh")
    differing = set((ask_git(folder, env, "diff-files", "--name-only", "-z") or b"").split(b"\0"))
    if ours := differing - state.changed - {b""}:
        ask_git(folder, env, "update-index", "--skip-worktree", "-z", "--stdin", given=b"\0".join(ours) + b"\0")


def _pack_history(folder: Path, env: Environment) -> None:
    """Keep the commits and tags, and the files of the last commit alone."""
    history = ask_git(folder, env, "rev-list", "--objects", "--filter=tree:0", "--all", "HEAD") or b""
    last = ask_git(folder, env, "rev-list", "--objects", "--no-walk", "HEAD") or b""
    (folder / ".git/objects/pack").mkdir(exist_ok=True)
    ask_git(folder, env, "pack-objects", "-q", ".git/objects/pack/pack", given=history + last)
    (folder / ".git/objects/info/alternates").unlink()
