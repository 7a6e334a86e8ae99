"""What a project's own files say about its build, read without running them."""

import ast
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit.base import files, schema
from buildkit.base.errors import BuildError
from buildkit.base.text import decode_file

PROJECT_FILES = ("setup.py", "pyproject.toml")


@dataclass(frozen=True)
class Backend:
    """A project's PEP 517 build backend, and what the build requires."""

    name: str
    path: tuple[str, ...]
    requires: tuple[str, ...]


def setup_script(tree: Path) -> str:
    """The text of setup.py, empty when there is none."""
    return _text(tree / "setup.py")


def _text(path: Path) -> str:
    return decode_file(path.read_bytes()) if path.is_file() else ""


def parse_script(script: str | bytes) -> ast.Module:
    """A script's syntax tree, which is empty if this Python cannot read it."""
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(script)
    return ast.Module([], [])


def setup_keyword(script: str, keyword: str) -> object:
    """An argument of the setup() call that is a literal, or a variable that is set once to one. Nothing is run."""
    nodes = list(ast.walk(parse_script(script)))
    assigned = [(ast.unparse(each.targets[0]), each.value) for each in nodes if isinstance(each, ast.Assign)]

    def value_of(node: ast.expr) -> ast.expr:
        values = [value for name, value in assigned if isinstance(node, ast.Name) and name == node.id]
        return values[0] if len(values) == 1 else node

    def arguments_of(node: ast.expr) -> dict[object, ast.expr]:
        if isinstance(node, ast.Dict):
            return {getattr(key, "value", None): value for key, value in zip(node.keys, node.values, strict=True)}
        return {each.arg: each.value for each in node.keywords} if isinstance(node, ast.Call) else {}

    for call in (each for each in nodes if isinstance(each, ast.Call) and ast.unparse(each.func).endswith("setup")):
        given = arguments_of(call)
        given |= arguments_of(value_of(given[None])) if None in given else {}  # as in setup(**arguments)
        with suppress(KeyError, ValueError, TypeError, RecursionError):
            return ast.literal_eval(value_of(given[keyword]))
    return None


def read_pyproject(tree: Path) -> dict[str, Any]:
    """The project's pyproject.toml, empty when there is none. Bad TOML raises ValueError."""
    return schema.parse_toml(_text(tree / "pyproject.toml"))


def is_package(tree: Path) -> bool:
    """Whether pip could install it. A pyproject.toml may only configure tools, and a setup.py be any module."""
    if re.search(r"setup\s*\(", script := setup_script(tree)) and re.search("setuptools|distutils|skbuild", script):
        return True
    text = _text(tree / "pyproject.toml")
    has_backend = bool(re.search(r"(?m)^\[(build-system|tool\.setuptools)", text))
    return has_backend and bool(stated_name(tree) or "[tool.poetry]" in text)


def only_configures_tools(tree: Path) -> bool:
    """Whether its pyproject.toml is all that marks it as a project, and describes none."""
    with suppress(ValueError):
        return not ((tree / "setup.py").exists() or stated_name(tree) or read_pyproject(tree).keys() - {"tool"})
    return False


def compiles(tree: Path) -> bool:
    """Whether building it may compile something."""
    text = setup_script(tree) + _text(tree / "pyproject.toml")
    return bool(re.search(r"Extension\(|ext[_-]modules|cffi_modules|\bnvcc\b|skbuild|scikit.build", text))


def declared_modules(tree: Path) -> list[tuple[str, str]]:
    """The kind (CUDA, Cpp or none) and the name of each extension that setup.py names outright."""
    return re.findall(r"""\b(CUDA|Cpp|)Extension\(\s*(?:name\s*=\s*)?["']([\w.]+)["']""", setup_script(tree))


def uses_cmake(tree: Path) -> bool:
    """Whether its backend or its setup.py runs CMake."""
    text = setup_script(tree) + _text(tree / "pyproject.toml")
    runs = r"""skbuild|scikit.build|["'\s]cmake["'\s]|CMake(Build|Extension)|cmake_build_extension"""
    return bool(re.search(runs, re.sub(r"(?m)^\s*#.*", "", text)) and _cmake_files(tree))


