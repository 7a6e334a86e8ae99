"""The last stage of a `setup`: what imports in the new environment, and the ports that the user's own files need."""

from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.errors import Notice
from buildkit.base.text import command_line, some_of
from buildkit.model.facts import Python
from buildkit.model.options import Options
from buildkit.port.patch import unified
from buildkit.port.scan import python_ports
from buildkit.source import imports
from buildkit.source.project import declared_modules
from buildkit.target import packages
from buildkit.wheels import installed
from buildkit.wheels.import_survey import Survey
from buildkit.wheels.loader import loader
from buildkit.workflows.run.launcher import launcher
from buildkit.workflows.run.prepare import any_code
from buildkit.workflows.setup.code import Code


@dataclass(frozen=True)
class Checked:
    """What was found to work, and what was not."""

    modules: tuple[str, ...] = ()  # the code's own, which reach a compiled one and import
    problems: tuple[Notice, ...] = ()


def check(code: Code, python: Python, options: Options, context: Context) -> Checked:
    """Import a checkout's modules as its scripts would, which compiles what an import compiles. No script is run."""
    declared = {name for each in code.projects for _, name in declared_modules(each.folder)}
    ours = filter(installed.is_ours, packages.installed(python).values())
    compiled = declared | {name for each in ours for name in installed.modules_of(each, python)}
    compiling = [name for name, each in code.modules.items() if each.compiles_when_imported]
    # A project in a subfolder is imported by its own name, and its build has tried that.
    inner = [each.folder for each in code.projects if each.folder != code.top and each.provides]
    own = imports.reaching(code.modules, [*compiled, *compiling])
    own = [name for name in own if name in compiling or not any(map(code.modules[name].path.is_relative_to, inner))]
    survey = Survey.of(own, code.outside_imports())
    if code.compiles_at_run_time:
        changes = launcher(options, context).changes
        context = replace(
            context, env={name: value for name, value in {**context.env, **changes}.items() if value is not None}
        )
    context = replace(context, env={**context.env, "PYTHONDONTWRITEBYTECODE": "1"})
    with context.home.scratch() as scratch, loader(python, scratch, context) as waiting:
        results = waiting.load({}, [code.top], statements=survey.statements, patiently=bool(compiling))
    working = tuple(name for name in survey.own if not results[f"import {name}"].error)
    return Checked(working, tuple(survey.problems(results, context.env)))


def port_needed(code: Code, folder: Path, options: Options, context: Context) -> Notice | None:
    """If the checkout's own Python files need a port, write the patch into the environment, and give the command."""
    path = folder / f"ports-{code.top.resolve().name}.patch"
    porting = python_ports(
        code.top, [each.path for each in code.modules.values()], any_code(options, context), context.env
    )
    if not porting.texts:
        path.unlink(missing_ok=True)
        return None
    parts = (
        unified(name, (code.top / name).read_bytes(), text.encode("latin-1")) for name, text in porting.texts.items()
    )
    files.write(path, b"".join(parts))
    ids = ", ".join(each.id for each in porting.ports)
    message = f"These files of yours use names that this stack has lost ({ids}): {some_of(list(porting.texts))}."
    return Notice(
        "editable-needs-port", message, f"To port them:  {command_line(['git', '-C', code.top, 'apply', path])}"
    )
