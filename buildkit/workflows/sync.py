"""`sync`: the builds that a buildkit.toml asks for, and whether the target has them."""

import os
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base import schema
from buildkit.base.context import Context
from buildkit.base.errors import InputError, Refusal
from buildkit.base.process import Environment
from buildkit.model.options import Options
from buildkit.model.source import is_url
from buildkit.model.stored.manifest import MANIFEST, Extension
from buildkit.model.stored.receipt import RECEIPT, RECEIPT_NAME, Receipt
from buildkit.report.extensions.sources import receipt_for
from buildkit.source.recipes import catalogue, lookup
from buildkit.source.targets import parse_target
from buildkit.target import packages
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.target.packages import Package
from buildkit.wheels import installed
from buildkit.workflows.build import targets
from buildkit.workflows.build.candidates import Installed, Refused
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.resolve import Purpose, resolve
from buildkit.workflows.earlier_settings import with_earlier_settings

NAME = "buildkit.toml"


def find(given: str | None) -> Path:
    """The manifest that the user named, or else the nearest buildkit.toml."""
    if given:
        path = Path(given).expanduser()
        return path / NAME if path.is_dir() else path
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / NAME).is_file():
            return folder / NAME
    message = f"There is no {NAME} in {Path.cwd()} or above it."
    raise InputError("manifest-unreadable", message, "Write one: see docs/teams.md.")


def requests_for(path: Path, given: Options, context: Context) -> list[BuildRequest]:
    """A request for each project that a manifest asks for, in the order to build them in."""
    found = targets.in_order(targets.expanded(requests(path, given, context.env), context), context)
    present = (
        packages.installed(probe_python(find_interpreter(given.python, context.env), context.env)) if found else {}
    )
    ours = filter(installed.is_ours, present.values())
    receipts = [(each, RECEIPT.read_or_none(each.info / RECEIPT_NAME) or receipt_for(each, context)) for each in ours]
    extensions = [(package, receipt) for package, receipt in receipts if receipt]
    return [_with_settings(each, extensions, context) for each in found]


def requests(path: Path, given: Options, env: Environment) -> list[BuildRequest]:
    """The builds that a manifest asks for, in dependency order. Paths in the file are relative to the file."""
    manifest = MANIFEST.read(path)

    def located(text: str | None) -> str | None:
        if not text or is_url(parse_target(text).place):
            return text
        head, mark, subdirectory = text.partition("#subdirectory=")
        before, _, rest = head.rpartition(place := parse_target(head).place)  # as in: name @ place[extra]
        folder = path.absolute().parent / Path(place.replace("\\", "/")).expanduser()
        return f"{before}{folder}{rest}{mark}{subdirectory}"

    found: dict[str, BuildRequest] = {}
    for at, each in enumerate(manifest.extensions):
        if not each.name.strip():
            raise schema.Reader(path, "manifest").error(f"extensions[{at}].name", "is empty")
        is_path = catalogue.find(each.name, env) is None and (path.parent / each.name).exists()
        is_path = is_path or any(mark in each.name for mark in "/\\") or each.name.lower().endswith((".toml", ".whl"))
        is_path = is_path or parse_target(each.name).place == "."
        target = str(located(each.name)) if is_path else each.name
        if target in found:
            raise schema.Reader(path, "manifest").error(f"extensions[{at}].name", f"repeats '{each.name}'", "Keep one.")
        each = replace(
            each, source=located(each.source), arch=each.arch or manifest.arch, mode=each.mode or manifest.mode
        )
        options = replace(
            options_of(each, given),
            provision=given.provision or manifest.provision,
            shared_cache=given.shared_cache or located(manifest.shared_cache),
        )
        found[target] = BuildRequest(target, options, variables=each.variables, entry=each)
    return [found[target] for target in lookup.in_dependency_order(list(found), env)]


def options_of(entry: Extension, given: Options) -> Options:
    """The options that an entry asks for. Its keys have their names."""
    return replace(given, **{name: value for name, value in vars(entry).items() if hasattr(given, name)})


def _with_settings(request: BuildRequest, extensions: list[tuple[Package, Receipt]], context: Context) -> BuildRequest:
    """The request with the variables of the build that it would replace, or with its refusal."""
    assert request.entry
    if unset := [name for name in request.entry.required_variables if name not in context.env]:
        message = f"{request.target} needs {', '.join(unset)} set, as `required_variables` in {NAME} says."
        return replace(request, refusal=Refusal("variable-not-restored", message, "Set that, and sync again."))
    recipe = lookup.named_recipe(request.target, context.env) if not request.found else None
    name = canonicalize_name(recipe.distribution or recipe.name) if recipe else targets.name_of(request)
    place = parse_target(request.target)
    for package, receipt in extensions if not place.is_wheel else ():
        known = parse_target(receipt.extension.name)
        is_same_folder = os.path.abspath(os.path.join(known.place, known.subdirectory or "")) == os.path.abspath(
            os.path.join(place.place, place.subdirectory or "")
        )
        if package.name == name or is_same_folder:
            return with_earlier_settings(request, package, receipt, context)
    return request


def out_of_date(request: BuildRequest, context: Context) -> str | None:
    """Why the target is not in the requested state. It compiles and installs nothing, and fetches no toolchain."""
    request = replace(request, options=replace(request.options, install=False))
    why = None
    try:
        for candidate in resolve(request, context, Purpose.INSPECT).candidates:
            if isinstance(candidate, Refused):
                raise candidate.error
            if isinstance(candidate, Installed) and not (why := candidate.objection()):
                break
    except Refusal as error:
        return error.message
    return why
