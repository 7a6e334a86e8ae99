"""The BuildSpec: all that has been decided about one build."""

from dataclasses import dataclass, field
from pathlib import Path

from buildkit.model.facts import Facts
from buildkit.model.options import Options
from buildkit.model.plan import Plan
from buildkit.model.porting import Porting
from buildkit.model.recipe import Recipe
from buildkit.model.requirements import Request
from buildkit.model.source import SourceFacts


@dataclass(frozen=True)
class BuildSpec:
    """A plan, with what it was made from."""

    recipe: Recipe
    plan: Plan
    facts: Facts
    options: Options
    pins: tuple[str, ...] = ()  # exact build dependencies, as a replay has
    porting: Porting = field(default_factory=Porting)  # empty until the source has been read
    beside: tuple[Path, ...] = ()  # wheels that the same command has built, to verify it with
    source_facts: SourceFacts | None = None  # None while the recipe chooses the revision
    shared: Request = field(default_factory=Request)  # what the rest of the command asks of the dependencies
