"""A bundle: the entries of a home that some builds need, as one tar file for a machine with no network."""

import re
import shutil
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from buildkit import __version__
from buildkit.base import files, owners, schema
from buildkit.base.cache_entries import PARTS
from buildkit.base.context import Context
from buildkit.base.errors import InputError, Notice, Refusal, SourceError
from buildkit.base.home import Home
from buildkit.base.secrets import mask
from buildkit.base.text import command_line, dotted
from buildkit.model.options import flag_words
from buildkit.model.plan import Provision
from buildkit.model.recipe import Location, Mismatch, Recipe
from buildkit.model.record import Record
from buildkit.model.requirements import Request
from buildkit.model.source import Kind, Origin, is_url
from buildkit.model.spec import BuildSpec
from buildkit.model.stored.bundle import BUNDLE, BundledBuild, BundleFile
from buildkit.model.stored.cache_entry import CACHE_ENTRY, Evidence
from buildkit.plan import rules
from buildkit.provide import build_tools
from buildkit.provide.dependencies.resolver import resolve
from buildkit.provide.dependencies.wheel_store import WheelStore
from buildkit.provide.toolkits.provision import provision
from buildkit.provide.uv import Uv
from buildkit.source import archive, project, wheel_metadata
from buildkit.source.checkout import asks_git
from buildkit.source.ignored import likely_needed
from buildkit.source.recipes import catalogue
from buildkit.source.snapshot import Source
from buildkit.target import packages
from buildkit.wheels import keys
from buildkit.wheels.cache import list_build
from buildkit.wheels.stores import FolderStore
from buildkit.workflows.build import checks, dependencies
from buildkit.workflows.build import path as building
from buildkit.workflows.build.planned import PlannedBuild
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.resolve import planned_compile

_MANIFEST = "bundle.json"
_LIMITS = archive.Limits(size=64 << 30, members=2_000_000)
_ENTRY = re.compile(rf"(cache/({'|'.join(PARTS)})|data/(toolkits|compilers|bundled))/\w[\w.+!-]*")


def create(requests: Sequence[BuildRequest], path: Path, context: Context, *, build: bool) -> BundleFile:
    """Write the bundle for these requests. With `build` it holds their wheels too."""
    home, journal = context.home, context.journal
    with home.scratch() as scratch:
        records: list[Record] = []
        items, entries = [_gather(each.following(records), context, records, build=build) for each in requests], {}
        for used in sorted(each for each in journal.used if each.exists() and each.parent.name != "git"):
            root, top = (home.cache, "cache") if used.is_relative_to(home.cache) else (home.data, "data")
            entries[f"{top}/{used.relative_to(root).as_posix()}"] = (
                _current_wheels(used, scratch / used.name) if used.parent.name == "wheels" else used
            )
        with journal.stage("pack"), files.atomic(path) as partial, tarfile.open(partial, "w") as tar:
            digests = {name: _digest(each) for name, each in entries.items()}
            manifest = BundleFile(BUNDLE.version, __version__, tuple(items), digests)
            files.write(scratch / _MANIFEST, schema.to_json(manifest))
            for name, each in {_MANIFEST: scratch / _MANIFEST, **entries}.items():
                tar.inodes.clear()  # type: ignore[attr-defined]  # no hard links: each entry must stand alone
                tar.add(each, name)
    return manifest


