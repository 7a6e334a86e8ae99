"""`build -r`: which entries of a requirements file are built, and installing the rest."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.base.context import Context
from buildkit.base.errors import InstallError, Notice, Refusal
from buildkit.model.options import Options
from buildkit.plan import rules
from buildkit.provide import dependencies
from buildkit.provide.old_pins import OldPins
from buildkit.provide.pip import Pip
from buildkit.provide.requirements import RequirementsReader
from buildkit.source.fetcher import plain_folder
from buildkit.source.recipes import catalogue
from buildkit.source.targets import parse_target
from buildkit.target import packages
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.wheels import installed, swap
from buildkit.wheels.replacement import refuse_breaking_pins, replacements
from buildkit.wheels.stage import stage
from buildkit.workflows.build import targets, wheel_file
from buildkit.workflows.build.request import BuildRequest

_FOLLOW_TORCH = ("torchvision", "torchaudio", "torchtext", "torchdata")  # each release is for one release of torch


def read(
    paths: Sequence[str], others: Sequence[str], options: Options, context: Context
) -> tuple[list[BuildRequest], list[Requirement], Context]:
    """What to build, what else to install, and the context with the files' pip options.

    The sources are fetched now, so that any fault in them is raised before anything compiles.
    """
    targets.refuse_single_target_flags(options)
    python = probe_python(find_interpreter(options.python, context.env), context.env)
    reader = RequirementsReader(python, context.env)
    for path in paths:
        reader.read(Path(path).expanduser())
    found = reader.found
    context = replace(context, env={**context.env, **found.pip_variables}, offline=options.offline)
    for notice in found.notices:
        context.journal.warn(notice)
    asked = [BuildRequest(target, options) for target in others]
    for target, editable in found.sources:
        is_folder = bool(plain_folder(parse_target(target).place))
        if editable and not is_folder:
            message = f"{target} is no folder here, so it is installed as usual and not as editable."
            context.journal.warn(Notice("not-editable", message, "To edit it, clone it and build that with -e."))
        asked.append(BuildRequest(target, replace(options, editable=is_folder and (editable or options.editable))))
    requests, rest = targets.expanded(asked, context, strictly=True), []
    pins = OldPins(Pip(python, context))
    for each in (each for each in found.packages if canonicalize_name(each.name) not in map(targets.name_of, requests)):
        built = _requests_for(each, replace(options, editable=False), pins)
        requests += built
        rest += [] if built else [each]
    return targets.in_order(requests, context), rest, context


def _requests_for(wanted: Requirement, options: Options, pins: OldPins) -> list[BuildRequest]:
    """Its build, if it compiles against torch and has no wheel that pip would take, or is a wheel to be checked."""
    context, name = pins.pip.context, canonicalize_name(wanted.name)
    options, present = replace(options, extras=tuple(sorted(wanted.extras))), packages.installed(pins.pip.python)
    if name == "torch" or (wanted.url and name in _FOLLOW_TORCH):
        return []
    if wanted.url:
        return [BuildRequest(wanted.url, options)] if wheel_file.is_extension(wanted.url, context) else []
    if catalogue.find(name, context.env):
        return targets.expanded([BuildRequest(f"{name}{wanted.specifier}", options)], context, strictly=True)
    if packages.satisfies(present, wanted):
        is_ours = installed.provenance_of(present[name])  # which may be for another torch by now
        version = present[name].version.partition("+")[0] if is_ours else None
    else:
        releases = pins.releases(name)
        allowed = list(wanted.specifier.filter(releases))
        version = str(max(allowed)) if allowed and not any(releases[each] for each in allowed) else None
    requests = targets.expanded([BuildRequest(f"{name}=={version}", options)], context) if version else []
    return [each for each in requests if each.found and each.found.links_torch]


def install(wanted: Sequence[Requirement], options: Options, context: Context) -> tuple[str, ...]:
    """Install the dependencies that the target lacks, all or none. Returns them as exact requirements."""
    python = probe_python(find_interpreter(options.python, context.env), context.env)
    if refused := rules.target_objection(python):
        raise Refusal(refused.id, refused.message, refused.fix)
    with context.journal.stage("dependencies"), context.home.scratch() as scratch, swap.exclusive(python.site, context):
        wheels = _wheels(wanted, Pip(python, context), scratch, reuse=options.cache)
        if wheels:
            staged = replace(stage(wheels[0], wheels[1:], python, scratch / "stage", force=True), is_asked_for=False)
            refuse_breaking_pins(staged, python, context.journal, force=options.force)
            entries = replacements(staged, python, context.journal, force=options.force)
            swap.install(entries, python.site, context, lambda: None)
    return tuple("==".join(each.name.split("-")[:2]) for each in wheels)


def _wheels(wanted: Sequence[Requirement], pip: Pip, scratch: Path, *, reuse: bool) -> list[Path]:
    present, pins, lines = packages.installed(pip.python), OldPins(pip), []
    for each in wanted:
        name = canonicalize_name(each.name)
        if name in _FOLLOW_TORCH and each.specifier and not packages.satisfies(present, each):
            message = f"{each} is asked for, but {name} has to suit the target's torch, which is never changed."
            pip.context.journal.warn(Notice("requirement-unmet", message))
            lines.append(str(name))
        else:
            lines.append(pins.relaxed(str(each)))
    try:
        return dependencies.missing_wheels("", lines, pip, scratch, reuse=reuse)
    except InstallError as error:
        raise InstallError(
            error.id, error.message, "Mend that line, or install it yourself and add --no-deps."
        ) from None
