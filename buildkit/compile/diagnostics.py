"""What the compilers say, with the user's own files in place of their copies, and in the form that editors follow."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from buildkit.base.errors import BuildError
from buildkit.base.events import Journal
from buildkit.base.secrets import mask
from buildkit.base.text import inert
from buildkit.compile.analysis.units import HERE

# file:3:5: error: from GCC and clang, and file(3): error: or file(3): warning #177-D: from nvcc and MSVC.
_SAID = re.compile(
    r"(?P<file>[^\s:].*?\.[\w+]+)(?::(?P<at>\d+(?::\d+)?)|\((?P<line>\d+)(?:,\d+)?\)) ?: +"
    r"(?:(?:fatal |catastrophic )?(?P<kind>error|warning)(?: #?[\w-]+)?: ?(?P<text>.*)|(?P<trail>required from here))"
)
_MOST_ERRORS, _MOST_WARNINGS = 5, 200


class Diagnostics:
    """Logs a build's output, and keeps its errors and the project's own warnings.

    The build runs in `tree`, a copy. `original` is the user's folder, where the source is one.
    """

    def __init__(self, tree: Path, project: Path, original: Path | None, journal: Journal) -> None:
        self._tree, self._project, self._original, self._journal = tree, project, original, journal
        self._errors: dict[str, None] = {}
        self._warnings: dict[tuple[str, ...], str] = {}  # nvcc's passes give one warning at several columns
        self._trail: str | None = None  # the project's line that led into a library's template

    def log(self, line: str) -> None:
        """Take one line of output."""
        said = _SAID.match(inert(line)) if len(line) < 20_000 and re.search("error|warning|from here", line) else None
        if said:
            place, is_own = self._locate(said["file"])
            kind, text = said["kind"] or "note", said["text"] or said["trail"]
            shown = mask(self._journal.hide(f"{place}:{said['at'] or said['line']}: {kind}: {text}"))
            line = place + inert(line)[said.end("file") :] if is_own and self._original else line
            if kind == "error":
                self._errors |= dict.fromkeys(filter(None, [shown, None if is_own else self._trail]))
            elif kind == "warning" and is_own:
                self._warnings.setdefault((place, said["line"] or said["at"].partition(":")[0], text), shown)
            self._trail = shown if kind == "note" and is_own else None
        self._journal.log(line)

    def log_run(self, argv: Sequence[str], said: str) -> None:
        """Take a compile that has run elsewhere, with all of its output."""
        self._journal.command(argv)
        for line in filter(str.strip, said.splitlines()):
            self.log(line)

    def _locate(self, file: str) -> tuple[str, bool]:
        """The file as the user can open it, and whether it is the project's."""
        name = file.removeprefix(f"{HERE}/")
        path = next((each / name for each in (self._tree, self._project) if os.path.exists(each / name)), None)
        path = Path(os.path.normpath(path or file))
        if not path.is_relative_to(self._tree):
            is_beside = path.is_relative_to(self._tree.parent)  # as the links to torch's and CUDA's headers are
            return os.path.realpath(path) if is_beside else str(path), not self._is_stack(path)
        inside = path.relative_to(self._tree)
        is_users = self._original and os.path.exists(self._original / inside)  # and not one that the build has made
        return str(self._original / inside if self._original and is_users else inside), True

    def _is_stack(self, path: Path) -> bool:
        return not (self._original and path.is_relative_to(self._original)) or "-packages" in str(path)

    def completed(self, error: BuildError) -> BuildError:
        """The failure, with the compilers' first errors below its message."""
        shown, more = list(self._errors)[:_MOST_ERRORS], len(self._errors) - _MOST_ERRORS
        lines = [error.message, *shown, *([f"The log has {more} more."] if more > 0 else [])]
        return type(error)(error.id, "\n".join(lines), error.fix)

    def warnings(self) -> tuple[str, ...]:
        """Those about the project's own files."""
        return tuple(self._warnings.values())[:_MOST_WARNINGS]
