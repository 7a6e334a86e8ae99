"""Whether a unit means the same under an edited command, judged from the preprocessed text of both.

The project's own code must be the same text, exactly. Of the stack's headers, the edited command may lack statements,
or read them later, but only those that this code cannot reach.
"""

from __future__ import annotations

import re
from functools import lru_cache

from buildkit.compile.analysis.reach import Code, Reach
from buildkit.compile.analysis.scan import Header, Scan
from buildkit.compile.analysis.scanner import Scans
from buildkit.compile.analysis.statements import Kind, Statement, statements

# torch numbers these file-local names with __COUNTER__, which some of its headers advance.
_NUMBERED = re.compile(r"\b(TORCH_LIBRARY_(?:IMPL|FRAGMENT)_(?:static_)?init_\w+_)\d+\b")
_SHAPING_PRAGMA = re.compile(
    r"^#pragma (?!unroll|nv_exec_check|hd_warning|omp |(GCC|clang) diagnostic|(nv_)?diag)", re.MULTILINE
)
_NEVER = (-1, -1)
_NAMELESS = (Kind.OPERATOR, Kind.USING_NAMESPACE)  # they act on later code that does not name them


def objection(original: Scans, edited: Scans | None) -> str | None:
    """Why an edited command might compile to another program than the original, in any pass. None when it cannot."""
    if not edited or len(edited.passes) != len(original.passes):
        return "it does not preprocess in the same passes"
    return next(filter(None, map(difference, original.passes, edited.passes)), None)


def difference(original: Scan, edited: Scan) -> str | None:
    """The same, for one pass."""
    if original.code != edited.code and _NUMBERED.sub(r"\1", original.code) != _NUMBERED.sub(r"\1", edited.code):
        return "its own code preprocesses differently"
    if original.headers == edited.headers:
        return None
    before, after = _positions(original.headers), _positions(edited.headers)
    if added := next((each for each in after if each not in before), None):
        return f"a header reads differently: {added.text[:80]}"
    by_reach: dict[int, list[Statement]] = {}
    for statement, position in before.items():
        if (now := after.get(statement, _NEVER)) != position:
            reach = len(original.code) if now is _NEVER else max(*position, *now)
            by_reach.setdefault(reach, []).append(statement)
    shared = {(), *(each.namespace for each in after)}
    for reach, changed in by_reach.items():
        code = Code(original.code[:reach])
        known = [each for each, position in after.items() if position == before[each] or position[1] < reach]
        if reached := Reach(code, known, changed).first_noticed():
            return f"it may use {reached.text[:80]}"
        is_closed = not _SHAPING_PRAGMA.search(original.code[:reach]) and all(
            each.outline and not (each.kind in _NAMELESS and each.namespace in shared) for each in code.statements
        )
        for moved in (each for each in changed if each in after):
            if not is_closed or not moved.words.isdisjoint(code.declared):
                return f"its code may act on {moved.text[:80]}"
    return None


def reads_alike(part: Scan, whole: Scan, folder: str) -> bool:
    """Whether each statement that `part` has from the headers in a folder is one that `whole` has too."""
    own = tuple(header for header in part.headers if header.path.startswith(folder))
    return _positions(own).keys() <= _positions(whole.headers).keys()


@lru_cache(maxsize=16)
def _positions(headers: tuple[Header, ...]) -> dict[Statement, tuple[int, int]]:
    """Where each statement is first read. A project's units mostly start with the same headers."""
    found: dict[Statement, tuple[int, int]] = {}
    for header in headers:
        for statement in statements(header.text):
            found.setdefault(statement, header.position)
    return found
