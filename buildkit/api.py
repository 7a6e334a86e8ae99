"""buildkit from Python. Nothing here prints; pass `listener` to follow a build."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from buildkit.base import process
from buildkit.base.context import Context
from buildkit.base.errors import BuildkitError, Notice, as_error
from buildkit.base.events import Event, Listener, Progress, Stage
from buildkit.model.finding import Finding
from buildkit.model.options import Mode, Options
from buildkit.model.porting import Port
from buildkit.model.record import Record, Status
from buildkit.report.advise.choose_torch import Advice, read_request
from buildkit.report.doctor.examine import examine
from buildkit.report.extensions.fit import State
from buildkit.source.targets import parse_target
from buildkit.workflows import listing
from buildkit.workflows import port as porting
from buildkit.workflows import remove as removing
from buildkit.workflows.build import path as building
from buildkit.workflows.build.batch import choose
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.listing import InstalledExtension
from buildkit.workflows.port import PortPatch
from buildkit.workflows.rebuild import plan_rebuild
from buildkit.workflows.run.launcher import launcher
from buildkit.workflows.setup import path as setting_up
from buildkit.workflows.setup.advice import advice_for
from buildkit.workflows.setup.path import SetupResult
from buildkit.workflows.setup.request import SYSTEM, SetupRequest

__all__ = [
    "Advice",
    "BuildkitError",
    "Event",
    "Finding",
    "InstalledExtension",
    "Mode",
    "Notice",
    "Options",
    "Port",
    "PortPatch",
    "Progress",
    "Record",
    "SetupResult",
    "Stage",
    "State",
    "Status",
    "advise",
    "build",
    "build_all",
    "doctor",
    "env",
    "list_extensions",
    "plan",
    "plan_all",
    "port",
    "rebuild",
    "remove",
    "run",
    "setup",
]

Place = str | os.PathLike[str]


def plan(target: Place, options: Options | None = None, *, home: Place | None = None) -> Record:
    """Decide what `build` would do, and change nothing. The decision is the result's `plan`.

    Of a repository with several projects, that is the root's, or else the last one's. `plan_all` gives each.
    """
    return _main(plan_all([target], options, home=home))


def plan_all(
    targets: Sequence[Place] = (),
    options: Options | None = None,
    *,
    requirements: Sequence[Place] = (),
    home: Place | None = None,
) -> list[Record]:
    """What `build_all` would do for each project."""
    with _context(home) as context:
        batch = choose(_texts(targets), _texts(requirements), options or Options(), context, may_build=False)
        records: list[Record] = []
        for each in batch.requests:
            records.append(building.plan(each.following(records), batch.context))
        return records


def build(
    target: Place, options: Options | None = None, *, home: Place | None = None, listener: Listener | None = None
) -> Record:
    """Build, verify and install. A failure raises BuildkitError, whose `record` is the failed build's.

    Each project of a repository is built, and the result is the root's, or else the last one's. `build_all` gives each.
    """
    return _main(build_all([target], options, home=home, listener=listener))


def build_all(
    targets: Sequence[Place] = (),
    options: Options | None = None,
    *,
    requirements: Sequence[Place] = (),
    home: Place | None = None,
    listener: Listener | None = None,
) -> list[Record]:
    """Build each project of these targets and requirements files, in dependency order. The first failure raises."""
    with _context(home, listener) as context:
        batch = choose(_texts(targets), _texts(requirements), options or Options(), context, may_build=True)
        batch.install_dependencies()
        return _build_each(batch.requests, batch.context)


def setup(
    targets: Sequence[Place] = (".",),
    options: Options | None = None,
    *,
    env: Place = ".venv",
    gpu: str | None = None,
    driver: str | None = None,
    cpu: bool = False,
    torch: str | None = None,
    python_version: str | None = None,
    dry_run: bool = False,
    home: Place | None = None,
    listener: Listener | None = None,
) -> SetupResult:
    """Make an environment in which the targets run, and build them there. The first failure raises, at the end."""
    with _context(home, listener) as context:
        said = read_request(
            {"gpu": gpu, "driver": driver, "torch": torch, "python_version": python_version}, cpu=cpu, system=SYSTEM
        )
        request = SetupRequest(tuple(_texts(targets) or ["."]), options or Options(), said, Path(env))
        result = setting_up.plan(request, context) if dry_run else setting_up.setup(request, context)
        if result.error:
            raise result.error
        return result


def advise(
    targets: Sequence[Place] = (".",),
    options: Options | None = None,
    *,
    gpu: str | None = None,
    driver: str | None = None,
    cpu: bool = False,
    torch: str | None = None,
    python_version: str | None = None,
    home: Place | None = None,
) -> Advice:
    """The choice that `setup` would make, with the commands to run by hand."""
    with _context(home) as context:
        said = read_request(
            {"gpu": gpu, "driver": driver, "torch": torch, "python_version": python_version}, cpu=cpu, system=SYSTEM
        )
        return advice_for(SetupRequest(tuple(_texts(targets) or ["."]), options or Options(), said), context)


def list_extensions(python: Place | None = None, *, home: Place | None = None) -> list[InstalledExtension]:
    """Each compiled torch extension of an environment, whoever has installed it, and whether it still fits."""
    with _context(home) as context:
        return [each.summary() for each in listing.inventory(_text(python), context).listed]


def rebuild(
    names: Sequence[str] = (),
    options: Options | None = None,
    *,
    home: Place | None = None,
    listener: Listener | None = None,
) -> list[Record]:
    """Build again what is stale or broken, of these or of all. One with no known source is a Notice to the listener."""
    with _context(home, listener) as context:
        planned = plan_rebuild(_texts(names), options or Options(), context)
        for notice in planned.skipped:
            context.journal.warn(notice)
        return _build_each(planned.requests, context)


def remove(names: Sequence[str], python: Place | None = None, *, home: Place | None = None) -> list[str]:
    """Uninstall extensions. Returns them as NAME==VERSION."""
    with _context(home) as context:
        return list(removing.remove(_texts(names), _text(python), context).removed)


def env(
    options: Options | None = None, *, home: Place | None = None, listener: Listener | None = None
) -> dict[str, str | None]:
    """The variables with which a program compiles by the planned toolchain. None is for one to unset."""
    with _context(home, listener) as context:
        return launcher(options or Options(), context).changes


def run(
    command: Sequence[Place],
    options: Options | None = None,
    *,
    home: Place | None = None,
    listener: Listener | None = None,
) -> int:
    """Run a command with those variables and this process's streams. Returns its status, as subprocess gives it."""
    with _context(home, listener) as context:
        argv, variables = launcher(options or Options(), context, _texts(command)).launch(_texts(command), context.env)
        return process.attached(argv, variables)


