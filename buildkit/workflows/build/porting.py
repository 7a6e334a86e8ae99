"""Porting as a stage of a build, and after a failed one."""

from dataclasses import replace

from buildkit.base.context import Context
from buildkit.base.errors import BuildError, BuildkitError, Notice, Refusal, Unportable
from buildkit.base.events import Journal
from buildkit.model.spec import BuildSpec
from buildkit.port import store
from buildkit.source.snapshot import Source


def ported(spec: BuildSpec, source: Source, context: Context) -> BuildSpec:
    """The spec with its source's ports."""
    return replace(spec, porting=store.porting_of(spec, source, context)) if spec.options.port else spec


def check_obstacles(spec: BuildSpec, journal: Journal) -> None:
    """Refuse a source that is sure not to build here, and warn of one that may not."""
    certain = [each.notice for each in spec.porting.obstacles if each.certain]
    for obstacle in (each for each in spec.porting.obstacles if not each.certain):
        journal.warn(obstacle.notice)
    if certain:
        message = "\n".join([f"{spec.plan.name} cannot be built on this stack.", *(each.message for each in certain)])
        raise Refusal(certain[0].id, message, f"{certain[0].fix}\nTo compile it all the same, add --no-port.")


def announce(spec: BuildSpec, journal: Journal, *, has_project: bool = True) -> None:
    """One notice for all the ports, whose places go to the log, and one for each repair."""
    journal.repairs[:] = [each for each in journal.repairs if each.id != "source-ported"]
    if ports := spec.porting.ports:
        names = ", ".join(port.id for port in ports)
        message = f"A copy of the source is ported to this stack: {names}."
        fix = (
            "`buildkit port` prints the patch, and --no-port turns it off."
            if has_project
            else "--no-port turns it off."
        )
        journal.repair(Notice("source-ported", message, fix))
    for repair in spec.porting.repairs:
        journal.repair(Notice(repair.id, repair.message))
    for port in ports:
        journal.note(f"{port.message} {', '.join(port.places)}", port.id)


def after_failure(error: BuildkitError, spec: BuildSpec, source: Source, context: Context) -> BuildSpec:
    """The spec with the further ports that a failure calls for. Where there are none, the failure is raised."""
    from buildkit.port.errors import AT_IMPORT, errors_in
    from buildkit.port.obstacles import shown_by
    from buildkit.port.stack import Stack
    from buildkit.report.explain.absent_names import absent_in

    with context.journal.last_attempt() as log:
        errors = errors_in(line.decode(errors="replace") for line in log)
    stack = Stack(spec, context.env)
    obstacle = shown_by(errors, spec.porting.obstacles, stack)
    if errors and spec.options.port and not obstacle:
        when = "" if isinstance(error, BuildError) else AT_IMPORT
        more = store.porting_of(spec, source, context, tuple(when + each.text for each in errors))
        if more.key_part() != spec.porting.key_part():
            context.journal.note("the errors above call for further ports or repairs, so it is built again")
            return replace(spec, porting=more)
    if obstacle := obstacle or absent_in(errors, stack.versions):
        raise Unportable(obstacle.id, f"{error.message}\n{obstacle.message}", obstacle.fix) from None
    raise error
