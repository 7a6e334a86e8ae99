"""On a machine that cannot compile a project, taking the wheel that another has made of the same source.

What only a toolchain could show is taken on trust: that nvcc's, the compiler's and the system's own files, and whatever
setup.py asks of them, would be as they were. All else is compared, and the wheel is verified as any other.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, Notice, Refusal
from buildkit.base.events import Journal
from buildkit.base.secrets import MASK
from buildkit.compile.trace.inputs import Fingerprints
from buildkit.compile.trace.places import Places
from buildkit.model.facts import Facts
from buildkit.model.options import Mode
from buildkit.model.plan import ArchOrigin, Plan
from buildkit.model.recipe import Recipe
from buildkit.model.source import Kind, Origin
from buildkit.model.stored.cache_entry import CacheEntry
from buildkit.model.stored.provenance import Provenance
from buildkit.plan import archs
from buildkit.plan.planner import decide
from buildkit.plan.without_toolchain import covers, with_any_toolchain
from buildkit.source.recipes import lookup
from buildkit.source.snapshot import Source
from buildkit.target import packages
from buildkit.target.packages import Package
from buildkit.wheels import installed, keys
from buildkit.wheels.cache import listed_inputs
from buildkit.workflows.build import compile_plan
from buildkit.workflows.build.candidates import Candidate
from buildkit.workflows.build.planned import BAD_WHEEL, UNPROVEN, ObtainedWheel, PlannedBuild
from buildkit.workflows.build.request import BuildRequest


@dataclass(frozen=True, eq=False, kw_only=True)
class ForeignBuild(PlannedBuild):
    """A build whose wheel can only be found. Its `inputs` are those of the machine that made it."""

    source: Source

    def confirm(self, entry: CacheEntry, *, may_run_setup: bool = True) -> CacheEntry | str:
        """The files that it took from outside the source must be the same, as far as this machine has them."""
        if not (entry.evidence and entry.evidence.outside) or entry.evidence.foreign is None:
            return UNPROVEN
        if why := self._hidden_variables(entry.provenance):
            return why
        places, fingerprints = Places.of(self.spec, self.context.home, self.source.ignored), Fingerprints()
        for name, then in entry.evidence.foreign.items():
            if (now := fingerprints.of_named(name, places)) != then and (now or name.startswith("{source}")):
                return f"{places.locate(name)} has changed"
        return entry

    def why_not(self, package: Package) -> str | None:
        provenance = installed.provenance_of(package)
        return super().why_not(package) or (self._hidden_variables(provenance) if provenance else None)

    def _hidden_variables(self, provenance: Provenance) -> str | None:
        """The objection to variables that the build read, and whose values only running setup.py could compare."""
        names = ", ".join(name[1:] for name, value in provenance.inputs.items() if name[0] == "$" and MASK in value)
        if not names:
            return None
        message = f"A cached wheel of {self.spec.plan.name} is not used: it may be for another value of {names}."
        fix = "If that is no secret, name it under `variables` in a recipe, and build where there is a toolchain."
        self.context.journal.warn(Notice("variable-not-restored", message, fix))
        return f"the value of {names} is not kept"

    def accept(self, wheel: ObtainedWheel) -> None:
        plan, tools = self.spec.plan, self.inputs["compiler"]
        if self.inputs["toolkit"]:
            tools = f"nvcc {self.inputs['toolkit']}, {tools}"
        kernels = f", for {' '.join(plan.archs)}" if plan.archs else ""
        message = f"This machine cannot compile {plan.name}, so a cached wheel of the same source is used."
        self.context.journal.warn(Notice("cached-without-toolchain", f"{message} It was built with {tools}{kernels}."))

    def after_failure(self, error: BuildkitError) -> Iterator[Candidate]:
        if error.id not in BAD_WHEEL:
            raise error
        self.context.journal.note(f"a cached wheel is passed over: {error.message}")
        return iter(())


def planned(
    request: BuildRequest, recipe: Recipe, source: Source | None, facts: Facts, context: Context
) -> Iterator[ForeignBuild]:
    """The builds that would serve, the newest first. There are none where this machine can compile."""
    options = request.options
    own = facts
    if context.home.is_bundled(request.target):  # the toolkit that came along is there in case its wheel does not serve
        own = replace(facts, toolkits=tuple(each for each in facts.toolkits if each.origin != "provisioned"))
        own = replace(own, compilers=tuple(each for each in facts.compilers if each.origin != "provisioned"))
    if not options.cache or options.keep or request.needs_toolchain or not _lacks_tools(request, recipe, own):
        return
    listed = listed_inputs(recipe.name, facts, options, context)
    listed += [each for each in _installed_inputs(recipe, facts) if each not in listed]
    if listed and (wanted := _with_any_toolchain(request, recipe, source, facts, context)):
        yield from filter(None, (_as_built(wanted, inputs) for inputs in listed))


def _installed_inputs(recipe: Recipe, facts: Facts) -> list[dict[str, str]]:
    """Those of the installed build, which may be in no cache any more, without the variables that complete its key."""
    package = packages.installed(facts.python).get(canonicalize_name(recipe.distribution or recipe.name))
    if not (package and (provenance := installed.provenance_of(package)) and provenance.inputs.get("compiler")):
        return []
    return [keys.before_reads(provenance)]


def _lacks_tools(request: BuildRequest, recipe: Recipe, facts: Facts) -> bool:
    """Whether a toolchain would give another plan than this machine's own."""

    def plan_with(facts: Facts) -> Plan | None:
        with suppress(Refusal):
            return decide(request.target, recipe, facts, replace(request.options, features=(), ref=None))
        return None

    own = plan_with(facts)
    if own and not (own.fallback or own.provision):
        return False
    equipped = plan_with(with_any_toolchain(facts))
    if not equipped or equipped.mode is Mode.PYTHON:
        return False
    return not own or bool(own.provision) or own.mode != equipped.mode


