"""Git sources: a cached shallow mirror for each URL, and exports from it. The only user of GitPython."""

import posixpath
import re
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from urllib.parse import urljoin

from buildkit.base import downloads, files, process
from buildkit.base.context import Context
from buildkit.base.errors import InputError, Notice, SourceError
from buildkit.base.events import Progress
from buildkit.base.secrets import mask, without_login
from buildkit.model.source import Kind, Origin, is_url
from buildkit.source import tree
from buildkit.source.checkout import ASKS_FOR_HISTORY, BUILD_FILES, GitState, Repositories, ask_git
from buildkit.source.snapshot import Source, from_unpacked
from buildkit.source.tree import ALL_SUBMODULES

_INDEX = f"{files.PARTIAL}index"
_COMMIT = re.compile(r"[0-9a-f]{40}")
_ABBREVIATED = re.compile(r"[0-9a-f]{7,40}")
_NO_SUCH_REF = re.compile(r"couldn't find remote ref|not our ref|unadvertised object|no such remote ref", re.IGNORECASE)
_LOGIN = re.compile(
    r"Authentication failed|could not read (Username|Password)|Permission denied|Host key|error: 40[13]"
)
_NO_RETRY = re.compile(r"not found|does not appear to be a git repo|not valid: is this a git|certificate|not allowed")
_SETTINGS = ["core.autocrlf=false", "core.longpaths=true", "gc.auto=0", "maintenance.auto=false", "core.askPass="]
# With few objects git would unpack them with no progress to show, which looks like a stall.
_SETTINGS += ["credential.interactive=false", "protocol.ext.allow=never", "fetch.unpackLimit=1"]
_NEVER_ASK = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never"}
_NEVER_ASK |= {"GCM_INTERACTIVE": "never"}


class RefNotFound(SourceError):
    """The repository has no such branch, tag or commit."""


class _ShallowRefused(SourceError):
    """The server cannot hand out one commit without its history."""


