"""The ports of C++ and CUDA files that supply a header, or replace a name or a pattern."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from buildkit.model.porting import SUPPLIED
from buildkit.port.changes import Changes
from buildkit.port.cxx import CxxFile, Guard
from buildkit.port.edits import Edit
from buildkit.port.errors import Proof
from buildkit.port.project import Project
from buildkit.port.stack import Stack
from buildkit.port.table import PortRule

_NOT_A_TYPE = r"(?!(?:return|else|do|case|new|throw|define)\b)"


def definition_of(name: str) -> str:
    """The pattern of a project's own macro, type, variable or function of this name."""
    space, _, last = name.rpartition("::")
    if space:
        return rf"namespace\s+{space}\s*\{{[\s\S]*?\b(?:struct|class|using)\s+{last}\b"
    function = rf"\b{_NOT_A_TYPE}\w+[\s*&]+{name}\s*\((?:[^;{{}}()]|\([^;()]*\))*\)\s*(?:const\s*|noexcept\s*)?\{{"
    kinds = rf"\b(?:struct|class)\s+{name}\s*[{{:]|\b(?:using|auto)\s+{name}\s*="
    alias = rf"\btypedef\b(?![^;]*struct)[^;]*\b{name}\s*;"
    return rf"#\s*define\s+{name}\b|{kinds}|{alias}|{function}"