def _gather(request: BuildRequest, context: Context, records: list[Record], *, build: bool) -> BundledBuild:
    """Fetch what the other machine will need, which has this torch and perhaps no more. A build adds to `records`."""
    options = replace(request.options, install=False, out=None, provision=True, from_source=True)
    shared = Request(built=dict.fromkeys(request.after, ""))
    request = replace(request, options=options, needs_toolchain=True, shared=shared)
    context = replace(context, offline=options.offline)
    home, journal = context.home, context.journal
    for _ in range(2):  # which features can be built shows only when the toolkit is there
        planned = planned_compile(request, context)
        spec, source, plan = planned.spec, planned.source, planned.spec.plan
        with journal.stage("provision"):
            _gather_toolchain(spec, Uv(spec.facts.python, context))
        if not plan.provision:
            break
    request = replace(request, options=replace(options, force=True))
    checks.check(planned, request)
    setup_flags = tuple(each for each in options.setup_flags if each in plan.flags)
    may_differ = source.ignored and (source.ignored.names or asks_git(source.project))
    in_folder = building.build(request, context).evidence if build and may_differ else None
    with home.scratch() as scratch:
        source.copy_to_stand_alone(scratch / "src", _ignored_inputs(source, in_folder), context)
        recipe_file = _pack_source(spec.recipe, source.origin, scratch / "src", home)
        journal.use(recipe_file.parent)
        folder = source.project_in(scratch / "src")
        backend, requires = project.read_backend(folder), project.stated_requirements(folder)
        build_requires = (*backend.requires, *spec.recipe.build_requires)
        build_tools.provide(folder, build_requires, spec, context)
    if build:
        options = replace(request.options, source=None, ref=None, mode=plan.mode, arch=";".join(plan.archs) or None)
        options = replace(options, features=plan.features, setup_flags=setup_flags)
        built = building.build(replace(request, target=str(recipe_file), options=options, found=None), context)
        journal.use(*built.used)
        records.append(built.record)
        assert built.record.wheel
        if in_folder and built.evidence and in_folder.issued != built.evidence.issued:
            message = f"{plan.name} builds differently from the bundle than from its folder."
            fix = "It may need a file that git ignores, or a repository around its folder. The bundle has neither."
            journal.warn(Notice("bundle-differs", message, fix))
        requires = wheel_metadata.requires(built.record.wheel.path)
    _gather_dependencies(planned, requires, [each for each in build_requires if not build_tools.is_supplied(each)])
    return BundledBuild(
        plan.name, f"data/bundled/{recipe_file.parent.name}/{recipe_file.name}", _flags(spec, setup_flags)
    )


def _gather_dependencies(build: PlannedBuild, requires: list[str], for_building: list[str]) -> None:
    """Fetch the wheels that a target with nothing but this torch needs, in the versions that this one has."""
    uv, request = Uv(build.spec.facts.python, build.context), dependencies.request_of(build, [*requires, *for_building])
    present = packages.installed(uv.python)
    own = packages.applicable(present["torch"].requires, uv.python)
    with_torch = dict.fromkeys(packages.closure(own, present, uv.python)[0], "")
    versions = {name: each.version for name, each in present.items()}
    request = replace(request, built=with_torch | request.built, preferred=versions)
    solution = resolve(request, uv, replace(build.spec.options, deps=True), may_build=True, apart=True)
    WheelStore(uv.context).fetch(solution.fetched, (), uv.settings.access)


def _gather_toolchain(spec: BuildSpec, uv: Uv) -> None:
    """The plan's toolkit, or the nearest that the build accepts, and its compiler where that is a fetched one."""
    plan, journal = spec.plan, uv.context.journal
    journal.use(*provision(plan.provision or Provision(), spec.facts, uv))
    if plan.toolkit and plan.toolkit.origin == "provisioned":
        journal.use(plan.toolkit.home)
    elif plan.toolkit and not (plan.provision and plan.provision.cuda):
        cuda = dotted(plan.toolkit.version)
        nearest = rules.fetchable_toolkit(cuda, spec.facts.python) if spec.recipe.mismatch is Mismatch.MAJOR else None
        try:
            journal.use(*provision(Provision(cuda=nearest or cuda), spec.facts, uv))
        except Refusal as error:
            journal.warn(Notice("toolkit-unavailable", f"{error.message} The other machine needs its own CUDA {cuda}."))
    if plan.compiler:
        journal.use(*plan.compiler.fetched_roots)


def _flags(spec: BuildSpec, setup_flags: tuple[str, ...]) -> tuple[str, ...]:
    """Those with which the other machine makes the same plan."""
    plan, options = spec.plan, spec.options
    valued = [("arch", ";".join(plan.archs)), ("mode", str(plan.mode)), *(("feature", name) for name in plan.features)]
    valued += [("setup-flag", each) for each in setup_flags]
    switches = {"--allow-minor-mismatch": plan.minor_mismatch, "--no-accel": not options.accel}
    switches["--force"] = any(each.id == "source-too-new" for each in plan.warnings)
    switches |= {"--no-port": not options.port, "--from-source": bool(spec.recipe.prebuilt)}
    words = [word for flag, value in valued if value for word in flag_words(flag, value)]
    return (*words, *(flag for flag, is_given in switches.items() if is_given))


