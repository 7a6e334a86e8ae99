"""What Python files import, read without running them, and which distribution gives each name."""

import ast
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from buildkit.base.process import Environment
from buildkit.base.schema import DATA, load_table
from buildkit.model.recipe import Recipe
from buildkit.source.project import parse_script
from buildkit.source.recipes import catalogue

_LARGEST = 2 << 20
_HARMLESS = ("append", "insert", "register", "filterwarnings", "simplefilter", "use", "load", "setLevel", "extend")


@dataclass(frozen=True)
class ImportTable:
    """The content of data/imports.toml."""

    build_tools: tuple[str, ...]
    imports: dict[str, str]
    conda: dict[str, str]


@cache
def table() -> ImportTable:
    return load_table(ImportTable, DATA / "imports.toml")


def distributions_for(name: str) -> list[str]:
    """The distributions that are known to give a top-level name, the usual one first."""
    return table().imports.get(name, "").split()


def recipe_for(imported: Collection[str], env: Environment) -> dict[str, tuple[Recipe, tuple[str, ...]]]:
    """The recipes that give any of these full names, by top-level name, with the features that they call for."""
    found: dict[str, tuple[Recipe, tuple[str, ...]]] = {}
    tops = {name.partition(".")[0] for name in imported}
    for recipe in map(catalogue.load, catalogue.known(env).values()):
        own = {name.partition(".")[0] for name in (*recipe.imports, *recipe.modes[recipe.best_mode].modules)}
        # A feature names one module of its package, which is at most three deep.
        packages = {
            name: {".".join(each.split(".")[:3]) for each in part.imports} for name, part in recipe.features.items()
        }
        wanted = [
            name
            for name, listed in packages.items()
            if any(f"{each}.".startswith(f"{one}.") for each in imported for one in listed)
        ]
        found |= dict.fromkeys(sorted(own & tops), (recipe, tuple(wanted)))
    return found


@dataclass(frozen=True)
class Import:
    """One imported name."""

    module: str  # absolute
    member: str  # as in `from module import member`, or else empty
    line: int
    is_optional: bool  # under `try` or `if`
    is_late: bool  # in a function

    @property
    def full(self) -> str:
        return f"{self.module}.{self.member}" if self.member else self.module

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]


@dataclass(frozen=True)
class Module:
    """One Python file, by the name under which it is imported."""

    name: str
    path: Path

    @cached_property
    def _tree(self) -> ast.Module:
        is_readable = self.path.is_file() and self.path.stat().st_size < _LARGEST
        return parse_script(self.path.read_bytes() if is_readable else b"")

    @cached_property
    def _statements(self) -> list[tuple[ast.AST, bool, bool]]:
        """Each statement, and whether it is optional and late."""
        found: list[tuple[ast.AST, bool, bool]] = [(self._tree, False, False)]
        for node, is_optional, is_late in found:
            is_main = isinstance(node, ast.If) and "__main__" in ast.dump(node.test)
            is_optional |= isinstance(node, (ast.Try, ast.If)) and not is_main
            is_late |= is_main or isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef))
            children = (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr))
            found += [(each, is_optional, is_late) for each in children]
        return found

    @cached_property
    def imports(self) -> list[Import]:
        package = self.name.split(".") if self.path.stem == "__init__" else self.name.split(".")[:-1]
        found = []
        for node, *how in self._statements:
            if isinstance(node, ast.Import):
                found += [Import(each.name, "", node.lineno, *how) for each in node.names]
            elif isinstance(node, ast.ImportFrom):
                above = package[: len(package) + 1 - node.level] if node.level else []
                module = ".".join(filter(None, [*above, node.module]))
                found += [Import(module, each.name.strip("*"), node.lineno, *how) for each in node.names if module]
        return found

    @property
    def acts_when_imported(self) -> bool:
        """Whether it looks like a script with no `__main__` guard: it loops, reads arguments, or makes a bare call."""
        for node in self._tree.body:
            if isinstance(node, (ast.For, ast.While, ast.With)):
                return True
            if isinstance(node, (ast.Expr, ast.Assign)):
                text = ast.unparse(node.value)
                is_bare_call = isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
                is_harmless = text.partition("(")[0].rpartition(".")[2].startswith(_HARMLESS)
                if (is_bare_call and not is_harmless) or ".parse_" in text or "sys.argv" in text:
                    return True
        return False

    @property
    def compiles_when_imported(self) -> bool:
        """Whether its top level calls torch's `load` or `load_inline`."""
        if not any("cpp_extension" in each.full for each in self.imports):
            return False
        simple = (
            node for node, _, is_late in self._statements if not is_late and isinstance(node, (ast.Expr, ast.Assign))
        )
        calls = (ast.unparse(each.func) for node in simple for each in ast.walk(node) if isinstance(each, ast.Call))
        return any(
            each.removeprefix("torch.utils.").removeprefix("cpp_extension.") in ("load", "load_inline")
            for each in calls
        )


def reaching(modules: Mapping[str, Module], goals: Collection[str]) -> list[str]:
    """The modules whose import leads to one of the goals, or that are goals. Scripts and tests are left out."""
    users: dict[str, set[str]] = {}
    for name, module in modules.items():
        for each in module.imports:
            for used in _with_packages(each.full):
                if not f"{name}.".startswith(f"{used}.") or used == each.full:  # its own package is not its doing
                    users.setdefault(used, set()).add(name)
    found = list(goals)
    for name in found:
        found += sorted(users.get(name, set()).difference(found))
    own = (name for name in found if name in modules and all(map(str.isidentifier, name.split("."))))
    plain = (
        name
        for name in own
        if not any(each.startswith(("test", "__main__", "setup", "conftest")) for each in name.split("."))
    )
    return sorted(name for name in plain if users.get(name) or not modules[name].acts_when_imported)


def from_outside(modules: Mapping[str, Module], own: Collection[str]) -> Iterator[tuple[Module, Import]]:
    """The imports that are sure to run, and that neither these top-level names nor the standard library can meet."""
    for module in modules.values():
        for each in module.imports:
            if not each.is_optional and each.top not in own and each.top not in sys.stdlib_module_names:
                yield module, each


def _with_packages(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
