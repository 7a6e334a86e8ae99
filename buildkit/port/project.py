"""A source tree as a port sees it: its files, which of them each unit includes, and which units setup.py names."""

import ast
import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from buildkit.model.options import Mode
from buildkit.model.plan import Plan
from buildkit.port.cxx import CxxFile, Guard, Include
from buildkit.source.ignored import CODE
from buildkit.source.project import parse_script

_UNITS = (".cu", ".cpp", ".cc", ".cxx")
_ASIDE = re.compile(r"(?i)(^|/)(tests?|docs?|examples?|samples?|benchmarks?|demos?)/")
_BRANCHING = (ast.If, ast.IfExp, ast.Try, ast.comprehension, ast.ListComp)
_LARGEST = 4 << 20
_CUDA_TEST = re.compile(r"is_available\(|CUDA_HOME|(?i:\b(force|with|use|has)_cuda\b)")


def parse_python(text: str) -> ast.Module:
    """The syntax tree of a file whose text has a character for each byte."""
    return parse_script(text.encode("latin-1"))


class Project:
    """The files of a source. For a release that its recipe describes, only what is sure to be built is looked at."""

    def __init__(
        self, root: Path, folder: Path, plan: Plan, platform: dict[str, bool], names: list[str] | None = None
    ) -> None:
        """With `names`, no other file is looked for."""
        self.root, self._plan, self._platform = root, plan, platform
        self.script = (folder / "setup.py").relative_to(root).as_posix()
        self.inside = self.script.removesuffix("setup.py")  # how the names in the project's own folder start
        self.is_described = bool(plan.imports or plan.modules)
        self._real = dict(
            sorted(self._walk() if names is None else zip(names, names, strict=True))
        )  # a link's is the name of its target
        self.names = sorted(set(self._real.values()))
        self._by_last: dict[str, list[str]] = {}
        for name in (each for each in self._real if not each.endswith(".py")):
            self._by_last.setdefault(posixpath.basename(name), []).append(name)
        self._files: dict[str, CxxFile] = {}
        self._resolved: dict[tuple[CxxFile, int], list[str]] = {}
        self._reach: dict[tuple[CxxFile, Guard], list[CxxFile]] = {}

    def _walk(self) -> Iterator[tuple[str, str]]:
        script = self.text(self.script)
        for folder, folders, names in os.walk(self.root):
            folders[:] = [each for each in folders if not each.startswith(".") or f"{each}/" in script]
            inside = Path(folder).relative_to(self.root).as_posix()
            for name in (each for each in names if each.endswith((*CODE, ".tpp", ".ipp", ".py"))):
                path, name = os.path.join(folder, name), name if inside == "." else f"{inside}/{name}"
                real = (
                    Path(os.path.relpath(os.path.realpath(path), self.root)).as_posix()
                    if os.path.islink(path)
                    else name
                )
                if not real.startswith("../") and os.path.isfile(path) and os.path.getsize(path) <= _LARGEST:
                    yield name, real

    def text(self, name: str) -> str:
        """A character for each byte. It is empty for a file that is not there."""
        path = self.root / name
        return path.read_bytes().decode("latin-1") if path.is_file() else ""

    def file(self, name: str) -> CxxFile:
        if name not in self._files:
            self._files[name] = CxxFile(name, self.text(name), self._platform)
        return self._files[name]

    def python_names(self) -> list[str]:
        """The Python files that may be installed or run by the build."""
        own = (name for name in self.names if name.endswith(".py") and name.startswith(self.inside))
        return [name for name in own if not _ASIDE.match(name.removeprefix(self.inside))]

    def resolve(self, file: CxxFile, include: Include) -> list[str]:
        """The project's files that an #include may mean. Its search path is not known before setup.py runs."""
        if (file, include.start) not in self._resolved:
            self._resolved[file, include.start] = self._candidates(file, include)
        return self._resolved[file, include.start]

    def _candidates(self, file: CxxFile, include: Include) -> list[str]:
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(file.name), include.name))
        if beside in self._real and file.text[include.start] == '"':
            return [self._real[beside]]
        end = "/" + re.sub(r"^(\.\./)+", "", posixpath.normpath(include.name))
        others = self._by_last.get(posixpath.basename(end), ())
        return [self._real[name] for name in others if f"/{name}".endswith(end) and name != file.name]

    def reach(self, unit: CxxFile, most: Guard = Guard.GUARDED) -> list[CxxFile]:
        """A unit and the project's files that it includes, through includes that are guarded no more than this."""
        if (unit, most) not in self._reach:
            found, seen = [unit], {unit.name}
            for file in found:
                names = {n for each in file.includes if each.guard <= most for n in self.resolve(file, each)} - seen
                seen |= names
                found += map(self.file, sorted(names))
            self._reach[unit, most] = found
        return self._reach[unit, most]

    def in_order(self, file: CxxFile, seen: set[str] | None = None) -> Iterator[tuple[CxxFile, Include | None]]:
        """Each #include as the compiler meets it, and None at the end of each file."""
        seen = seen or {file.name}
        for include in file.includes:
            yield file, include
            for name in (each for each in self.resolve(file, include) if each not in seen):
                seen.add(name)
                yield from self.in_order(self.file(name), seen)
        yield file, None

    def outside_includes(self, file: CxxFile) -> list[Include]:
        return [each for each in file.includes if not self.resolve(file, each)]

    @cached_property
    def named(self) -> dict[str, Guard]:
        """The units that setup.py names or globs, and whether it does so under a condition of its own."""
        script = self.text(self.script)
        literals = list(self._literals(parse_python(script), Guard.OPTIONAL if ".remove(" in script else Guard.NONE))
        words = {word for text, _ in literals for word in re.split(r"[/\\]", text)}
        patterns = {(re.sub(r"^[./]*/", "", text.replace("\\", "/")), guard) for text, guard in literals}
        patterns = {(text, guard) for text, guard in patterns if re.search(r"\.(cu|cpp|cc|cxx|c\*)$|/\*$", text)}
        found = {}
        for name in self._unit_names():
            *folders, last = name.removeprefix(self.inside).split("/")
            is_placed = "**" in words or words.issuperset(folders)
            exact = [guard for text, guard in patterns if f"/{name}".endswith(f"/{text}")]
            globbed = [guard for text, guard in patterns if "*" in text and fnmatch.fnmatch(f"/{name}", f"*/{text}")]
            if (exact and name.startswith(self.inside)) or ((exact or globbed) and is_placed):
                is_clear = is_placed and (len(self._by_last[last]) == 1 or not exact) and not self._is_aside(name)
                found[name] = max(*(exact or globbed), Guard.NONE if is_clear else Guard.OPTIONAL)
        return found

    def _unit_names(self) -> list[str]:
        suffixes = {Mode.FULL: _UNITS, Mode.CPP: _UNITS[1:], Mode.PYTHON: ()}[self._plan.mode]
        return [name for name in self.names if name.endswith(suffixes)]

    def _literals(self, script: ast.AST, least: Guard) -> Iterator[tuple[str, Guard]]:
        """Each string, which is OPTIONAL under a condition, or where it only names files to ship."""
        waiting = [(script, least)]
        for node, guard in waiting:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value, guard
            name = node.arg if isinstance(node, ast.keyword) else ""
            name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else name
            is_optional = isinstance(node, _BRANCHING) or bool(re.search("(?i)data|depend|exclude|skip", name or ""))
            taken = node.body if isinstance(node, ast.If) and self._holds(ast.unparse(node.test)) else []
            for child in ast.iter_child_nodes(node):
                waiting.append((child, Guard.OPTIONAL if is_optional and child not in taken else guard))

    def _holds(self, test: str) -> bool:
        """Whether a condition of setup.py asks only for what the plan has: CUDA, or one of its flags."""
        has_flag = any(repr(flag) in test for flag in self._plan.flags)
        is_for_cuda = self._plan.mode is Mode.FULL and _CUDA_TEST.search(test)
        return bool(has_flag or is_for_cuda) and not re.search(r"[<>]|(?<!is )\bnot\b|is None", test)

    def units(self, *, every: bool = False) -> list[CxxFile]:
        """The units to look at. After an error, that is `every` one that may be built."""
        if self.is_described and not every:
            return [self.file(name) for name, guard in self.named.items() if guard is Guard.NONE]
        return [self.file(name) for name in self._unit_names() if name in self.named or self._may_be_built(name, every)]

    def _may_be_built(self, name: str, every: bool) -> bool:
        return (every or name.startswith(self.inside)) and not self._is_aside(name)

    def _is_aside(self, name: str) -> bool:
        return bool(_ASIDE.search(name.removeprefix(self.inside)))
