"""Under `buildkit run`: waiting, at no cost, for a program to import torch's extension builder."""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # typing takes longer to import than Python takes to start
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_BUILDER = "torch.utils.cpp_extension"


def watch(folder: str) -> None:
    """`folder` is the one that `buildkit run` made for this stack."""
    sys.meta_path.insert(0, _Watcher(folder))


class _Watcher:
    """Finds nothing itself. It only has `jit_hooks.install` called around the builder's own code."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != _BUILDER:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                from . import jit_hooks

                jit_hooks.install(self._folder, module, execute)

            loader.exec_module = exec_module
        return spec
