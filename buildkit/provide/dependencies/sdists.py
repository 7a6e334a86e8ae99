"""Dependencies that come as source. One that is built against torch is left to the build path; uv builds any other."""

from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from buildkit.base import files, process
from buildkit.base.errors import BuildkitError, InstallError, Notice
from buildkit.model.libraries import Library, missed_in
from buildkit.model.recipe import Location
from buildkit.model.requirements import Need, Release
from buildkit.provide import libraries
from buildkit.provide.dependencies.wheel_store import WheelStore, check_hashes
from buildkit.provide.uv import NETWORK_FAILURE, Uv
from buildkit.source import project, wheel_metadata
from buildkit.source.fetcher import Fetcher, SourceRequest
from buildkit.source.repository import Project
from buildkit.source.snapshot import Source
from buildkit.source.targets import Target
from buildkit.source.tree import ALL_SUBMODULES


class SdistFailed(Exception):
    """A release that did not build, by its own fault."""

    def __init__(self, release: Release, error: BuildkitError) -> None:
        self.release, self.error = release, error


class Sdists:
    """Those of one resolution. Without `may_build` they are only read, and may require more than that shows."""

    def __init__(self, uv: Uv, asked_for: tuple[str, ...], *, may_build: bool, provision: bool) -> None:
        self._provision = provision and uv.python.system == "linux"
        self._uv, self._may_build, self._fetcher = uv, may_build, Fetcher(uv.context, uv.python)
        self._requires: dict[Release, list[str]] = {}
        self.extensions = set(asked_for)
        self.built: dict[Release, Release] = {}  # the wheel of each

    def requires(self, release: Release, needs: list[Need]) -> list[str]:
        """What an sdist requires."""
        if release not in self._requires:
            source, archive = self._fetcher.release(release, self._uv.settings.access)
            check_hashes(archive, release, needs)
            self._requires[release] = project.stated_requirements(source.project)
            if release.name in self.extensions or Project.read(source.project).needs_torch_to_build:
                self.extensions.add(release.name)
            elif self._may_build:
                wheel = self._wheel_of(source, release)
                self.built[release] = replace(release, url=wheel.as_uri(), sha256=None, is_built=True)
                self._requires[release] = wheel_metadata.requires(wheel)
        return self._requires[release]

    def as_wheel(self, need: Need) -> Need:
        """The need for the wheel of a folder, archive or repository that a project requires. A plan leaves it out."""
        wanted = Requirement(need.line)
        if not wanted.url or Target(wanted.url).is_wheel:
            return need
        if not self._may_build:
            return replace(need, line=wanted.name, is_constraint=True)
        source = self._fetcher.fetch(SourceRequest(wanted.name, Location(), wanted.url, submodules=(ALL_SUBMODULES,)))
        try:
            wanted.url = self._wheel_of(source, Release(wanted.name, "", wanted.url)).as_uri()
        except SdistFailed as failure:
            raise failure.error from None
        return replace(need, line=str(wanted))

    def _wheel_of(self, source: Source, release: Release) -> Path:
        """Build it as pip would, once for each source and Python."""
        context, python, store = self._uv.context, self._uv.python, WheelStore(self._uv.context)
        key = files.digest(
            source.origin.identity, source.origin.subdirectory, python.abi, python.platform, python.glibc
        )
        if kept := store.built_from(key):
            return kept
        with context.home.scratch() as scratch:
            fetched: list[Library] = []
            while not (result := self._build(source, scratch, fetched)).ok:
                missing = [each for each in missed_in([result.output]) if each not in fetched]
                if not (missing and self._provision):
                    break
                fetched += missing
            if result.ok:
                return store.keep_built(next(scratch.glob("*.whl")), key)
        error = self._uv.unavailable(f"build {release.name} {release.version}".strip(), result, InstallError)
        if NETWORK_FAILURE.search(result.output):
            raise error
        fix = "The log has its output. Install it yourself and add --no-deps, or ask for a release that has a wheel."
        if missing:
            fix = f"It needs {missing[0].name}. {missing[0].cure.replace('buildkit build NAME', 'add')}"
        raise SdistFailed(release, InstallError(error.id, error.message, fix))

    def _build(self, source: Source, scratch: Path, fetched: list[Library]) -> process.Result:
        context, python = self._uv.context, self._uv.python
        files.remove(scratch / "src")
        source.copy_to_stand_alone(scratch / "src", [], context)
        for library in fetched:
            context.journal.repair(Notice("library-fetched", library.fetched))
        env = libraries.variables(fetched, None, context.env, context)
        flags = ["--no-build-isolation"] if "no-build-isolation" in self._uv.settings.switches else []
        words = ["--wheel", "--no-sources", "--python", python.executable, "--out-dir", scratch, *flags]
        return self._uv.run("build", *map(str, words), source.project_in(scratch / "src"), env=env)
