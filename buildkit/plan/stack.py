"""Choosing a Python, a torch and a CUDA for some code and a machine. It is a pure function of those and the tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

from packaging.specifiers import SpecifierSet

from buildkit.base.errors import Notice, Refusal
from buildkit.base.text import dotted, numbers
from buildkit.model import torch_table
from buildkit.model.cuda_tables import cuda_release, driver_runs, gpu_table, oldest_driver
from buildkit.model.recipe import Mismatch, Recipe, Revision
from buildkit.model.stack import Host, Part, Stack, Statement, Wish
from buildkit.model.torch_table import Release, cuda_of
from buildkit.plan import features, revisions
from buildkit.plan.archs import runs_on
from buildkit.plan.rules import OLDEST_FETCHABLE_CUDA

_PYTHON_SETTLES = 270  # days after which most packages have wheels for a new Python
_PYTHON_LASTS = 5 * 365


@dataclass(frozen=True)
class Build:
    """One build of torch."""

    release: Release
    variant: str

    @property
    def cuda(self) -> str | None:
        return cuda_of(self.variant)

    def __str__(self) -> str:
        return f"torch {self.release.torch} for {f'CUDA {self.cuda}' if self.cuda else 'the CPU'}"


def choose_stack(wish: Wish, host: Host) -> Stack:
    """The authors' stack if this machine can run and compile it, or else the nearest. With none, it refuses."""
    choice = _Choice(wish, host)
    builds = sorted(choice.builds(), key=choice.rank)
    if not builds:
        asked = f"torch {host.torch or 'at all'}{f'+{host.variant}' if host.variant else ''}"
        where = "for this machine" if host.builds is None else "on any index that can be reached"
        fix = "`buildkit advise` lists the builds. BUILDKIT_TORCH_MIRROR names a mirror of PyTorch's index."
        raise Refusal("package-unavailable", f"There is no {asked} {where}.", fix)
    if not (best := next(filter(choice.fits, builds), None)):
        raise choice.refusal(builds)
    python = choice.python_for(best)
    assert python
    reasons = (choice.wanted_why, *choice.why_not_nearer(best, builds), choice.cuda_reason(best))
    return Stack(python, best.release.torch, best.variant, best.cuda, (*reasons, choice.python_reason(best, python)))


def machine_objections(
    build: Build, gpus: tuple[str, ...], driver: str | None, system: str, machine: str
) -> Iterator[Notice]:
    """Why a build of torch does not run on these GPUs with this driver."""
    if not (cuda := build.cuda):
        return
    if driver and not driver_runs(newest_in_branch(driver), cuda, system):
        yield Notice("driver-too-old", f"CUDA {cuda} needs driver {oldest_driver(cuda, system)}, not {driver}.")
    for gpu in gpus:
        if not runs_on(kernels := torch_table.kernels_of(build.release, cuda, machine), gpu, cuda):
            gpu_is_newer = int(gpu.replace(".", "")) > int(kernels[0][3:])
            cause = "torch-too-old-for-gpu" if gpu_is_newer else "arch-dropped-by-nvcc"
            yield Notice(cause, f"{build} has no kernels for compute capability {gpu}.")


def newest_in_branch(driver: str) -> str:
    """The newest driver that a version can mean: '525' is that branch, in any of its releases."""
    return driver if "." in driver else f"{driver}.999"


def runs_in_part(cuda: str | None, driver: str | None, system: str) -> bool:
    """Whether the driver is older than this CUDA's own, so that it runs machine code but cannot translate PTX."""
    release = cuda_release(cuda) if cuda else None
    return bool(release and driver and numbers(newest_in_branch(driver)) < numbers(release.driver[system]))


def has_prefix(version: str, wanted: str | None) -> bool:
    return numbers(version)[: len(numbers(wanted or ""))] == numbers(wanted or "")


def _holds(versions: str, version: str, part: Part) -> bool:
    """A Python or a CUDA is known by two numbers, so either end of that series may meet the specifier."""
    ends = [version] if part == "torch" else [version, f"{version}.99"]
    return any(each in SpecifierSet(versions) for each in ends)


def _is_exact(statement: Statement) -> bool:
    return "==" in statement.versions


