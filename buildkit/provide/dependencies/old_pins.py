"""Upper pins from before the target's Python existed, such as numpy<1.20. One is set aside for one install."""

import re
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from buildkit.base.errors import Notice
from buildkit.base.text import dotted
from buildkit.model.facts import Python
from buildkit.model.requirements import Need
from buildkit.target.packages import name_in

FOR_OTHER_PYTHONS = re.compile(r"no wheels with a matching Python|does not satisfy Python|requires Python")
_AS_LOWER_BOUND = {"==": ">=", "~=": ">=", ">=": ">=", ">": ">", "!=": "!="}


def without_upper_limit(need: Need) -> Need:
    """The need with its lower bounds alone. One with hashes means those very files, and stays."""
    loose = Requirement(need.line)
    if need.hashes or not any(each.operator in ("<", "<=", "==", "~=") for each in loose.specifier):
        return need
    bounds = []
    for each in (each for each in loose.specifier if each.operator in _AS_LOWER_BOUND):
        version = each.version if each.operator == "!=" else each.version.partition("+")[0].rstrip(".*")
        bounds.append(_AS_LOWER_BOUND[each.operator] + version)
    loose.specifier = SpecifierSet(",".join(bounds))
    return replace(need, line=str(loose))


def notice(line: str, python: Python) -> Notice:
    """What each command says that installs without this pin, or finds it installed so."""
    message = f"{line} is asked for, and no such release is built for Python {dotted(python.version)}."
    fix = f"The limit is set aside, so a newer {name_in(line)} is used. Check the results that depend on it."
    return Notice("old-pin-set-aside", message, fix)
