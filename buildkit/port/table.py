"""The types of data/ports.toml."""

import enum
import re
from dataclasses import dataclass, field
from functools import cache

from buildkit.base.schema import DATA, load_table

HELPERS = DATA / "compat"


class Language(enum.Enum):
    """Which files an entry is about."""

    CXX = "c++"
    PYTHON = "python"
    SETUP = "setup"  # setup.py alone, with its strings


@dataclass(frozen=True)
class Lack:
    """How to see in the target's own files that a thing is gone."""

    within: tuple[str, ...]  # globs, under torch/ (the package), cuda/ (the toolkit's headers) or site/ (the packages)
    text: str = r"\b{name}\b"  # what they would hold. `{name}` has no namespace, and `{tail}` is its last word


@dataclass(frozen=True)
class PortRule:
    """One breakage and its change, which is one of `names`, `find`, `headers`, `includes` and `clashes`."""

    id: str
    says: str
    language: Language = Language.CXX
    cause: str = "source-uses-removed-torch-api"  # as `explain` names its error
    # When it applies.
    lacks: Lack | None = None
    system: str = ""  # as sys.platform
    python: str = ""
    numpy: str = ""
    standard: int = 0  # the C++ standard from which on
    # Each name, and what it becomes. For Python that is an expression, or `module:attribute`.
    names: dict[str, str] = field(default_factory=dict)
    module: str = ""  # a Python module that is gone as a whole: its import goes with its last use
    # A pattern, whose group `old` is replaced. `becomes` may quote its groups, and `{star}` is * after a group `arrow`.
    find: str = ""
    mentions: tuple[str, ...] = ()  # a C++ file with none of these is not searched
    becomes: str = ""
    beside: str = ""  # a pattern that the unit must hold too, until an error proves the need
    unless: str = ""  # and one that it must not hold
    family: str = "(?!)"  # a pattern of the names that its helper declares
    own: str = ""  # a pattern of the project's own solution
    sign: str = ""  # a pattern of the error that proves the need
    # A header of data/compat that the change needs, and a pattern of the supplied headers that may bring it.
    helper: str = ""
    came_with: str = ""
    headers: dict[str, tuple[str, ...]] = field(default_factory=dict)  # patterns of absent ones, and what they include
    includes: dict[str, str] = field(default_factory=dict)  # headers, and a pattern of the names that each declares
    forward_declared: tuple[str, ...] = ()  # those whose names other headers mention without defining them
    after_error: bool = False  # whether it applies only once an error has shown the need
    clashes: str = ""  # a function of scalars that the standard now has


@dataclass(frozen=True)
class ObstacleRule:
    """Something that has no exact port, seen by `find` in code or by an absent `header`."""

    id: str
    says: str  # follows its name
    fits: str
    advise: str = ""  # flags of `buildkit advise`
    language: Language = Language.CXX
    find: str = ""
    mentions: tuple[str, ...] = ()
    header: str = ""
    lacks: Lack | None = None
    torch: str = ""  # `fits`, as a specifier of torch or of CUDA, for the choice of a stack
    cuda: str = ""
    sign: str = ""  # a pattern of its error, where that is not its name
    system: str = ""  # the only one that lacks it, as sys.platform
    unless_arch: str = ""  # a toolkit that compiles for this architecture has a repair for it


@dataclass(frozen=True)
class PortTable:
    """The content of data/ports.toml."""

    ports: tuple[PortRule, ...]
    obstacles: tuple[ObstacleRule, ...]

    def lists(self, name: str) -> bool:
        """Whether an entry is about this name, or this header as in <TH/TH.h>."""
        if name.startswith("<"):
            headers = [
                *(each for rule in self.ports for each in rule.headers),
                *(rule.header for rule in self.obstacles),
            ]
            return any(re.fullmatch(each, name.strip("<>")) for each in headers)
        is_ported = any(name in each.names or name == each.module or re.match(each.family, name) for each in self.ports)
        return is_ported or any(re.match(each.find, name) for each in self.obstacles if each.find)


@cache
def table() -> PortTable:
    """The table of ports, read once."""
    return load_table(PortTable, DATA / "ports.toml")
