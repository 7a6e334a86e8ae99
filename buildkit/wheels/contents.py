"""A distribution's files in the site folder, and the names by which its users import them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from packaging.utils import canonicalize_name

from buildkit.base import files
from buildkit.model.stored.provenance import PROVENANCE, PROVENANCE_NAME, Provenance
from buildkit.wheels import binary

_NOT_FOR_USERS = {"tests", "test", "docs", "examples"}


@dataclass(frozen=True)
class Contents:
    """Staged or installed."""

    paths: dict[PurePath, Path]  # by their place below the site folder

    @classmethod
    def of(cls, paths: Iterable[Path], sites: Sequence[Path]) -> Contents:
        return cls(
            {path.relative_to(site): path for path in sorted(paths) for site in sites if path.is_relative_to(site)}
        )

    @cached_property
    def provenance(self) -> Provenance | None:
        """How buildkit built it, if it did."""
        paths = (path for place, path in self.paths.items() if place.match(f"*.dist-info/{PROVENANCE_NAME}"))
        return next(map(PROVENANCE.read_or_none, paths), None)

    @cached_property
    def compiled(self) -> dict[str, Path]:
        """The compiled files, by import name. Vendored ones are not among them."""
        vendored = self.provenance.vendored if self.provenance else ()
        places = (place for place in self.paths if binary.is_compiled(place) and place.as_posix() not in vendored)
        return {binary.module_name(place): self.paths[place] for place in places}

    @cached_property
    def sources(self) -> dict[str, Path]:
        """The Python files, by import name."""
        found = {binary.module_name(place): path for place, path in self.paths.items() if place.suffix == ".py"}
        return {name.removesuffix(".__init__"): path for name, path in found.items()}

    def imports(self, project: str) -> tuple[str, ...]:
        """The Python packages through which users will reach the project, where no recipe names them.

        They have the project's name, or hold or load a compiled file. Any other may be a stray that `find_packages()`
        swept up, and counts only when there are no such packages and no compiled module to import.
        """
        names = (name for name in self.sources if all(map(str.isidentifier, name.split("."))))
        roots = {name: self._root_of(name) for name in names if name.partition(".")[0] not in _NOT_FOR_USERS}
        bare = "|".join(re.escape(name) for name in self.compiled if "." not in name)
        loads = re.compile(
            rf"^\s*from\s+({bare})\b|^(?!\s*(from|#)).*(import|load_library|find_spec).*\b({bare})\b", re.MULTILINE
        )
        users = {root for name, root in roots.items() if bare and loads.search(files.read_or_empty(self.sources[name]))}
        packages = {root for root in roots.values() if "." not in root or self.sources[root].stem == "__init__"}
        named = {
            root for root in packages if project in (canonicalize_name(root), canonicalize_name(root.partition(".")[0]))
        }
        wanted = packages & {*users, *named, *map(self._root_of, self.compiled)}
        return tuple(
            sorted(wanted if wanted or any(map(binary.is_python_module, self.compiled.values())) else packages)
        )

    def entries(self, project: str) -> tuple[str, ...]:
        """What a user would import first: those packages, or else the compiled modules."""
        return self.imports(project) or tuple(
            name for name, path in self.compiled.items() if binary.is_python_module(path)
        )

    def _root_of(self, name: str) -> str:
        """The outermost package around a module that is not a mere namespace."""
        outward = itertools.accumulate(name.split("."), "{}.{}".format)
        return next((each for each in outward if each in self.sources), name)

    def holders(self) -> tuple[str, ...]:
        """The packages that hold compiled files. Loading a library of operators does not import its package."""
        return tuple(sorted({name.rpartition(".")[0] for name in self.compiled} & self.sources.keys()))
