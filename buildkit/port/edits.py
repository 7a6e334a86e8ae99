"""Changes to a file's text that leave every line with its number."""

from dataclasses import dataclass

from buildkit.port.cxx import BOM, CxxFile, Directive, Guard


@dataclass(frozen=True, order=True)
class Edit:
    """A span of a file, and what takes its place."""

    start: int
    end: int
    text: str


def edited(text: str, edits: list[Edit]) -> str:
    """The text with the edits made. Of two that overlap, the first counts. Lines that one joins are kept."""
    pieces, done = [], 0
    for edit in sorted(dict.fromkeys(edits), key=lambda each: (each.start, each.end)):
        if edit.start >= done:
            lost = text.count("\n", edit.start, edit.end) - edit.text.count("\n")
            pieces += [text[done : edit.start], edit.text, f" \\{_line_end(text)}" * lost]
            done = edit.end
    return "".join([*pieces, text[done:]])


def added_includes(file: CxxFile, needs: list[tuple[int, str]]) -> list[Edit]:
    """Edits that include each header before the place that needs it, and under that place's conditions."""
    added: dict[Directive, list[str]] = {}
    for place, header in sorted(needs):
        branches = file.directive_before(place).branches
        if not any(header in headers and _encloses(anchor, branches) for anchor, headers in added.items()):
            added.setdefault(_anchor(file, place, branches), []).append(header)
    return [edit for anchor, headers in added.items() for edit in _insertion(file, anchor, headers)]


def _encloses(anchor: Directive, branches: tuple[int, ...]) -> bool:
    return anchor.branches == branches[: len(anchor.branches)]


def _anchor(file: CxxFile, place: int, branches: tuple[int, ...]) -> Directive:
    """The directive to follow: the last #include of the innermost branch that can take one."""
    top = len(BOM) * file.text.startswith(BOM)
    fitting = [each for each in file.directives if each.end <= place and _encloses(each, branches)]
    fitting.sort(key=lambda each: (len(each.branches), each.word == "include", each.start), reverse=True)
    possible = (each for each in fitting if file.is_between_declarations(each.end))
    return next(possible, Directive("", top, top, (), Guard.NONE))


def _insertion(file: CxxFile, anchor: Directive, headers: list[str]) -> list[Edit]:
    """A header takes the place of an empty line where there is one. Otherwise #line restores the count."""
    end, place = _line_end(file.text), anchor.end
    while file.text[place:].strip() and _is_in_comment(file, place):
        place = file.text.index("\n", place) + 1
    lines = [f"#include {header}" for header in headers]
    if len(lines) == 1 and file.text.startswith(end, place):
        return [Edit(place, place, lines[0])]
    edits = [Edit(place, place, end.join([*lines, f"#line {file.line_of(place)}", ""]))]
    for depth in range(len(anchor.branches), 0, -1):  # a skipped branch's #line is skipped too
        later = (each for each in file.directives if each.start > anchor.start)
        for each in (each for each in later if each.word in ("elif", "else", "endif")):
            is_last = len(each.branches) < depth
            if (is_last or (len(each.branches) == depth and each.word != "endif")) and file.code[each.end :].strip():
                edits.append(Edit(each.end, each.end, f"#line {file.line_of(each.end)}{end}"))
            if is_last:
                break
    return edits


def _is_in_comment(file: CxxFile, place: int) -> bool:
    """Whether a comment that began on a directive's line goes on here."""
    opened = file.text.rfind("/*", 0, place)
    is_real = opened >= 0 and "//" not in file.text[file.text.rfind("\n", 0, opened) + 1 : opened]
    return is_real and file.text.find("*/", opened) >= place and not file.code[opened:place].strip()


def _line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
