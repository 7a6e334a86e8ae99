"""`setup`: from a request to an environment, a line a stage."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from buildkit.base import schema
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, Interrupted, Notice
from buildkit.base.events import Waiting
from buildkit.base.secrets import masked
from buildkit.model.facts import Python
from buildkit.model.options import Options
from buildkit.model.record import Record, Status, blank
from buildkit.model.requirements import Need, Request
from buildkit.model.stack import Stack
from buildkit.provide.uv import Uv
from buildkit.source.fetcher import plain_folder
from buildkit.source.targets import parse_target
from buildkit.target import packages
from buildkit.workflows.build import path as building
from buildkit.workflows.build.batch import Batch, batch_of
from buildkit.workflows.build.record import StageResults, recording
from buildkit.workflows.setup import check, contents, environment
from buildkit.workflows.setup.choice import Choice, choose
from buildkit.workflows.setup.code import Code
from buildkit.workflows.setup.request import SetupRequest


@dataclass
class SetupResult:
    """What a `setup` has chosen and made, however far it got."""

    environment: Path
    status: Status = Status.PLANNED
    stack: Stack | None = None
    archs: tuple[str, ...] = ()
    as_of: str | None = None
    dependencies: dict[str, str] = field(default_factory=dict)  # each installed package's version
    builds: list[Record] = field(default_factory=list)
    modules: tuple[str, ...] = ()  # of a checkout: those that reach a compiled one, and import
    problems: tuple[Notice, ...] = ()  # what does not work, each with its cure
    warnings: tuple[Notice, ...] = ()
    unchanged: bool = False
    script: str | None = None  # the one to try first
    record: Record | None = None
    error: BuildkitError | None = None

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        stack, record = self.stack, self.record
        public = {name: getattr(self, name) for name in ("status", "environment", "as_of", "modules", "unchanged")}
        public |= {
            "schema": 1,
            "id": record and record.id,
            "python": stack and stack.python,
            "torch": stack and {"version": stack.torch, "cuda": stack.cuda},
            "architectures": self.archs,
            "reasons": stack.reasons if stack else (),
            "dependencies": [{"name": name, "version": version} for name, version in self.dependencies.items()],
            "builds": [each.summary() for each in self.builds],
            "warnings": tuple(dict.fromkeys((*self.warnings, *self.problems))),
            "record": record and record.record,
            "log": record and record.log,
            "error": self.error and self.error.notice,
        }
        return dict(masked(schema.plain(public)))


def plan(request: SetupRequest, context: Context) -> SetupResult:
    """The choice alone. It makes nothing, and asks no index what it has."""
    choice = choose(request, replace(context, offline=request.options.offline), asks_servers=False)
    return _chosen(SetupResult(request.environment), choice)


def setup(
    request: SetupRequest, context: Context, on_choice: Callable[[SetupResult], None] | None = None
) -> SetupResult:
    """Make the environment, or finish it. A failure is in the result. One build that fails does not stop the others."""
    folder, result = request.environment, SetupResult(request.environment)
    start = blank(" ".join(map(_absolute, request.targets)), request.options)
    waiting = Waiting("waiting for another buildkit, which is making the same environment")
    with suppress(BuildkitError), context.home.claim(folder, lambda: context.journal.emit(waiting)):
        try:
            with recording(start, "setup", context) as done:
                inner = replace(context, journal=done.journal, offline=request.options.offline)
                with inner.journal.stage("choose"):
                    choice = choose(request, inner, asks_servers=True)
                if on_choice:
                    on_choice(_chosen(result, choice))
                _make(request, choice, _chosen(result, choice), done, inner, context)
        except BuildkitError as error:
            result.error = error
        result.record = done.record()
        result.status, result.warnings = result.record.status, result.record.warnings
    return result


def _chosen(result: SetupResult, choice: Choice) -> SetupResult:
    made = choice.environment
    result.stack, result.archs, result.as_of = made.stack, made.archs, made.as_of
    return result


def _make(
    request: SetupRequest, choice: Choice, result: SetupResult, done: StageResults, context: Context, outer: Context
) -> None:
    """`outer` is for the builds, each of which keeps a log and a record of its own."""
    folder, made = request.environment, replace(choice.environment, targets=tuple(map(_absolute, request.targets)))
    done.start = replace(done.start, environment=made)
    python = _with_torch(request, choice, context)
    before = environment.versions_in(python) if choice.environment.has_torch else {}
    options = _options_for(request.options, choice, python)
    batch, set_aside = _with_dependencies(request, choice, options, Uv(python, context))
    made = replace(made, has_torch=True, set_aside=set_aside)
    if choice.is_ours:
        environment.note(folder, made)
    failures = _build_each(batch, result, replace(outer, index_options=batch.context.index_options))
    with context.journal.stage("check"):
        _check(choice, python, options, result, context)
    result.dependencies = environment.versions_in(python)
    result.unchanged = result.dependencies == before and all(each.unchanged for each in result.builds)
    wheels = {each.name: each.wheel.sha256 for each in result.builds if each.wheel and not each.error}
    done.start = replace(
        done.start, environment=replace(made, wheels=wheels), pins=_pins(python), unchanged=result.unchanged
    )
    for problem in result.problems:
        context.journal.warnings.append(problem)
    if failures:
        raise type(failures[0])(failures[0].id, failures[0].message, failures[0].fix)


def _with_torch(request: SetupRequest, choice: Choice, context: Context) -> Python:
    folder, made = request.environment, choice.environment
    if made.has_torch:
        return environment.python_of(folder, context)
    with context.journal.stage("python"):
        python = (
            environment.make(folder, made, context, anew=choice.replaces)
            if choice.is_ours
            else environment.python_of(folder, context)
        )
    with context.journal.stage("torch"):
        environment.install_torch(made, contents.companions(choice), request.pins, Uv(python, context))
    if choice.is_ours:
        environment.note(folder, replace(made, has_torch=True))
    return python


def _options_for(given: Options, choice: Choice, python: Python) -> Options:
    """Those of each build. A CUDA torch that stands in for a CPU one gets no toolkit."""
    made = choice.environment
    provision = bool(made.archs) or not made.stack.cuda
    arch = ";".join(made.archs) or None
    return replace(given, python=str(python.executable), arch=arch, provision=provision, as_of=made.as_of, force=False)


def _with_dependencies(request: SetupRequest, choice: Choice, options: Options, uv: Uv) -> tuple[Batch, dict[str, str]]:
    """Install what is declared, and then what is still lacking of what is imported.

    Returns what is to be built, and the lines that could not be met.
    """
    pins = tuple(Need(line, "the record", is_constraint=True) for line in request.pins)
    present = environment.versions_in(uv.python)  # which are of their day already, or the user's
    whole = contents.declared(choice, options, Request(pins, preferred=present, is_lenient=True), uv)
    (batch := batch_of(whole, options)).install_dependencies()
    given_up = [line for line, standing in whole.set_aside.items() if not standing]
    if options.deps and (needs := contents.undeclared(choice, batch, uv.python, given_up)):
        whole.needs += needs
        (batch := batch_of(whole, options)).install_dependencies()
    return batch, whole.set_aside


def _build_each(batch: Batch, result: SetupResult, context: Context) -> list[BuildkitError]:
    failures = []
    for request in batch.requests:
        try:
            built = [each for each in result.builds if not each.error]
            result.builds.append(building.build(request.following(built), context).record)
        except BuildkitError as error:
            result.builds += [error.record] if isinstance(error.record, Record) else []
            if isinstance(error, Interrupted):
                raise Interrupted() from None
            failures.append(error)
    return failures


def _check(choice: Choice, python: Python, options: Options, result: SetupResult, context: Context) -> None:
    checkouts = [each for each in choice.found if isinstance(each, Code) and each.is_checkout]
    of_builds = (
        each
        for record in result.builds
        for each in record.warnings
        if each.id in ("module-not-importable", "import-needs-gpu")
    )
    problems = [] if checkouts else list(of_builds)
    running = Options(
        python=options.python,
        arch=options.arch,
        provision=options.provision,
        offline=options.offline,
        cuda_home=options.cuda_home,
    )
    if any(each.compiles_at_run_time for each in choice.found if isinstance(each, Code)) and choice.is_ours:
        environment.hook_run_time_builds(python, running, context)
    for code in checkouts:
        checked = check.check(code, python, running, context)
        port = check.port_needed(code, result.environment, running, context) if options.port else None
        result.modules += checked.modules
        problems += [*checked.problems, *filter(None, [port])]
        names = ("train.py", "main.py", "tools/train.py", "tools/train_net.py", "demo.py")
        result.script = result.script or next(
            (name for name in names if Path(name).is_file() and (code.top / name).is_file()), None
        )
    result.problems = tuple(problems)


def _pins(python: Python) -> tuple[str, ...]:
    """Each package that an index can give again."""
    present = packages.installed(python)
    held = {"torch", *packages.FOLLOW_TORCH}
    return tuple(
        f"{name}=={each.version}" for name, each in sorted(present.items()) if each.is_from_index and name not in held
    )


def _absolute(target: str) -> str:
    """A target as another folder would have to spell it."""
    parsed = parse_target(target)
    is_path = (
        "/" in parsed.place or parsed.place in (".", "..") or parsed.place.lower().endswith((".toml", ".zip", ".gz"))
    )
    if is_path and (plain_folder(parsed.place) or (parsed.path and parsed.path.is_file())) and parsed.path:
        return str(replace(parsed, place=str(parsed.path.resolve()))) + (
            f"[{','.join(parsed.extras)}]" if parsed.extras else ""
        )
    return target