def _with_any_toolchain(
    request: BuildRequest, recipe: Recipe, source: Source | None, facts: Facts, context: Context
) -> ForeignBuild | None:
    """The build that a machine with a toolchain would plan. Any fault is left for this machine's own plan to report."""
    quiet = replace(context, journal=Journal())
    if recipe.source.sdist and request.options.ref == recipe.source.ref:  # so it need not be fetched
        request = replace(request, options=replace(request.options, ref=None))
    with suppress(BuildkitError):
        spec = compile_plan.first_spec(request, recipe, source, with_any_toolchain(facts))
        build = compile_plan.for_given_source(PlannedBuild(request.target, spec, quiet), source)
        source = build.source or _unfetched(build) or lookup.fetch_source(request.target, build.spec, quiet)
        plan = replace(build.spec.plan, toolkit=None, compiler=None, provision=None, warnings=())
        return ForeignBuild(request.target, replace(build.spec, facts=facts, plan=plan), context, source=source)
    return None


def _unfetched(build: PlannedBuild) -> Source | None:
    """A source that the recipe names by its hash need not be fetched, which a compute node often cannot do."""
    location, ref = build.spec.recipe.source, build.spec.plan.ref
    if location.sdist and location.sha256 and ref == location.ref:
        origin = Origin(Kind.SDIST, location.sdist, ref, sha256=location.sha256.lower())
    elif location.git and re.fullmatch(r"[0-9a-f]{40}", ref or ""):
        origin = Origin(Kind.GIT, location.git, ref, commit=ref)
    else:
        return None
    origin = replace(origin, subdirectory=location.subdirectory)
    return Source(origin, lambda _: lookup.fetch_source(build.target, build.spec, build.context).snapshot)


def _as_built(wanted: ForeignBuild, inputs: dict[str, str]) -> ForeignBuild | None:
    """The wanted build as these inputs have made it, if they are the same but for the toolchain."""
    spec, env = wanted.spec, wanted.context.env
    own = keys.build_inputs(spec, wanted.source.origin, env)
    if keys.without_toolchain(inputs, env) != keys.without_toolchain(own, env):
        return None
    if "ports" in inputs and not spec.options.port:
        return None
    built = tuple(filter(None, inputs.get("architectures", "").split(";")))
    origin, asked = archs.asked_for(spec.options.arch, spec.facts)
    if origin is ArchOrigin.VARIABLE or (origin is ArchOrigin.NOBODY and spec.options.provision):
        asked = archs.parse_archs(";".join(spec.plan.archs)) if spec.plan.archs else ()  # what a compile would cover
    if spec.plan.mode is Mode.FULL and not covers(built, asked, origin):
        return None
    return replace(wanted, spec=replace(spec, plan=replace(spec.plan, archs=built)), inputs=inputs)