def port(target: Place, options: Options | None = None, *, home: Place | None = None) -> PortPatch:
    """What `build` would change in an old source for this torch, as a patch for `git apply`."""
    with _context(home) as context:
        return porting.port(BuildRequest(os.fspath(target), options or Options()), context)


def doctor(python: Place | None = None, *, gpu_test: bool = False, home: Place | None = None) -> list[Finding]:
    """Check the GPU, driver, torch, toolkit, compiler and extensions of an environment."""
    with _context(home) as context:
        return examine(_text(python), context, gpu_test=gpu_test)


def _build_each(requests: Sequence[BuildRequest], context: Context) -> list[Record]:
    records: list[Record] = []
    for each in requests:
        records.append(building.build(each.following(records), context).record)
    return records


def _text(given: Place | None) -> str | None:
    return os.fspath(given) if given else None


def _main(records: list[Record]) -> Record:
    return next((each for each in records if parse_target(each.target).subdirectory == "."), records[-1])


def _texts(given: Sequence[Place]) -> list[str]:
    return [os.fspath(each) for each in ([given] if isinstance(given, (str, os.PathLike)) else given)]


@contextmanager
def _context(home: Place | None, listener: Listener | None = None) -> Iterator[Context]:
    """The context of one call, out of which only a BuildkitError comes."""
    try:
        context = Context.create(os.environ, listener, os.fspath(home) if home else None)
        with context.cleanup:
            yield context
    except BuildkitError:
        raise
    except Exception as raised:
        raise as_error(raised) from raised
