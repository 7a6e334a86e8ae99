"""What one `build` or `plan` command asks for: its targets, and the entries of its requirements files."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from buildkit.base.context import Context
from buildkit.base.errors import InputError
from buildkit.model.options import Options
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.targets import requests_for


@dataclass(frozen=True)
class Batch:
    """What to build, what else to install, and the context that has the files' pip options."""

    requests: Sequence[BuildRequest]
    dependencies: Sequence[Requirement]
    context: Context
    options: Options

    def install_dependencies(self) -> tuple[str, ...]:
        """Install those that the target lacks, all or none. Returns them as exact requirements."""
        if not (self.dependencies and self.options.install and self.options.deps):
            return ()
        from buildkit.workflows.build import requirements

        return requirements.install(self.dependencies, self.options, self.context)


def choose(targets: Sequence[str], files: Sequence[str], options: Options, context: Context) -> Batch:
    """Look into each target and file, and order the projects."""
    if not (targets or files):
        raise InputError("bad-arguments", "The following arguments are required: TARGET.", "Give one, or -r FILE.")
    if not files:
        return Batch(requests_for(targets, options, context), (), context, options)
    from buildkit.workflows.build import requirements  # late, so that a build with nothing to do stays quick

    return Batch(*requirements.read(files, targets, options, context), options)
