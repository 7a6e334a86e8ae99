"""Finding the installed torch extensions, and judging each against the target's torch and GPUs."""

import enum
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.errors import Notice
from buildkit.base.events import Journal
from buildkit.base.text import numbers
from buildkit.model.facts import Facts, Python
from buildkit.model.options import Mode
from buildkit.model.stored.receipt import RECEIPT, RECEIPT_NAME
from buildkit.plan.planner import OLDEST_TARGET
from buildkit.report.advise.wheel_fit import gpu_misfit, label_misfits, provenance_misfit
from buildkit.report.explain import diagnostic
from buildkit.source.targets import parse_target
from buildkit.target import packages
from buildkit.target.packages import Package
from buildkit.wheels import binary, import_survey, installed
from buildkit.wheels.loader import LoadResult, load_all


class State(str, enum.Enum):
    """Whether an extension fits."""

    CURRENT = "current"
    STALE = "stale"  # it is known to be for another torch or GPU, whether or not it loads
    BROKEN = "broken"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Found:
    """An installed package that is ours or has modules built against torch, and how each of those linked."""

    package: Package
    modules: dict[str, Path]
    loaded: dict[str, LoadResult]

    @property
    def mode(self) -> Mode:
        if provenance := installed.provenance_of(self.package):
            return next((each for each in Mode if each.value == provenance.inputs.get("mode")), Mode.CPP)
        return installed.mode_of(self.modules.values())


@dataclass(frozen=True)
class Fit:
    """The verdict on one of them."""

    state: State
    why: Notice
    works: bool = True  # as far as can be seen


def extensions_in(python: Python) -> dict[Package, dict[str, Path]]:
    """Each extension of the target, with its compiled modules."""
    present = packages.installed(python).values()
    return {each: linked for each in present if (linked := _torch_modules(each, python)) or installed.is_ours(each)}


def find_extensions(python: Python, context: Context) -> list[Found]:
    """Link their modules. It needs no facts about torch, so it can run beside the probe, and wait for one import."""
    found = extensions_in(python)
    modules: dict[str, Path | None] = {name: path for linked in found.values() for name, path in linked.items()}
    loaded: dict[str, LoadResult] = {}
    if modules and numbers(python.version) >= OLDEST_TARGET:
        with suppress(OSError), context.home.scratch() as scratch:
            loaded = load_all(modules, python, scratch, replace(context, journal=Journal()), link_only=True)
    return [
        Found(package, linked, {name: loaded[name] for name in linked if name in loaded})
        for package, linked in sorted(found.items(), key=lambda each: each[0].name)
    ]


def _torch_modules(package: Package, python: Python) -> dict[str, Path]:
    if package.name == "torch" or package.name.startswith("nvidia-"):
        return {}
    modules, is_ours = installed.modules_of(package, python).items(), installed.is_ours(package)
    return {name: path for name, path in modules if is_ours or binary.links_to_torch(path)}


def judge(found: Found, facts: Facts) -> Fit:
    """Whether it fits, and if not, the weightiest reason."""
    package, torch = found.package, facts.torch
    if not torch:
        return Fit(State.BROKEN, Notice("torch-missing", "It needs torch, which is absent or does not import."), False)
    provenance, failure = installed.provenance_of(package), _link_failure(found) or _lost_file(found)
    release, _, label = package.version.partition("+")
    labelled = next(label_misfits(package.name, release, label, torch), None)
    if other := provenance_misfit(provenance, torch) if provenance else labelled:
        return Fit(State.STALE, other, works=not failure)
    if failure:
        return Fit(State.BROKEN, failure, works=False)
    if unmet := _unmet_requirement(package, facts.python):
        return Fit(State.BROKEN, unmet)
    if other := gpu_misfit(found.modules.values(), facts):
        return Fit(State.STALE, other, works=False)
    if problems := import_survey.noted(package):
        message = f"Its compiled modules fit, but when it was last built: {problems[0].message}"
        return Fit(State.CURRENT, Notice(problems[0].id, message, problems[0].fix))
    unloaded = len(found.modules) - sum(not each.error for each in found.loaded.values())
    unchecked = f"; {unloaded} of its libraries could not be checked" if unloaded else ""
    fits = f"It links against this torch{unchecked}." if found.modules else "It has nothing compiled."
    return Fit(State.CURRENT, Notice("extension", fits))


def _unmet_requirement(package: Package, python: Python) -> Notice | None:
    """Of one that buildkit has installed with its dependencies."""
    receipt = RECEIPT.read_or_none(package.info / RECEIPT_NAME)
    if not (receipt and receipt.deps):
        return None
    unmet = packages.unmet(package, parse_target(receipt.extension.name).extras, python)
    return Notice("requirement-unmet", f"It needs {unmet[0]}, which is not installed.") if unmet else None


def _link_failure(found: Found) -> Notice | None:
    """What else a library of another's lacks is its package's business: many are optional, or loaded in an order."""
    for module, loaded in found.loaded.items():
        said = diagnostic.read(loaded.error or "", "")
        is_cudas = said.kind == "shared" and ("cudart" in said.name or (said.owner == "torch" and "cuda" in said.name))
        if is_cudas or said.owner == "torch" or "WinError 127" in said.text:
            cause = "cuda-runtime-library-missing" if is_cudas else "torch-binary-mismatch"
            lacks = said.name or "a function of torch's"
            return Notice(cause, f"It was built for another torch or CUDA: {module} lacks {lacks}.")
        if loaded.error and installed.is_ours(found.package) and said.owner != "driver":  # it has loaded before
            return Notice("import-failed", f"It no longer loads: {loaded.error}")
    return None


def _lost_file(found: Found) -> Notice | None:
    if not (provenance := installed.provenance_of(found.package)):
        return None
    needed = (path for path in found.package.paths() if path.suffix != ".pyc" and path.parent != found.package.info)
    lost = [path.name for path in needed if not os.path.lexists(path)]
    lost += [name for name in provenance.declared if not any(f".{each}".endswith(f".{name}") for each in found.modules)]
    return Notice("installed-without-extensions", f"It has lost {lost[0]}.") if lost else None
