"""The changes that a scan collects, and the files that come of them."""

import posixpath
import re
from collections import defaultdict

from buildkit.model.porting import SUPPLIED, Port
from buildkit.port.edits import Edit, added_includes, edited
from buildkit.port.project import Project
from buildkit.port.table import HELPERS, PortRule

_BANNER = "// Written by buildkit, for code that is older than this torch or CUDA.\n"


class Changes:
    """Edits, added includes and supplied headers, each with the port that asks for it."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._places: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
        self._edits: dict[str, list[Edit]] = defaultdict(list)
        self._includes: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self._helpers: set[str] = set()
        self.supplied: dict[str, list[str]] = {}  # the lines of each header that stands for an absent one

    def note(self, rule: PortRule, name: str, place: int) -> None:
        """Enter that a file needs a port."""
        places = self._places[rule.id, rule.says]
        places[name] = min(place, places.get(name, place))

    def edit(self, rule: PortRule, name: str, edit: Edit) -> None:
        self.note(rule, name, edit.start)
        self._edits[name].append(edit)

    def include(self, name: str, place: int, header: str) -> None:
        """Have a header of the stack included before a place."""
        self._includes[name].append((place, f"<{header}>"))

    def include_helper(self, name: str, place: int, helper: str) -> None:
        """Have one of our own included before a place."""
        self._helpers.add(helper)
        self._includes[name].append((place, _path_to(helper, name)))

    def bring(self, header: str, helper: str, *lines: str) -> None:
        """Have a supplied header include one of our own, and hold these lines after that."""
        self._helpers.add(helper)
        wanted = (f"#include {_path_to(helper, f'{SUPPLIED}/{header}')}", *lines)
        self.supplied[header] += [line for line in wanted if line not in self.supplied[header]]

    def ports(self) -> tuple[Port, ...]:
        def place(name: str, at: int) -> str:
            return f"{name}:{self._project.file(name).line_of(at)}"

        listed = self._places.items()
        return tuple(Port(*rule, tuple(place(*each) for each in sorted(places.items()))) for rule, places in listed)

    def texts(self, *, standalone: bool = False) -> dict[str, str]:
        """The new text of each file. A `standalone` source finds the supplied headers with no help from its flags."""
        edits = defaultdict(list, {name: [*each] for name, each in self._edits.items()})
        for name, needs in self._includes.items():
            edits[name] += added_includes(self._project.file(name), needs)
        for name in self._project.names if standalone and self.supplied else ():
            for each in self._project.outside_includes(self._project.file(name)) if name[-3:] != ".py" else ():
                if each.name in self.supplied:
                    edits[name].append(Edit(each.start, each.end, _path_to(each.name, name)))
        texts = {name: edited(self._project.text(name), each) for name, each in edits.items()}
        texts |= {f"{SUPPLIED}/{n}": "\n".join([f"{_BANNER}#pragma once", *ls, ""]) for n, ls in self.supplied.items()}
        waiting = sorted(self._helpers)
        for helper in waiting:
            text = texts[f"{SUPPLIED}/{helper}"] = _BANNER + (HELPERS / helper).read_text("latin-1")
            waiting += (each for each in re.findall(r'#include "(.*)"', text) if each not in waiting)
        return dict(sorted(texts.items()))


def _path_to(header: str, name: str) -> str:
    return f'"{posixpath.relpath(f"/{SUPPLIED}/{header}", posixpath.dirname(f"/{name}"))}"'
