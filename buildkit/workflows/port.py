"""`port`: what a build would change in a source, as a patch."""

from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import Notice
from buildkit.base.events import Journal
from buildkit.model.porting import Port
from buildkit.model.spec import BuildSpec
from buildkit.port import store
from buildkit.source.snapshot import Source
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.resolve import planned_compile


@dataclass(frozen=True)
class PortPatch:
    """What a build would change in a source, and what it could not port."""

    name: str
    ports: tuple[Port, ...]
    patch: bytes  # for `git apply`; empty when nothing is needed
    obstacles: tuple[Notice, ...]
    folder: Path | None = None  # in which it applies, where the source is a folder


def port(request: BuildRequest, context: Context) -> PortPatch:
    """The patch for the source that a build would compile."""
    quiet, options = replace(context, journal=Journal()), replace(request.options, install=False, port=True)
    build = planned_compile(replace(request, options=options), quiet)
    plan = build.spec.plan
    about_compiling = {*plan.warnings, *(each.notice for each in build.spec.porting.obstacles)}
    for notice in (each for each in quiet.journal.warnings if each not in about_compiling):
        context.journal.warn(notice)
    for reason in plan.reasons:
        context.journal.emit(Notice(reason.id, f"{plan.name} will be built {plan.mode.label}: {reason.message}"))
    for repair in build.spec.porting.repairs:
        context.journal.emit(Notice(repair.id, f"{repair.message} That is no change to a file, so the patch lacks it."))
    return _patch_of(build.spec, build.source, context)


def _patch_of(spec: BuildSpec, source: Source, context: Context) -> PortPatch:
    """The recipe's patches and the ports, such that the source then builds by itself."""
    from buildkit.port.patch import unified
    from buildkit.port.scan import scan

    with context.home.scratch() as scratch:
        before, after = source.snapshot.tree, scratch / "src"
        source.copy_to(after)
        store.apply_patches(spec, source.project_in(after), context.journal)
        porting = scan(after, source.project_in(after), spec, context.env, spec.porting.errors, standalone=True)
        store.apply_ports(porting, after)
        names = sorted(
            {
                *porting.texts,
                *(source.project_in(Path()).joinpath(each.file).as_posix() for each in spec.recipe.patches),
            }
        )
        pairs = [(name, before / name, after / name) for name in names if (after / name).is_file()]
        parts = [
            unified(name, old.read_bytes() if old.is_file() else None, new.read_bytes()) for name, old, new in pairs
        ]
    obstacles, folder = tuple(each.notice for each in porting.obstacles), source.folder
    return PortPatch(spec.plan.name, porting.ports, b"".join(parts), obstacles, folder)
