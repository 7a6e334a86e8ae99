"""What cannot be ported: where it is, which stacks would fit, and how to get one."""

import re
from collections.abc import Iterator

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from buildkit.base.errors import Notice
from buildkit.base.text import dotted, numbers
from buildkit.model.porting import Obstacle
from buildkit.model.spec import BuildSpec
from buildkit.port import used_names
from buildkit.port.cxx import CxxFile, Guard
from buildkit.port.cxx_ports import CxxPorts
from buildkit.port.errors import ErrorLine
from buildkit.port.project import Project
from buildkit.port.python_file import PythonFile
from buildkit.port.stack import Stack
from buildkit.port.table import Language, ObstacleRule, table
from buildkit.target import packages

_MOST_NAMES = 5
_METADATA = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "PKG-INFO")
_PYTHON = re.compile(r"""(?im)(?:python_requires|requires-python)["']?\s*[=:]\s*["']?([<>=!~][^"'\r\n]*)""")


def find_obstacles(ports: CxxPorts) -> Iterator[Obstacle]:
    """One for each rule that the source meets: at a place that is sure to be built, if there is one."""
    seen = set()
    for rule in (each for each in table().obstacles if each.system in ("", ports.stack.system)):
        found = (
            _in_python(rule, ports.project, ports.stack) if rule.language is Language.PYTHON else _in_cxx(rule, ports)
        )
        if first := min((each for each in found if each[1] not in seen), default=None):
            optional, place, what = first
            seen.add(place)
            yield Obstacle(_notice(rule, place, what), certain=not optional)


def absent_names(ports: CxxPorts) -> list[Obstacle]:
    """The first names that the history of releases shows this stack to lack. Only a header's absence is certain."""
    project, stack, units = ports.project, ports.stack, ports.files(proven=False)
    scripts = [] if project.is_described else project.python_names()
    python = (PythonFile(name, project.text(name), stack.torch_version) for name in scripts)
    found: dict[str, Obstacle] = {}
    for use in (*used_names.in_cxx(units), *used_names.in_python(python)):
        name, file, version = use.span.name, project.file(use.file), stack.versions.get(use.span.part)
        if not version or not use.span.lacks(version):
            continue
        if use.is_header:
            outside = (each.name for each in project.outside_includes(file))
            if stack.has_header(name.strip("<>")) or name.strip("<>") not in outside:
                continue
        is_plain = use.is_header and use.span.part == "torch" and use.guard is Guard.NONE
        certain = is_plain and _is_sure(project, file, units[file])
        if (notice := use.span.notice(version, f"{use.file}:{use.line}: ")) and (certain or name not in found):
            found[name] = Obstacle(notice, certain)
    return sorted(found.values(), key=lambda each: not each.certain)[:_MOST_NAMES]


def _is_sure(project: Project, file: CxxFile, units: list[CxxFile]) -> bool:
    """Whether a file is compiled whatever setup.py decides."""
    built = (unit for unit in units if project.named.get(unit.name) is Guard.NONE)
    return any(file in project.reach(unit, Guard.NONE) for unit in built)


def _in_cxx(rule: ObstacleRule, ports: CxxPorts) -> Iterator[tuple[bool, str, str]]:
    project, stack = ports.project, ports.stack
    for file, units in ports.files(proven=False).items():
        found = (
            [(each.start(), each[0]) for each in file.find(rule.find, Guard.OPTIONAL)]
            if file.mentions(rule.mentions)
            else []
        )
        found = [(at, name) for at, name in found if stack.lacks(rule.lacks, name)]
        found = [(at, name) for at, name in found if not ports.defines(units, name)]
        for each in project.outside_includes(file) if rule.header else ():
            if (
                each.guard <= Guard.OPTIONAL
                and re.fullmatch(rule.header, each.name)
                and not stack.has_header(each.name)
            ):
                found.append((each.start, each.name))
        if found:
            optional, at, what = min((file.guard_at(at) > Guard.NONE or file.is_in_macro(at), at, w) for at, w in found)
            yield optional or not _is_sure(project, file, units), f"{file.name}:{file.line_of(at)}", what


