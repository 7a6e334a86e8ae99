"""The limits that code with no port sets on the choice of a stack. It reads the source alone, and no torch."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from buildkit.base.errors import Notice
from buildkit.base.text import numbers
from buildkit.model.stack import Limit, Statement
from buildkit.port import used_names
from buildkit.port.cxx import CxxFile, Guard
from buildkit.port.python_file import PythonFile
from buildkit.port.table import Language, ObstacleRule, table
from buildkit.source.imports import Module

_ASIDE = re.compile(r"(?i)(^|/)(tests?|docs?|examples?|samples?|benchmarks?|demos?|(third|3rd)[_-]?party|external)/")
_LARGEST = 4 << 20


@dataclass(frozen=True)
class OwnCode:
    """A repository's files, without its tests, its examples and other people's libraries."""

    top: Path
    native: Iterable[Path]
    modules: Collection[Module]

    def _read(self, paths: Iterable[Path]) -> Iterator[tuple[str, str]]:
        for path in (each for each in paths if each.is_file() and each.stat().st_size < _LARGEST):
            if not _ASIDE.search(name := path.relative_to(self.top).as_posix()):
                yield name, path.read_bytes().decode("latin-1")

    @cached_property
    def _files(self) -> list[CxxFile]:
        return [CxxFile(*each) for each in self._read(self.native)]

    def limits(self) -> Iterator[Limit]:
        """One for each rule, at its first place. Code under the project's own test of a version does not count."""
        scripts = [each for each in self.modules if each.path.name == "setup.py"]
        for rule in (each for each in table().obstacles if each.torch or each.cuda):
            found = (
                _in_python(rule, self.top, scripts) if rule.language is Language.PYTHON else _in_cxx(rule, self._files)
            )
            if first := next(found, None):
                why = Notice(rule.id, f"{first} {rule.says}. It has no exact port, and needs {rule.fits}.")
                yield Limit("torch", rule.torch, why) if rule.torch else Limit("cuda", rule.cuda, why)

    def statements(self) -> list[Statement]:
        """The oldest torch that has all the names in use, and the newest. Unused code may be why, so they can yield."""
        python = (PythonFile(*each) for each in self._read(module.path for module in self.modules))
        bounds: dict[str, Statement] = {}
        for use in (*used_names.in_cxx(self._files), *used_names.in_python(python)):
            origin = f"{use.span.name.strip('<>')} at {use.file}:{use.line}"
            for each in use.span.specifiers if use.span.part == "torch" else ():
                bounds.setdefault(each, Statement("torch", each, origin))
        lower, upper = (
            sorted((each for each in bounds if each[0] == sign), key=lambda each: numbers(each.lstrip("<>=")))
            for sign in "><"
        )
        return [bounds[each] for each in (*lower[-1:], *upper[:1])]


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