class CxxPorts:
    """Applies rules to the units of a project. Only an error lets a port go past the project's own guard."""

    def __init__(self, project: Project, stack: Stack, proof: Proof, changes: Changes) -> None:
        self.project, self.stack, self.proof, self.changes = project, stack, proof, changes
        self._units_of: dict[bool, dict[CxxFile, list[CxxFile]]] = {}
        self._holders: dict[tuple[str, Guard], set[CxxFile]] = {}

    def files(self, *, proven: bool) -> dict[CxxFile, list[CxxFile]]:
        """Each file to look at, and the units that include it."""
        if proven not in self._units_of:
            found = self._units_of[proven] = defaultdict(list)
            for unit in self.project.units(every=proven):
                for file in self.project.reach(unit, widest_guard(proven)):
                    if not file.name.startswith(f"{SUPPLIED}/"):  # from a patch that has been applied
                        found[file].append(unit)
        return self._units_of[proven]

    def holds(self, units: Collection[CxxFile], pattern: str, word: str = "", most: Guard = Guard.GUARDED) -> bool:
        """Whether one of these units matches in one of its files. Those that lack `word` are not searched."""
        if (pattern, most) not in self._holders:
            matching = (
                each for file, each in self._includers.items() if word in file.code and any(file.find(pattern, most))
            )
            self._holders[pattern, most] = set(itertools.chain.from_iterable(matching))
        return bool(self._holders[pattern, most]) and not self._holders[pattern, most].isdisjoint(units)

    @cached_property
    def _includers(self) -> dict[CxxFile, list[CxxFile]]:
        """Each file that a unit may include, and those units."""
        found = defaultdict(list)
        for unit in self.project.units(every=bool(self.proof.texts)):
            for file in self.project.reach(unit):
                found[file].append(unit)
        return found

    def defines(self, units: Collection[CxxFile], name: str, *, proven: bool = False) -> bool:
        """Whether one of these units has its own. After an error, a definition under a guard is taken to be skipped."""
        most = Guard.OPTIONAL if proven else Guard.GUARDED
        return self.holds(units, definition_of(name), name.rpartition("::")[2], most)

    def apply(self, rule: PortRule) -> None:
        if rule.headers:
            self._supply_headers(rule)
        for name, value in rule.names.items():
            self._replace_name(rule, name, value)
        if rule.find and self.stack.lacks(rule.lacks):
            self._replace_pattern(rule)
        # A project that asks for C++20 was written with the standard's function in mind.
        if rule.clashes and "c++2" not in self.project.text(self.project.script):
            self._keep_own(rule)

    def _supply_headers(self, rule: PortRule) -> None:
        for file in self.files(proven=bool(self.proof.texts)):
            for include in self.project.outside_includes(file):
                proven = self.proof.names(include.name)
                is_needed = proven or (include.guard <= Guard.OPTIONAL and file in self.files(proven=False))
                bodies = [body for pattern, body in rule.headers.items() if re.fullmatch(pattern, include.name)]
                if bodies and is_needed and not self.stack.has_header(include.name):
                    if not proven and self._is_asked_about(include.name):
                        continue
                    if all("/" not in each or self.stack.has_header(each) for each in bodies[0]):
                        self.changes.supplied.setdefault(include.name, [f"#include <{each}>" for each in bodies[0]])
                        self.changes.note(rule, file.name, include.start)

    def _is_asked_about(self, header: str) -> bool:
        """Whether the project tests for a header, so that supplying it would send it down its old branch."""
        asking = re.compile(rf"__has_include\s*\(\s*.{re.escape(header)}")
        return any(asking.search(file.text) for file in self.files(proven=False))

    def _replace_name(self, rule: PortRule, name: str, value: str) -> None:
        """A supplied header defines the name, unless some unit has its own. Elsewhere each use is replaced."""
        proven, last = self.proof.names(name), name.rpartition("::")[2]
        users = {file: units for file, units in self.files(proven=proven).items() if last in file.words}
        if not users or not self.stack.lacks(rule.lacks, name):
            return
        is_free = not any(self.defines(units, name) for units in users.values())
        for file, units in users.items():
            is_met = value == name and self._has_helper(rule, units)
            if is_met or self.defines(units, name, proven=proven):
                continue
            for found in _not_defined_by(file.uses(name, widest_guard(proven))):
                self.changes.note(rule, file.name, found.start())
                definition = [f"#define {name} {value}"] if value != name else []
                if not self._need_helper(rule, file, found.start(), definition if is_free else None) and definition:
                    self.changes.edit(rule, file.name, Edit(*found.span(), value))

    def _replace_pattern(self, rule: PortRule) -> None:
        proven = self.proof.shows(rule.sign)
        for file, units in self.files(proven=proven).items():
            matches = list(file.find(rule.find, widest_guard(proven))) if file.mentions(rule.mentions) else []
            if not matches or (rule.own and self.holds(units, rule.own)):
                continue
            if not rule.becomes and self._has_helper(rule, units):
                continue
            if rule.beside and not proven and not self.holds(units, rule.beside):
                continue
            if rule.unless and not proven and self.holds(units, rule.unless):
                continue
            for found in matches:
                self.changes.note(rule, file.name, found.start())
                self._need_helper(rule, file, found.start(), [])
                if rule.becomes:
                    self.changes.edit(rule, file.name, replacement(rule, found, file.text))

    def _has_helper(self, rule: PortRule, units: list[CxxFile]) -> bool:
        return set(self._includers.get(self.project.file(f"{SUPPLIED}/{rule.helper}"), ())).issuperset(units)

    def _need_helper(self, rule: PortRule, file: CxxFile, place: int, lines: list[str] | None) -> bool:
        """Make the rule's helper known at a place. Returns whether a supplied header brings it, with `lines`."""
        if rule.came_with and lines is not None and (header := self._supplied_before(file, place, rule.came_with)):
            self.changes.bring(header, rule.helper, *lines)
            return True
        if rule.helper:
            for name, at in self.places_for_include(file, place):
                self.changes.include_helper(name, at, rule.helper)
        return False

    def places_for_include(self, file: CxxFile, place: int) -> list[tuple[str, int]]:
        """That place, unless the file is itself included inside a namespace or a function. Then it is the includer."""
        return self._nested.get(file) or [(file.name, place)]

    @cached_property
    def _nested(self) -> dict[CxxFile, list[tuple[str, int]]]:
        found = defaultdict(list)
        for file in self.files(proven=bool(self.proof.texts)):
            for include in (each for each in file.includes if not file.is_between_declarations(each.start)):
                for name in self.project.resolve(file, include):
                    for inner in self.project.reach(self.project.file(name)):
                        found[inner].append((file.name, include.start))
        return found

    def _supplied_before(self, file: CxxFile, place: int, came_with: str) -> str | None:
        """The supplied header that the file is sure to have included by then, if there is one."""
        branches = file.directive_before(place).branches
        for include in (each for each in file.includes if each.start < place):
            own = file.directive_before(include.start).branches
            inside = self.project.resolve(file, include)
            reached = self.project.reach(self.project.file(inside[0]), Guard.NONE) if len(inside) == 1 else []
            deeper = [each.name for one in reached for each in one.includes if each.guard is Guard.NONE]
            for name in (include.name, *deeper) if own == branches[: len(own)] and file not in reached else ():
                if name in self.changes.supplied and re.match(came_with, name):
                    return name
        return None

    def _keep_own(self, rule: PortRule) -> None:
        """The standard's function would be ambiguous with the project's, or be chosen in place of its template.

        The helper keeps it out of the global namespace. Where that cannot be done, the project's is renamed.
        """
        name, proven = rule.clashes, self.proof.names(rule.clashes)
        declared = rf"\b{_NOT_A_TYPE}\w+\s+{name}\s*\("
        scalar = r"\s*(?:const\s+)?(?:float|double|[A-Z]\w{0,1}|\w+_t|[A-Z]\w*(?:Type|T))\b"
        users = {file: units for file, units in self.files(proven=proven).items() if name in file.words}
        clashing = set()
        for unit in {unit for units in users.values() for unit in units}:
            found = [(f, m) for f in self.project.reach(unit) if f in users for m in f.find(declared, Guard.OPTIONAL)]
            is_scalar = any(re.match(scalar, file.code[match.end() : match.end() + 80]) for file, match in found)
            if is_scalar and all(file.is_global(match.start()) for file, match in found):
                clashing.add(unit)
        touched = {file for file, units in users.items() if clashing.intersection(units)}
        is_early = any(each.name.endswith(".cu") for each in clashing)  # nvcc includes math.h before all else
        if not is_early and not self.holds(clashing, r"using\s+namespace\s+std\b"):
            for unit in (each for each in clashing if not self._has_helper(rule, [each])):
                self.changes.note(rule, unit.name, 0)
                self.changes.include_helper(unit.name, 0, rule.helper)
        elif all(clashing.issuperset(users[file]) and not _shows_name(file, name) for file in touched):
            for file in touched:
                for use in file.uses(name, Guard.GUARDED):
                    self.changes.edit(rule, file.name, Edit(use.end() - len(name), use.end(), f"own_{name}"))


def _shows_name(file: CxxFile, name: str) -> bool:
    """Whether a function's name may be seen from outside: it has C linkage, or a macro may make a string of it."""
    exported = rf'extern\s*" "\s*(?:\{{[\s\S]*|[^;{{]*)\b{name}\b'
    return bool(re.search(rf"{exported}|\b[A-Z_]\w*\s*\((?:[^();]*,)?\s*{name}\s*[,)]|##\s*{name}\b", file.code))


def _not_defined_by(uses: Iterator[re.Match[str]]) -> Iterator[re.Match[str]]:
    """The uses of a name, without the one that follows #define."""
    return (
        each for each in uses if not re.search(r"#\s*define\s+$", each.string[max(each.start() - 40, 0) : each.start()])
    )


def widest_guard(proven: bool) -> Guard:
    return Guard.GUARDED if proven else Guard.OPTIONAL


def replacement(rule: PortRule, found: re.Match[str], text: str) -> Edit:
    """The edit of a match's group `old`. What it quotes is taken from the text, where strings are whole."""
    groups = {name: text[slice(*found.span(name))] for name in found.groupdict()}
    return Edit(*found.span("old"), rule.becomes.format(**groups, star="*" if groups.get("arrow") else ""))
