"""The names that C++ headers and Python modules declare, each with its scope.

A name that another scope lends, by `using namespace`, a base class or `import *`, is given once as `SCOPE=OTHER`.
"""

import ast
import re
from collections.abc import Iterator

from buildkit.port.cxx import blank
from buildkit.source.project import parse_script

_DIRECTIVE = re.compile(r"(?m)^[ \t]*#(?:.*\\\r?\n)*.*")
_NOISE = re.compile(
    r"\[\[.*?\]\]|\b(?:__attribute__|alignas|__declspec|decltype|[A-Z][A-Z0-9]*_[A-Z0-9_]*DEPRECATED\w*)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
)
_KEYWORDS = {
    "operator",
    "static_assert",
    "const",
    "void",
    "int",
    "return",
    "if",
    "final",
    "default",
    "delete",
    "noexcept",
    "override",
}


def macros_in(text: str) -> list[str]:
    return re.findall(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)", text)


def in_cxx(text: str) -> Iterator[str]:
    """It follows braces, and takes the names at the level of a namespace, a class or an enumeration."""
    code = _DIRECTIVE.sub("", blank(text))
    scopes: list[tuple[str, str]] = [("namespace", "")]  # each open brace's kind and full name
    for piece in re.finditer(r"([^{};]*)([{};])", code):
        (kind, scope), end = scopes[-1], piece[2]
        head = _plain(piece[1]) if kind != "code" else ""
        opened = ("code", "")
        if kind.startswith("enum"):
            for name in re.findall(r"(?:^|,)\s*(\w+)", head):
                yield from {_joined(scope, name), _joined(scope.rpartition("::")[0] if kind == "enum" else scope, name)}
        elif (
            kind != "code"
            and end == "{"
            and (space := re.search(r'\b(inline\s+)?namespace\b\s*([\w:]*)[^()=]*$|\bextern\s*" *"\s*$', head))
        ):
            opened = ("namespace", _joined(scope, space[2]) if space[2] and not space[1] else scope)
        elif kind != "code":
            declared = re.search(
                r"\b(enum\s+(?:class|struct)|enum|class|struct|union)\b([\w\s]*(?:::\w+)*)(?::(?!:)([^(){}]*))?$", head
            )
            if declared and end == "{":
                words = [each for each in declared[2].split() if each != "final"] or ["_"]
                opened = (re.sub(r"\s+.*", " class", declared[1]), _joined(scope, words[-1]))
                if kind != "namespace" and scope.endswith(f"::{words[-1]}"):  # its head again, in another #if branch
                    continue
                yield opened[1]
                bases = re.findall(r"([\w:]+)\s*(?:,|$)", declared[3] or "") if "enum" not in declared[1] else []
                yield from (f"{opened[1]}={each}" for base in bases for each in _meanings(base, scope))
            else:
                yield from _declared(head, scope)
        if end == "{":
            scopes.append(opened)
        elif end == "}" and len(scopes) > 1:
            scopes.pop()


def _plain(head: str) -> str:
    """A declaration's start without attributes, template arguments and labels of access."""
    head = re.sub(r"\b(public|private|protected)\s*:(?!:)", "", _NOISE.sub("", head))
    head = re.sub(r"(?m)^\s*[A-Z][A-Z0-9_]+\s*\((?:[^()]|\([^()]*\))*\)\s*$", "", head)  # a macro on a line of its own
    for _ in range(6):
        head = re.sub(r"(?<!operator)<[^<>]*>", " ", head)
    return head.strip()


def _declared(head: str, scope: str) -> Iterator[str]:
    if lent := re.search(r"\busing\s+namespace\s+([\w:]+)", head):
        yield from (f"{scope}={each}" for each in _meanings(lent[1], scope))
    elif alias := re.search(r"\b(?:using|namespace)\s+(\w+)\s*=\s*([\w:]*)|\busing\s+([\w:]+::(\w+))$", head):
        yield (name := _joined(scope, alias[1] or alias[4]))
        other = alias[2] or alias[3] or ""
        yield from (
            f"{name}={each}"
            for each in _meanings(other, scope)
            if re.search(r"(^|::)[A-Z]\w*$", other) or "namespace" in head
        )
    elif (found := re.search(r"\(\s*\*\s*(\w+)\s*\)", head) if "typedef" in head else None) or (
        (found := re.search(r"(\w+)\s*(?:[(=\[]|:(?!:)|$)", head))
        and found[1] not in _KEYWORDS
        and not found[1][0].isdigit()
    ):
        yield _joined(scope, found[1])


def _meanings(name: str, scope: str) -> list[str]:
    """What a name may stand for from inside a scope."""
    parts = scope.split("::")
    return (
        [name[2:]]
        if name.startswith("::")
        else list({_joined("::".join(parts[:count]), name) for count in range(len(parts) + 1)})
    )


def _joined(scope: str, name: str) -> str:
    return f"{scope}::{name}" if scope else name


def in_python(module: str, text: str, *, is_package: bool) -> Iterator[str]:
    """The module, what its top level binds, and what torch's documentation attaches to its native functions."""
    yield module
    yield from (f"torch.{name}" for name in re.findall(r"add_docstr\(\s*torch\.(\w+)\s*,", text))
    waiting: list[ast.AST] = [parse_script(text.encode("latin-1"))]
    for node in waiting:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield f"{module}.{node.name}"
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield f"{module}.{node.id}"
        elif isinstance(node, ast.Import):
            yield from (f"{module}.{(each.asname or each.name).partition('.')[0]}" for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = module.split(".") if is_package else module.split(".")[:-1]
            source = ".".join(
                [*(package[: len(package) + 1 - node.level] if node.level else ()), *filter(None, [node.module])]
            )
            yield from (
                f"{module}={source}" if each.name == "*" else f"{module}.{each.asname or each.name}"
                for each in node.names
            )
        elif not isinstance(node, (ast.Call, ast.Lambda, ast.ListComp, ast.DictComp)):
            waiting += ast.iter_child_nodes(node)
