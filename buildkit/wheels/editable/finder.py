"""Written by buildkit for an editable install: imports a checkout's packages, with the binaries of this environment.

The checkout holds the binaries of whichever environment built last. Each ends with a line that names that build, and
where it is another's, this environment's own copy is loaded instead. One without that line was built by hand.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec, PathFinder

TYPE_CHECKING = False  # typing takes longer to import than Python takes to start
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

MAPPING: dict[str, str] = {}
BINARIES: dict[str, str] = {}  # for each in the checkout, our own copy
ROOT = PROJECT = BUILD = ""
_has_redirected = False


class Finder:
    """Finds a package whose folder has another name, or a module that lies outside its package's folder."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        place = MAPPING.get(name)
        if not place or getattr(PathFinder.find_spec(name, path), "has_location", False):  # like the path's last entry
            return None
        if not os.path.isdir(place):
            return PathFinder.find_spec(name, [os.path.dirname(place)])
        if os.path.isfile(os.path.join(place, "__init__.py")):
            from importlib.util import spec_from_file_location

            return spec_from_file_location(name, os.path.join(place, "__init__.py"), submodule_search_locations=[place])
        namespace = ModuleSpec(name, None, is_package=True)
        namespace.submodule_search_locations = [place]
        return namespace


def file_to_load(path: str) -> str | None:
    """The file for this environment. None means that only another's build has such a binary."""
    own = BINARIES.get(os.path.realpath(path))
    try:
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - 8192))
            *_, mark, end, _ = (b"\n\n" + file.read()).split(b"\n")
    except OSError:
        return own and os.path.join(os.path.dirname(__file__), own)
    project, build = [*mark.decode("latin-1").split(), "", ""][:2]
    if end != b"buildkit-in-place" or project != PROJECT or build == BUILD:
        return path
    return own and os.path.join(os.path.dirname(__file__), own)


def path_hook(folder: str) -> Any:
    """For a folder of the checkout: its usual finder, made to give this environment's compiled modules."""
    real = os.path.join(os.path.realpath(folder), "")
    if not real.startswith(os.path.join(ROOT, "")) and real[:-1] not in map(os.path.dirname, BINARIES):
        raise ImportError
    finder = _usual_finder(folder)
    find_spec = finder.find_spec

    def find_own(name: str, target: object = None) -> ModuleSpec | None:
        spec: ModuleSpec | None = find_spec(name, target)
        if spec and spec.origin:
            _redirect_ctypes()
            if not isinstance(spec.loader, ExtensionFileLoader):
                return spec
            path = file_to_load(spec.origin)
        else:
            expected = (real + name.rpartition(".")[2] + suffix for suffix in EXTENSION_SUFFIXES)
            path = next((file_to_load(each) for each in expected if each in BINARIES), None)
            if not path:
                return spec
        return _extension(name, path) if path else None

    finder.find_spec = find_own
    return finder


def _usual_finder(folder: str) -> Any:
    for hook in sys.path_hooks[sys.path_hooks.index(path_hook) + 1 :]:
        try:
            return hook(folder)
        except ImportError:
            continue
    raise ImportError


def _extension(name: str, path: str) -> ModuleSpec:
    spec = ModuleSpec(name, ExtensionFileLoader(name, path), origin=path)
    spec.has_location = True
    return spec


def _redirect_ctypes() -> None:
    """torch.ops.load_library and ctypes are given a file of the checkout, and not a module's name."""
    global _has_redirected
    if _has_redirected:
        return
    _has_redirected = True
    import ctypes

    original = ctypes.CDLL.__init__

    def load(library: Any, name: Any, *arguments: Any, **options: Any) -> None:
        if name and os.path.realpath(name) in BINARIES:
            name = file_to_load(os.fspath(name))
        original(library, name, *arguments, **options)

    ctypes.CDLL.__init__ = load  # type: ignore[method-assign,assignment]


if MAPPING:
    sys.meta_path.insert(0, Finder)
if ROOT:
    sys.path_hooks.insert(0, path_hook)
    sys.path_importer_cache.clear()
