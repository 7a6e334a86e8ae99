"""torch against the packages around it: its companions, NumPy, Python, and compiled extensions."""

import re
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from buildkit.base.context import Context
from buildkit.base.text import command_line, dotted, numbers
from buildkit.model.facts import Facts, Torch
from buildkit.model.finding import Finding, error, ok, warning
from buildkit.model.torch_table import release_of
from buildkit.report.explain import signatures
from buildkit.report.extensions.fit import Found, State, judge
from buildkit.report.extensions.sources import (
    is_wheel_file,
    receipt_for,
    recipes_by_distribution,
    without_source,
)
from buildkit.target import packages
from buildkit.target.packages import Package
from buildkit.wheels import installed


def check_companions(facts: Facts, torch: Torch) -> Iterator[Finding]:
    """Check that torchvision, torchaudio, torchtext, NumPy and Python fit this torch."""
    present, release = packages.installed(facts.python), release_of(torch.version)
    fix = f"For the set that fits:  buildkit advise --torch {torch.release}"
    spellings = (torch.version, torch.release, f"{torch.release}+{torch.variant}")
    for package in (present[name] for name in packages.FOLLOW_TORCH if name in present):
        needs = [each for each in packages.applicable(package.requires, facts.python) if each.name == "torch"]
        needs = [each for each in needs if each.specifier]
        listed = release.fitting(package.name) if release else []
        label = package.version.partition("+")[2]
        name = f"{package.name} {package.version}"
        if needs and not any(needs[0].specifier.contains(version, prereleases=True) for version in spellings):
            yield error("torchvision-mismatch", f"{name} needs {needs[0]}, and torch is {torch.version}.", fix)
        elif not needs and listed and dotted(package.version) not in map(dotted, listed):
            message = f"torch {torch.release} goes with {package.name} {listed[0]}, not {package.version}."
            yield error("torchvision-mismatch", message, fix)
        elif re.match(r"cpu|cu\d|rocm", label) and label[:4] != torch.variant[:4] and package.name != "torchtext":
            yield error("torchvision-mismatch", f"{name} is another build than torch's, which is {torch.variant}.", fix)
        else:
            fit = "fits this torch" if needs or listed else "is past buildkit's table, so its fit is unknown"
            yield ok(package.name, f"{name} {fit}.")
    if (numpy := present.get("numpy")) and numbers(numpy.version) >= (2,) and numbers(torch.version) < (2, 3):
        message = f"torch {torch.release} was built for NumPy 1, and NumPy is {numpy.version}."
        yield error("numpy2-abi", message, 'pip install "numpy<2"')
    python = dotted(facts.python.version)
    if release and numbers(python) < numbers(release.pythons.split()[0]):
        message = f"torch {torch.release} supports Python {release.pythons.replace(' ', ', ')}, not {python}."
        yield warning("python-unsupported", message, fix)


def check_extensions(facts: Facts, extensions: list[Found], context: Context) -> Iterator[Finding]:
    """Check that each extension fits this torch and GPU, and that no known project is a namesake or uncompiled."""
    recipes = recipes_by_distribution(context.env)
    for extension in extensions if facts.torch else ():
        fit, package = judge(extension, facts), extension.package
        message = f"{package.name} {package.version}: {fit.why.message}"
        if fit.state is not State.CURRENT:
            yield (warning if fit.works else error)(fit.why.id, message, _cure(package, facts, context))
        elif extension.modules:
            yield ok(fit.why.id, message)
    for name, package in packages.installed(facts.python).items():
        if not (recipe := recipes.get(name)):
            continue
        needs = set(map(packages.name_in, package.requires))
        should_have_modules = recipe.modes[recipe.best_mode].modules and package.info.suffix == ".dist-info"
        if recipe.impostor and canonicalize_name(recipe.impostor.requires) in needs:
            cause = recipe.impostor.cause
            known = next((each for each in signatures.table().causes if each.id == cause and each.message), None)
            yield error(cause, known.message, known.fix) if known else error(cause, f"This {name} is another project.")
        elif should_have_modules and not installed.modules_of(package, facts.python):
            fix = f"To see why:  buildkit plan {recipe.name}"
            yield warning("installed-without-extensions", f"{name} is installed with nothing compiled.", fix)


def _cure(package: Package, facts: Facts, context: Context) -> str:
    receipt = receipt_for(package, context)
    if receipt and not is_wheel_file(receipt):
        words = ["buildkit", "rebuild", package.name, "--python", facts.python.executable]
        return f"Build it again:  {command_line(words)}"
    return without_source(package, context.env)