class _Choice:
    """The rules of one choice."""

    def __init__(self, wish: Wish, host: Host) -> None:
        self._wish, self._host = wish, host
        self._releases = list(torch_table.table().releases)
        pinned = next((each.versions.strip("=.*") for each in self._stated("torch") if _is_exact(each)), None)
        if numbers(named := host.torch or pinned or "") > self._releases[-1].version:  # unknown, and not wrong
            self._releases.append(torch_table.like_the_newest(named))
        self._wanted, self.wanted_why = self._wanted_release()

    def _stated(self, part: Part) -> list[Statement]:
        return [each for each in self._wish.statements if each.part == part]

    def _wanted_release(self) -> tuple[Release, Notice]:
        """The release that the code would be best off with, on a machine that could run any."""
        wish, fitting, counted = self._wish, self._releases, list[Statement]()
        if self._host.torch:
            named = [each for each in fitting if has_prefix(each.torch, self._host.torch)] or fitting
            return named[-1], Notice("torch-given", f"torch {self._host.torch} is the one that you named or have.")
        for statement in self._stated("torch"):
            if narrower := [each for each in fitting if _holds(statement.versions, each.torch, "torch")]:
                fitting, counted = narrower, [*counted, statement]
        if exact := next(filter(_is_exact, counted), None):
            return fitting[-1], Notice("torch-stated", f"{exact.origin} names torch {exact.versions.strip('=.*')}.")
        if not wish.day:
            tried = [each for each in fitting if self._is_tried(each)] or fitting
            names = " and ".join(recipe.name for recipe, _ in wish.recipes)
            known = (
                f"on which {names} is known to build in full"
                if names and self._is_tried(tried[-1])
                else "that buildkit knows"
            )
            return tried[-1], Notice("torch-newest", f"torch {tried[-1].torch} is the newest {known}.")
        release = ([each for each in fitting if each.day <= wish.day] or fitting[:1])[-1]
        limits = "".join(f" {each.origin} asks for torch{each.versions}." for each in counted[:2])
        is_then = release.day <= wish.day
        message = (
            f"torch {release.torch} is the {'newest of' if is_then else 'nearest to'} {wish.day}, {wish.day_origin}."
        )
        return release, Notice("torch-by-date", message + limits)

    def _is_tried(self, release: Release) -> bool:
        def tried(recipe: Recipe, wanted: tuple[str, ...]) -> tuple[str, ...]:
            revision = next(self._revisions(recipe, wanted, release, release.pythons.split()[-1]), None)
            return revision.tried if revision else recipe.tried

        return all(dotted(release.torch) in map(dotted, tried(*each)) for each in self._wish.recipes)

    def _revisions(self, recipe: Recipe, wanted: tuple[str, ...], release: Release, python: str) -> Iterator[Revision]:
        for each in recipe.revisions:
            suits = _holds(each.torch, release.torch, "torch") and _holds(each.python, python, "python")
            if suits and all(revisions.has_feature(recipe, each, name) for name in wanted):
                yield each

    def builds(self) -> list[Build]:
        host, found = self._host, []
        for release in (each for each in self._releases if has_prefix(each.torch, host.torch)):
            found += [Build(release, each) for each in release.variants_on(host.system) if not each.startswith("rocm")]
        found = [each for each in found if host.builds is None or (each.release.torch, each.variant) in host.builds]
        if host.variant:
            return [each for each in found if each.variant == host.variant]
        # A CUDA build runs on the CPU too, and may be all that there is.
        return [each for each in found if bool(each.cuda) == bool(host.gpus) or (each.cuda and host.builds is not None)]

    def rank(self, build: Build) -> tuple[object, ...]:
        """A newer torch is nearer than any older one, since old code can be ported and new code cannot."""
        wish, host, release, wanted = self._wish, self._host, build.release, self._wanted
        series = list(dict.fromkeys(each.version[:2] for each in self._releases))
        gap = series.index(release.version[:2]) - series.index(wanted.version[:2])
        ranges = (each for each in self._stated("torch") if not _is_exact(each))
        unmet = sum(
            _holds(each.versions, wanted.torch, "torch") > _holds(each.versions, release.torch, "torch")
            for each in ranges
        )
        if build.cuda and not host.gpus:
            nearness: tuple[object, ...] = (False, abs(gap) + 3)  # gigabytes that nothing will use
        else:
            is_far_side = bool(host.gpus) and (gap < 0 if wish.day else gap > 0)
            nearness = (is_far_side, abs(gap))
        stated = [each for each in self._stated("cuda") if _is_exact(each)][:1]
        cuda = (
            not all(_holds(each.versions, build.cuda or "0", "cuda") for each in stated),
            runs_in_part(build.cuda, host.driver, host.system),
            build.variant != release.default,
            build.cuda not in host.toolkits,
            numbers(build.cuda or "") < numbers(OLDEST_FETCHABLE_CUDA),
            [-each for each in numbers(build.cuda or "")],
        )
        return unmet, *nearness, release != wanted, [-each for each in release.version], *cuda

    def fits(self, build: Build) -> bool:
        return not next(self._objections(build, self._host), None)

    def _objections(self, build: Build, host: Host) -> Iterator[Notice]:
        cuda = build.cuda if host.gpus else None
        for limit in self._wish.limits:
            version = build.release.torch if limit.part == "torch" else cuda
            if version and not _holds(limit.versions, version, limit.part):
                yield limit.why
        if cuda:
            yield from machine_objections(build, host.gpus, host.driver, host.system, host.machine)
            known = cuda_release(cuda)
            for gpu in (each for each in host.gpus if known and each not in known.archs):
                yield Notice("nvcc-too-old-for-gpu", f"CUDA {cuda} cannot compile for compute capability {gpu}.")
            yield from self._toolkit_objections(cuda, host)
        for recipe, wanted in self._wish.recipes:
            yield from self._recipe_objections(recipe, wanted, build, host)
        if not self.python_for(build):
            offered = ", ".join(build.release.pythons_on(host.system))
            needed = f"Python {host.python} is asked for" if host.python else "buildkit and the code need another"
            yield Notice("python-unsupported", f"torch {build.release.torch} is for Python {offered}, and {needed}.")

    def _toolkit_objections(self, cuda: str, host: Host) -> Iterator[Notice]:
        exact = [recipe.name for recipe, _ in self._wish.recipes if recipe.mismatch is Mismatch.EXACT]
        can_fetch = host.has_cuda_archives or (host.system == "linux" and numbers(cuda) >= (12,))
        fetchable = [max(cuda, OLDEST_FETCHABLE_CUDA, key=numbers)] if can_fetch else []
        parts = 2 if exact else 1
        if self._wish.has_cuda_code and dotted(cuda, parts) not in (
            dotted(each, parts) for each in (*host.toolkits, *fetchable)
        ):
            why = "no such toolkit can be fetched" if can_fetch else "NVIDIA's archives cannot be reached"
            needs = f"{exact[0]} needs nvcc {cuda} exactly" if exact else f"The code needs an nvcc {dotted(cuda, 1)}"
            yield Notice("toolkit-unavailable", f"{needs}, and {why}.")

    def _recipe_objections(self, recipe: Recipe, wanted: tuple[str, ...], build: Build, host: Host) -> Iterator[Notice]:
        torch, python = build.release.torch, self.python_for(build) or build.release.pythons.split()[-1]
        revision = next(self._revisions(recipe, wanted, build.release, python), None)
        name = f"{recipe.name} with {', '.join(wanted)}" if wanted else recipe.name
        parts = [features.in_revision(recipe, each, revision) for each in wanted]
        if (recipe.revisions and not revision) or not all(_holds(each.torch, torch, "torch") for each in parts):
            yield Notice("no-revision-fits", f"No revision of {name} is for torch {torch} and Python {python}.")
        if not (host.gpus and build.cuda):
            return
        for least in filter(None, (recipe.min_cuda, *(each.min_cuda for each in parts))):
            if numbers(build.cuda) < numbers(least):
                yield Notice("nvcc-below-project-minimum", f"{name} needs CUDA {least} or later.")
        for least in filter(None, (recipe.min_arch, *(each.min_arch for each in parts))):
            if max(map(numbers, host.gpus)) < numbers(least):
                yield Notice("gpu-too-old-for-project", f"{name} needs compute capability {least} or later.")

    def python_for(self, build: Build) -> str | None:
        """The one that is stated, or else buildkit's own if it was in use at the time, or else the usual one then."""
        released, host = torch_table.table().pythons, self._host
        fitting = [each for each in build.release.pythons_on(host.system) if each in released]
        if host.python:
            return host.python if host.python in fitting else None
        for statement in sorted(self._stated("python"), key=_is_exact):
            if narrower := [each for each in fitting if _holds(statement.versions, each, "python")]:
                fitting = narrower
            elif _is_exact(statement) and fitting:
                minor = numbers(statement.versions.strip("=.*"))
                return fitting[0] if minor < numbers(fitting[0]) else fitting[-1]
        day = date.fromisoformat(self._wish.day or build.release.day)
        ages = {each: (day - date.fromisoformat(released[each])).days for each in fitting}
        settled = [each for each in fitting if ages[each] >= _PYTHON_SETTLES] or fitting[:1]
        if host.own_python in settled and ages[host.own_python] < _PYTHON_LASTS:
            return host.own_python
        return settled[-1] if settled else None

    def why_not_nearer(self, best: Build, builds: list[Build]) -> Iterator[Notice]:
        """What stands against the wanted release, or against the CUDA that the repository names."""
        stated = next(filter(_is_exact, self._stated("cuda")), None)
        own = [each for each in builds if each.release == self._wanted]
        if best.release != self._wanted:
            newest_first = sorted(own, key=lambda each: numbers(each.cuda or ""), reverse=True)
            against = min((list(self._objections(each, self._host)) for each in newest_first), key=len, default=[])
            first = against[0] if against else Notice("variant-unavailable", "That cannot be had for this machine.")
            yield Notice(first.id, f"{first.message} So the nearest that fits is taken: torch {best.release.torch}.")
        elif stated and best.cuda and not _holds(stated.versions, best.cuda, "cuda"):
            named = [each for each in own if _holds(stated.versions, each.cuda or "0", "cuda")]
            why = next(self._objections(named[0], self._host), None) if named else None
            said_why = why.message if why else "No such build of this torch can be had."
            yield Notice(
                why.id if why else "variant-unavailable",
                f"{stated.origin} names CUDA {stated.versions.strip('=.*')}. {said_why}",
            )

    def cuda_reason(self, best: Build) -> Notice:
        host = self._host
        if not host.gpus:
            unused = f" No CPU build can be had, so it is the one for CUDA {best.cuda}." if best.cuda else ""
            return Notice("cpu-chosen", f"It is for the CPU, as you asked.{unused}")
        stated = [
            each for each in self._stated("cuda") if _is_exact(each) and _holds(each.versions, best.cuda or "0", "cuda")
        ]
        why = ", and is the usual build of that torch" if best.variant == best.release.default else ""
        why = f", and {stated[0].origin} names it" if stated else why
        driver = f" with driver {host.driver}" if host.driver else ""
        unknown = "" if host.driver else f" It needs driver {oldest_driver(best.cuda or '', host.system)} or later."
        return Notice(
            "cuda-chosen",
            f"CUDA {best.cuda} runs on compute capability {' and '.join(host.gpus)}{driver}{why}.{unknown}",
        )

    def python_reason(self, best: Build, python: str) -> Notice:
        stated = next(filter(_is_exact, self._stated("python")), None)
        if self._host.python:
            why = "is the one that you named or have"
        elif stated and _holds(stated.versions, python, "python"):
            why = f"is what {stated.origin} names"
        elif stated:
            why = f"is the nearest to the {stated.versions.strip('=.*')} of {stated.origin} that can be used"
        else:
            why = f"suits torch {best.release.torch} and the packages of its time"
        return Notice("python-chosen", f"Python {python} {why}.")

    def refusal(self, builds: list[Build]) -> Refusal:
        """Why the builds that come closest do not fit, and on which GPUs one would."""
        against = {each: list(self._objections(each, self._host)) for each in builds}
        limits = [each.why for each in self._wish.limits]
        within = [each for each in builds if not any(why in limits for why in against[each])] or builds
        newest_first = sorted(within, key=lambda each: (each.release.version, numbers(each.cuda or "")), reverse=True)
        closest = min(newest_first, key=lambda each: len(against[each]))
        said = [why for why in limits if any(why in each for each in against.values())] + against[closest]
        lines = ["No stack fits both this code and this machine.", *dict.fromkeys(each.message for each in said)]
        others = []
        for capability, name in gpu_table().examples.items() if self._host.gpus else ():
            host = replace(self._host, gpus=(capability,), driver=None)
            if any(not next(self._objections(each, host), None) for each in builds):
                others.append(f"{name} ({capability})")
        fix = "No other GPU would help. Change the code or the options that are named above."
        if others:
            fix = f"With a driver that is new enough, it would fit on these GPUs and their like: {', '.join(others)}."
        return Refusal(said[0].id, "\n".join(lines), fix)
