"""From a diagnostic to its cause: by the table of ports, or else by its kind and its owner."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from buildkit.base.schema import DATA, load_table
from buildkit.port import table as ports
from buildkit.port.table import Language, ObstacleRule, PortRule
from buildkit.report.explain.diagnostic import PROJECT, Diagnostic, Vocabulary

_PORTED = "`buildkit build NAME` ports it in a copy, unless --no-port is given. `buildkit port NAME` prints the patch."


@dataclass(frozen=True)
class Verdict:
    """A cause of failures.toml, with what is particular to this case."""

    id: str
    says: str = ""
    fix: str = ""  # in place of the cause's


@dataclass(frozen=True)
class Rule:
    """The conditions of a verdict. One that is empty always holds."""

    kind: str
    id: str
    says: str = ""  # in this and in `fix`, {name} is what is missing
    fix: str = ""
    owner: str = ""
    place: str = ""
    name: str = ""  # patterns, to be found in the name and in the line
    text: str = ""
    seen: str = ""  # clues of failures.toml
    unseen: str = ""
    is_guess: bool = False  # whether it holds only for a log's first error, since later ones may merely follow from it

    def holds(self, found: Diagnostic, clues: Collection[str]) -> bool:
        is_kind = self.kind == found.kind or (self.kind == "error" and found.kind == "name")
        is_whose = self.owner in ("", found.owner) and self.place in ("", found.place)
        is_worded = re.search(self.name, found.name) and re.search(self.text, found.text)
        return bool(is_kind and is_whose and is_worded and self.seen in ("", *clues) and self.unseen not in clues)


@dataclass(frozen=True)
class KindTable(Vocabulary):
    """The content of data/diagnostics.toml."""

    rules: tuple[Rule, ...]


@cache
def table() -> KindTable:
    return load_table(KindTable, DATA / "diagnostics.toml")


def judge(found: Diagnostic, clues: Collection[str], *, is_first: bool) -> Verdict | None:
    """`clues` are those that the log has."""
    known = ports.table()
    by_table = (*(_ported(each, found) for each in known.ports), *(_barred(each, found) for each in known.obstacles))
    if verdict := next(filter(None, by_table), None):
        return verdict
    rules = (each for each in table().rules if each.holds(found, clues) and (is_first or not each.is_guess))
    if not (rule := next(rules, None)):
        return None
    return Verdict(rule.id, *(text.replace("{name}", found.name[:300]) for text in (rule.says, rule.fix)))


def _ported(rule: PortRule, found: Diagnostic) -> Verdict | None:
    name = found.name
    if found.kind == "header":
        is_ported = any(re.fullmatch(pattern, name) for pattern in rule.headers)
        return Verdict(rule.cause, f"It includes {name}. {rule.says}", _PORTED) if is_ported else None
    if found.kind in ("name", "attribute", "module") and (name in rule.names or name == rule.module):
        becomes = rule.names.get(name, "").replace(":", "." if rule.language is Language.PYTHON else ":").rstrip(".")
        is_plain = becomes and becomes != name and "buildkit" not in becomes.lower()
        return Verdict(
            rule.cause, f"It uses {name}. {rule.says}", _PORTED + (f" By hand, write {becomes}." if is_plain else "")
        )
    if found.kind == "name" and found.place in ("", PROJECT):
        for header in (header for header, pattern in rule.includes.items() if re.fullmatch(pattern, name)):
            by_hand = f"By hand, add `#include <{header}>` to {found.file or 'that file'}."
            return Verdict(rule.cause, f"{name} is declared in <{header}>.", f"{_PORTED} {by_hand}")
    is_shown = rule.sign and found.kind != "reference" and re.search(rule.sign, found.text.replace("'", '"'))
    return Verdict(rule.cause, rule.says, _PORTED) if is_shown else None


def _barred(rule: ObstacleRule, found: Diagnostic) -> Verdict | None:
    if found.kind == "header":
        match = re.fullmatch(rule.header, found.name)
    elif rule.sign:
        match = re.search(rule.sign, found.text.replace("'", '"'))
    elif rule.language is Language.PYTHON:
        match = re.search(rule.find, found.text)
    else:
        match = re.fullmatch(rule.find, found.name) if found.kind == "name" else None
    if not match:
        return None
    what = re.sub(r'^"|[" ].*', "", match[0])
    fix = f"It needs {rule.fits}. For a stack that fits:  buildkit advise {rule.advise}".strip()
    if found.kind == "header" and not rule.advise:  # which a newer torch has
        fix = f"If this environment's torch is that new, the build lacks its include folders: use CppExtension.\n{fix}"
    return Verdict(rule.id, f"{what} {rule.says}.", fix)
