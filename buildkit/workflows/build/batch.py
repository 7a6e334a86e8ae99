"""What one `build` or `plan` command asks for: its targets, and the entries of its requirements files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from buildkit.base.context import Context
from buildkit.base.errors import InputError
from buildkit.model.facts import Python
from buildkit.model.options import Options
from buildkit.model.requirements import Need, Solution
from buildkit.provide.uv import Uv
from buildkit.source.targets import parse_target
from buildkit.target import packages
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.wheels import swap
from buildkit.wheels.replacement import replacements, warn_of_broken_pins
from buildkit.wheels.stage import stage
from buildkit.workflows.build import dependencies, targets
from buildkit.workflows.build.request import BuildRequest


@dataclass(frozen=True)
class Batch:
    """What to build, what to install before that, and the context that has the files' pip options."""

    requests: Sequence[BuildRequest]
    context: Context
    options: Options
    listed: tuple[str, ...] = ()  # the files' requirements that are not built
    needs: tuple[Need, ...] = ()
    solution: Solution = field(default_factory=Solution)
    uv: Uv | None = None

    def install_dependencies(self) -> tuple[str, ...]:
        """Install those that the target lacks, all or none. Returns them as exact requirements."""
        if not (self.uv and self.solution.fetched):
            return ()
        python, context = self.uv.python, self.context
        with context.journal.stage("download"):
            wheels = dependencies.fetch(self.solution, self.needs, self.uv).wheels
        with (
            context.journal.stage("install"),
            swap.exclusive(python.site, context),
            swap.scratch_in(python.site) as aside,
        ):
            first, *others = wheels
            staged = stage(first, others, python, aside / "stage", force=True, notes=wheels)
            warn_of_broken_pins(staged, python, context.journal)
            entries = replacements(staged, python, context.journal, force=self.options.force)
            swap.install(entries, python.site, context, lambda: None)
        return tuple(map(str, self.solution.fetched))


def choose(texts: Sequence[str], files: Sequence[str], options: Options, context: Context, *, may_build: bool) -> Batch:
    """Look into each target and file, resolve all that they ask for together, and order the projects.

    Without `may_build`, nobody's build code runs.
    """
    if not (texts or files):
        raise InputError("bad-arguments", "The following arguments are required: TARGET.", "Give one, or -r FILE.")
    context = replace(context, offline=options.offline)
    try:
        python = probe_python(find_interpreter(options.python, context.env), context.env)
    except InputError:
        if files:
            raise
        return Batch(targets.requests_for(texts, options, context), context, options)  # each leaves a record of it
    requests = None
    if not files and len(texts) == 1 and not parse_target(texts[0]).is_range:
        requests = targets.requests_for(texts, options, context)
        if len(requests) == 1 and not _lacks_dependency(requests[0], python):
            return Batch([replace(requests[0], python=python)], context, options)
    from buildkit.workflows.build.whole_request import WholeRequest  # late, so that a plain build stays quick

    whole = WholeRequest(Uv(python, context), options, may_build=may_build)
    whole.read(files)
    whole.add_targets(texts, requests)
    requests, solution = whole.resolve()
    solution = solution if files and options.install else Solution()
    return Batch(requests, whole.uv.context, options, whole.listed, tuple(whole.needs), solution, whole.uv)


def _lacks_dependency(request: BuildRequest, python: Python) -> bool:
    """Whether a project states one that the target lacks, which may have to be compiled too."""
    wanted = packages.applicable(list(request.found.requirements), python) if request.found else []
    return bool(wanted and packages.closure(wanted, packages.installed(python), python, deep=False)[1])
