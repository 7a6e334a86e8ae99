"""Looking in a source for the marks by which its recipe tells revisions and features apart."""

from functools import cache
from pathlib import Path

from buildkit.base import files
from buildkit.base.text import decode_file
from buildkit.model.recipe import Recipe
from buildkit.model.source import Kind, SourceFacts
from buildkit.plan.features import all_marks
from buildkit.source.snapshot import Source


def source_facts(recipe: Recipe, source: Source) -> SourceFacts:
    """What the planner has to know of a source that the recipe does not pin."""
    marks = all_marks(recipe) if any(each.marks for each in recipe.revisions) else set()
    submodules = {path for part in recipe.features.values() for path in part.submodules}
    submodules = submodules if source.origin.kind is not Kind.GIT else set()
    if not (marks or submodules):
        return SourceFacts()
    top = source.folder or source.snapshot.tree  # a submodule may lie in an ignored folder
    absent = frozenset(path for path in submodules if not files.entries(top / path))
    return SourceFacts(_found_in(source.project, marks), absent)


def _found_in(project: Path, marks: set[str]) -> frozenset[str]:
    @cache
    def text_of(name: str) -> str:
        return decode_file((project / name).read_bytes()) if (project / name).is_file() else ""

    def is_there(mark: str) -> bool:
        name, _, text = mark.partition(": ")
        if text:
            return text in text_of(name)
        # `git pull` leaves the folder of a removed package behind, for the bytecode that was in it.
        inside = (each for each in (project / name).rglob("*") if each.is_file() and each.suffix != ".pyc")
        return (project / name).is_file() or (project / f"{name}.py").is_file() or any(inside)

    return frozenset(filter(is_there, marks))
