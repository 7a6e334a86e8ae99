"""The buildkit.toml that asks for what a target has."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from buildkit.base import schema
from buildkit.base.text import inert
from buildkit.model.options import Mode
from buildkit.model.stored.manifest import MANIFEST
from buildkit.model.stored.receipt import Receipt
from buildkit.model.variables import OF_THE_MACHINE
from buildkit.source.targets import parse_target


def manifest_text(installed: Sequence[tuple[str, Mode, Receipt | None]], folder: Path) -> str:
    """For a file in `folder`. A full build is required to stay one."""
    import tomli_w

    receipts = [receipt for _, _, receipt in installed if receipt]
    head = {"schema": MANIFEST.version} | ({"provision": True} if any(each.provision for each in receipts) else {})
    parts = [tomli_w.dumps(head | ({} if receipts else {"extensions": []}))]
    for name, mode, receipt in installed:
        if not receipt:
            parts.append(_comment(f"{name} is installed too, from a source that is not known."))
            continue
        asked = receipt.extension
        asked = replace(asked, name=_within(asked.name, folder), source=asked.source and _within(asked.source, folder))
        asked = replace(asked, mode=asked.mode or ("full" if mode is Mode.FULL else None))
        variables = {name: value for name, value in receipt.variables.items() if name not in OF_THE_MACHINE}
        required = tuple(name for name in receipt.private_variables if name not in asked.variables)
        asked = replace(asked, variables=variables | asked.variables, required_variables=required)
        table = tomli_w.dumps(schema.plain(asked, sparse=True))
        parts.append(f"[[extensions]]\n{table}".replace("\n[variables]\n", "\n[extensions.variables]\n"))
    return "\n".join(parts)


def _comment(text: str) -> str:
    return f"# {' '.join(inert(text).split())}\n"


def _within(target: str, folder: Path) -> str:
    """The target with its path relative, if it lies in the folder."""
    place = parse_target(target).place
    if not Path(place).is_relative_to(folder):
        return target
    return f"./{Path(place).relative_to(folder).as_posix()}".removesuffix("/.") + target.removeprefix(place)
