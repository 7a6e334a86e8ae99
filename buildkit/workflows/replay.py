"""Repeating a build from its record alone."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import InputError, Notice, Refusal
from buildkit.base.process import Environment
from buildkit.base.secrets import MASK, without_login
from buildkit.model.options import Options
from buildkit.model.recipe import Location, Recipe
from buildkit.model.record import PREBUILT_SHA256, Record
from buildkit.model.requirements import Need, Request
from buildkit.model.source import Kind, Origin, is_url
from buildkit.model.variables import is_public
from buildkit.report.records.compare import Difference, between
from buildkit.source import checkout
from buildkit.source.fetcher import Fetcher, SourceRequest
from buildkit.source.recipes import catalogue
from buildkit.wheels.keys import read_values
from buildkit.workflows.build import path as building
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.resolve import Purpose


@dataclass(frozen=True)
class ReplayResult:
    """A repeated build, and how it compares with the first."""

    record: Record
    identical: bool | None  # None when the first build made no wheel
    verdict: str
    drift: tuple[Difference, ...]
    unrestored: tuple[str, ...] = ()  # variables


def replay(old: Record, here: Options, context: Context) -> ReplayResult:
    """Repeat a recorded build, and compare the wheels.

    `here` has what belongs to this machine: the target, the job count, whether to provision.
    """
    if old.run_command:
        fix = f"Start that program again:  {old.repeat_command()}"
        raise InputError("record-incomplete", f"{old.id} was compiled by a running program, and has no wheel.", fix)
    if not (old.has_source_to_replay and old.recipe and old.plan):
        fix = f"Run its command:  {old.repeat_command()}"
        raise InputError("record-incomplete", f"{old.id} never had a source to build.", fix)
    catalogue.check(old.recipe, old.record)
    # The recorded variables that change the result are part of the build, like its flags.
    variables = {name: value for name, value in old.user_variables().items() if MASK not in value}
    context = replace(context, env={**context.env, **variables})
    unrestored = tuple(sorted({*old.private_variables, *old.user_variables()} - variables.keys()))
    if unrestored:
        message = f"The record keeps no value for {', '.join(unrestored)}, which setup.py may have read."
        fix = "Set those that matter by hand. To have one recorded, name it under `variables` in a recipe."
        context.journal.warn(Notice("variable-not-restored", message, fix))
    options = replace(
        here,
        mode=old.plan.mode,
        features=old.plan.features,
        setup_flags=old.setup_flags(),
        arch=";".join(old.plan.archs) or None,
        allow_minor_mismatch=old.options.allow_minor_mismatch,
        accel=old.options.accel,
        port=bool(old.ports) or "ports" in old.inputs,
        debug_info=old.options.debug_info,
        deps=old.options.deps,
        extras=old.options.extras,
        as_of=old.options.as_of,
        cache=False,  # a cached wheel would prove nothing
        from_source=not old.prebuilt,
    )
    if old.source:
        origin = old.source if here.source else _from_remote(old, old.source, context)
        location = replace(_location(old.recipe, origin, context.env), subdirectory=old.source.subdirectory)
        ref = None if here.source and Path(here.source).is_file() else _ref(old.source)
        request = BuildRequest(old.name, replace(options, ref=ref), old.recipe.at(location), old.tools)
    else:
        options = replace(options, ref=old.options.ref, port=True)
        request = BuildRequest(old.name, options, old.recipe, prebuilt=old.prebuilt)
    pins = tuple(Need(line, f"the record {old.id}", is_constraint=True) for line in old.pins if not here.force)
    request = replace(request, shared=Request(pins, preferred=dict(line.split("==") for line in old.pins)))
    drift = _drift(old, request, context)
    if drift and not here.force:
        rows = "\n".join(f"{each.name}: {each.a or '(none)'} then, {each.b or '(none)'} here" for each in drift)
        fix = "Match it (--source, --python, --provision), or add --force to build all the same."
        raise Refusal("replay-drift", f"This is not the environment of {old.id}:\n{rows}", fix)
    if any(each.name == "mode" for each in drift):
        request = replace(request, options=replace(request.options, mode=None))
    if any(each.name in ("source", "python", "abi") for each in drift):  # the recorded download is for another stack
        request = replace(request, prebuilt=None)
    return replace(_compared(old, building.build(request, context).record, drift), unrestored=unrestored)


def _from_remote(old: Record, origin: Origin, context: Context) -> Origin:
    """The folder that was built, or else a copy of it from its remote, which stays in the home for `rebuild`."""
    if not (old.clone and old.is_on_remote):
        return origin
    clone, folder = old.clone, Path(origin.location)
    here = checkout.describe(folder, (), (), context.env) if folder.is_dir() else None
    if here and (here.commit, here.has_changes) == (clone.commit, False):
        return origin
    wanted = SourceRequest(old.name, Location(), clone.remote, clone.commit, True, clone.submodules)
    copy = context.home.data / "replayed" / files.digest(clone)
    if not copy.exists():
        with files.atomic(copy) as partial:
            source = Fetcher(context).fetch(wanted)
            source.copy_to(partial)
            if "." in source.snapshot.repositories:
                checkout.add_git(partial, {".": source.snapshot.repositories["."]}, context.env, alone=True)
    return replace(origin, location=str(copy / clone.folder))


def _ref(origin: Origin) -> str | None:
    return origin.commit if origin.kind is Kind.GIT else None


def _location(recipe: Recipe, origin: Origin, env: Environment) -> Location:
    place, submodules = without_login(origin.location), recipe.source.submodules
    if origin.kind is Kind.GIT:
        archive = recipe.source.archive if place == recipe.source.git else None
        return Location(git=place, archive=archive, ref=origin.commit, submodules=submodules)
    if origin.kind is Kind.SDIST:
        return Location(sdist=place, ref=origin.ref, sha256=origin.sha256, submodules=submodules)
    if is_url(place):
        return Location(archive=place, sha256=origin.sha256, submodules=submodules)
    shipped = (
        catalogue.find(recipe.name, env) if not Path(place).exists() else None
    )  # a shipped source moves with buildkit
    return Location(path=(shipped and catalogue.load(shipped).source.path) or place, submodules=submodules)


def _public_inputs(record: Record) -> dict[str, str]:
    """Its inputs, less the private variables, and the digests that earlier releases put after masked values."""
    kept = {
        name: value for name, value in record.inputs.items() if name[0] != "$" or is_public(name[1:], record.recipe)
    }
    return {name: re.sub(r" #[0-9a-f]{8}$", "", value) if MASK in value else value for name, value in kept.items()}


def _drift(old: Record, request: BuildRequest, context: Context) -> tuple[Difference, ...]:
    """The inputs that differ between the recorded build and the one that would run here."""
    assert old.plan and request.recipe
    try:
        new = building.plan(request, context, Purpose.INSPECT)
    except Refusal as refused:  # see what it would fall back to
        try:
            automatic = replace(request, options=replace(request.options, mode=None))
            new = building.plan(automatic, context, Purpose.INSPECT)
        except Refusal:
            raise refused from None
    then = _public_inputs(old)
    now = new.inputs | read_values([name[1:] for name in then if name[0] == "$"], request.recipe, context.env)
    coming = new.plan.provision if new.plan else None
    unknown = {"toolkit"} if coming and coming.cuda else set()
    unknown |= {"compiler"} if coming and coming.gcc else set()
    unknown |= {"ports", PREBUILT_SHA256}  # some show only as it compiles; the download is held to the hash
    return tuple(each for each in between(then, now) if each.name not in unknown and MASK not in each.a)


def _compared(old: Record, new: Record, drift: tuple[Difference, ...]) -> ReplayResult:
    assert new.wheel
    if not old.wheel:
        return ReplayResult(new, None, f"{old.id} made no wheel, so there is none to compare.", drift)
    if old.wheel.sha256 == new.wheel.sha256:
        return ReplayResult(new, True, f"The wheel is identical to that of {old.id}: sha256 {new.wheel.sha256}.", drift)
    drift = tuple(between(_public_inputs(old), _public_inputs(new)))
    why = old.unrepeatable or new.unrepeatable or "the project's build is not deterministic"
    if drift:
        why = f"these differ: {', '.join(each.name for each in drift)}"
    elif old.private_variables:
        why = "setup.py may have read variables whose values the record does not keep"
    elif old.buildkit != new.buildkit:
        why = f"that was made by buildkit {old.buildkit}, and this by {new.buildkit}"
    return ReplayResult(new, False, f"The wheel is not identical to that of {old.id}: {why}.", drift)