def _in_python(rule: ObstacleRule, project: Project, stack: Stack) -> Iterator[tuple[bool, str, str]]:
    script = project.text(project.script)
    for name in project.python_names() if stack.lacks(rule.lacks) else ():
        text = project.text(name)
        for imported, node, guard in (
            PythonFile(name, text).imports() if any(each in text for each in rule.mentions) else ()
        ):
            if guard <= Guard.OPTIONAL and (found := re.match(rule.find, imported)):
                is_run = name == project.script or (
                    name.removeprefix(project.inside) in script and "cpp_extension" not in script
                )
                yield guard > Guard.NONE or not is_run, f"{name}:{node.lineno}", found[0]


def _notice(rule: ObstacleRule, place: str, what: str) -> Notice:
    message = f"{place}: {what} {rule.says}. It has no exact port, and needs {rule.fits}."
    if rule.system:
        return Notice(rule.id, message, "Build it under WSL, or change that line.")
    return Notice(rule.id, message, f"For a stack that fits:  buildkit advise {rule.advise}".strip())


def shown_by(errors: list[ErrorLine], known: tuple[Obstacle, ...], stack: Stack) -> Notice | None:
    """The obstacle that a failed build has run into, whether or not the scan saw it."""
    for error in errors:
        for rule in (
            each
            for each in table().obstacles
            if each.unless_arch not in stack.archs and each.system in ("", stack.system)
        ):
            found = re.search(rule.sign or rule.find or rf"(?<![\w/])(?:{rule.header})(?![\w.])", error.text)
            what = re.sub(r"""^["'‘]|["'’ :].*""", "", found[0]) if found else ""
            if found and (not stack.has_header(what) if rule.header else stack.lacks(rule.lacks, what)):
                scanned = [each.notice for each in known if rule.says in each.notice.message]
                place = re.sub(r"^.*?/scratch/[^/]+/src/", "", error.place.replace("\\", "/"))
                return _notice(rule, place or "The build", what) if place or not scanned else scanned[0]
    return None


def unmet_minimums(project: Project, requires: list[str], spec: BuildSpec) -> Iterator[Obstacle]:
    """The project's own word that it needs a newer Python or torch. It may be too strict, so the build is tried."""
    python, torch = spec.facts.python, spec.plan.torch
    texts = {project.inside + name: project.text(project.inside + name) for name in _METADATA}
    stated = next(((name, found) for name, text in texts.items() if (found := _PYTHON.search(text))), None)
    if stated and (least := _minimum_above(stated[1][1], dotted(python.version, 3))):
        place = f"{stated[0]}:{texts[stated[0]].count(chr(10), 0, stated[1].start()) + 1}"
        message = f"{place}: the project needs Python {stated[1][1].strip()}, and the target is {python.version}."
        fix = f"For a stack that fits:  buildkit advise --python-version {dotted(least)}"
        yield Obstacle(Notice("python-too-old-for-source", message, fix), certain=False)
    wanted = [each for each in packages.applicable(requires, python) if canonicalize_name(each.name) == "torch"]
    if too_new := next((each for each in wanted if _minimum_above(str(each.specifier), torch.release)), None):
        lines = [(name, at, line) for name, text in texts.items() for at, line in enumerate(text.split("\n"), 1)]
        place = next((f"{name}:{at}" for name, at, line in lines if re.search(r"\btorch\W*[>=~]", line)), "setup.py")
        message = f"{place}: the project needs torch {too_new.specifier}, and the target has {torch.release}."
        fix = "For a stack that fits:  buildkit advise"
        yield Obstacle(Notice("torch-too-old-for-source", message, fix), certain=False)


def _minimum_above(specifiers: str, version: str) -> str | None:
    try:
        unmet = [each for each in SpecifierSet(specifiers) if not each.contains(version)]
    except InvalidSpecifier:
        return None
    lower = (each.version for each in unmet if each.operator in (">=", ">", "~=", "=="))
    return next((each for each in lower if numbers(each) >= numbers(version)), None)
