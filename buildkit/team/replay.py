"""Repeating a build from its record alone."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit import pipeline
from buildkit.cachekey import read_values
from buildkit.errors import InputError, Refusal
from buildkit.home import Home
from buildkit.journal import Listener
from buildkit.options import Options
from buildkit.recipe import catalogue
from buildkit.recipe.model import Location, Recipe
from buildkit.record.compare import Difference, between
from buildkit.record.model import Record
from buildkit.source.model import Kind, Origin, is_url
from buildkit.text import MASK, without_login


@dataclass(frozen=True)
class Replayed:
    record: Record
    identical: bool | None  # None when the first build made no wheel
    verdict: str
    drift: tuple[Difference, ...]


def replay(old: Record, here: Options, home: Home, listener: Listener | None) -> Replayed:
    """`here` has what belongs to this machine: the target, the job count, whether to provision."""
    if not (old.recipe and old.plan and old.source):
        raise InputError(
            "record-incomplete", f"{old.id} ended before it had a source.", f"Run its command:  {old.repeat_command()}"
        )
    catalogue.check(old.recipe, old.record)
    # The recorded variables that change the result are part of the build, like its flags.
    recorded = {name[1:]: value for name, value in old.inputs.items() if name[0] == "$"}
    variables = {name: value for name, value in recorded.items() if name.isidentifier() and MASK not in value}
    os.environ.update(variables)
    options = replace(
        here,
        mode=old.plan.mode,
        features=old.plan.features,
        arch=";".join(old.plan.archs) or None,
        allow_minor_mismatch=old.options.allow_minor_mismatch,
        accel=old.options.accel,
        debug_info=old.options.debug_info,
        cache=False,  # a cached wheel would prove nothing
        ref=None if here.source and Path(here.source).is_file() else _ref(old.source),
    )
    recipe = replace(old.recipe, source=_location(old.recipe, old.source), revisions=())
    request = pipeline.Request(recipe.name, options, home, listener, recipe, old.tools)
    drift = _drift(old, request, tuple(recorded))
    if drift and not here.force:
        rows = "\n".join(f"{each.name}: {each.a or '(none)'} then, {each.b or '(none)'} here" for each in drift)
        fix = "Match the environment (--python, --provision), or add --force to build all the same."
        raise Refusal("replay-drift", f"This is not the environment of {old.id}:\n{rows}", fix)
    if any(each.name == "mode" for each in drift):
        request = replace(request, options=replace(options, mode=None))
    return _compared(old, pipeline.build(request), drift)


def _ref(origin: Origin) -> str | None:
    return origin.commit if origin.kind is Kind.GIT else None


def _location(recipe: Recipe, origin: Origin) -> Location:
    place, submodules = without_login(origin.location), recipe.source.submodules
    if origin.kind is Kind.GIT:
        archive = recipe.source.archive if place == recipe.source.git else None
        return Location(git=place, archive=archive, ref=origin.commit, submodules=submodules)
    if origin.kind is Kind.SDIST:
        return Location(sdist=place, ref=origin.ref, sha256=origin.sha256, submodules=submodules)
    if is_url(place):
        return Location(archive=place, sha256=origin.sha256, submodules=submodules)
    shipped = catalogue.find(recipe.name) if not Path(place).exists() else None  # buildkit lies elsewhere here
    return Location(path=(shipped and catalogue.load(shipped).source.path) or place, submodules=submodules)


def _drift(old: Record, request: pipeline.Request, reads: tuple[str, ...]) -> tuple[Difference, ...]:
    assert old.plan and request.recipe
    try:
        new = pipeline.plan(request, with_source=True)
    except Refusal as refused:  # see what it would fall back to
        try:
            new = pipeline.plan(replace(request, options=replace(request.options, mode=None)), with_source=True)
        except Refusal:
            raise refused from None
    now = new.inputs | read_values(reads, request.recipe)
    coming = new.plan.provision if new.plan else None
    unknown = {"toolkit"} if coming and coming.cuda else set()
    unknown |= {"compiler"} if coming and coming.gcc else set()
    return tuple(each for each in between(old.inputs, now) if each.name not in unknown)


def _compared(old: Record, new: Record, drift: tuple[Difference, ...]) -> Replayed:
    assert new.wheel
    if not old.wheel:
        return Replayed(new, None, f"{old.id} made no wheel, so there is none to compare.", drift)
    if old.wheel.sha256 == new.wheel.sha256:
        return Replayed(new, True, f"The wheel is identical to that of {old.id}: sha256 {new.wheel.sha256}.", drift)
    drift = tuple(between(old.inputs, new.inputs))
    why = old.unrepeatable or new.unrepeatable or "the project's build is not deterministic"
    if drift:
        why = f"these differ: {', '.join(each.name for each in drift)}"
    elif old.buildkit != new.buildkit:
        why = f"that was made by buildkit {old.buildkit}, and this by {new.buildkit}"
    return Replayed(new, False, f"The wheel is not identical to that of {old.id}: {why}.", drift)
