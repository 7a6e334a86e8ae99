"""torch against the packages around it: its companions, NumPy, Python, and compiled extensions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.diagnose import signatures
from buildkit.diagnose.finding import Finding, error, ok, warning
from buildkit.diagnose.refine import demangle
from buildkit.diagnose.torch_table import release_of
from buildkit.errors import InputError
from buildkit.home import Home
from buildkit.install import binary, current
from buildkit.install.loader import Loaded, load_all
from buildkit.journal import Journal
from buildkit.plan.archs import runs_on
from buildkit.plan.decide import OLDEST_TARGET
from buildkit.probe import packages
from buildkit.probe.facts import Facts, Python, Torch
from buildkit.probe.packages import Package
from buildkit.recipe import catalogue
from buildkit.recipe.model import Recipe
from buildkit.text import dotted, numbers

_COMPANIONS = ("torchvision", "torchaudio", "torchtext")
# Anything else that a library lacks is its package's business: many are optional, or loaded in an order.
_BROKEN = re.compile(
    r"undefined symbol: (?P<symbol>_Z\w{0,8}?(?:2at|3c10|5torch|6caffe2)\w+)|"
    r"(?P<library>lib(?:cudart|c10|torch)\w*\.so[.\d]*): cannot open|WinError 127"
)


@dataclass(frozen=True)
class Extension:
    package: Package
    modules: dict[str, Path]
    loaded: dict[str, Loaded]


def load_extensions(python: Python, home: Home) -> list[Extension]:
    """It needs no facts about torch, so it can run beside the probe, and doctor waits for one import only."""
    found = {
        package: linked
        for package in packages.installed(python).values()
        if package.name != "torch" and not package.name.startswith("nvidia-")
        if (
            linked := {
                name: path
                for name, path in current.modules_of(package).items()
                if binary.links_to_torch(path) or current.provenance_of(package)
            }
        )
    }
    loaded: dict[str, Loaded] = {}
    if found and numbers(python.version) >= OLDEST_TARGET:
        with suppress(OSError), home.scratch() as scratch:
            modules: dict[str, Path | None] = {name: path for linked in found.values() for name, path in linked.items()}
            loaded = load_all(modules, python, scratch, Journal(), link_only=True)
    return [
        Extension(package, linked, {name: loaded[name] for name in linked if name in loaded})
        for package, linked in found.items()
    ]


def check_companions(facts: Facts, torch: Torch) -> Iterator[Finding]:
    present, release = packages.installed(facts.python), release_of(torch.version)
    fix = f"For the set that fits:  buildkit advise --torch {torch.release}"
    for package in (present[name] for name in _COMPANIONS if name in present):
        needs = [
            each
            for each in packages.requirements(package.metadata, facts.python)
            if each.name == "torch" and each.specifier
        ]
        listed = release.fitting(package.name) if release else []
        label = package.version.partition("+")[2]
        name = f"{package.name} {package.version}"
        if needs and not any(
            needs[0].specifier.contains(version, prereleases=True)
            for version in (torch.version, torch.release, f"{torch.release}+{torch.variant}")
        ):
            yield error("torchvision-mismatch", f"{name} needs {needs[0]}, and torch is {torch.version}.", fix)
        elif not needs and listed and dotted(package.version) not in map(dotted, listed):
            yield error(
                "torchvision-mismatch",
                f"torch {torch.release} goes with {package.name} {listed[0]}, not {package.version}.",
                fix,
            )
        elif re.match(r"cpu|cu\d|rocm", label) and label[:4] != torch.variant[:4] and package.name != "torchtext":
            yield error("torchvision-mismatch", f"{name} is another build than torch's, which is {torch.variant}.", fix)
        else:
            yield ok(
                package.name,
                f"{name} fits this torch."
                if needs or listed
                else f"{name} is past buildkit's table, so its fit is unknown.",
            )
    if (numpy := present.get("numpy")) and numbers(numpy.version) >= (2,) and numbers(torch.version) < (2, 3):
        yield error(
            "numpy2-abi",
            f"torch {torch.release} was built for NumPy 1, and NumPy is {numpy.version}.",
            'pip install "numpy<2"',
        )
    python = dotted(facts.python.version)
    if release and numbers(python) < numbers(release.pythons.split()[0]):
        yield warning(
            "python-unsupported",
            f"torch {torch.release} supports Python {release.pythons.replace(' ', ', ')}, not {python}.",
            fix,
        )


def check_extensions(facts: Facts, extensions: list[Extension]) -> Iterator[Finding]:
    recipes = _recipes()
    for extension in extensions if facts.torch else ():
        package = extension.package
        recipe = recipes.get(package.name)
        rebuild = f"Build it again:  buildkit build {recipe.name if recipe else 'PATH-TO-ITS-SOURCE'} --force"
        rebuild = "Install the matching release:  buildkit advise" if package.name in _COMPANIONS else rebuild
        yield _condition(extension, facts, rebuild)
    for name, package in packages.installed(facts.python).items():
        if not (recipe := recipes.get(name)):
            continue
        needs = {canonicalize_name(each.name) for each in packages.requirements(package.metadata, facts.python)}
        needs |= {
            canonicalize_name(word)
            for path in package.info.glob("requires.txt")
            for word in re.findall(r"(?m)^[\w.-]+", path.read_text())
        }
        if recipe.impostor and canonicalize_name(recipe.impostor.requires) in needs:
            known = next(
                (each for each in signatures.table().causes if each.id == recipe.impostor.cause and each.message), None
            )
            yield error(
                recipe.impostor.cause,
                known.message if known else f"This {name} is another project.",
                known.fix if known else "",
            )
        elif (
            recipe.modes[recipe.best_mode].modules
            and package.info.suffix == ".dist-info"
            and not current.modules_of(package)
        ):
            yield warning(
                "installed-without-extensions",
                f"{name} is installed with nothing compiled.",
                f"To see why:  buildkit plan {recipe.name}",
            )


def _condition(extension: Extension, facts: Facts, rebuild: str) -> Finding:
    name = f"{extension.package.name} {extension.package.version}"
    for module, loaded in extension.loaded.items():
        if found := _BROKEN.search(loaded.error or ""):
            lacks = demangle(found["symbol"]) if found["symbol"] else found["library"] or "a function of torch's"
            cause = "cuda-runtime-library-missing" if "cud" in (found["library"] or "") else "torch-binary-mismatch"
            return error(cause, f"{name} was built for another torch or CUDA: {module} lacks {lacks}.", rebuild)
    provenance = current.provenance_of(extension.package)
    built_for = provenance.inputs.get("torch", "").split()[:2] if provenance else []
    if built_for and facts.torch and built_for != [facts.torch.release, facts.torch.variant]:
        return warning(
            "torch-binary-mismatch", f"{name} loads, but it was built for torch {' '.join(built_for)}.", rebuild
        )
    gpus = [gpu for gpu in facts.gpus if gpu.visible]
    code = {target for path in extension.modules.values() for target in binary.gpu_code(path)} if gpus else set()
    for gpu in gpus:
        if code and gpu.capability and not runs_on(code, gpu.capability):
            return error(
                "built-for-other-gpu",
                f"{name} has no code for the {gpu.name} ({gpu.capability}), only {' '.join(sorted(code))}.",
                rebuild,
            )
    unloaded = (
        sum(bool(each.error) for each in extension.loaded.values()) + len(extension.modules) - len(extension.loaded)
    )
    return ok(
        "extension",
        f"{name} links against this torch"
        + f"; {unloaded} of its libraries could not be checked" * bool(unloaded)
        + ".",
    )


def _recipes() -> dict[str, Recipe]:
    found = {}
    for path in catalogue.known().values():
        with suppress(InputError):
            recipe = catalogue.load(path)
            found[str(canonicalize_name(recipe.distribution or recipe.name))] = recipe
    return found
