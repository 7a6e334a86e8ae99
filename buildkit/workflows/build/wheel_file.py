"""`build FILE.whl`: checking that a wheel from elsewhere fits, then verifying and installing it as our own."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote, urlsplit

from buildkit.base import downloads, files
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, InputError, Notice, Refusal, SourceError
from buildkit.base.secrets import mask
from buildkit.model.facts import Facts
from buildkit.model.options import Mode
from buildkit.model.plan import Plan
from buildkit.model.recipe import Build, Location, Recipe
from buildkit.model.record import Wheel
from buildkit.model.source import Kind, Origin, is_url
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.provenance import PROVENANCE, PROVENANCE_NAME, Provenance
from buildkit.model.stored.receipt import RECEIPT, RECEIPT_NAME
from buildkit.model.stored.recipe import RECIPE
from buildkit.plan import archs, rules
from buildkit.plan.planner import check_options
from buildkit.plan.prebuilt import uncovered
from buildkit.report.advise.wheel_fit import gpu_misfit, misfits, provenance_misfit
from buildkit.report.explain import diagnostic
from buildkit.source import wheel_metadata
from buildkit.source.sdist import file_name
from buildkit.source.targets import Target
from buildkit.target.packages import Package
from buildkit.wheels import binary, installed
from buildkit.wheels.keys import torch_input
from buildkit.workflows.build import checks
from buildkit.workflows.build.candidates import Candidate, Installed, Preview
from buildkit.workflows.build.planned import Obtained, ObtainedWheel, PlannedBuild
from buildkit.workflows.build.request import BuildRequest

_BUILD_IT = "Take the wheel for this environment, or give its source to `buildkit build`."


@dataclass(frozen=True, eq=False, kw_only=True)
class GivenBuild(PlannedBuild):
    """Whichever build has made the user's wheel. It fits the target, as far as can be told without loading it."""

    file: Wheel
    location: str

    @property
    def origin(self) -> Origin:
        return Origin(Kind.ARCHIVE, self.location, sha256=self.file.sha256)

    @property
    def distribution(self) -> str:
        return self.spec.plan.name

    def requirements(self, *, may_run_setup: bool = False) -> list[str]:
        return wheel_metadata.requires(self.file.path)

    def why_not(self, package: Package) -> str | None:
        receipt = RECEIPT.read_or_none(package.info / RECEIPT_NAME)
        has_loaded = receipt and receipt.torch == torch_input(self.spec.plan.torch)
        return None if has_loaded and package.file_hash == self.file.sha256 else "it is not installed from that file."

    def after_failure(self, error: BuildkitError) -> Iterator[Candidate]:
        """One that turns out to need another torch is refused like one that says so."""
        said = diagnostic.read(error.message, "")
        if error.id == "import-failed" and said.owner in ("torch", "cuda", "runtime") and said.kind != "module":
            message = f"It was built for another torch or CUDA: it needs {said.name}."
            _refuse(self.file.path, [Notice("torch-binary-mismatch", message)])
        raise error


@dataclass(frozen=True)
class InstalledFile(Installed):
    """The target has that very file already."""

    build: GivenBuild

    def peek(self) -> Preview | None:
        return Preview({}, self.build.file) if self.obtain() else None

    def obtain(self) -> Obtained | None:
        options = self.build.spec.options
        if not options.install or options.force or self.objection():
            return None
        return Obtained(ObtainedWheel(self.build, self.build.file, None, package=self.package))


@dataclass(frozen=True)
class WheelFile(Candidate):
    """The file itself."""

    name: ClassVar[str] = "file"
    build: GivenBuild

    def peek(self) -> Preview:
        return Preview({}, self.build.file)

    def obtain(self) -> Obtained:
        return Obtained(ObtainedWheel(self.build, self.build.file, None))


def is_extension(url: str, context: Context) -> bool:
    """Whether a wheel is built against torch. One that is not on this machine can show that only by its label."""
    if re.search(r"\+[\w.]*(torch|pt)\d[^/]*$", unquote(urlsplit(url).path)):
        return True
    if not Target(url).path:
        return False
    with context.home.scratch() as scratch:
        provenance, modules = _unpacked(_fetched(url, context)[0], scratch)
        return bool(provenance) or any(map(binary.links_to_torch, modules))


