"""The ports of Python files: plain renames, found in the syntax tree."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from buildkit.port.changes import Changes
from buildkit.port.cxx import BOM, Guard
from buildkit.port.cxx_ports import replacement
from buildkit.port.edits import Edit
from buildkit.port.errors import Proof
from buildkit.port.project import Project, parse_python
from buildkit.port.stack import Stack
from buildkit.port.table import PortRule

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
            for child in () if isinstance(node, ast.JoinedStr) else ast.iter_child_nodes(node):
                found.append((child, max(guard, _guard_of(child, node, self.torch))))
        return found

    @cached_property
    def _modules(self) -> dict[str, str]:
        """What each imported name stands for."""
        imported = [alias for node, _ in self.nodes if isinstance(node, ast.Import) for alias in node.names]
        tops = {each.name.partition(".")[0] for each in imported if not each.asname}
        return {top: top for top in tops} | {each.asname: each.name for each in imported if each.asname}

    @cached_property
    def bound(self) -> set[str]:
        """The names that the file gives a meaning of its own."""
        nodes = [node for node, _ in self.nodes]
        names = {each.id for each in nodes if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
        names |= {each.arg for each in nodes if isinstance(each, ast.arg)}
        names |= {each.asname or each.name for each in nodes if isinstance(each, ast.alias)} - self._modules.keys()
        return names | {each.name for each in nodes if isinstance(each, (ast.FunctionDef, ast.ClassDef))}

    def dotted(self, node: ast.AST) -> str:
        """The full name of a module's attribute, such as numpy.float. It is empty for any other node."""
        if isinstance(node, ast.Name):
            return self._modules.get(node.id, "") if node.id not in self.bound else ""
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

    def edit(self, node: ast.expr | ast.stmt, text: str) -> Edit | None:
        """None where the tree's columns are not the file's, as in a line of another encoding than UTF-8."""
        start = self._line_starts[node.lineno - 1] + node.col_offset
        end = self._line_starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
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


def port_setup(rule: PortRule, project: Project, stack: Stack, changes: Changes) -> None:
    """Replace a pattern in setup.py."""
    text = project.text(project.script)
    for found in re.finditer(rule.find, text) if stack.lacks(rule.lacks) else ():
        if not text[text.rfind("\n", 0, found.start()) + 1 : found.start()].lstrip().startswith("#"):
            changes.edit(rule, project.script, replacement(rule, found, text))


def port_python(rules: list[PortRule], project: Project, stack: Stack, proof: Proof, changes: Changes) -> None:
    """Replace the names that are gone. In a release that its recipe describes, only those that an import runs."""
    gone = {name: rule for rule in rules for name in rule.names if stack.lacks(rule.lacks, name)}
    modules = {rule.module for rule in rules if rule.module and stack.lacks(rule.lacks)}
    most = Guard.NONE if project.is_described else Guard.OPTIONAL

    def is_due(name: str, guard: Guard) -> bool:
        return guard <= most or any(map(proof.names, (name, *name.rsplit(".", 1))))

    for name in project.python_names():
        text = project.text(name)
        own = {
            full: rule for full, rule in gone.items() if _is_for(rule, full, name.removeprefix(project.inside), text)
        }
        if own and (any(each in text for each in modules) or _may_use(list(own), text)):
            for rule, edit in _edits(PythonFile(name, text, stack.torch_version), own, modules, is_due):
                changes.edit(rule, name, edit)


def _is_for(rule: PortRule, full: str, name: str, text: str) -> bool:
    """A quick look, which spares most files the parser. setup.py has a setuptools of its own."""
    if full.partition(".")[0] not in text or (rule.module or full.rpartition(".")[2]) not in text:
        return False
    is_about_site = rule.lacks and rule.lacks.within[0].startswith("site/")
    return not (rule.unless and re.search(rule.unless, text)) and not (name == "setup.py" and is_about_site)


def _may_use(names: list[str], text: str) -> bool:
    """Whether one of these names follows its module's, or an alias of that, or stands in an import from it."""
    modules, lasts = ("|".join({name.rsplit(".", 1)[at] for name in names}) for at in (0, 1))
    owners = "|".join([modules, *re.findall(rf"(?:{modules}) as (\w+)", text)])
    imported = rf"from (?:{modules}) import *(?:\([^)]*|(?:[^\n\\]|\\\r?\n)*)\b"
    return bool(re.search(rf"(?:(?:{owners})\.|{imported})(?:{lasts})\b", text))


def _edits(
    file: PythonFile, gone: dict[str, PortRule], modules: set[str], is_due: Callable[[str, Guard], bool]
) -> Iterator[tuple[PortRule, Edit]]:
    uses = [(file.dotted(node), node, guard) for node, guard in file.nodes if isinstance(node, ast.Attribute)]
    assigned = {full for full, node, _ in uses if isinstance(node.ctx, ast.Store)}
    changed: list[tuple[PortRule, ast.expr | ast.stmt, str]] = []
    still_used = set()
    for full, use, guard in uses:
        if full in gone and full not in assigned and is_due(full, guard):
            changed.append((gone[full], use, _expression(gone[full].names[full], use, file)))
        else:
            still_used.add(full.rpartition(".")[0])
    for node, guard in file.nodes:
        if isinstance(node, ast.ImportFrom) and not node.level:
            named = [f"{node.module}.{each.name}" for each in node.names]
            if due := [full for full in named if full in gone and is_due(full, guard)]:
                changed.append((gone[due[0]], node, _statements(node, {n: gone[n].names[n] for n in due}, file)))
        elif isinstance(node, ast.Import):
            for rule in (each for each in gone.values() if each.module in modules - still_used):
                if any(each.name == rule.module for each in node.names) and is_due(rule.module, guard):
                    changed.append((rule, node, _import_without(rule.module, node)))
    return ((rule, edit) for rule, node, text in changed if (edit := file.edit(node, text)))


def _import_without(module: str, node: ast.Import) -> str:
    """`import torch._six` binds the name torch too, so that part stays."""
    kept = [ast.unparse(each) for each in node.names if each.name != module]
    kept += [module.rpartition(".")[0]] if "." in module and module in map(ast.unparse, node.names) else []
    return f"import {', '.join(kept)}" if kept else "pass"


def _value(value: str, file: PythonFile) -> str:
    """An expression of built-in names, which holds even where the file has hidden one."""
    return re.sub(r"\w+", lambda m: f'__import__("builtins").{m[0]}' if m[0] in file.bound else m[0], value)


def _expression(value: str, node: ast.Attribute, file: PythonFile) -> str:
    module, colon, attribute = value.partition(":")
    if not colon:
        return _value(value, file)
    if module == file.dotted(node.value):
        return f"{ast.unparse(node.value)}.{attribute}"
    return ".".join(filter(None, [f'__import__("{module}")', module.partition(".")[2], attribute]))


def _statements(node: ast.ImportFrom, values: dict[str, str], file: PythonFile) -> str:
    """What binds the same names, on one line."""
    kept = [ast.unparse(each) for each in node.names if f"{node.module}.{each.name}" not in values]
    statements = [f"from {node.module} import {', '.join(kept)}"] if kept else []
    for alias in node.names:
        module, colon, attribute = values.get(f"{node.module}.{alias.name}", "").partition(":")
        bound = alias.asname or alias.name
        if attribute:
            statements.append(f"from {module} import {attribute}" + (f" as {bound}" if bound != attribute else ""))
        elif module:
            statements.append(f"import {module} as {bound}" if colon else f"{bound} = {_value(module, file)}")
    return "; ".join(statements)
