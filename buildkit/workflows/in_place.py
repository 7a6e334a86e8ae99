"""What `build -e` adds to a build: its conditions, its install, and the check of the checkout itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base.errors import InputError, InstallError, Notice
from buildkit.base.secrets import mask
from buildkit.base.text import command_line
from buildkit.model.stored.cache_entry import CacheEntry
from buildkit.target import packages
from buildkit.target.packages import Package
from buildkit.wheels import verify
from buildkit.wheels.editable import Editable
from buildkit.wheels.loader import loader
from buildkit.wheels.replacement import Replacement
from buildkit.wheels.stage import StagedWheels, stage
from buildkit.wheels.wheel import project_name
from buildkit.workflows.compiling import SourceBuild


def check(target: str, build: SourceBuild) -> None:
    """For -e, refuse a source that is no folder, and say which of its Python files are too old to run as they are."""
    if not build.spec.options.editable:
        return
    if not build.source.ignored:
        message = mask(f"-e installs a folder in place, and {build.source.origin.location} is built from a copy.")
        raise InputError("not-editable", message, "Clone or unpack it, check out what you want, and give that folder.")
    if notice := _port_needed(target, build):
        build.context.journal.warn(notice)


def _port_needed(target: str, build: SourceBuild) -> Notice | None:
    names = [name for name in build.spec.porting.texts if name.endswith(".py") and Path(name).name != "setup.py"]
    if not (names and build.source.ignored):
        return None
    flags = replace(build.spec.options, editable=False, arch=None).result_flags()
    port, apply = ["buildkit", "port", target, *flags], ["git", "-C", build.source.ignored.root, "apply"]
    listed = ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5)
    message = f"An editable install runs your own Python files, and these need a port: {listed}."
    return Notice("editable-needs-port", message, f"To port them:  {command_line(port)} | {command_line(apply)}")


@dataclass(frozen=True)
class InPlace:
    """One wheel's editable install."""

    editable: Editable
    build: SourceBuild
    target: str
    scratch: Path

    @classmethod
    def of(cls, wheel: Path, entry: CacheEntry, build: SourceBuild, target: str, scratch: Path) -> "InPlace":
        source, homes = build.source, entry.evidence.homes if entry.evidence else None
        assert source.folder
        last = packages.installed(build.spec.facts.python).get(project_name(wheel))
        editable = Editable(wheel, source.project_in(source.folder), homes or {}, source, last)
        return cls(editable, build, target, scratch)

    def is_current(self, package: Package) -> bool:
        return self.editable.is_installed_as(package)

    def stage(self, dependencies: Sequence[Path], notes: dict[str, bytes]) -> StagedWheels:
        """What goes into the target, in place of the ordinary wheel."""
        spec, pointer = self.build.spec, self.editable.pointer_wheel(self.scratch / "pointer")
        return stage(
            pointer, dependencies, spec.facts.python, self.scratch / "stage", force=spec.options.force, notes=notes
        )

    def replacements(self) -> list[Replacement]:
        """What goes into the checkout."""
        root, ported = self.editable.root, self.build.spec.porting.texts
        names = [path.relative_to(root).as_posix() for path in self.editable.left_alone()]
        if changed := [name for name in names if name not in ported]:
            message = f"The build has another text of {', '.join(changed[:5])}. Yours is left as it is."
            fix = "If it is a generated file, delete it or have git ignore it, and build again."
            self.build.context.journal.warn(Notice("generated-file-left", message, fix))
        return self.editable.replacements(self.scratch / "in-place")

    def verify(self, project: str) -> None:
        """Import it as the user will: from the checkout, by way of the install."""
        spec, context = self.build.spec, self.build.context
        context = replace(context, env={**context.env, "PYTHONDONTWRITEBYTECODE": "1"})
        try:
            with loader(spec.facts.python, self.scratch, context) as waiting:
                verify.require_loading(spec, self.editable.contents, project, waiting, self.editable.root)
        except InstallError as error:
            cause = _port_needed(self.target, self.build) or Notice("not-editable", "", "Build it without -e.")
            message = f"The checkout does not import in place, so nothing was changed: {error.message}"
            raise InstallError(cause.id, f"{message}\n{cause.message}".strip(), cause.fix) from None
