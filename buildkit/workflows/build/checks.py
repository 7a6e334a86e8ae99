"""What is refused before any wheel is looked for, by `plan` as by `build`."""

from packaging.utils import canonicalize_name

from buildkit.base.errors import Refusal
from buildkit.base.text import command_line
from buildkit.model.spec import BuildSpec
from buildkit.source import project
from buildkit.target import packages
from buildkit.wheels import installed
from buildkit.workflows.build import in_place, porting
from buildkit.workflows.build.planned import PlannedBuild
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.source_build import SourceBuild


def check(build: PlannedBuild, request: BuildRequest) -> None:
    """Raise if this build cannot end well, or must not."""
    spec, context = build.spec, build.context
    _require_needed_extensions(spec, request)
    if spec.plan.fallback and spec.options.install and not spec.options.force:
        installed.refuse_downgrade(spec.recipe.distribution or spec.recipe.name, spec.plan, spec.facts.python, context)
    if isinstance(build, SourceBuild) and not build.local_entry:  # no archive is unpacked for a cached wheel
        project.read_backend(build.source.project)
    porting.check_obstacles(spec, context.journal)
    in_place.check(build)


def _require_needed_extensions(spec: BuildSpec, request: BuildRequest) -> None:
    """Refuse when an extension that this one imports is absent. pip would build it in isolation, against no torch."""
    present = {*packages.installed(spec.facts.python), *request.coming}
    if spec.options.deps and (lacking := sorted(set(request.needs) - present - request.built_before)):
        message = f"{spec.recipe.name} requires {', '.join(lacking)}, which this command has not installed."
        raise Refusal("extension-needed", message, "Build and install that first.")
    if lacking := [name for name in spec.recipe.needs if canonicalize_name(name) not in present]:
        command = command_line(["buildkit", "build", *lacking, spec.recipe.name, *spec.options.result_flags()])
        message = f"{spec.recipe.name} imports {', '.join(lacking)}, which the target does not have."
        raise Refusal("extension-needed", message, f"Build and install them together:  {command}")
