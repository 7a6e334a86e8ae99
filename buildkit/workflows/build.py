"""`plan` and `build`, a line a stage."""

from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, InstallError, Notice, SourceError
from buildkit.base.events import Journal
from buildkit.fetch.pip import Pip
from buildkit.fetch.recipes import resolve
from buildkit.fetch.targets import parse_target
from buildkit.model.plan import Plan
from buildkit.model.record import PREBUILT_URL, Record, Status, blank
from buildkit.model.source import Source
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import CacheEntry, Evidence
from buildkit.report.explain.failed_build import is_projects_fault
from buildkit.report.records.recorder import Recorder, recording
from buildkit.wheels import installed, pruning
from buildkit.wheels.keys import build_inputs
from buildkit.workflows import deciding, in_place, porting, without_toolchain
from buildkit.workflows.compiling import SourceBuild
from buildkit.workflows.installing import BAD_WHEEL
from buildkit.workflows.prebuilt import PrebuiltWheel
from buildkit.workflows.request import BuildRequest
from buildkit.workflows.wheel_steps import WheelSteps


@dataclass(frozen=True)
class BuildResult:
    """A finished build's record, the entries of the home that it needed, and what it was seen to read and issue."""

    record: Record
    used: frozenset[Path]
    evidence: Evidence | None


def plan(request: BuildRequest, context: Context, *, with_source: bool = False) -> Record:
    """Decide, read the source, and install nothing. `with_source` makes it an error when the source cannot be had."""
    recorder = Recorder(blank(request.target, request.options), Journal(context.journal.emit))
    context = replace(context, journal=recorder.journal, offline=request.options.offline)
    try:
        if parse_target(request.target).is_wheel:
            from buildkit.workflows import wheel_file

            wheel_file.check(request, context, recorder)
            return recorder.record
        probed = deciding.probe(request, context, recorder)
        if (offer := _offer(request, probed, context)) and _would_take(offer, recorder):
            return recorder.record
        listed = without_toolchain.candidates(request, probed, context)
        if cached := next((each for each in listed if each.would_serve()), None):
            recorder.fetched(cached.spec, cached.source.origin, cached.inputs)
            return recorder.record
        spec, source = deciding.decide_compile(request, probed, context, recorder, must_fetch=with_source)
        spec = deciding.settle(request.target, spec, context, recorder, fetch=False)
        source = source or (None if with_source else deciding.pinned_source(request.target, spec, context))
        if source or with_source:
            wanted = deciding.read(request.target, spec, source, context, recorder)
            spec = wanted.spec
            porting.check_obstacles(spec, context.journal)
            _check_pins(spec, context)
            in_place.check(request.target, wanted)
    except BuildkitError as error:
        recorder.ended(Status.FAILED, error.notice)
        error.record = recorder.record
        raise
    return recorder.record


def source_build(request: BuildRequest, context: Context) -> SourceBuild:
    """The plan with its source, for a look at what a build would do. Nothing is recorded or provisioned."""
    recorder = Recorder(blank(request.target, request.options), context.journal)
    context = replace(context, offline=request.options.offline)
    spec, source = deciding.decide_compile(request, deciding.probe(request, context, recorder), context, recorder)
    spec = deciding.settle(request.target, spec, context, recorder, fetch=False)
    return deciding.read(request.target, spec, source, context, recorder)


def has_prebuilt(request: BuildRequest, context: Context) -> bool:
    """Whether the target holds, unchanged, the maintainers' wheel that this request would take."""
    recipe = request.recipe or resolve.named_recipe(request.target, context.env)
    if not (recipe and recipe.prebuilt):
        return False
    offer = _offer(
        request, deciding.probe(request, context, Recorder(blank("", request.options), context.journal)), context
    )
    found = offer and installed.intact(recipe.distribution or recipe.name, offer.spec)
    return bool(offer and found and found[1].inputs.items() >= offer.inputs.items())


def has_cached(request: BuildRequest, context: Context) -> bool:
    """Whether this machine cannot compile it, and the target holds a wheel that another has built for this request."""
    probed = deciding.probe(request, context, Recorder(blank("", request.options), context.journal))
    return without_toolchain.is_installed(request, probed, replace(context, offline=request.options.offline))


def port(request: BuildRequest, context: Context) -> porting.PortPatch:
    """What a build would change in the source, as a patch."""
    quiet, options = replace(context, journal=Journal()), replace(request.options, install=False, port=True)
    wanted = source_build(replace(request, options=options), quiet)
    for notice in (each for each in quiet.journal.warnings if each not in wanted.spec.plan.warnings):
        context.journal.warn(notice)  # about the source. The plan's are about compiling
    for reason in wanted.spec.plan.reasons:
        message = f"{wanted.spec.plan.name} will be built {wanted.spec.plan.mode.label}: {reason.message}"
        context.journal.emit(Notice(reason.id, message))
    return porting.patch_of(wanted.spec, wanted.source, context)


def build(request: BuildRequest, context: Context) -> BuildResult:
    """Build, verify and install one target, and leave its record however that ends."""
    options, home = request.options, context.home
    with recording(request.target, options, context, request.label) as recorder:
        env = {**dict(request.variables), **context.env}
        context = replace(context, env=env, journal=recorder.journal, offline=options.offline)
        evidence = _install_wheel_of(request, context, recorder)
        _copy_out(options.out, recorder)
    if not recorder.record.cached:
        pruning.prune(home, pruning.cap(context.env), spare=context.journal.used)
    return BuildResult(recorder.record, frozenset(context.journal.used), evidence)


