"""`remove`: taking extensions out of the target, all of them or none."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import Notice, Refusal
from buildkit.model.facts import Python
from buildkit.plan import rules
from buildkit.report.extensions.fit import extensions_in
from buildkit.report.extensions.naming import named
from buildkit.target import packages
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.target.packages import Package
from buildkit.wheels import swap
from buildkit.wheels.editable.in_checkout import withdrawals
from buildkit.wheels.replacement import replacements
from buildkit.wheels.stage import StagedWheels


@dataclass(frozen=True)
class Removal:
    """What has been removed, as NAME==VERSION, and from which environment."""

    removed: tuple[str, ...]
    environment: Path


def remove(names: Sequence[str], target: str | None, context: Context) -> Removal:
    """Uninstall. From a checkout goes only what an editable install put there, unless another environment uses it."""
    python = probe_python(find_interpreter(target, context.env), context.env)
    if refused := rules.target_objection(python):
        raise Refusal(refused.id, refused.message, "Remove it with whatever has installed it.")
    with swap.exclusive(python.site, context), context.home.scratch() as scratch:
        chosen = named(names, list(extensions_in(python)), python, context.env)
        for package in (each for each in chosen if each.info.parent not in (python.site, python.scheme["purelib"])):
            message = f"{package.name} lies in {package.info.parent}, which is not this environment's own."
            raise Refusal("not-in-target", message, "Name the environment that has it with --python.")
        nothing = StagedWheels(scratch / "stage", Path(), (), {}, {each.name: each.version for each in chosen})
        entries = replacements(nothing, python, context.journal, force=False)
        entries += [entry for each in chosen for entry in withdrawals(each, scratch / "in-place")]
        swap.install(entries, python.site, context, lambda: None)
    _warn_of_dependents(chosen, python, context)
    return Removal(tuple(f"{each.name}=={each.version}" for each in chosen), python.prefix)


def _warn_of_dependents(removed: list[Package], python: Python, context: Context) -> None:
    gone = {each.name for each in removed}
    for owner in packages.installed(python).values():
        for name in sorted(
            gone & {packages.name_in(each.name) for each in packages.applicable(owner.requires, python)}
        ):
            context.journal.warn(Notice("dependency-conflict", f"{owner.name} requires {name}, and may not work now."))