def candidates(request: BuildRequest, facts: Facts, context: Context) -> list[Candidate]:
    """Refuse a wheel that is for another Python, system, torch or GPU."""
    options = request.options
    if options.source or options.ref or options.features or options.setup_flags or options.editable:
        message = "--source, --ref, --feature, --setup-flag and -e need a source, and a wheel is built already."
        raise InputError("bad-arguments", message, "Leave them out.")
    if missing := rules.torch_objection(facts):
        raise Refusal(missing.id, missing.message, missing.fix)
    path, location = _fetched(request.target, context)
    file, name = Wheel(path, files.sha256(path)), wheel_metadata.project_name(path)
    _refuse(path, misfits(str(path), facts))
    if name == "torch":
        raise InputError("bad-arguments", "buildkit never changes torch.", "Install that wheel with pip.")
    with context.home.scratch() as scratch:
        provenance, modules = _unpacked(path, scratch)
        mode, code = installed.mode_of(modules), {each for module in modules for each in binary.gpu_code(module)}
        assert facts.torch
        other_torch = provenance_misfit(provenance, facts.torch) if provenance else None
        _refuse(path, [other_torch, gpu_misfit(modules, facts)])
    wanted = tuple(map(str, archs.asked_for(options.arch, facts)[1])) if options.arch and code else ()
    plan = Plan(name, mode, facts.torch, archs=wanted, arch_origin="--arch" if wanted else "")
    if lacking := uncovered(plan, code):
        _refuse(path, [Notice("built-for-other-gpu", f"It has no code for {' '.join(lacking)}.")])
    if options.mode and not mode.covers(options.mode):
        _refuse(path, [Notice("installed-without-extensions", f"It is built {mode.label}.")])
    spec = BuildSpec(_recipe(name, location), plan, facts, options, beside=request.beside, shared=request.shared)
    check_options(spec.recipe, facts, options)
    build = GivenBuild(request.target, spec, context, file=file, location=location)
    checks.check(build, request)
    return [InstalledFile(build), WheelFile(build)]


def _recipe(name: str, location: str) -> Recipe:
    place = Location(archive=location) if is_url(location) else Location(path=location)
    return Recipe(RECIPE.version, name, place, dict.fromkeys(Mode, Build(kernels=False)))


def _refuse(path: Path, found: Sequence[Notice | None]) -> None:
    if reasons := list(filter(None, found)):
        message = "\n".join([f"{path.name} does not fit this environment.", *(each.message for each in reasons)])
        raise Refusal(reasons[0].id, message, _BUILD_IT)


def _fetched(target: str, context: Context) -> tuple[Path, str]:
    """The file, and where it is from."""
    if not (path := Target(target).path):
        if context.offline:
            raise SourceError(
                "offline", f"{mask(target)} cannot be fetched offline.", "Download it, and give the file."
            )
        url, _, sha256 = target.partition("#sha256=")
        folder = context.home.cache / "downloads" / f"wheel-{files.digest(url)}"
        with files.atomic(path := folder / file_name(url)) as partial:
            downloads.download(url, partial, context, downloads.DIRECT, sha256 or None)
        context.journal.use(folder)
    else:
        path = path.absolute()
        target = str(path)
    if not path.is_file():
        raise SourceError(
            "source-not-found", f"{path} does not exist.", "Check the path, and quote it if it has spaces."
        )
    if not zipfile.is_zipfile(path):
        message = f"{path.name} is truncated, or is a web page saved under that name."
        raise SourceError("archive-truncated", message, "Download it again.")
    return path, target


def _unpacked(path: Path, folder: Path) -> tuple[Provenance | None, list[Path]]:
    """A wheel's provenance, if it is ours, and its compiled files."""
    try:
        with zipfile.ZipFile(path) as packed:
            own = f"{wheel_metadata.info_folder(packed)}/{PROVENANCE_NAME}"
            names = [name for name in packed.namelist() if binary.is_compiled(Path(name))]
            provenance = PROVENANCE.read(Path(packed.extract(own, folder))) if own in packed.namelist() else None
            return provenance, [Path(packed.extract(name, folder)) for name in names]
    except wheel_metadata.DAMAGE as error:
        raise SourceError(
            "wheel-invalid", f"{path.name} is not a sound wheel: {error}.", "Download it again."
        ) from None
