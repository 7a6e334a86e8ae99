"""Reading a source against the table of ports."""

from collections.abc import Iterable
from pathlib import Path

from buildkit.base.process import Environment
from buildkit.model import libraries
from buildkit.model.porting import Porting, Repair
from buildkit.model.spec import BuildSpec
from buildkit.port.changes import Changes
from buildkit.port.cxx_ports import CxxPorts
from buildkit.port.errors import Proof
from buildkit.port.long_type import widen_long
from buildkit.port.missing_includes import MissingIncludes
from buildkit.port.obstacles import absent_names, find_obstacles, unmet_minimums
from buildkit.port.project import Project
from buildkit.port.python_ports import port_python, port_setup
from buildkit.port.repairs import repairs_for
from buildkit.port.stack import Stack
from buildkit.port.table import Language, table
from buildkit.source.project import stated_requirements


def python_ports(top: Path, paths: Iterable[Path], spec: BuildSpec, env: Environment) -> Porting:
    """The ports of these Python files of a checkout, whether or not they are in a project. Nothing is changed."""
    stack = Stack(spec, env)
    names = [path.relative_to(top).as_posix() for path in paths if path.name != "setup.py" and not path.is_symlink()]
    changes = Changes(project := Project(top, top, spec.plan, stack.platform, names))
    rules = [rule for rule in table().ports if rule.language is Language.PYTHON and stack.is_in_range(rule)]
    port_python(rules, project, stack, Proof(()), changes)
    return Porting(changes.ports(), changes.texts())


def scan(
    tree: Path, folder: Path, spec: BuildSpec, env: Environment, errors: tuple[str, ...], *, standalone: bool = False
) -> Porting:
    """The ports that a project's folder in a scratch copy needs. `errors` are earlier builds'; nothing is changed."""
    stack, proof = Stack(spec, env), Proof(errors)
    project = Project(tree, folder, spec.plan, stack.platform)
    changes = Changes(project)
    rules = [rule for rule in table().ports if stack.is_in_range(rule)]
    cxx, setup, python = (
        [r for r in rules if r.language is each] for each in (Language.CXX, Language.SETUP, Language.PYTHON)
    )
    ports = CxxPorts(project, stack, proof, changes)
    for rule in cxx:
        ports.apply(rule)
    refused = [each for rule in cxx if rule.id == "long-is-64-bits" for each in widen_long(rule, ports)]
    MissingIncludes(ports).add([rule for rule in cxx if rule.includes], tree.parent, spec.facts.machine.cores)
    for rule in setup:
        port_setup(rule, project, stack, proof, changes)
    port_python(python, project, stack, proof, changes)
    requires = stated_requirements(folder)
    obstacles = (*refused, *find_obstacles(ports), *absent_names(ports), *unmet_minimums(project, requires, spec))
    repairs = list(repairs_for(project, spec, proof))
    if spec.options.provision and stack.system == "linux":
        repairs += [Repair("library-fetched", each.fetched, (each.name,)) for each in libraries.missed_in(errors)]
    texts = changes.texts(standalone=standalone)
    return Porting(changes.ports(), texts, obstacles, tuple(requires), errors, tuple(repairs))
