"""`sync`: the builds that a buildkit.toml asks for, and whether the target has them."""

from dataclasses import replace
from pathlib import Path

from buildkit.base import schema
from buildkit.base.context import Context
from buildkit.base.errors import InputError
from buildkit.base.process import Environment
from buildkit.fetch.recipes import catalogue, resolve
from buildkit.fetch.targets import parse_target
from buildkit.model.options import Options
from buildkit.model.source import is_url
from buildkit.model.stored.manifest import MANIFEST, Extension
from buildkit.report.records.compare import between
from buildkit.wheels import installed
from buildkit.wheels.cache import WheelCache
from buildkit.wheels.direct_url import checkout_of
from buildkit.wheels.keys import build_inputs, read_values
from buildkit.workflows import build as building
from buildkit.workflows import wheel_file
from buildkit.workflows.request import BuildRequest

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
        target = (located(each.name) if is_path else None) or each.name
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
        found[target] = BuildRequest(target, options)
    return [found[target] for target in resolve.in_dependency_order(list(found), env)]


def options_of(entry: Extension, given: Options) -> Options:
    """The options that an entry asks for. Its keys have their names."""
    return replace(given, **{name: value for name, value in vars(entry).items() if name != "name"})


def out_of_date(request: BuildRequest, context: Context) -> str | None:
    """Why the target is not in the requested state. It compiles, fetches and installs no toolchain."""
    request = replace(request, options=replace(request.options, install=False))
    if parse_target(request.target).is_wheel:
        return None if wheel_file.is_installed(request, context) else "it is not installed from that file."
    if building.has_prebuilt(request, context) or building.has_cached(request, context):
        return None
    wanted = building.source_build(request, context)
    spec, recipe = wanted.spec, wanted.spec.recipe
    found = installed.intact(recipe.distribution or recipe.name, spec)
    if not found:
        return "it is not installed by buildkit, or its files or dependencies have changed."
    if spec.options.editable != bool(checkout_of(found[0])):
        return f"it is {'not ' * spec.options.editable}installed in place."
    provenance, inputs = found[1], build_inputs(spec, wanted.source.origin, context.env)
    if drift := between(provenance.inputs, inputs | read_values(provenance.reads, recipe, context.env)):
        return "; ".join(f"{each.name} is {each.a or '(none)'}, not {each.b or '(none)'}" for each in drift)
    with context.home.scratch() as scratch:
        entry = WheelCache(inputs, recipe, scratch, context, None).find_local()
    # Without the evidence that the cache keeps, the key is all that there is to go by.
    if not (entry and entry.evidence and entry.evidence.outside):
        return None
    verdict = wanted.confirm(entry) if entry.provenance == provenance else "another wheel has been built since."
    return verdict if isinstance(verdict, str) else None
