"""Beyond its compiled modules: whether the Python code around them imports, and the cure for what does not."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from buildkit.base import schema
from buildkit.base.errors import Notice
from buildkit.base.process import Environment
from buildkit.base.text import command_line, some_of
from buildkit.source import imports
from buildkit.source.imports import Import, Module
from buildkit.target.packages import Package
from buildkit.wheels.contents import Contents
from buildkit.wheels.loader import NEEDS_GPU, LoadResult

_NOT_FOR_USERS = re.compile(r"(^|\.)(tests?|docs?|examples?|benchmarks?|setup|conftest|test_\w+|\w+_test)(\.|$)")
NOTE = "buildkit-imports.json"  # in the dist-info of an install, where something did not import


@dataclass(frozen=True)
class Survey:
    """The import statements to try. None of them runs a script of the project's."""

    own: tuple[str, ...] = ()  # the project's modules that reach a compiled one
    outside: dict[str, list[str]] = field(
        default_factory=dict
    )  # each statement that imports from elsewhere, and who has it

    @classmethod
    def of(cls, own: Iterable[str], imported: Iterable[tuple[Module, Import]]) -> "Survey":
        outside: dict[str, list[str]] = {}
        for module, each in (pair for pair in imported if not _NOT_FOR_USERS.search(pair[0].name)):
            statement = f"from {each.module} import {each.member}" if each.member else f"import {each.module}"
            outside.setdefault(statement, []).append(module.name)
        return cls(tuple(name for name in own if not _NOT_FOR_USERS.search(name)), outside)

    @classmethod
    def of_wheel(cls, contents: Contents) -> "Survey":
        """An import in a function may be for a part that nobody uses, so it does not count."""
        modules = {name: Module(name, path) for name, path in contents.sources.items()}
        local = {part for name in (*modules, *contents.compiled) for part in name.split(".")}
        imported = (
            pair for pair in imports.from_outside(modules, local) if not pair[1].is_late and pair[1].full != "torch"
        )
        return cls.of(imports.reaching(modules, list(contents.compiled)), imported)

    @property
    def statements(self) -> list[str]:
        return [*(f"import {name}" for name in self.own), *self.outside]

    def problems(self, results: Mapping[str, LoadResult], env: Environment) -> list[Notice]:
        """One notice for each error, with the modules that it stops."""
        stopped: dict[str, list[str]] = {}
        failed = {each: error for each in self.statements if each in results and (error := results[each].error)}
        for statement, error in failed.items():
            stopped.setdefault(error, []).extend(self.outside.get(statement) or [statement.split()[1]])
        notices = []
        for error, names in stopped.items():
            listed = some_of(sorted(set(names)))
            if re.search(NEEDS_GPU, error):
                message = f"These want a GPU as they are imported, so they could not be checked here: {listed}."
                notices.append(Notice("import-needs-gpu", message, "Try them on a machine with a GPU."))
            else:
                imported = [".".join(each.split()[1::2]) for each, said in failed.items() if said == error]
                notices.append(
                    Notice(
                        "module-not-importable", f"{listed} cannot be imported: {error}", _cure(error, imported, env)
                    )
                )
        return notices


@dataclass(frozen=True)
class Problems:
    """The content of NOTE."""

    found: tuple[Notice, ...]


def noted(package: Package) -> tuple[Notice, ...]:
    """What did not import when buildkit last tried."""
    known = schema.read_own(Problems, package.info / NOTE) if (package.info / NOTE).exists() else None
    return tuple(each for each in known.found if each.id == "module-not-importable") if known else ()


def _cure(error: str, imported: list[str], env: Environment) -> str:
    absent = re.search(r"No module named '([\w.]+)'|cannot import name '(\w+)' from '([\w.]+)'", error)
    name = absent and (absent[1] or f"{absent[3]}.{absent[2]}")
    top = name.partition(".")[0] if name else ""
    if name and (known := imports.recipe_for([name, *imported], env).get(top)) and (known[1] or name == top):
        flags = [word for each in known[1] for word in ("--feature", each)]
        return f"To get it:  {command_line(['buildkit', 'build', known[0].name, *flags])}"
    if name == top and (distributions := imports.distributions_for(top)):
        return f"To get it:  pip install {distributions[0]}"
    if name == top:
        return (
            f"Nothing declares {top}. See the project's README for its package: one of that name may be a stranger's."
        )
    if "libGL" in error:
        return "On a server with no OpenGL:  pip uninstall opencv-python && pip install opencv-python-headless"
    if name or error.startswith("AttributeError"):
        return "The code is for another release of that package. Install the one of its time, or see `buildkit port`."
    return "The log has the traceback."
