"""Where an installed extension came from, as the receipt by which it can be built again."""

import os
from contextlib import suppress

from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import InputError
from buildkit.base.process import Environment
from buildkit.base.secrets import MASK
from buildkit.base.text import command_line
from buildkit.model.recipe import Recipe
from buildkit.model.record import PREBUILT_URL
from buildkit.model.source import is_url
from buildkit.model.stored.manifest import Extension
from buildkit.model.stored.receipt import RECEIPT, RECEIPT_NAME, Receipt
from buildkit.report.records import store
from buildkit.report.records.receipts import receipt_of
from buildkit.source.recipes import catalogue
from buildkit.source.targets import parse_target
from buildkit.target.packages import FOLLOW_TORCH, Package
from buildkit.wheels import direct_url, installed


def recipes_by_distribution(env: Environment) -> dict[str, Recipe]:
    found = {}
    for path in catalogue.known(env).values():
        with suppress(InputError):
            recipe = catalogue.load(path)
            found[str(canonicalize_name(recipe.distribution or recipe.name))] = recipe
    return found


def receipt_for(package: Package, context: Context) -> Receipt | None:
    """Its own, else that of the build in this home that made its wheel, else what its installer has noted.

    A wheel file is the answer only where no source is known, since nothing can be built from one.
    """
    own = RECEIPT.read_or_none(package.info / RECEIPT_NAME)
    if own and MASK in str(own.extension):  # its address or a flag held a secret
        return None
    if own and not is_wheel_file(own):
        return own
    if recorded := _from_records(package, context):
        return recorded
    noted = _noted(package, context.env)
    return Receipt(RECEIPT.version, noted) if noted else own


def without_source(package: Package, env: Environment) -> str:
    """What to do about one that does not fit, and whose source is not known."""
    if package.name in FOLLOW_TORCH:
        return "Install the matching release:  buildkit advise"
    if recipe := recipes_by_distribution(env).get(package.name):
        return f"If it is no fork, build its maintainers' source:  buildkit build {recipe.name}"
    advice = "Install its release for this torch with pip, or give its folder or URL to `buildkit build`."
    by_name = command_line(["buildkit", "build", f"{package.name}=={package.version.partition('+')[0]}"])
    return advice if package.direct_url else f"{advice}\nIf it is from the package index:  {by_name}"


def is_wheel_file(receipt: Receipt) -> bool:
    return parse_target(receipt.extension.name).is_wheel


def _from_records(package: Package, context: Context) -> Receipt | None:
    """For an install by an earlier release, or by pip or uv from a wheel of ours."""
    if not (provenance := installed.provenance_of(package)):
        return None
    mention = f"{package.info.stem}-"
    naming = [path for path in store.paths(context.home) if mention in files.read_or_empty(path)]
    for record in store.readable(naming, []):
        if record.inputs == provenance.inputs and record.plan and record.recipe and not record.is_wheel_file:
            with suppress(InputError):
                return receipt_of(record, context.env)
    return None


def _noted(package: Package, env: Environment) -> Extension | None:
    provenance, release = installed.provenance_of(package), package.version.partition("+")[0]
    features = tuple(provenance.inputs.get("features", "").split()) if provenance else ()
    target, is_editable = direct_url.target_of(package), bool(direct_url.checkout_of(package))
    if package.info.suffix == ".egg-link":
        folder, _, up = files.read_or_empty(package.info).partition("\n")
        target, is_editable = f"{os.path.normpath(package.info.parent / folder / up.strip())}#subdirectory=.", True
    place = parse_target(target or "")
    if target and not place.is_wheel and (is_url(place.place) or os.path.exists(place.place)):
        return Extension(target, editable=is_editable)
    # A recipe's name is not enough: the package may be of a fork.
    recipe = recipes_by_distribution(env).get(package.name)
    if provenance:
        pins = (recipe.source.sha256, *(each.ref for each in recipe.revisions)) if recipe else ()
        is_recipes = provenance.inputs.get("source") in pins or PREBUILT_URL in provenance.inputs
        ref = release if recipe and recipe.source.sdist else None
        return Extension(recipe.name, ref=ref, features=features) if recipe and is_recipes else None
    if package.direct_url or files.read_or_empty(package.info / "INSTALLER").strip() not in ("pip", "uv"):
        return None
    # It was asked for by name. Without a recipe, what the index has under that name may be a stranger's.
    return Extension(recipe.name, ref=release) if recipe and recipe.source.sdist else None
