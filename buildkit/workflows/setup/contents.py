"""What goes into the environment of a `setup`: what the code declares, what it only imports, and its extensions."""

import re
from collections.abc import Collection
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from buildkit.base.errors import Notice
from buildkit.base.secrets import mask
from buildkit.base.text import some_of
from buildkit.model.facts import Python
from buildkit.model.options import Options
from buildkit.model.recipe import Recipe
from buildkit.model.requirements import Need, Request
from buildkit.provide.uv import Uv
from buildkit.source import imports, stated_stack
from buildkit.source.recipes import catalogue
from buildkit.source.targets import parse_target
from buildkit.target import packages
from buildkit.target.packages import FOLLOW_TORCH, name_in
from buildkit.workflows.build import targets
from buildkit.workflows.build.batch import Batch
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.whole_request import WholeRequest
from buildkit.workflows.setup.choice import Choice
from buildkit.workflows.setup.code import Code, needed_recipes

_INSTALL_COMMAND = re.compile(r"\bpip3? +install +([^\n`&;|]*)")


def companions(choice: Choice) -> list[str]:
    """torchvision and its like, where the code names them."""
    sources = [each for each in choice.found if isinstance(each, Code)]
    named = {each.top for code in sources for _, each in code.outside_imports()}
    named |= {name for code in sources for project in code.projects for name in project.requires}
    texts = " ".join(stated_stack.text_of(each.requirements_file) for each in sources if each.requirements_file)
    return [name for name in FOLLOW_TORCH if name in named or name in texts]


def declared(choice: Choice, options: Options, shared: Request, uv: Uv) -> WholeRequest:
    """The requirements files, the projects, and the recipes that the code imports."""
    sources = [each for each in choice.found if isinstance(each, Code)]
    whole = WholeRequest(
        uv, replace(options, source=None, ref=None, features=(), setup_flags=()), shared, may_build=True
    )
    whole.set_aside = dict(choice.environment.set_aside)
    for text, each in zip(choice.environment.targets, choice.found, strict=True):
        if isinstance(each, Recipe) or each.projects:
            whole.add([BuildRequest(text, replace(options, editable=isinstance(each, Code) and each.is_checkout))])
    if not options.deps:
        return whole
    for code in (each for each in sources if each.requirements_file):
        _add_file(code, whole)
    names = whole.names | packages.installed(uv.python).keys()
    for name, (recipe, features) in needed_recipes(choice.found, uv.context).items():
        others = {each for top in recipe.imports[:1] for each in imports.distributions_for(top)} - {name}
        if others.isdisjoint(names):
            whole.add_recipe(name, features)
    return whole


def _add_file(code: Code, whole: WholeRequest) -> None:
    """The choice has settled torch, and `pip freeze` lists much that was only on its author's machine."""
    read, journal = whole.read([str(code.requirements_file)], code.top), whole.uv.context.journal
    settled = re.compile(
        rf"(torch|{'|'.join(FOLLOW_TORCH)}|triton|nvidia-.*-cu\d+|mkl.*|pkg-resources|pip|setuptools|wheel)$"
    )
    whole.needs = [each for each in whole.needs if each not in read.needs or not settled.match(name_in(each.line))]
    for text, _, flags in read.sources:
        target = parse_target(text)
        if target.path and not target.path.exists():
            whole.needs += (
                [Need(target.name, code.requirements_file.name)]
                if target.name and code.requirements_file and not settled.match(name_in(target.name))
                else []
            )
            if not target.name:
                journal.warn(Notice("requirement-unmet", mask(f"{text} is asked for, and is not there.")))
        elif code.is_checkout or not target.path:
            whole.add_sources([(text, bool(target.path and target.path.is_dir()), flags)])
    known, left = {*imports.table().conda.values(), *catalogue.known(whole.uv.context.env)}, []
    known |= {each for listed in imports.table().imports.values() for each in listed.split()}
    for need in read.conda:
        name, version = re.findall(r"([\w.-]*)\s*(=*[\d.]*)", need.line)[0]
        name = imports.table().conda.get(name.lower(), canonicalize_name(name))
        if name in known and not settled.match(name):
            whole.needs.append(replace(need, line=f"{name}=={version.strip('=.')}.*" if version.strip("=.") else name))
        elif not (settled.match(name) or re.match("cuda|cudnn|pytorch|lib|_", name)):
            left.append(name)
    if left:
        message = f"These conda packages have no known counterpart for pip, and are not installed: {some_of(left, 12)}."
        journal.warn(Notice("conda-packages-left", message, "The summary names any import that lacks one."))


def undeclared(choice: Choice, batch: Batch, python: Python, given_up: Collection[str]) -> list[Need]:
    """The distributions for the imports that nothing has declared, as far as our table names them."""
    present = {*packages.installed(python), *map(targets.name_of, batch.requests), *given_up}
    needs: dict[str, Need] = {}
    of_recipes = {top for recipe, _ in needed_recipes(choice.found, batch.context).values() for top in recipe.imports}
    for code in (each for each in choice.found if isinstance(each, Code)):
        pinned = _pinned_by_people(code)
        for module, each in code.outside_imports():
            known = imports.distributions_for(each.top)
            if known and present.isdisjoint(known) and each.top not in of_recipes:
                line = next((pinned[name] for name in known if name in pinned), known[0])
                origin = f"`import {each.top}` in {module.path.relative_to(code.top).as_posix()}, line {each.line}"
                needs.setdefault(name_in(line), Need(line, origin))
    if needs:
        message = f"These are imported but not declared, and are installed too: {some_of(sorted(needs), 30)}."
        batch.context.journal.warn(Notice("imports-undeclared", message))
    return list(needs.values())


def _pinned_by_people(code: Code) -> dict[str, str]:
    """The requirements in the `pip install` commands of the README and the like."""
    found: dict[str, str] = {}
    for path in (
        each
        for pattern in ("*dockerfile*", "install*", "readme*")
        for each in stated_stack.files_named(code.top, pattern)
    ):
        for command in _INSTALL_COMMAND.findall(re.sub(r"\\\r?\n", " ", stated_stack.text_of(path))):
            for word in command.split():
                try:
                    wanted = Requirement(word.strip("'\""))
                except InvalidRequirement:
                    continue
                if not wanted.url:
                    found[canonicalize_name(wanted.name)] = str(wanted)
    return found
