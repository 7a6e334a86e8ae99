"""The limits that code with no port sets on the choice of a stack. It reads the source alone, and no torch."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from buildkit.base.errors import Notice
from buildkit.model.stack import Limit
from buildkit.port.cxx import CxxFile, Guard
from buildkit.port.table import Language, ObstacleRule, table
from buildkit.source.imports import Module

_ASIDE = re.compile(r"(?i)(^|/)(tests?|docs?|examples?|samples?|benchmarks?|demos?|(third|3rd)[_-]?party|external)/")
_LARGEST = 4 << 20


def limits_in(top: Path, native: Iterable[Path], modules: Iterable[Module]) -> Iterator[Limit]:
    """One for each rule, at its first place. Code under the project's own test of a version does not count."""
    named = ((path.relative_to(top).as_posix(), path) for path in native if path.is_file())
    own = (each for each in named if not _ASIDE.search(each[0]) and each[1].stat().st_size < _LARGEST)
    files = [CxxFile(name, path.read_bytes().decode("latin-1")) for name, path in own]
    scripts = [each for each in modules if each.path.name == "setup.py"]
    for rule in (each for each in table().obstacles if each.torch or each.cuda):
        found = _in_python(rule, top, scripts) if rule.language is Language.PYTHON else _in_cxx(rule, files)
        if first := next(found, None):
            why = Notice(rule.id, f"{first} {rule.says}. It has no exact port, and needs {rule.fits}.")
            yield Limit("torch", rule.torch, why) if rule.torch else Limit("cuda", rule.cuda, why)


def _in_cxx(rule: ObstacleRule, files: list[CxxFile]) -> Iterator[str]:
    for file in files:
        for each in file.includes if rule.header else ():
            if each.guard <= Guard.OPTIONAL and re.fullmatch(rule.header, each.name):
                yield f"{file.name}:{file.line_of(each.start)}: {each.name}"
        for found in file.find(rule.find, Guard.OPTIONAL) if file.mentions(rule.mentions) else ():
            is_own = any(re.search(rf"#\s*define\s+{re.escape(found[0])}\b", each.text) for each in files)
            if not (is_own or file.is_in_macro(found.start())):
                yield f"{file.name}:{file.line_of(found.start())}: {found[0]}"


def _in_python(rule: ObstacleRule, top: Path, scripts: list[Module]) -> Iterator[str]:
    for module in scripts:
        for each in module.imports:
            if not each.is_optional and (found := re.match(rule.find, each.full)):
                yield f"{module.path.relative_to(top).as_posix()}:{each.line}: {found[0]}"
