"""Repeating a whole environment from the record of its `setup`."""

from dataclasses import replace
from pathlib import Path

from buildkit.model.options import Options
from buildkit.model.record import Record
from buildkit.report.advise.choose_torch import TorchRequest
from buildkit.workflows.setup.path import SetupResult
from buildkit.workflows.setup.request import SYSTEM, SetupRequest


def request_of(old: Record, here: Options, folder: Path) -> SetupRequest:
    """The same stack, targets and versions, in another folder. --source gives the one target another place."""
    made, then = old.environment, old.options
    assert made
    is_checkout = len(made.targets) == 1 and Path(made.targets[0]).is_absolute() and not then.source
    options = replace(
        then,
        **{name: getattr(here, name) for name in ("cuda_home", "jobs", "offline", "shared_cache", "out", "force")},
        source=then.source if is_checkout else here.source or then.source,
        arch=";".join(made.archs) or None,
        as_of=made.as_of or "now",
        cache=False,  # a cached wheel would prove nothing
    )
    stack = made.stack
    said = TorchRequest(stack.torch, stack.cuda, cpu=not made.archs, python=stack.python, system=SYSTEM)
    targets = (here.source,) if is_checkout and here.source else made.targets
    return SetupRequest(targets, options, said, folder, old.pins, made.set_aside)


def differences(old: Record, new: SetupResult) -> list[str]:
    """How the new environment differs from the recorded one."""
    assert old.environment and new.record and new.record.environment
    wheels = new.record.environment.wheels
    found = [f"the wheel of {name}" for name, then in old.environment.wheels.items() if wheels.get(name) != then]
    return found + sorted(set(old.pins) ^ set(new.record.pins))