def _install_wheel_of(request: BuildRequest, context: Context, recorder: Recorder) -> Evidence | None:
    """The user's file, else the maintainers' wheel, else another machine's if this one cannot compile, else our own."""
    if parse_target(request.target).is_wheel:
        from buildkit.workflows import wheel_file  # late, so that a build with nothing to do stays quick

        wheel_file.install(request, context, recorder)
        return None
    probed = deciding.probe(request, context, recorder)
    offer = _offer(request, probed, context)
    entry = (offer and _take(offer, request, recorder)) or _take_cached(request, probed, context, recorder)
    if not entry:
        entry = _compile(request, probed, context, recorder)
        if offer:
            offer.note_compiled(recorder.record)
    return entry.evidence


def _take_cached(
    request: BuildRequest, probed: deciding.Probed, context: Context, recorder: Recorder
) -> CacheEntry | None:
    for cached in without_toolchain.candidates(request, probed, context):
        deciding.require_needed_extensions(cached.spec, request)
        in_place.check(request.target, cached)
        recorder.fetched(cached.spec, cached.source.origin, cached.inputs)
        try:
            with context.home.scratch() as scratch:
                entry = WheelSteps(cached, scratch, recorder).run()
        except (SourceError, InstallError) as error:
            if error.id not in ("cache-unavailable", *BAD_WHEEL):
                raise
            context.journal.note(f"a cached wheel is passed over: {error.message}")
            recorder.declined()
        else:
            context.journal.warn(cached.notice())
            return entry
    return None


def _compile(request: BuildRequest, probed: deciding.Probed, context: Context, recorder: Recorder) -> CacheEntry:
    spec, source = deciding.decide_compile(request, probed, context, recorder)
    deciding.require_needed_extensions(spec, request)
    spec = deciding.settle(request.target, spec, context, recorder, fetch=True)
    _announce_fallback(spec.plan, context.journal)
    _protect_compiled_install(spec, context)
    wanted = deciding.read(request.target, spec, source, context, recorder)
    porting.check_obstacles(wanted.spec, context.journal)
    in_place.check(request.target, wanted)
    return _make_ported(wanted.spec, wanted.source, context, recorder)


def _offer(request: BuildRequest, probed: deciding.Probed, context: Context) -> PrebuiltWheel | None:
    """The maintainers' wheel that may serve. A source of the user's is always compiled."""
    offer = None if probed.source else PrebuiltWheel.planned(probed.recipe, probed.facts, request, context)
    if offer and offer.was_compiled():
        context.journal.note("the maintainers' wheel is not looked for, as the one compiled in its place is cached")
        return None
    return offer


def _would_take(offer: PrebuiltWheel, recorder: Recorder) -> bool:
    try:
        recorder.offered(offer.spec, offer.inputs | {PREBUILT_URL: offer.locate()})
    except SourceError as error:
        offer.announce_miss(error)
        return False
    return True


def _take(offer: PrebuiltWheel, request: BuildRequest, recorder: Recorder) -> CacheEntry | None:
    """Its entry, once it is verified and installed. None means that the source has to be compiled."""
    deciding.require_needed_extensions(offer.spec, request)
    recorder.offered(offer.spec, offer.inputs)
    try:
        with offer.context.home.scratch() as scratch:
            return WheelSteps(offer, scratch, recorder).run()
    except (SourceError, InstallError) as error:
        if offer.pinned or not (isinstance(error, SourceError) or error.id in BAD_WHEEL):
            raise
        offer.announce_miss(error)
        recorder.declined()
        return None


def _announce_fallback(plan: Plan, journal: Journal) -> None:
    """Briefly, since the outcome gives the reason and the cure."""
    for reason in plan.reasons:
        journal.note(f"{plan.name} will be built {plan.mode.label}: {reason.message}")
        journal.emit(Notice(reason.id, f"{plan.name} will be built {plan.mode.label} ({reason.id})."))


def _protect_compiled_install(spec: BuildSpec, context: Context) -> None:
    if spec.plan.fallback and spec.options.install and not spec.options.force:
        name = spec.recipe.distribution or spec.recipe.name
        with context.home.scratch() as scratch:
            installed.refuse_downgrade(name, spec.plan, spec.facts.python, scratch, context)


def _check_pins(spec: BuildSpec, context: Context) -> None:
    from buildkit.fetch.old_pins import OldPins  # late, so that a build with nothing to do stays quick

    pins = OldPins(Pip(spec.facts.python, context), may_build=False)
    for requirement in spec.porting.requires:
        pins.relaxed(requirement)


def _make_ported(spec: BuildSpec, source: Source, context: Context, recorder: Recorder) -> CacheEntry:
    """Get the wheel, and start again for as long as its errors call for further ports."""
    while True:
        porting.announce(spec, context.journal)
        try:
            with context.home.scratch() as scratch:
                return WheelSteps(SourceBuild(spec, source, context), scratch, recorder).run()
        except BuildkitError as error:
            if not is_projects_fault(error):
                raise
            spec = porting.after_failure(error, spec, source, context, recorder)
        recorder.fetched(spec, source.origin, build_inputs(spec, source.origin, context.env))


def _copy_out(folder: str | None, recorder: Recorder) -> None:
    """Copy the wheel to the folder that --out names, if there is one."""
    if folder and (wheel := recorder.record.wheel):
        path = Path(folder).expanduser().absolute() / wheel.path.name
        files.copy(wheel.path, path)
        recorder.copied(replace(wheel, path=path))
