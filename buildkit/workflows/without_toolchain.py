"""On a machine that cannot compile a project, taking a wheel of the same build from the local or the shared cache.

What only a toolchain could show is taken on trust: that nvcc's, the compiler's and the system's own files, and whatever
setup.py asks of them, would be as they were. All else is compared, and the wheel is verified as any other.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, Notice, Refusal, SourceError
from buildkit.base.events import Journal
from buildkit.base.secrets import MASK
from buildkit.compile.inputs import Fingerprints
from buildkit.compile.places import Places
from buildkit.fetch.recipes import resolve
from buildkit.model.facts import Facts
from buildkit.model.options import Mode
from buildkit.model.plan import ArchOrigin, Plan
from buildkit.model.record import blank
from buildkit.model.source import Kind, Origin, Source
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.cache_entry import CacheEntry
from buildkit.model.stored.provenance import Provenance
from buildkit.model.variables import COMPILER_VARIABLES
from buildkit.plan import archs
from buildkit.plan.planner import decide
from buildkit.plan.without_toolchain import covers, with_any_toolchain
from buildkit.report.records.recorder import Recorder
from buildkit.wheels import installed, keys
from buildkit.wheels.cache import WheelCache, listed_inputs, shared_address
from buildkit.wheels.direct_url import checkout_of
from buildkit.workflows import deciding
from buildkit.workflows.compiling import SourceBuild
from buildkit.workflows.request import BuildRequest


@dataclass(frozen=True)
class CachedWheel(SourceBuild):
    """A build that can only be found. `inputs` are those of the machine that made it."""

    inputs: dict[str, str]

    def make(self, cache: WheelCache, recorder: Recorder) -> CacheEntry:
        raise SourceError("cache-unavailable", "The cache no longer has that wheel, or it is out of date.")

    def confirm(self, entry: CacheEntry) -> CacheEntry | str:
        """The files that it took from outside the source must be the same, as far as this machine has them."""
        if not (entry.evidence and entry.evidence.outside) or entry.evidence.foreign is None:
            return "not all that it was built from is known"
        if names := ", ".join(_hidden_variables(entry.provenance)):
            message = f"A cached wheel of {self.spec.plan.name} is not used: it may be for another value of {names}."
            fix = "If that is no secret, name it under `variables` in a recipe, and build where there is a toolchain."
            self.context.journal.warn(Notice("variable-not-restored", message, fix))
            return f"the value of {names} is not kept"
        places, fingerprints = Places.of(self.spec, self.context.home, self.source.ignored), Fingerprints()
        for name, then in entry.evidence.foreign.items():
            if (now := fingerprints.of(places.locate(name))) != then and (now or name.startswith("{source}")):
                return f"{places.locate(name)} has changed"
        return entry

    def would_serve(self) -> bool:
        """Whether a cache has its entry, and that holds here. No wheel is fetched."""
        shared = shared_address(self.spec.options, self.context)
        with self.context.home.scratch() as scratch:
            cache = WheelCache(self.inputs, self.spec.recipe, scratch, self.context, shared)
            entries = filter(None, (cache.find_local(), cache.peek_shared()))
        return any(not isinstance(self.confirm(each), str) for each in entries)

    def notice(self) -> Notice:
        tools = ", ".join(
            filter(None, [self.inputs["toolkit"] and f"nvcc {self.inputs['toolkit']}", self.inputs["compiler"]])
        )
        message = f"This machine cannot compile {self.spec.plan.name}, so a cached wheel of the same source is used."
        kernels = f", for {' '.join(self.spec.plan.archs)}" * bool(self.spec.plan.archs)
        return Notice("cached-without-toolchain", f"{message} It was built with {tools}{kernels}.")


def candidates(request: BuildRequest, probed: deciding.Probed, context: Context) -> Iterator[CachedWheel]:
    """The cached builds that would serve, the newest first. There are none where this machine can compile."""
    options = request.options
    if not options.cache or options.keep or request.needs_toolchain or not _lacks_tools(request, probed):
        return
    listed = listed_inputs(probed.recipe.name, probed.facts, options, context)
    if listed and (wanted := _wanted(request, probed, context)):
        yield from filter(None, (_as_built(wanted, inputs) for inputs in listed))


def is_installed(request: BuildRequest, probed: deciding.Probed, context: Context) -> bool:
    """Whether the target holds, unchanged, a wheel that would serve. It need not be in any cache."""
    if not (_lacks_tools(request, probed) and (wanted := _wanted(request, probed, context))):
        return False
    spec, recipe = wanted.spec, wanted.spec.recipe
    found = installed.intact(recipe.distribution or recipe.name, spec)
    if not found or spec.options.editable != bool(checkout_of(found[0])):
        return False
    provenance = found[1]
    read = {f"${name}" for name in provenance.reads} - {f"${name}" for name in COMPILER_VARIABLES}
    values = {name: value for name, value in provenance.inputs.items() if name in read}
    inputs = {name: value for name, value in provenance.inputs.items() if name not in read}
    now = {
        name: value for name, value in keys.read_values(provenance.reads, recipe, context.env).items() if name in read
    }
    if values != now or _hidden_variables(provenance) or not (built := _as_built(wanted, inputs)):
        return False
    with context.home.scratch() as scratch:
        entry = WheelCache(inputs, recipe, scratch, context, None).find_local()
    if not (entry and entry.evidence and entry.evidence.foreign is not None):
        return True  # the key is all that there is to go by
    return entry.provenance == provenance and not isinstance(built.confirm(entry), str)


def _hidden_variables(provenance: Provenance) -> list[str]:
    """Those that the build read, and whose values only running setup.py again could compare."""
    return [name[1:] for name, value in provenance.inputs.items() if name[0] == "$" and MASK in value]


def _lacks_tools(request: BuildRequest, probed: deciding.Probed) -> bool:
    """Whether a toolchain would give another plan than this machine's own."""

    def planned(facts: Facts) -> Plan | None:
        with suppress(Refusal):
            return decide(request.target, probed.recipe, facts, replace(request.options, features=(), ref=None))
        return None

    own = planned(probed.facts)
    if own and not (own.fallback or own.provision):
        return False
    equipped = planned(with_any_toolchain(probed.facts))
    return bool(
        equipped and equipped.mode is not Mode.PYTHON and (not own or own.provision or own.mode != equipped.mode)
    )


