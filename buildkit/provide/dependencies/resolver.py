"""One resolution of a whole request, beside what the target has. uv chooses; this says what it may choose from."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from buildkit.base.errors import BuildkitError, InstallError, Notice, Refusal
from buildkit.base.events import Progress
from buildkit.base.secrets import mask
from buildkit.model.options import Options
from buildkit.model.requirements import Need, Release, Request, Solution
from buildkit.provide import own_packages
from buildkit.provide.dependencies import old_pins
from buildkit.provide.dependencies.as_of import AsOf
from buildkit.provide.dependencies.requirements_file import constraints_in
from buildkit.provide.dependencies.sdists import SdistFailed, Sdists
from buildkit.provide.dependencies.target_packages import INSTALLED, OLD_NUMPY, TargetPackages
from buildkit.provide.dependencies.uv_compile import ABSENT, NoSolution, UvCompile
from buildkit.provide.dependencies.wheel_store import WheelStore
from buildkit.provide.uv import NETWORK_FAILURE, Uv
from buildkit.source import wheel_metadata
from buildkit.source.sdist import Link, file_name
from buildkit.source.targets import Target
from buildkit.target.packages import name_in

_PYTHON = "this Python"  # starts the origin of a limit
_NOT_THERE = re.compile(
    r"was not found|(is|are) no versions? of|no (usable )?wheels|requires Python|only \S+ is available"
)


def resolve(request: Request, uv: Uv, options: Options, *, may_build: bool, apart: bool = False) -> Solution:
    """Choose the packages that a request needs. Where the target has them all, no index is asked.

    With `may_build`, an sdist is built to learn what it requires. Otherwise it is only read.
    With `apart`, the packages are for another place than the target, so of what is installed only torch counts.
    """
    target = TargetPackages(request, uv.python, uv.context.journal, only_torch=apart)
    needs = target.admitted(request.needs)
    if "PIP_CONSTRAINT" in uv.context.env or target.meeting(needs, deep=options.deps) is None:
        needs += target.admitted(constraints_in(uv))
    if (versions := target.meeting(needs, deep=options.deps)) is not None:
        target.announce_kept(needs, options.day)
        return Solution(target.pins(versions))
    uv.context.journal.emit(Progress("resolving"))
    sdists = Sdists(uv, request.from_source, may_build=may_build, provision=options.provision)
    needs = [*map(sdists.as_wheel, needs), *target.limits()]
    options = replace(options, install=options.install and not apart)
    return _Resolver(needs, target, UvCompile.beside(target, request, uv, options.deps), sdists, options, apart).solve()


class _Resolver:
    """Runs uv again and again, until a look into its choice shows nothing that it did not know."""

    def __init__(
        self, needs: list[Need], target: TargetPackages, runs: UvCompile, sdists: Sdists, options: Options, apart: bool
    ) -> None:
        self._needs, self._target, self._runs, self._sdists = needs, target, runs, sdists
        self._options, self._apart, self._uv, self._journal = options, apart, runs.uv, runs.uv.context.journal
        self._store = WheelStore(self._uv.context)
        self._as_of = AsOf(options.day, runs) if options.day else None
        self._choose = self._as_of.choose if self._as_of else runs.run
        self._dropped: list[Need] = []
        self._set_aside: dict[str, str] = {}

    def solve(self) -> Solution:
        if self._uv.context.offline:
            with self._uv.context.home.scratch() as scratch:
                for each in own_packages.as_wheels([each.line for each in self._needs], self._uv.python, scratch):
                    self._store.keep(each)
        while True:
            try:
                chosen = self._choose(self._needs)
                if not self._learns_from(chosen):
                    break
            except SdistFailed as failure:
                self._do_without_sdist(failure)
            except NoSolution as failure:
                if not self._gives_way(failure):
                    raise self._error(failure) from None
        for notice in self._as_of.notices if self._as_of else ():
            self._journal.warn(notice)
        return self._solution(chosen)

    def _learns_from(self, chosen: dict[str, Release]) -> bool:
        """Look into what was chosen. Returns whether that has shown anything that calls for another run."""
        fetched, settings = self._runs.fetched(chosen), self._uv.settings
        if "torch" in chosen and chosen["torch"].version == ABSENT and not self._apart:
            message = f"What is asked for needs torch, and {self._uv.python.executable} has none."
            fix = "Nothing was changed. Install the torch that suits your GPU first. To choose it:  buildkit advise"
            raise Refusal("torch-missing", message, fix)
        if unfit := self._for_older_pythons(fetched):
            self._needs += unfit
            return True
        for wanted in filter(None, map(self._target.build_for_torch, fetched)):
            if not self._runs.failure_of([*self._needs, wanted]):
                self._needs.append(wanted)
                return True
        if self._options.deps and self._options.install and self._keeps_pins_of_others(chosen):
            return True
        wheels = (each.name for each in fetched if each.is_wheel and not each.is_direct)
        if unwanted := {name for name in wheels if settings.format_of(name) == "no-binary"}:
            self._runs.no_binary |= unwanted
            return True
        sdists = [each for each in fetched if not each.is_wheel]
        if "prefer-binary" in settings.switches and any(self._has_wheel(each.name) for each in sdists):
            return True
        self._require_hashes(fetched)
        known = {(each.name, each.version): self._sdists.requires(each, self._needs) for each in sdists}
        is_news = any(self._runs.requires.get(key, lines) != lines for key, lines in known.items())
        self._runs.requires |= known
        return is_news and self._options.deps

    def _keeps_pins_of_others(self, chosen: dict[str, Release]) -> bool:
        """Add the pins of the installed packages that this choice would break. Returns whether there were any.

        Where such a pin would hold back another package that is asked for, its owner moves instead, if it can.
        """
        pins = self._target.broken_pins({name: each.version for name, each in chosen.items()})
        if not (pins := {pin: owner for pin, owner in pins.items() if pin not in self._dropped}):
            return False
        names = {name_in(each.line) for each in self._needs if not each.is_constraint} - {
            name_in(each.line) for each in pins
        }
        asked = [each for each in self._runs.fetched(chosen) if each.name in names and not each.is_direct]
        within = None
        with suppress(NoSolution):
            within = self._choose([*self._needs, *pins])
        behind = [each for each in asked if within and within[each.name].version != each.version]
        if behind or not within:
            movable = {owner.name for owner in pins.values() if owner.is_from_index}
            wider = [Need(name, "what is installed") for name in sorted(movable)]
            wider += [pin for pin, owner in pins.items() if owner.name not in movable]
            wider += [Need(str(each), "the choice for what is asked for", is_constraint=True) for each in asked]
            self._runs.only_binary |= movable
            if movable and not self._runs.failure_of([*self._needs, *wider]):
                self._needs += wider
                return True
            for each in behind:
                limits = ", ".join(f"{pin.line} ({owner.name})" for pin, owner in pins.items())
                message = f"{each.name} is held back from {each.version} by the pins of installed packages: {limits}."
                self._journal.warn(
                    Notice("dependency-held-back", message, "To have it, uninstall those, or name its version.")
                )
        self._needs += pins
        return True

    def _for_older_pythons(self, fetched: list[Release]) -> list[Need]:
        """Limits that rule out the releases whose requires-python ends before this Python. uv reads only its start."""
        python = self._uv.python
        general = [each for each in fetched if f"-{python.abi}-" not in file_name(each.url) and not each.is_direct]
        listed, limits = self._uv.links([each.name for each in general]), []
        for release in general:
            chosen = file_name(release.url)
            links = [each for each in listed[release.name] if each.pythons and file_name(each.url) == chosen]
            if (path := Target(release.url).path) and release.is_wheel:
                links.append(Link(release.url, pythons=wheel_metadata.metadata(path).get("Requires-Python", "")))
            if not all(each.runs_on(python) for each in links):
                unfit = {
                    each.release_of(release.name)
                    for each in (*listed[release.name], *links)
                    if not each.runs_on(python)
                }
                line = release.name + ",".join(f"!={each}" for each in sorted(filter(None, unfit)))
                limits.append(Need(line, f"{_PYTHON}, which those releases do not support", is_constraint=True))
        return limits

    def _has_wheel(self, name: str) -> bool:
        """Whether there is a solution with no sdist of a package. If so, none is taken from then on."""
        if name in self._runs.no_binary | self._runs.only_binary:
            return False
        self._runs.only_binary.add(name)
        if self._runs.failure_of(self._needs):
            self._runs.only_binary.discard(name)
        return name in self._runs.only_binary

    def _require_hashes(self, fetched: list[Release]) -> None:
        """As for pip, one hash calls for one of each file."""
        hashed = {name_in(each.line) for each in self._needs if each.hashes}
        in_url = {name_in(each.line) for each in self._needs if "#sha256=" in each.line}
        lacking = [str(each) for each in fetched if each.name not in hashed | in_url]
        if lacking and (hashed or "require-hashes" in self._uv.settings.switches) and not self._apart:
            message = f"Hashes are required, and none is given for {', '.join(lacking)}."
            raise InstallError("hash-missing", message, "List each with its --hash, or take the hashes out.")

    def _do_without_sdist(self, failure: SdistFailed) -> None:
        """Take a release that has a wheel: within the pins, or else beyond an old one."""
        release = failure.release
        if self._has_wheel(release.name):
            message = f"{release} does not build here, so a release that has a wheel is used."
            self._journal.warn(Notice("sdist-passed-over", message))
            return
        own = [each for each in self._needs if name_in(each.line) == release.name]
        if not (self._sets_aside(own) or self._loosens(own, f"{release} does not build here")):
            raise failure.error

    def _gives_way(self, failure: NoSolution) -> bool:
        """Drop the limits that may be dropped. Returns whether there were any."""
        if NETWORK_FAILURE.search(failure.result.output):
            return False
        named = failure.named(self._needs)
        if self._sets_aside(each for each in named if self._is_for_other_pythons(each, failure)):
            return True
        soft = [
            each for each in named if each is OLD_NUMPY or (self._options.force and each.origin.startswith(INSTALLED))
        ]
        if OLD_NUMPY in soft:
            self._journal.warn(Notice("numpy-too-new", "NumPy 2 is asked for, and this torch was built for NumPy 1."))
        self._needs = [each for each in self._needs if each not in soft]
        self._dropped += soft
        if soft or not self._runs.request.is_lenient:
            return bool(soft)
        unmeetable = [each for each in named if not each.is_constraint and self._runs.failure_alone(each)]
        if self._loosens(unmeetable, "no index has it for this Python"):
            return True
        of_torch = {name_in(each.line) for each in named if each.origin.startswith("torch")}
        capped = (each for each in named if old_pins.without_upper_limit(each) != each)
        return self._loosens(
            sorted(capped, key=lambda each: name_in(each.line) not in of_torch), "it conflicts with the rest"
        )

    def _loosens(self, needs: list[Need], why: str) -> bool:
        """For a lenient request: take the version off the first of these lines, or drop one that has none."""
        own = (each for each in needs if not each.origin.startswith((INSTALLED, "torch", _PYTHON, "the record")))
        if not (self._runs.request.is_lenient and (old := next((each for each in own if not each.hashes), None))):
            return False
        new = replace(old, line=re.split(r"[<>=!~ ]", old.line)[0])
        self._needs.remove(old)
        self._needs += [new] if new != old else []
        earlier = [line for line, standing in self._set_aside.items() if standing == old.line]
        self._set_aside |= dict.fromkeys([*earlier, old.line], new.line if new != old else "")
        instead = "Any version is taken instead." if new != old else "It is left out."
        self._journal.warn(
            Notice("requirement-unmet", mask(f"{old.line}, from {old.origin}, is not met: {why}."), instead)
        )
        return True

    def _is_for_other_pythons(self, need: Need, failure: NoSolution) -> bool:
        if self._uv.context.offline:  # where only what was decided online can tell
            return self._store.old_pin_note(need.line, self._uv.python).exists()
        limits = self._of_python()
        if not (limits or old_pins.FOR_OTHER_PYTHONS.search(failure.reason)):
            return False
        if alone := self._runs.failure_alone(need):
            return bool(old_pins.FOR_OTHER_PYTHONS.search(alone.reason))
        return bool(limits and self._runs.failure_alone(need, limits))

    def _of_python(self) -> list[Need]:
        return [each for each in self._needs if each.origin.startswith(_PYTHON)]

    def _sets_aside(self, needs: Iterable[Need]) -> bool:
        """Take the upper limits off these pins, where a later release has a wheel. Returns whether any was."""
        has_any = False
        for old in [each for each in needs if not each.origin.startswith((INSTALLED, "torch "))]:
            new = old_pins.without_upper_limit(old)
            if new != old and not self._runs.failure_alone(new, self._of_python(), wheels_only=True):
                self._needs[self._needs.index(old)], self._set_aside[old.line], has_any = new, new.line, True
                self._journal.warn(old_pins.notice(old.line, self._uv.python))
                self._store.note_old_pin(old.line, self._uv.python)
        return has_any

    def _error(self, failure: NoSolution) -> BuildkitError:
        said, named = failure.reason, failure.named(self._needs)
        origins = mask("\n".join(dict.fromkeys(f"{each.line} is from {each.origin}." for each in named)))
        is_lacking = _NOT_THERE.search(said) and len({each.line for each in named if each is not OLD_NUMPY}) < 2
        if is_lacking or NETWORK_FAILURE.search(said) or "No solution" not in failure.result.output:
            asked = [
                each.line
                for each in self._needs
                if not each.is_constraint and name_in(each.line) not in self._runs.stubs
            ]
            if OLD_NUMPY in self._needs:
                asked = [OLD_NUMPY.line if line == "numpy" else line for line in asked]
            error = self._uv.unavailable("get the dependencies", failure.result, InstallError, asked)
            return InstallError(error.id, f"{error.message}\n{origins}".strip(), error.fix)
        fix = "Nothing was changed. Change one of those, or install it yourself and add --no-deps."
        if owners := [each.origin.split()[-2] for each in named if each.origin.startswith(INSTALLED)]:
            fix = f"Nothing was changed. Upgrade or uninstall {', '.join(owners)}, or add --force to break its pin."
        return InstallError("dependency-conflict", f"The requirements conflict. {said}\n{origins}", fix)

    def _solution(self, chosen: dict[str, Release]) -> Solution:
        fetched, present, to_build = self._runs.fetched(chosen), self._target.present, self._sdists.extensions
        for each in (each for each in fetched if each.name in present and self._options.install):
            message = f"{each.name} moves from {present[each.name].version} to {each.version}."
            self._journal.warn(Notice("dependency-moved", message))
        for wanted in filter(None, map(self._target.build_for_torch, fetched)):
            message = f"No index has {wanted.line}, the build for this torch. Another is used, and may not load."
            fix = f"For the index that has it:  buildkit advise --torch {present['torch'].version}"
            self._journal.warn(Notice("torchvision-mismatch", message, fix))
        staying = [each for each in self._needs if name_in(each.line) not in {release.name for release in fetched}]
        self._target.announce_kept(staying, self._options.day)
        extensions = [str(each) for each in fetched if each.name in to_build]
        extensions += [name for name, each in chosen.items() if each.version == ABSENT and name != "torch"]
        pins = self._target.pins({name: each.version for name, each in chosen.items() if not each.is_direct})
        wheels = tuple(self._sdists.built.get(each, each) for each in fetched if each.name not in to_build)
        return Solution(pins, wheels, tuple(extensions), self._set_aside)
