"""Walking a repository without its data, and finding how much of it a project in a subfolder needs."""

import ast
import itertools
import os
import posixpath
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from buildkit.base import files
from buildkit.base.home import Home
from buildkit.source.gitignore import IgnoreRules
from buildkit.source.ignored import CODE
from buildkit.source.products import is_cmake_output, is_left_out
from buildkit.source.project import parse_script, setup_script

_DATA_SET = 500  # a folder that begins with so many files, none of them code, is not listed further
_INCLUDE_ABOVE = re.compile(r'#\s*include\s*"(\.\./[^"]*)"')
_CMAKE_ABOVE = re.compile(r"(?<![\w.])(?:\.\./)*\.\.(?:/[\w./-]*)?(?![\w.])")
_MAY_GO_UP = re.compile(r"""["'/]\.\.["'/]|pardir|\.parents?\b|dirname|path\.split|rsplit""")
_MAY_USE_SCM = re.compile("setuptools.scm|scm_version|include.package.data")  # it finds data wherever it is installed
_AS_IT_IS = {"join", "joinpath", "Path", "PurePath", "abspath", "realpath", "normpath", "resolve", "absolute", "str"}
_AS_IT_IS |= {"getcwd", "cwd", "fspath", "as_posix"}


def walk(
    top: Path, rules: IgnoreRules | None = None, ignored: list[Path] | None = None, home: Home | None = None
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with the names of its files, the shallowest first. Those that git ignores go into `ignored`.

    buildkit's `home` is passed over, should it lie inside.
    """
    waiting, own = [top], (home.cache, home.data) if home else ()
    for folder in waiting:
        entries: list[os.DirEntry[str]] = []
        with suppress(OSError), os.scandir(folder) as listing:
            entries = list(itertools.islice(listing, _DATA_SET))
            if any(each.name.endswith((*CODE, ".py")) for each in entries):
                entries += listing
        if rules:
            rules.enter(folder)
        inside = sorted(folder / each.name for each in entries if each.is_dir(follow_symlinks=False))
        inside = [each for each in inside if each.name[0] != "." and not (is_left_out(each) or is_cmake_output(each))]
        for each in (each for each in inside if each not in own):
            if not (rules and rules.ignores(each)):
                waiting.append(each)
            elif ignored is not None:
                ignored.append(each)
        yield folder, sorted(each.name for each in entries if not each.is_dir(follow_symlinks=False))


def folder_to_copy(project: Path, given: Path) -> Path:
    """The project's own folder, or else its repository where the build uses something above that.

    `given` is the folder that the user named, which is the project's or holds it.
    """
    if (project / ".git").is_dir():
        return project
    above = {path for path in paths_named(project) if not path.is_relative_to(project) and path.exists()}
    checkout = narrow_checkout(project.parent)
    above |= set(_helpers_above(project, checkout or given))
    if checkout and _MAY_USE_SCM.search(setup_script(project) + files.read_or_empty(project / "pyproject.toml")):
        return checkout  # setuptools_scm lists the project's files by their paths from the top
    # A bare `..` is too little reason to copy whatever folder the user keeps all projects in.
    above = {path for path in above if checkout or given != project or path not in project.parents}
    if not above:
        return project
    needed = Path(os.path.commonpath([given, *above]))
    return checkout if checkout and needed.is_relative_to(checkout) else needed if _is_narrow(needed) else given


def _helpers_above(project: Path, top: Path) -> Iterator[Path]:
    """The modules that setup.py imports from the next folder up, or from any as far as `top`."""
    lines = re.findall(r"(?m)^(?:import ([\w., ]+)|from (\w+))", setup_script(project))
    imported = {name for line in lines for name in re.findall(r"(?:^|,) *(\w+)", "".join(line))}
    for name in imported - {"torch", "setuptools", "distutils", "numpy", *sys.stdlib_module_names}:
        folders = [project, project.parent, *(each for each in project.parent.parents if each.is_relative_to(top))]
        paths = (folder / each for folder in folders for each in (f"{name}.py", f"{name}/__init__.py"))
        if (path := next(filter(Path.is_file, paths), None)) and not path.is_relative_to(project):
            yield path


def narrow_checkout(folder: Path) -> Path | None:
    """The top of the checkout that a folder lies in, unless that holds the user's whole home."""
    return next(
        (each for each in (folder, *folder.parents) if os.path.exists(each / ".git") and _is_narrow(each)), None
    )


def _is_narrow(folder: Path) -> bool:
    return not Path(os.path.expanduser("~")).is_relative_to(folder)


def paths_named(project: Path) -> Iterator[Path]:
    """The files and folders above a project that its setup.py, its CMake files and its includes name."""
    script, known = setup_script(project), {"__file__": "./setup.py"}
    nodes = ast.walk(parse_script(script)) if _MAY_GO_UP.search(script) else ()
    named = []
    for node in sorted((each for each in nodes if isinstance(each, (ast.expr, ast.Assign))), key=lambda n: n.lineno):
        if (path := _path_of(node.value if isinstance(node, ast.Assign) else node, known)) is not None:
            known |= {ast.unparse(each): path for each in node.targets} if isinstance(node, ast.Assign) else {}
            named.append((project, path.removeprefix("-I").partition("*")[0]))
    for folder, names in walk(project):
        for name in (each for each in names if each.endswith((*CODE, "CMakeLists.txt", "pyproject.toml"))):
            pattern = _INCLUDE_ABOVE if name.endswith(CODE) else _CMAKE_ABOVE
            named += [(folder, path) for path in pattern.findall(files.read_or_empty(folder / name))]
    for folder, path in named:
        if posixpath.normpath(path).startswith("..") and path.isprintable() and len(path) < 200:
            yield Path(os.path.normpath(folder / path))


def _path_of(node: ast.AST, known: dict[str, str]) -> str | None:
    """The path that an expression of setup.py gives, from the project's folder. None where that is not plain."""

    def joined(separator: str, *parts: ast.AST) -> str | None:
        values = [_path_of(part, known) for part in parts]
        return None if None in values else separator.join(filter(None, values))

    def up(part: ast.AST, levels: int) -> str | None:
        return None if (path := _path_of(part, known)) is None else posixpath.normpath(path + "/.." * levels)

    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            return known.get(name)
        case ast.Attribute(attr="pardir"):
            return ".."
        case ast.Attribute(attr="parent", value=value):
            return up(value, 1)
        case ast.Subscript(value=ast.Attribute(attr="parents", value=value), slice=ast.Constant(value=int(at))):
            return up(value, min(at, 50) + 1)
        case ast.FormattedValue(value=value):
            return _path_of(value, known)
        case ast.JoinedStr(values=values):
            return joined("", *values)
        case ast.BinOp(left=left, op=ast.Add() | ast.Div() as operator, right=right):
            return joined("/" if isinstance(operator, ast.Div) else "", left, right)
        case ast.Call(func=ast.Name(id="dirname") | ast.Attribute(attr="dirname"), args=[value]):
            return up(value, 1)
        case ast.Call(func=ast.Attribute(attr="resolve" | "absolute" | "joinpath" | "as_posix", value=value)):
            return joined("/", value, *node.args)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _AS_IT_IS:
            return joined("/", *node.args) if node.args else "."
    return None