def _wanted(request: BuildRequest, probed: deciding.Probed, context: Context) -> SourceBuild | None:
    """The build that a machine with a toolchain would plan. Any fault is left for this machine's own plan to report."""
    quiet = replace(context, journal=Journal())
    equipped = replace(probed, facts=with_any_toolchain(probed.facts))
    if probed.recipe.source.sdist and request.options.ref == probed.recipe.source.ref:  # so it need not be fetched
        request = replace(request, options=replace(request.options, ref=None))
    with suppress(BuildkitError):
        spec, source = deciding.decide_compile(
            request, equipped, quiet, Recorder(blank("", request.options), Journal())
        )
        source = source or _pinned(spec) or resolve.fetch_source(request.target, spec, quiet)
        plan = replace(spec.plan, toolkit=None, compiler=None, provision=None, warnings=())
        return SourceBuild(replace(spec, facts=probed.facts, plan=plan), source, context)
    return None


def _pinned(spec: BuildSpec) -> Source | None:
    """A source that the recipe names by its hash need not be fetched, which a compute node often cannot do."""
    location, ref = spec.recipe.source, spec.plan.ref
    if location.sdist and location.sha256 and ref == location.ref:
        origin = Origin(Kind.SDIST, location.sdist, ref, sha256=location.sha256.lower())
    elif location.git and re.fullmatch(r"[0-9a-f]{40}", ref or ""):
        origin = Origin(Kind.GIT, location.git, ref, commit=ref)
    else:
        return None
    return Source(replace(origin, subdirectory=location.subdirectory), Path.mkdir)


def _as_built(wanted: SourceBuild, inputs: dict[str, str]) -> CachedWheel | None:
    """The wanted build as these inputs have made it, if they are the same but for the toolchain."""
    spec, env = wanted.spec, wanted.context.env
    own = keys.build_inputs(spec, wanted.source.origin, env)
    if keys.without_toolchain(inputs, env) != keys.without_toolchain(own, env) or (
        "ports" in inputs and not spec.options.port
    ):
        return None
    built = tuple(filter(None, inputs.get("architectures", "").split(";")))
    origin, asked = archs.asked_for(spec.options.arch, spec.facts)
    if origin is ArchOrigin.VARIABLE or (origin is ArchOrigin.NOBODY and spec.options.provision):
        asked = archs.parse_archs(";".join(spec.plan.archs)) if spec.plan.archs else ()  # what a compile would cover
    if spec.plan.mode is Mode.FULL and not covers(built, asked, origin):
        return None
    return CachedWheel(replace(spec, plan=replace(spec.plan, archs=built)), wanted.source, wanted.context, inputs)