def cmake_code(tree: Path) -> str:
    """Its CMake files without their comments. It is empty if CMake does not build it."""
    return re.sub(r"#.*", "", "\n".join(map(_text, _cmake_files(tree) if uses_cmake(tree) else ())))


def cmake_links_torch(tree: Path) -> bool:
    """Whether CMake builds it, and looks for torch."""
    return bool(re.search(r"(?i)find_package\s*\(\s*Torch\b", cmake_code(tree)))


def _cmake_files(tree: Path) -> list[Path]:
    return [
        path for name in ("CMakeLists.txt", "*.cmake") for depth in range(3) for path in tree.glob("*/" * depth + name)
    ]


def stated_name(tree: Path) -> str | None:
    """The project's name, as far as it can be read without a build."""
    script = setup_script(tree)
    names = [project_table(tree).get("name"), setup_keyword(script, "name")]
    names += re.findall(r"""(?m)^(?:PACKAGE_NAME|NAME|library_name)\s*=\s*["']([\w.-]+)["']""", script)
    names += re.findall(r"(?m)^\[metadata\][^[]*?^name\s*=\s*([\w.-]+)", _text(tree / "setup.cfg"))
    return next((each.strip("._- ") for each in names if isinstance(each, str)), None)


def listed_requirements(tree: Path) -> list[str]:
    """The lines of a requirements.txt that the project reads its dependencies from."""
    is_read = "requirements.txt" in setup_script(tree) + _text(tree / "pyproject.toml")
    return _text(tree / "requirements.txt").split() if is_read else []


def stated_requirements(tree: Path) -> list[str]:
    """The runtime dependencies and those of the extras, from the surest place that has any. Nothing is run."""
    from importlib.metadata import Distribution

    listed: list[object] = [project_table(tree).get("dependencies")]
    for folder in (*sorted(tree.glob("*.egg-info")), *sorted(tree.glob("src/*.egg-info")), tree):
        with suppress(OSError, ValueError, TypeError):
            listed.append(Distribution.at(folder).requires if (folder / "PKG-INFO").is_file() else None)
    listed.append(setup_keyword(setup_script(tree), "install_requires"))
    return next((list(map(str, each)) for each in listed if each and isinstance(each, (list, tuple))), [])


def stated_version(tree: Path) -> str:
    """The project's version, as far as it can be read without a build. Otherwise it is empty."""
    stated = re.findall(r"(?m)^Version: (\S+)", files.read_or_empty(tree / "PKG-INFO"))
    stated += [project_table(tree).get("version"), setup_keyword(setup_script(tree), "version")]
    for path in (tree / "setup.py", *sorted(tree.glob("*/version.py")), *sorted(tree.glob("*/__init__.py"))):
        stated += re.findall(r"""(?m)^__version__\s*=\s*["']([^"']+)""", files.read_or_empty(path))
    return next((each for each in stated if isinstance(each, str)), files.read_or_empty(tree / "version.txt").strip())


def project_table(tree: Path) -> dict[str, Any]:
    """The table `project` of pyproject.toml, empty where that is absent or wrong."""
    with suppress(ValueError, TypeError):  # the build says what is wrong with that file
        return dict(read_pyproject(tree).get("project", {}))
    return {}


def read_backend(tree: Path) -> Backend:
    """The backend that pyproject.toml names, or else setuptools."""
    try:
        system = read_pyproject(tree).get("build-system", {})
    except ValueError as error:
        message = f"The project's pyproject.toml is not valid: {error}."
        raise BuildError("project-invalid", message, "Mend it.") from None
    early = setup_keyword(setup_script(tree), "setup_requires")
    requires = [*system.get("requires", ()), *(early if isinstance(early, (list, tuple)) else ())]
    name = system.get("build-backend", "setuptools.build_meta")
    # The legacy flavour only adds the source folder to sys.path, as `python setup.py` does.
    name += ":__legacy__" if name == "setuptools.build_meta" else ""
    return Backend(name, tuple(system.get("backend-path", ())), tuple(map(str, requires)))
