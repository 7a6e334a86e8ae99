"""One Python file as a port sees it: its syntax tree, what its names stand for, and what guards each place."""

import ast
import io
import re
import tokenize
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from buildkit.port.cxx import BOM, Guard
from buildkit.port.edits import Edit
from buildkit.port.project import parse_python

_ABOUT_VERSIONS = re.compile(r"__version__|version_info|VERSION|[vV]ersion\(|(?i:torch_v|major|minor)|hasattr|TYPE_CH")


@dataclass(frozen=True)
class PythonFile:
    """`text` has a character for each byte."""

    name: str
    text: str
    torch: tuple[int, ...] = ()  # the target's version

    @cached_property
    def nodes(self) -> list[tuple[ast.AST, Guard]]:
        """Each node. It is OPTIONAL in a function's body, and GUARDED under a `try` or a test of a version."""
        found: list[tuple[ast.AST, Guard]] = [(parse_python(self.text), Guard.NONE)]
        for node, guard in found:
            for child in ast.iter_child_nodes(node):
                found.append((child, max(guard, _guard_of(child, node, self.torch))))
        return found

    @cached_property
    def _imported(self) -> dict[str, str]:
        """What each name stands for that imports alone bind, and in one way."""
        meanings = set()
        for node, _ in self.nodes:
            for alias in node.names if isinstance(node, ast.Import) else ():
                top = alias.name.partition(".")[0]
                meanings.add((alias.asname, alias.name) if alias.asname else (top, top))
            if isinstance(node, ast.ImportFrom):
                meanings |= {
                    (each.asname or each.name, f"{'.' * node.level}{node.module}.{each.name}") for each in node.names
                }
        counts = Counter(name for name, _ in meanings)
        return {name: meaning for name, meaning in meanings if counts[name] == 1 and name not in self._defined}

    @cached_property
    def _defined(self) -> set[str]:
        nodes = [node for node, _ in self.nodes]
        names = {each.id for each in nodes if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
        names |= {each.arg for each in nodes if isinstance(each, ast.arg)}
        return names | {each.name for each in nodes if isinstance(each, (ast.FunctionDef, ast.ClassDef))}

    def may_hide(self, name: str) -> bool:
        """Whether the file may give a built-in name another meaning."""
        imported = {node.asname or node.name for node, _ in self.nodes if isinstance(node, ast.alias)}
        return name in self._defined or not imported.isdisjoint((name, "*"))

    @cached_property
    def assigned(self) -> set[str]:
        """The attributes of modules that it sets, as in np.float = np.float32."""
        attributes = (node for node, _ in self.nodes if isinstance(node, ast.Attribute))
        return {self.dotted(each) for each in attributes if isinstance(each.ctx, ast.Store)}

    def dotted(self, node: ast.AST) -> str:
        """The full name of what is imported, or of an attribute of that, such as numpy.float. Else it is empty."""
        if isinstance(node, ast.Name):
            return self._imported.get(node.id, "")
        owner = self.dotted(node.value) if isinstance(node, ast.Attribute) else ""
        return f"{owner}.{node.attr}" if owner and isinstance(node, ast.Attribute) else ""

    def imports(self) -> Iterator[tuple[str, ast.stmt, Guard]]:
        """The full name of all that is imported."""
        for node, guard in self.nodes:
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((prefix + alias.name, node, guard) for alias in node.names)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [len(BOM) * self.text.startswith(BOM), *(each.end() for each in re.finditer(r"\r\n?|\n", self.text))]

    def _place(self, line: int, column: int) -> int:
        """The tree counts columns in bytes of UTF-8, whatever the file's encoding is."""
        start = self._line_starts[line - 1]
        if self.text[start : start + column].isascii():
            return start + column
        encoding = tokenize.detect_encoding(io.BytesIO(self.text.encode("latin-1")).readline)[0].removesuffix("-sig")
        text = self.text[start:].partition("\n")[0].encode("latin-1").decode(encoding)
        return start + len(text.encode()[:column].decode(errors="ignore").encode(encoding))

    def _quoted_for(self, node: ast.AST, text: str) -> str | None:
        """An expression as it can stand at that place. In an f-string it needs other quotes than those around it."""
        around = (each for each, _ in self.nodes if isinstance(each, ast.JoinedStr) and node in ast.walk(each))
        if '"' not in text or not (string := next(around, None)):
            return text
        written = self.text[
            self._place(string.lineno, string.col_offset) : self._place(
                string.end_lineno or 0, string.end_col_offset or 0
            )
        ]
        return next((text.replace('"', quote) for quote in "\"'" if quote not in written), None)

    def edit(self, node: ast.expr | ast.stmt, replacement: str) -> Edit | None:
        """None where it cannot be made exactly."""
        start, end = (
            self._place(node.lineno, node.col_offset),
            self._place(node.end_lineno or 0, node.end_col_offset or 0),
        )
        if (text := self._quoted_for(node, replacement)) is None:
            return None
        same = ast.unparse(parse_python(self.text[start:end])) == ast.unparse(node)
        lines = "".join(re.findall(r"\r?\n", self.text[start:end])) if isinstance(node, ast.stmt) else ""
        is_last = not self.text[end : end + 80].lstrip(" ").startswith(";")
        return Edit(start, end, text + (lines if is_last else "")) if same else None


def _answer(test: ast.expr, torch: tuple[int, ...]) -> bool | None:
    """What a comparison of TORCH_MAJOR and TORCH_MINOR with numbers gives on the target. None for any other test."""
    plain = (ast.BoolOp, ast.boolop, ast.Compare, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Load)
    values = dict(zip(("TORCH_MAJOR", "TORCH_MINOR"), torch, strict=False))
    for node in ast.walk(test):
        is_number = isinstance(node, ast.Constant) and isinstance(node.value, int)
        if not (is_number or isinstance(node, plain) or (isinstance(node, ast.Name) and node.id in values)):
            return None
    return bool(eval(compile(ast.Expression(test), "", "eval"), values))


def _guard_of(child: ast.AST, parent: ast.AST, torch: tuple[int, ...]) -> Guard:
    if isinstance(parent, ast.BoolOp) and child is not parent.values[0]:
        return Guard.GUARDED if _ABOUT_VERSIONS.search(ast.unparse(parent.values[0])) else Guard.NONE
    if isinstance(parent, ast.Try) and parent.handlers:
        caught = " ".join(ast.unparse(each.type) if each.type else "Exception" for each in parent.handlers)
        is_trial = re.search("Import|Module|Attribute", caught) or ("Exception" in caught and len(parent.body) == 1)
        return Guard.GUARDED if is_trial else Guard.NONE
    if isinstance(parent, (ast.If, ast.IfExp)) and child is not parent.test:
        if isinstance(parent, ast.If) and _answer(parent.test, torch) is (child in parent.body):
            return Guard.NONE
        return Guard.GUARDED if _ABOUT_VERSIONS.search(ast.unparse(parent.test)) else Guard.NONE
    is_body = isinstance(parent, (ast.FunctionDef, ast.AsyncFunctionDef)) and isinstance(child, ast.stmt)
    return Guard.OPTIONAL if is_body else Guard.NONE
