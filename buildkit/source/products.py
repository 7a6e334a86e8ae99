"""What is no part of a source: litter, environments, and the products of earlier builds.

A binary is not a product just for being one, since projects ship libraries and objects that others have built.
"""

import mmap
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from buildkit.source import project

OUTPUT_MARK = ".buildkit-output"  # in a folder of our results, which may lie inside the source
IN_PLACE_MARK = b"\nbuildkit-in-place\n"  # ends each binary that an editable install puts into a checkout
BINARY = re.compile(r".*\.(so(\.\d+)*|pyd|dll|dylib)")
_LITTER = re.compile(r"__MACOSX|\._.*|\.DS_Store|\.git|\.hg|\.svn|__pycache__|\.(mypy|ruff|pytest)_cache|\.eggs|\.tox")
_PRODUCT = re.compile(
    r"(lib|temp|bdist|src)\.(linux|win|macosx)[\d-].*|_skbuild|CMakeCache\.txt|CMakeFiles|\.ninja_(log|deps)"
    r"|buildkit-bundle\.tar"
)
_PRODUCT_IN = {"build": r"lib|temp|scripts-\d.*|__editable__\..*", "dist": r".*\.(whl|egg|zip|tar\.gz)"}
_NOT_SOURCE_MARKS = ("pyvenv.cfg", "conda-meta", OUTPUT_MARK)


def is_litter(name: str) -> bool:
    """Whether a name is one that version control, a tool's cache or macOS leaves behind."""
    return bool(_LITTER.fullmatch(name))


def is_left_out(path: Path) -> bool:
    """Whether no build should see this file or folder."""
    if is_litter(path.name) or _is_product(path):
        return True
    if not os.path.isdir(path):
        return False
    if is_cmake_output(path):  # where the project runs no CMake, it holds libraries that the user has built for it
        return any(map(project.uses_cmake, path.parents[:2]))
    return any(os.path.exists(path / each) for each in _NOT_SOURCE_MARKS)


def is_cmake_output(folder: Path) -> bool:
    """Whether CMake has built in this folder, from sources in another."""
    return os.path.exists(folder / "CMakeCache.txt") and not os.path.exists(folder / "CMakeLists.txt")


def _is_product(path: Path) -> bool:
    name, parent = path.name, path.parent
    if name.endswith(".egg-info"):  # an sdist's says which data files belong in the wheel
        return not any(os.path.exists(each / "PKG-INFO") for each in path.parents[:2])
    if name.endswith(".pyc"):
        return os.path.exists(path.with_suffix(".py"))
    if BINARY.fullmatch(name):
        return _ends_with(path, IN_PLACE_MARK)
    if parent.name in _PRODUCT_IN and re.fullmatch(_PRODUCT_IN[parent.name], name):
        is_beside_project = any(os.path.exists(parent.with_name(each)) for each in project.PROJECT_FILES)
        is_tools = name != "lib" or any(path.rglob("*.py"))  # other tools put libraries in build/lib
        return is_beside_project and is_tools and not os.path.exists(parent / "__init__.py")
    return bool(_PRODUCT.fullmatch(name))


def _ends_with(path: Path, mark: bytes) -> bool:
    with suppress(OSError), path.open("rb") as file:
        file.seek(-len(mark), os.SEEK_END)
        return file.read() == mark
    return False


def was_compiled(module: str, left_out: Iterable[Path]) -> bool:
    """Whether the objects of an earlier build in these folders show that it compiled a module of this name."""
    signs = (f"PyInit_{module}\0".encode(), f"-DTORCH_EXTENSION_NAME={module} ".encode())
    folders = (each for each in left_out if each.name.startswith("temp"))
    for path in (each for folder in folders for each in folder.rglob("*") if each.suffix in (".o", ".obj", ".ninja")):
        with (
            suppress(OSError, ValueError),
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            if any(data.find(sign) >= 0 for sign in signs):
                return True
    return False
