"""What `build -e` adds to a build: its conditions, its changes to the checkout, and the check of that checkout."""

from dataclasses import replace
from pathlib import Path

from buildkit.base.errors import InputError, InstallError, Notice
from buildkit.base.secrets import mask
from buildkit.base.text import command_line, some_of
from buildkit.model.stored.cache_entry import CacheEntry
from buildkit.source.wheel_metadata import project_name
from buildkit.target import packages
from buildkit.target.packages import Package
from buildkit.wheels import verification
from buildkit.wheels.editable.install import Editable
from buildkit.wheels.loader import loader
from buildkit.wheels.replacement import Replacement
from buildkit.workflows.build.planned import PlannedBuild


def check(build: PlannedBuild) -> None:
    """For -e, refuse a source that is no folder, and say which of its Python files are too old to run as they are."""
    if not build.spec.options.editable:
        return
    if not (build.source and build.source.folder):
        place = build.source.origin.location if build.source else build.target
        message = mask(f"-e installs a folder in place, and {place} is built from a copy.")
        raise InputError("not-editable", message, "Clone or unpack it, check out what you want, and give that folder.")
    if (notice := _port_needed(build)) and not build.spec.shared.is_lenient:
        build.context.journal.warn(notice)


def _port_needed(build: PlannedBuild) -> Notice | None:
    names = [name for name in build.spec.porting.texts if name.endswith(".py") and Path(name).name != "setup.py"]
    if not (names and build.source):
        return None
    flags = replace(build.spec.options, editable=False, arch=None).result_flags()
    port, apply = ["buildkit", "port", build.target, *flags], ["git", "-C", build.source.folder, "apply"]
    message = f"An editable install runs your own Python files, and these need a port: {some_of(names)}."
    return Notice("editable-needs-port", message, f"To port them:  {command_line(port)} | {command_line(apply)}")


def editable_of(build: PlannedBuild, entry: CacheEntry | None) -> Editable | None:
    """The editable install of a build's wheel, if -e was given."""
    if not (build.spec.options.editable and build.source and entry):
        return None
    python, wheel = build.spec.facts.python, build.cache.path(entry)
    homes = entry.evidence.homes if entry.evidence else None
    return Editable(wheel, homes or {}, build.source, python.site, packages.installed(python).get(project_name(wheel)))


def is_current(build: PlannedBuild, package: Package) -> bool:
    """Whether the checkout has what the cached wheel would put there."""
    editable = editable_of(build, build.local_entry)
    return not editable or editable.is_installed_as(package)


def replacements(editable: Editable, build: PlannedBuild, scratch: Path) -> list[Replacement]:
    """What changes in the checkout."""
    names = [path.relative_to(editable.root).as_posix() for path in editable.left_alone()]
    if changed := [name for name in names if name not in build.spec.porting.texts]:
        message = f"The build has another text of {some_of(changed)}. Yours is left as it is."
        fix = "If it is a generated file, delete it or have git ignore it, and build again."
        build.context.journal.warn(Notice("generated-file-left", message, fix))
    return editable.replacements(scratch / "in-place")


def verify(editable: Editable, package: Package, build: PlannedBuild, scratch: Path) -> None:
    """Import it as the user will: from the checkout, by way of the install."""
    context = replace(build.context, env={**build.context.env, "PYTHONDONTWRITEBYTECODE": "1"})
    try:
        with loader(build.spec.facts.python, scratch, context) as waiting:
            verification.require_loading(build.spec, editable.contents(package), package.name, waiting, editable.root)
    except InstallError as error:
        if build.spec.shared.is_lenient and _port_needed(build):  # `setup` ends with the command that mends it
            return
        cause = _port_needed(build) or Notice("not-editable", "", "Build it without -e.")
        message = f"The checkout does not import in place, so nothing was changed: {error.message}"
        raise InstallError(cause.id, f"{message}\n{cause.message}".strip(), cause.fix) from None
