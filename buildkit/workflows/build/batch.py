"""What one `build` or `plan` command asks for: its targets, and the entries of its requirements files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from buildkit.base.context import Context
from buildkit.base.errors import InputError, Notice
from buildkit.base.text import some_of
from buildkit.model.facts import Python
from buildkit.model.options import Options
from buildkit.model.requirements import Need, Request, Solution
from buildkit.provide.uv import Uv
from buildkit.source.targets import parse_target
from buildkit.target import packages
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.wheels import swap
from buildkit.wheels.replacement import replacements, warn_of_broken_pins
from buildkit.wheels.stage import stage
from buildkit.workflows.build import dependencies, targets
from buildkit.workflows.build.request import BuildRequest

if TYPE_CHECKING:
    from buildkit.workflows.build.whole_request import WholeRequest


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
        install_solution(self.solution, self.needs, self.uv, force=self.options.force)
        return tuple(map(str, self.solution.fetched))


def install_solution(solution: Solution, needs: Sequence[Need], uv: Uv, *, force: bool) -> None:
    """Fetch and install the packages that the target lacks, all or none."""
    python, context = uv.python, uv.context
    with context.journal.stage("download"):
        wheels = dependencies.fetch(solution, needs, uv).wheels
    if not wheels:
        return
    with context.journal.stage("install"), swap.exclusive(python.site, context), swap.scratch_in(python.site) as aside:
        first, *others = wheels
        staged = stage(first, others, python, aside / "stage", force=True, notes=wheels)
        warn_of_broken_pins(staged, python, context.journal)
        swap.install(replacements(staged, python, context.journal, force=force), python.site, context, lambda: None)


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

    whole = WholeRequest(Uv(python, context), options, Request(), may_build=may_build)
    if files:
        targets.refuse_single_target_flags(options)
        read = whole.read(files)
        if read.conda:
            names = some_of([each.line for each in read.conda], 12)
            message = f"Only the pip section of {read.conda[0].origin} is used. These are not installed: {names}."
            context.journal.warn(Notice("conda-packages-left", message, "Install those that you need."))
        whole.add_sources(read.sources)
    whole.add_targets(texts, requests)
    return batch_of(whole, options)


def batch_of(whole: "WholeRequest", options: Options) -> Batch:
    """Resolve it."""
    requests, solution = whole.resolve()
    if len(requests) > 1:
        from buildkit.workflows.build.ahead import Ahead

        ahead = Ahead(requests, whole.uv.context)
        requests = [replace(each, ahead=ahead) for each in requests]
    solution = solution if whole.installs_first and options.install else Solution()
    return Batch(requests, whole.uv.context, options, whole.listed, tuple(whole.needs), solution, whole.uv)


def _lacks_dependency(request: BuildRequest, python: Python) -> bool:
    """Whether a project states one that the target lacks, which may have to be compiled too."""
    wanted = packages.applicable(list(request.found.requirements), python) if request.found else []
    return bool(wanted and packages.closure(wanted, packages.installed(python), python, deep=False)[1])