def _ignored_inputs(source: Source, evidence: Evidence | None) -> list[str]:
    """The ignored files that a build needs, as a build of the user's own folder has shown."""
    if not (ignored := source.ignored) or not evidence:
        return likely_needed(ignored)
    script = project.setup_script(source.project) if evidence.unseen else ""  # a program that it starts may read them
    named = set(re.findall(r"[\w./-]+", script)).intersection(ignored.names)
    return [*evidence.ignored_inputs, *named, *(() if evidence.outside else likely_needed(ignored))]


def _current_wheels(entry: Path, folder: Path) -> Path:
    """A copy of an entry of the wheel cache without what older releases have left in it, which may hold secrets."""
    files.copy(entry / "reads.json", folder / "reads.json")
    for path in entry.glob("*.json"):
        if (found := CACHE_ENTRY.read_or_none(path)) and found.evidence:
            for name in (path.name, f"{found.sha256}/{found.name}"):
                files.copy(entry / name, folder / name)
    return folder


def _pack_source(recipe: Recipe, origin: Origin, tree: Path, home: Home) -> Path:
    """A recipe pinned to this source, where unpacking would put it, so that the build's record can be replayed.

    An sdist stays in the download cache. Any other source lies beside the recipe.
    """
    is_sdist = origin.kind is Kind.SDIST
    location = replace(recipe.source, ref=origin.ref, sha256=origin.sha256) if is_sdist else Location(path="source")
    location = replace(location, subdirectory=origin.subdirectory)
    recipe = recipe.at(location)
    if not recipe.revisions:
        recipe = replace(recipe, features={name: replace(part, revisions=()) for name, part in recipe.features.items()})
    where = mask(str(origin)) if is_url(origin.location) else origin.identity
    text = f"# From {where}\n" + catalogue.to_toml(recipe)
    place = home.data / "bundled" / f"{recipe.name}-{files.digest(text, _digest(tree))[:12]}"
    with files.atomic(place) as partial:
        files.write(partial / f"{recipe.name}.toml", text)
        if not is_sdist:
            shutil.copytree(tree, partial / "source", symlinks=True)
    return place / f"{recipe.name}.toml"


def _digest(entry: Path) -> str:
    return files.digest(files.hashes_in(entry), full=True)


def unpack(path: Path, home: Home) -> list[str]:
    """Take a bundle into the home. Returns the commands that build what it holds."""
    if not path.is_file():
        raise InputError("bundle-unreadable", f"There is no file {path}.", "Check the path.")
    files.sweep(home.data)
    holder = home.data / f"{files.PARTIAL}{owners.new_name()}"
    try:
        archive.extract(path, holder, path, _LIMITS)
        if not (holder / _MANIFEST).is_file():
            fix = "For a source archive, use --source."
            raise InputError("bundle-invalid", f"{path} is not a buildkit bundle.", fix)
        manifest = BUNDLE.read(holder / _MANIFEST)
        for name, digest in manifest.entries.items():
            if not _ENTRY.fullmatch(name) or _digest(holder / name) != digest:
                fix = "Copy the bundle again. Nothing was changed."
                raise SourceError("hash-mismatch", f"{name} in {path} is damaged.", fix)
        for name in manifest.entries:
            files.merge(holder / name, _place(name, home))
        wheels = (_place(name, home) for name in manifest.entries if name.startswith("cache/wheels/"))
        for entry in filter(None, (CACHE_ENTRY.read_or_none(path) for each in wheels for path in each.glob("*.json"))):
            for item in manifest.items:
                list_build(
                    FolderStore(home.cache / "wheels", shared=False),
                    item.name,
                    keys.before_reads(entry.provenance),
                    holder,
                )
    finally:
        files.remove(holder)
    return [
        command_line(["buildkit", "build", _place(item.recipe, home), *item.flags, "--offline"])
        for item in manifest.items
    ]


def _place(name: str, home: Home) -> Path:
    top, _, rest = name.partition("/")
    return (home.cache if top == "cache" else home.data) / rest
