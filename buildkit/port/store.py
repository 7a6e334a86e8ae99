"""A source's ports, found once for each target and kept, and put into a scratch copy."""

import os
import stat
from pathlib import Path

from buildkit.base import files, schema
from buildkit.base.context import Context
from buildkit.base.errors import Notice
from buildkit.base.events import Journal
from buildkit.model.porting import Porting
from buildkit.model.spec import BuildSpec
from buildkit.plan.revisions import applies
from buildkit.source.ignored import likely_needed, take_along
from buildkit.source.snapshot import Source
from buildkit.target import packages

_LOOKED_AT = ("numpy", "setuptools")


def porting_of(spec: BuildSpec, source: Source, context: Context, errors: tuple[str, ...] = ()) -> Porting:
    """The ports that a source needs. `errors` are a failed build's, and are kept if they call for more."""
    entry = context.home.cache / "ports" / f"{_key(spec, source)}.json"
    known = schema.read_own(Porting, entry) if spec.options.cache else None
    if known and not errors:
        files.touch(entry)
        return known
    from buildkit.port.scan import scan  # late, so that a build with nothing to do stays quick

    with context.home.scratch() as scratch:
        source.copy_to(scratch / "src")
        take_along(source.ignored, _unsure_names(source), scratch / "src")
        project = source.project_in(scratch / "src")
        apply_patches(spec, project, Journal())
        found = scan(scratch / "src", project, spec, context.env, tuple(dict.fromkeys((*spec.porting.errors, *errors))))
    if spec.options.cache and (not errors or found.key_part() != spec.porting.key_part()):
        files.write(entry, schema.to_json(found))
    return found


def _key(spec: BuildSpec, source: Source) -> str:
    plan, python = spec.plan, spec.facts.python
    own = [*Path(__file__).parent.glob("*.py"), *files.entries(schema.DATA), *files.entries(schema.DATA / "compat")]
    stack = [plan.torch.path, *(plan.toolkit.include_dirs if plan.toolkit else ())]
    stamps = [(path, files.stamp(path.stat())) for path in (*sorted(own), *stack) if path.exists()]
    beside = [(name, each.version) for name, each in packages.installed(python).items() if name in _LOOKED_AT]
    tools = (plan.torch.version, plan.toolkit, plan.compiler, spec.facts.cuda_wheels, python.version)
    asked = (plan.mode, plan.flags, plan.imports, plan.modules, spec.recipe.patches)
    unsure = [files.sha256(source.snapshot.tree / name) for name in _unsure_names(source)]
    return files.digest(
        source.origin.identity, source.origin.subdirectory, stamps, tools, asked, sorted(beside), unsure
    )


def _unsure_names(source: Source) -> list[str]:
    """With no repository, code that .gitignore names may be tracked all the same, as in an unpacked zip."""
    if not source.folder or source.snapshot.repositories:
        return []
    return [name for name in likely_needed(source.ignored) if (source.snapshot.tree / name).is_file()]


def apply_patches(spec: BuildSpec, tree: Path, journal: Journal) -> None:
    """Make the recipe's own patches, which come before any port."""
    for patch in (each for each in spec.recipe.patches if applies(each, spec.plan.torch, spec.facts.python)):
        path = tree / patch.file
        is_inside = path.is_file() and path.parent.resolve().is_relative_to(tree)
        text = path.read_bytes().replace(b"\r\n", b"\n") if is_inside else b""
        if patch.find.encode() in text:
            files.write(path, text.replace(patch.find.encode(), patch.replace.encode()))
            journal.repair(Notice("recipe-patch", f"Patched {patch.file}: {patch.reason}"))
        else:
            journal.note(f"this revision of {patch.file} has no place for the patch ({patch.reason})")


def apply_ports(porting: Porting, tree: Path) -> None:
    """Write the ported files. Each keeps its mode and its time, by which a build may decide what to generate."""
    for name, text in porting.texts.items():
        path = tree / name
        if path.parent.resolve().is_relative_to(tree):
            before = path.stat() if path.exists() else None
            files.write(path, text.encode("latin-1"))
            if before:
                path.chmod(stat.S_IMODE(before.st_mode))
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
