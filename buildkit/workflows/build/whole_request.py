"""Resolving a command's targets, files and constraints together, which also says what else has to be compiled."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from buildkit.base.errors import BuildError, BuildkitError, InputError, Interrupted, Notice, Refusal, SourceError
from buildkit.base.events import Journal
from buildkit.base.secrets import mask
from buildkit.model.options import Options
from buildkit.model.requirements import Need, Request, Solution
from buildkit.plan import rules
from buildkit.provide.dependencies import resolver
from buildkit.provide.dependencies.requirements_file import RequirementsFiles
from buildkit.provide.dependencies.target_packages import TargetPackages
from buildkit.provide.uv import Uv
from buildkit.source.fetcher import plain_folder
from buildkit.source.recipes import catalogue, lookup
from buildkit.source.targets import Target, parse_target
from buildkit.target import packages
from buildkit.target.packages import FOLLOW_TORCH, Package, name_in
from buildkit.wheels import installed, swap
from buildkit.workflows.build import dependencies, targets, wheel_file
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.resolve import Purpose, resolve


class WholeRequest:
    """Gathers what a command asks for. With files, any fault is raised before anything is installed or compiled."""

    def __init__(self, uv: Uv, options: Options, shared: Request, *, may_build: bool) -> None:
        self.uv, self._options, self._shared, self._may_build = uv, options, shared, may_build
        swap.recover(uv.python.site, uv.context)
        self.installs_first = shared.is_lenient  # as opposed to each build installing its own dependencies
        self.needs = list(shared.needs)  # of the files, and the targets that name a range of versions
        self.set_aside: dict[str, str] = {}  # each line that is known not to be met, and any that stands for it
        self._requests: list[BuildRequest] = []
        self._from_source: set[str] = set()
        self._features: dict[str, tuple[str, ...]] = {}
        self._required: dict[str, list[str]] = {}  # by each target, once it has been looked into closely

    @property
    def _present(self) -> dict[str, Package]:
        return packages.installed(self.uv.python)

    def read(self, paths: Sequence[str], folder: Path = Path()) -> RequirementsFiles:
        """Add the requirements and options of some files. Their sources and conda packages are left to the caller."""
        files = RequirementsFiles(self.uv, str(folder))
        for path in paths:
            files.read(os.path.expanduser(path))
        options = (*self.uv.context.index_options, *files.index_options)
        self.uv, self.installs_first = Uv(self.uv.python, replace(self.uv.context, index_options=options)), True
        self.needs += files.needs
        return files

    def add_sources(self, sources: Iterable[tuple[str, bool, tuple[str, ...]]]) -> None:
        """Add those that a file lists."""
        for target, is_editable, flags in sources:
            is_folder = bool(plain_folder(parse_target(target).place))
            if is_editable and not is_folder:
                message = mask(f"{target} is no folder here, so it is installed as usual and not as editable.")
                fix = "To edit it, clone it and build that with -e."
                self.uv.context.journal.warn(Notice("not-editable", message, fix))
            options = replace(self._options, editable=is_folder and (is_editable or self._options.editable))
            self.add([BuildRequest(target, replace(options, setup_flags=options.setup_flags + flags))])

    def add_recipe(self, name: str, features: tuple[str, ...]) -> None:
        """Add a recipe that the code imports, in whichever version the rest asks for."""
        self._features[name] = features
        self.needs.append(Need(name, "the code's imports"))

    def add_targets(self, texts: Sequence[str], looked_into: list[BuildRequest] | None) -> None:
        """Add the targets of the command line."""
        if len(texts) > 1:
            targets.refuse_single_target_flags(self._options)
        ranges = [text for text in texts if parse_target(text).is_range and not self._options.ref]
        self.needs += [Need(str(Requirement(text)), "the command line") for text in ranges]
        self._from_source |= set(map(name_in, ranges))
        others = lookup.in_dependency_order([text for text in texts if text not in ranges], self.uv.context.env)
        earlier, self._requests = self._requests, []
        self.add([*(looked_into or (BuildRequest(text, self._options) for text in others)), *earlier])

    def add(self, requests: Sequence[BuildRequest]) -> None:
        """Add builds."""
        strictly = self.installs_first and not self._shared.is_lenient
        self._requests = targets.expanded([*self._requests, *requests], self.uv.context, strictly=strictly)

    @property
    def names(self) -> set[str]:
        """The packages that are asked for so far."""
        required = (name for each in self._requests if each.found for name in each.found.requires)
        return {*self._built(), *required, *(name_in(each.line) for each in self.needs if not each.is_constraint)}

    @property
    def listed(self) -> tuple[str, ...]:
        """The requirements that were asked for, and are not built."""
        asked = (each.line for each in self.needs if not each.is_constraint)
        return tuple(mask(line) for line in asked if name_in(line) not in self._built())

    def _built(self) -> dict[str, str]:
        return dict.fromkeys(map(targets.name_of, self._requests), "")

    def resolve(self) -> tuple[list[BuildRequest], Solution]:
        """The builds in their order, each told what the others ask for, and the solution for it all."""
        self.needs = self._standing(self.needs)
        for need in (each for each in self.needs if not each.is_constraint):
            if name_in(need.line) not in {*self._built(), *self._from_source} and (target := self._target_for(need)):
                self.add([self._request(target, name_in(need.line))])
        of_projects, solution, refusal = self._of_projects(), Solution(), None
        try:
            solution = self._solution(of_projects)
        except BuildkitError as error:
            if self.installs_first or self._from_source or isinstance(error, Interrupted):
                raise
            refusal = error if error.id == "dependency-conflict" else None  # any other is for each build to meet
        self.add([self._request(each, name_in(each)) for each in solution.extensions])
        self.set_aside |= solution.set_aside if self._shared.is_lenient else {}
        needs = [replace(each, is_constraint=each.is_constraint or not self._options.install) for each in self.needs]
        needs += [replace(each, is_constraint=True) for each in of_projects.needs if " @ " not in each.line]
        preferred = self._shared.preferred | {each.name: each.version for each in solution.fetched}
        self._shared = replace(self._shared, preferred=preferred)
        shared = replace(self._shared, needs=tuple(self._standing(needs)), built=self._built())
        ordered = targets.in_order(self._requests, self.uv.context)
        return [replace(each, shared=shared, refusal=refusal) for each in ordered], solution

    def _standing(self, needs: Iterable[Need]) -> list[Need]:
        """With each line that has been set aside replaced, or left out."""
        standing = (replace(each, line=self.set_aside.get(each.line, each.line)) for each in needs)
        return [each for each in standing if each.line]

    def _request(self, target: str, name: str) -> BuildRequest:
        extras = {extra for each in self.needs if name_in(each.line) == name for extra in Requirement(each.line).extras}
        options = replace(
            self._options, editable=False, source=None, ref=None, features=(), extras=tuple(sorted(extras))
        )
        if name in self._from_source and not self.installs_first:
            options = replace(self._options, extras=options.extras + self._options.extras)
        options = replace(options, features=self._features.get(name, options.features))
        is_hashed = any(each.hashes for each in self.needs if name_in(each.line) == name)  # which is the sdist's
        return BuildRequest(target, replace(options, from_source=options.from_source or is_hashed))

    def _target_for(self, need: Need) -> str | None:
        """What to build for a line, where that is clear with no look at the index: it is a wheel, a recipe, or ours."""
        wanted, name, context = Requirement(need.line), name_in(need.line), self.uv.context
        if name == "torch" or (wanted.url and name in FOLLOW_TORCH):
            return None
        if wanted.url:
            if (path := Target(wanted.url).path) and path.is_file():
                need.check_hashes(path)
            return wanted.url if wheel_file.is_extension(wanted.url, context) else None
        limits = [Requirement(each.line) for each in self.needs if name_in(each.line) == name]
        if not catalogue.find(name, context.env):
            package = self._present.get(name)
            is_ours = package and installed.provenance_of(package) and not package.direct_url
            if package and is_ours and all(packages.satisfies(self._present, each) for each in limits):
                return f"{name}=={package.version.partition('+')[0]}"  # which may be for another torch by now
            return None
        if not catalogue.load(catalogue.known(context.env)[name]).source.sdist:  # its versions are not the index's
            return name
        exact = next((each for each in limits if parse_target(f"{name}{each.specifier}").release), None)
        is_open = not any(each.specifier for each in limits) and not self._options.day
        if (exact or is_open) and not need.hashes:
            return f"{name}{exact.specifier}" if exact else name
        self._from_source.add(name)
        return None

    def _of_projects(self) -> Request:
        """What the projects require. That is looked into closely only where it may change what is installed."""
        python, built, needs = self.uv.python, self._built(), list[Need]()
        if not self._options.deps:
            return Request(built=built)
        target = TargetPackages(Request(built=built), python, Journal())
        is_settled = (
            built.keys() <= self._present.keys() and target.meeting(target.admitted(self.needs), deep=True) is not None
        )
        for request in self._requests:
            name, lines = targets.name_of(request), list(request.found.requirements if request.found else ())
            if (
                not is_settled
                and (self.installs_first or len(self._requests) > 1)
                and request.target not in self._required
            ):
                with suppress(Refusal, SourceError, InputError, BuildError):  # its own build says what is wrong
                    quiet = replace(self.uv.context, journal=Journal())
                    *_, last = resolve(request, quiet, Purpose.PLAN).candidates
                    own = last.build.requirements(may_run_setup=self._may_build)
                    self._required[request.target] = [*own, *last.build.spec.plan.requires]
            needs += dependencies.needs_of(
                name, self._required.get(request.target, lines), request.options.extras, python
            )
        return Request(tuple(needs), built)

    def _solution(self, of_projects: Request) -> Solution:
        """Without files, each build installs its own dependencies, and says then what is to be said of them."""
        context = self.uv.context if self.installs_first else replace(self.uv.context, journal=Journal())
        uv = self.uv if self.installs_first else Uv(self.uv.python, context)
        versions = {name: each.version.partition("+")[0] for name, each in self._present.items()}
        preferred = {name: versions[name] for name in self._from_source if name in versions and self.installs_first}
        needs, from_source = (
            tuple(self._standing([*self.needs, *of_projects.needs])),
            tuple(self._from_source - of_projects.built.keys()),
        )
        request = replace(self._shared, needs=needs, built=of_projects.built, from_source=from_source)
        request = replace(request, preferred=request.preferred | preferred)
        may_build = self._may_build and self.installs_first and self._options.install
        with context.journal.stage("dependencies"):
            solution = resolver.resolve(request, uv, self._options, may_build=may_build)
        if (
            solution.fetched
            and self.installs_first
            and self._options.install
            and (refused := rules.target_objection(uv.python))
        ):
            raise Refusal(refused.id, refused.message, refused.fix)
        return solution
