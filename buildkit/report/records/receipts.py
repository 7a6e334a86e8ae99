"""From a build's record to the receipt that asks for the same again, on whichever torch."""

import os
from dataclasses import replace

from buildkit.base import files, schema
from buildkit.base.context import Context
from buildkit.base.home import Home
from buildkit.base.process import Environment
from buildkit.base.secrets import MASK, is_switch, masked, without_login
from buildkit.model.plan import ArchOrigin
from buildkit.model.recipe import Location
from buildkit.model.record import Record
from buildkit.model.source import Kind, Origin, is_url
from buildkit.model.stored.manifest import Extension
from buildkit.model.stored.receipt import RECEIPT, RECEIPT_NAME, Receipt
from buildkit.model.variables import is_public
from buildkit.source.recipes import catalogue
from buildkit.source.targets import Target, parse_target
from buildkit.wheels import direct_url
from buildkit.wheels.keys import torch_input


def install_notes(record: Record, entry: Extension | None, context: Context) -> dict[str, bytes]:
    """The files that an install adds to its dist-info. `entry` is that of the buildkit.toml which asked for it."""
    receipt, env = receipt_of(record, context.env), context.env
    if entry:
        stated = replace(receipt.extension, variables=entry.variables, required_variables=entry.required_variables)
        receipt = replace(receipt, extension=stated, synced=True)
    given = {name: env[name] for name in receipt.private_variables if name in env}
    switches = {name: value for name, value in given.items() if is_switch(value)}
    private = tuple(name for name in receipt.private_variables if name not in switches)
    digests = {name: value_digest(given[name], context.home) for name in private if name in given}
    receipt = replace(
        receipt, variables=receipt.variables | switches, private_variables=private, private_digests=digests
    )
    notes = {RECEIPT_NAME: schema.to_json(masked(schema.plain(receipt)))}
    if not record.options.editable and (described := direct_url.describe(record)):  # an editable one has its own
        notes[direct_url.NAME] = described
    return {name: text.encode() for name, text in notes.items()}


def value_digest(value: str, home: Home) -> str:
    """What tells a private value from another, in this home alone. The part before the dash stands for the home."""
    return f"{files.digest(home.salt())[:8]}-{files.digest(home.salt(), value)}"


def receipt_of(record: Record, env: Environment) -> Receipt:
    """The source stays the one that was built, unless the recipe chose it to suit the torch."""
    options, plan = record.options, record.plan
    assert plan
    was_implied = not options.arch and plan.arch_origin in (ArchOrigin.VARIABLE.value, ArchOrigin.GPUS.value)
    extension = replace(
        _source(record, env),
        features=options.features,
        arch=";".join(plan.archs) if was_implied else options.arch,
        mode=options.mode.value if options.mode else None,
        allow_minor_mismatch=options.allow_minor_mismatch,
        setup_flags=options.setup_flags,
        from_source=options.from_source,
        editable=options.editable,
        port=options.port,
        accel=options.accel,
        debug_info=options.debug_info,
    )
    if options.extras:
        extension = replace(extension, name=f"{extension.name}[{','.join(options.extras)}]")
    kept = {name: value for name, value in record.user_variables().items() if MASK not in value}
    variables = {name: value for name, value in kept.items() if is_public(name, record.recipe)}
    cuda_home = options.cuda_home and os.path.abspath(os.path.expanduser(options.cuda_home))
    private = tuple(name for name in record.user_variables() if name not in variables)
    how = (options.provision, options.deps, cuda_home)
    receipt = Receipt(RECEIPT.version, extension, variables, *how, torch_input(plan.torch), private, was_implied)
    return replace(receipt, set_aside=record.set_aside)


def _source(record: Record, env: Environment) -> Extension:
    origin, recipe, plan, asked = record.source, record.recipe, record.plan, record.options
    assert recipe and plan
    file = catalogue.find(record.target, env)
    name = str(file.absolute()) if file and record.target.lower().endswith(".toml") else record.target
    if not origin or origin.kind is Kind.SDIST:
        release = origin.ref if origin else plan.ref
        return Extension(name, ref=release) if file or not origin else Extension(f"{origin.location}=={release}")
    commit = origin.commit if origin.kind is Kind.GIT else None
    if not file:
        return Extension(_place(origin, is_one_of_several=bool(parse_target(record.target).subdirectory)), ref=commit)
    is_recipes = not asked.source and (
        not file.exists() or _places(catalogue.load(file).source) == _places(recipe.source)
    )
    is_chosen = recipe.revisions and not asked.ref and plan.ref and origin.ref == plan.ref
    ref = None if is_chosen else commit or (asked.ref if is_recipes else None)
    return Extension(name, None if is_recipes else _place(origin), ref)


def _place(origin: Origin, *, is_one_of_several: bool = False) -> str:
    place = without_login(origin.location)
    if origin.kind is Kind.ARCHIVE and is_url(place) and "#" not in place:  # as master.zip changes
        place += f"#sha256={origin.sha256}"
    return str(Target(place, subdirectory=origin.subdirectory or ("." if is_one_of_several else None)))


def _places(location: Location) -> tuple[str | None, ...]:
    return location.git or location.archive, location.sdist, location.path
