"""The ports of Python files: plain renames, found in the syntax tree."""

import ast
import builtins
import posixpath
import re
from collections.abc import Callable, Iterator

from buildkit.port.changes import Changes
from buildkit.port.cxx import Guard
from buildkit.port.cxx_ports import replacement
from buildkit.port.edits import Edit
from buildkit.port.errors import Proof
from buildkit.port.project import Project
from buildkit.port.python_file import PythonFile
from buildkit.port.stack import Stack
from buildkit.port.table import PortRule


def port_setup(rule: PortRule, project: Project, stack: Stack, proof: Proof, changes: Changes) -> None:
    """Replace a pattern in setup.py."""
    if rule.after_error and not proof.shows(rule.sign):
        return
    text = project.text(project.script)
    for found in re.finditer(rule.find, text) if stack.lacks(rule.lacks) else ():
        if not text[text.rfind("\n", 0, found.start()) + 1 : found.start()].lstrip().startswith("#"):
            changes.edit(rule, project.script, replacement(rule, found, text))


def port_python(rules: list[PortRule], project: Project, stack: Stack, proof: Proof, changes: Changes) -> None:
    """Replace the names that are gone. In a release that its recipe describes, only those that an import runs."""
    gone = {name: rule for rule in rules for name in rule.names if stack.lacks(rule.lacks, name)}
    modules = {rule.module for rule in rules if rule.module and stack.lacks(rule.lacks)}
    most = Guard.NONE if project.is_described else Guard.OPTIONAL

    files = []
    for name in project.python_names():
        text = project.text(name)
        own = {
            full: rule for full, rule in gone.items() if _is_for(rule, full, name.removeprefix(project.inside), text)
        }
        if own and (any(each in text for each in modules) or _may_use(list(own), text)):
            files.append((PythonFile(name, text, stack.torch_version), own))
    setters = [file for file, _ in files if file.assigned]
    set_by_project = {name for file in setters for name in file.assigned}

    def is_due(name: str, guard: Guard) -> bool:
        return guard <= most or any(map(proof.names, (name, *name.rsplit(".", 1))))

    for file, own in files:
        set_before = {name for other in setters if _is_package_of(other, file) for name in other.assigned}
        unset = {name: rule for name, rule in own.items() if name not in set_before}
        for rule, edit in _edits(file, _whole(unset, file), modules, is_due, set_by_project):
            changes.edit(rule, file.name, edit)


def _is_package_of(package: PythonFile, file: PythonFile) -> bool:
    folder, last = posixpath.split(package.name)
    return last == "__init__.py" and file.name.startswith(f"{folder}/")


def _whole(gone: dict[str, PortRule], file: PythonFile) -> dict[str, PortRule]:
    """Without the names of a module that the file needs for more than those, as a part would not make it work."""
    used = [file.dotted(node) for node, _ in file.nodes if isinstance(node, ast.Attribute)]
    used += [name for name, _, _ in file.imports()]
    needed = {name.rpartition(".")[0] for name in used if name not in gone}
    return {name: rule for name, rule in gone.items() if not (_is_about_site(rule) and rule.module in needed)}


def _is_about_site(rule: PortRule) -> bool:
    return bool(rule.lacks and rule.lacks.within[0].startswith("site/"))


def _is_for(rule: PortRule, full: str, name: str, text: str) -> bool:
    """A quick look, which spares most files the parser. setup.py has a setuptools of its own."""
    if full.partition(".")[0] not in text or (rule.module or full.rpartition(".")[2]) not in text:
        return False
    return not (rule.unless and re.search(rule.unless, text)) and not (name == "setup.py" and _is_about_site(rule))


def _may_use(names: list[str], text: str) -> bool:
    """Whether one of these names follows its module's, or an alias of that, or stands in an import from it."""
    modules, lasts = ("|".join({name.rsplit(".", 1)[at] for name in names}) for at in (0, 1))
    tails = "|".join({name.split(".")[-2] for name in names})
    owners = "|".join([tails, *re.findall(rf"\b(?:{tails}) as (\w+)", text)])
    imported = rf"from (?:{modules}) import *(?:\([^)]*|(?:[^\n\\]|\\\r?\n)*)\b"
    return bool(re.search(rf"(?:(?:{owners})\.|{imported})(?:{lasts})\b", text))


def _edits(
    file: PythonFile,
    gone: dict[str, PortRule],
    modules: set[str],
    is_due: Callable[[str, Guard], bool],
    set_by_project: set[str],
) -> Iterator[tuple[PortRule, Edit]]:
    """Some file sets the names in `set_by_project`. Its value stays in force wherever that file has run."""
    uses = [(file.dotted(node), node, guard) for node, guard in file.nodes if isinstance(node, ast.Attribute)]
    changed: list[tuple[PortRule, ast.expr | ast.stmt, str]] = []
    still_used, importable = set(), gone.keys() - set_by_project
    for full, use, guard in uses:
        if full in gone and full not in file.assigned and is_due(full, guard):
            new = _expression(gone[full].names[full], use, file)
            if full in set_by_project:
                new = f'{ast.unparse(use.value)}.__dict__.get("{use.attr}", {new})'
            changed.append((gone[full], use, new))
        else:
            still_used.add(full.rpartition(".")[0])
    for node, guard in file.nodes:
        if isinstance(node, ast.ImportFrom) and not node.level:
            named = [f"{node.module}.{each.name}" for each in node.names]
            if due := [full for full in named if full in importable and is_due(full, guard)]:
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

    def safe(word: re.Match[str]) -> str:
        is_hidden = isinstance(getattr(builtins, word[0], None), type) and file.may_hide(word[0])
        return f'__import__("builtins").{word[0]}' if is_hidden else word[0]

    return re.sub(r"\w+", safe, value)


def _parts(value: str) -> tuple[str, str, str]:
    """`module:attribute` in its three parts. An expression is the first alone."""
    return value.partition(":") if re.fullmatch(r"[\w.]+:\w*", value) else (value, "", "")


def _expression(value: str, node: ast.Attribute, file: PythonFile) -> str:
    module, colon, attribute = _parts(value)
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
        module, colon, attribute = _parts(values.get(f"{node.module}.{alias.name}", ""))
        bound = alias.asname or alias.name
        if attribute:
            statements.append(f"from {module} import {attribute}" + (f" as {bound}" if bound != attribute else ""))
        elif module:
            statements.append(f"import {module} as {bound}" if colon else f"{bound} = {_value(module, file)}")
    return "; ".join(statements)