class Mirror:
    """The cached bare copy of one repository."""

    def __init__(self, url: str, context: Context) -> None:
        self.url, self.context, self.journal = url.removeprefix("git+"), context, context.journal
        self.path = context.home.cache / "git" / files.digest(without_login(self.url).rstrip("/"))

    def source(self, ref: str | None) -> Source:
        """Fetch a revision, and return the Source that exports it."""
        commit = self.resolve(ref)
        return from_unpacked(Origin(Kind.GIT, self.url, ref, commit), partial(self.export, commit, ref), self.context)

    def resolve(self, ref: str | None) -> str:
        """The commit that `ref` means, fetched. A branch is asked for again each time, and a commit only once."""
        if ref and (ref.startswith(("-", "+")) or re.search(r"[\s:~^*?\[\\]|\.\.", ref)):
            raise InputError("bad-ref", f"'{ref}' is not a branch, tag or commit.", "Check --ref.")
        ref = ref.lower() if ref and _ABBREVIATED.fullmatch(ref.lower()) else ref or "HEAD"
        name = f"refs/buildkit/{files.digest(ref)}"
        self.journal.use(self.path)
        with self.context.home.claim(self.path):
            self._prepare()
            known = self._commit(name) or (self._commit(ref) if _COMMIT.fullmatch(ref) else None)  # as a branch's tip
            if known and (self.context.offline or (_ABBREVIATED.fullmatch(ref) and known.startswith(ref))):
                return known
            if self.context.offline and self._is_remote:
                fix = "Run once without --offline, or give a downloaded zip as --source."
                raise SourceError("offline", f"{ref} of {mask(self.url)} is not in the cache.", fix)
            try:
                self._fetch_ref(ref, name)
            except downloads.TransientError as error:
                if not known:
                    raise
                message = f"{error.message} Using {ref} as it was last fetched, commit {known[:12]}."
                self.journal.warn(Notice(error.id, message))
            if not (commit := self._commit(name)):
                raise self._no_such(ref)
            return commit

    def _prepare(self) -> None:
        if not self.path.is_dir():
            with files.atomic(self.path) as fresh:
                fresh.mkdir()
                self._git_or_raise("init", "--quiet", "--template=", repository=fresh)
                self._git_or_raise("config", "--unset", "core.worktree", repository=fresh)
                self._git_or_raise("config", "core.bare", "true", repository=fresh)
        for name in ("refs/heads", "refs/tags", "objects"):  # empty folders do not survive every copy
            (self.path / name).mkdir(parents=True, exist_ok=True)
        for stale in [*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")]:  # left by a killed git
            stale.unlink()

    def _fetch_ref(self, ref: str, name: str) -> None:
        try:
            is_whole = not (self.path / "shallow").exists() and self._git("show-ref", "--quiet", "--heads").ok
            self._fetch(*([] if is_whole else ["--depth=1"]), "--", self.url, f"+{ref}:{name}")
            return
        except RefNotFound:
            if not _ABBREVIATED.fullmatch(ref):
                raise self._no_such(ref) from None
        except _ShallowRefused:
            if not _ABBREVIATED.fullmatch(ref):
                self._fetch("--", self.url, f"+{ref}:{name}")
                return
        self._fetch_history()  # for a short hash, or a server that hands out only the tips of branches
        if commit := self._commit(ref):
            self._git_or_raise("update-ref", name, commit)

    def _fetch(self, *arguments: str) -> None:
        def attempt() -> None:
            flags = ("--progress", "--no-tags", "--no-recurse-submodules", "--update-head-ok")
            result = self._git("fetch", *flags, *arguments, logged=True)
            if result.ok:
                return
            said = re.findall(r"^(?:fatal|error|ssh): (.*)", result.output, re.MULTILINE)
            why = "the transfer stalled" if result.timed_out else said[0].rstrip(".") if said else result.last()
            message = mask(f"Cannot fetch {self.url}: {why}.")
            if _NO_SUCH_REF.search(result.output):
                raise RefNotFound("ref-not-found", message)
            if "No space left" in result.output:
                raise OSError(28, "No space left on device", str(self.path))
            if _LOGIN.search(result.output):
                fix = "Check the URL. If it is private, set up a credential helper or an SSH key: buildkit never asks."
                raise SourceError("login-required", message, fix)
            kind = SourceError if _NO_RETRY.search(result.output) else downloads.TransientError
            kind = _ShallowRefused if re.search("shallow (capabilities|clients|requests)", result.output) else kind
            raise kind("git-network-failure", message, "Check the URL, the network and HTTPS_PROXY.")

        downloads.retrying(attempt, self.context)

    def _no_such(self, ref: str) -> RefNotFound:
        return RefNotFound("ref-not-found", mask(f"{self.url} has no branch, tag or commit '{ref}'."), "Check --ref.")

    def _commit(self, name: str) -> str | None:
        found = self._git("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").last()
        return found if _COMMIT.fullmatch(found) else None

    def export(self, commit: str, ref: str | None, destination: Path, submodules: tuple[str, ...]) -> Repositories:
        """Write out a commit's files, and those of the wanted submodules. Returns the checkouts that these make up.

        It uses an index of its own, because `git archive` would drop the files marked export-ignore.
        """
        destination.mkdir(parents=True, exist_ok=True)
        self._git_or_raise("read-tree", "--reset", "-u", commit, work_tree=destination)
        index = (destination / _INDEX).rename(self.context.lasting_scratch() / "index")
        found: Repositories = {".": cache(partial(self._state, commit, ref, index))}
        for path, url in tree.declared_submodules(destination).items():
            if path not in submodules and ALL_SUBMODULES not in submodules:
                continue
            pinned = re.match(r"160000 commit (\w+)", self._git("ls-tree", commit, "--", path).output)
            if pinned and url:
                mirror = Mirror(self._submodule_url(url), self.context)
                inner = mirror.export(mirror.resolve(pinned[1]), pinned[1], destination / path, (ALL_SUBMODULES,))
                found |= {posixpath.normpath(f"{path}/{place}"): state for place, state in inner.items()}
        return found

    def _state(self, commit: str, ref: str | None, index: Path) -> GitState:
        """As a clone by pip has it. The history is fetched only for a project whose build files ask for it."""
        patterns = (f":(glob)**/{each}" for each in BUILD_FILES)
        if self._git("grep", "-qE", ASKS_FOR_HISTORY, commit, "--", *patterns).ok:
            self._update_history()
        listing = ("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags")
        refs = (ask_git(self.path, self.context.env, "--git-dir=.", *listing) or b"").decode(errors="surrogateescape")
        branches = re.findall(f"(?m)^{commit} refs/heads/(.*)", refs)
        branch = next((each for each in ([ref] if ref else ["main", "master", *branches]) if each in branches), None)
        return GitState(self.path / "objects", index, f"ref: refs/heads/{branch}" if branch else commit, refs, self.url)

    def _update_history(self) -> None:
        with self.context.home.claim(self.path), suppress(SourceError):
            if not (self.context.offline and self._is_remote):
                self._fetch_history()
        if (self.path / "shallow").exists():
            message = f"The history of {mask(self.url)} could not be fetched, and its build asks git for it."
            self.journal.warn(Notice("history-missing", message, "The wheel's version may differ from pip's."))

    def _fetch_history(self) -> None:
        whole = ["--unshallow"] if (self.path / "shallow").exists() else []
        self._fetch(*whole, "--prune", "--", self.url, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")

    @property
    def _is_remote(self) -> bool:
        return is_url(self.url) and not self.url.startswith("file:")

    def _submodule_url(self, url: str) -> str:
        if url.startswith(("./", "../")):
            prefix, rest = re.findall(r"(.*?://[^/]*|[^/]*:|)(.*)", self.url)[0]
            return str(prefix) + urljoin(f"{rest.rstrip('/')}/", url)
        if self._is_remote and (not is_url(url) or url.startswith("file:")):
            message = f"{mask(self.url)} names a submodule on this machine's disk, {url}."
            raise SourceError("submodules-missing", message, "Clone it yourself and give the folder as --source.")
        return url

    def _git_or_raise(self, *arguments: str, repository: Path | None = None, work_tree: Path | None = None) -> None:
        if not (result := self._git(*arguments, repository=repository, work_tree=work_tree)).ok:
            fix = "Check the disk's free space. `buildkit cache prune --all` drops a damaged mirror."
            raise SourceError("git-failed", f"git failed in {self.path}: {result.last(2)}", fix)

    def _git(
        self, *arguments: str, repository: Path | None = None, work_tree: Path | None = None, logged: bool = False
    ) -> process.Result:
        """Run git in the mirror. Every place is named, because under a git hook the user's repository would be."""
        try:
            import git
        except ImportError:  # how GitPython says that it found no git
            fix = "Install git, or give a downloaded zip as --source."
            raise SourceError("git-missing", "git is not installed.", fix) from None
        repository = repository or self.path
        work_tree = work_tree or repository
        places = {"GIT_DIR": repository, "GIT_COMMON_DIR": repository, "GIT_OBJECT_DIRECTORY": repository / "objects"}
        places |= {"GIT_WORK_TREE": work_tree, "GIT_INDEX_FILE": work_tree / _INDEX}
        env = {**self.context.env, **_NEVER_ASK, "LANGUAGE": "C", "LC_ALL": "C"}
        env |= {name: str(path) for name, path in places.items()}
        settings = [word for each in _SETTINGS for word in ("-c", each)]
        command = [git.Git.GIT_PYTHON_GIT_EXECUTABLE or "git", *settings, *arguments]
        if logged:
            self.journal.command(["git", *arguments])
        child = git.Git().execute(command, as_process=True, env=env, start_new_session=True)
        assert child.proc
        stall = self.context.stall_seconds if logged else None
        return process.watch(child.proc, self._follow if logged else None, stall=stall)

    def _follow(self, line: str) -> None:
        if counted := re.match(r"(?:remote: )?(.*?): +\d+% \((\d+)/(\d+)\)", line):
            self.journal.emit(Progress(counted[1], int(counted[2]), int(counted[3])))
        elif line.strip():
            self.journal.log(line)
