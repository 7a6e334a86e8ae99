"""Fetching C and C++ libraries from conda-forge. They lie among the home's data, which pruning never touches."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from buildkit.base.context import Context
from buildkit.base.process import Environment
from buildkit.base.text import numbers
from buildkit.model.libraries import Library
from buildkit.provide.toolkits import conda
from buildkit.provide.toolkits.provision import fetch_once

_FIRST_GLIBCXX = {15: 34, 14: 33, 13: 32, 12: 30, 11: 29}  # each GCC's newest symbol version, as in 3.4.30


def variables(wanted: Iterable[Library], glibcxx: str | None, env: Environment, context: Context) -> dict[str, str]:
    """Fetch the libraries. Returns the variables through which a build finds them, and its modules do when loaded."""
    found: dict[str, str] = {}
    for library in wanted:
        prefix = _fetched(library, glibcxx, context)
        folders = {"CPATH": [prefix / each for each in library.include], "CMAKE_PREFIX_PATH": [prefix]}
        folders["PKG_CONFIG_PATH"] = [prefix / "lib/pkgconfig", prefix / "share/pkgconfig"]
        for name, more in folders.items():
            found[name] = os.pathsep.join(filter(None, [found.get(name, env.get(name)), *map(str, more)]))
        if any(prefix.glob("lib/*.so")):
            flags = shlex.join([f"-L{prefix / 'linked'}", "-Xlinker", "-rpath", "-Xlinker", str(prefix / "lib")])
            found["LDFLAGS"] = f"{found.get('LDFLAGS', env.get('LDFLAGS', ''))} {flags}".strip()
    return found


def _fetched(library: Library, glibcxx: str | None, context: Context) -> Path:
    """A process has one libstdc++, the one that torch has loaded. So the library must not need a newer one."""
    level = numbers(glibcxx or "3.4.28")[-1]
    gcc = next((release for release, first in _FIRST_GLIBCXX.items() if level >= first), 10)
    final = context.home.data / "libraries" / f"{library.name.lower()}-gcc{gcc}"

    def fill(partial: Path) -> None:
        conda.install(
            [*library.packages, *(f"?{each}<{gcc + 1}" for each in ("libstdcxx", "libstdcxx-ng"))],
            partial,
            final,
            context,
        )
        (partial / "linked").mkdir()  # the compiler's own libraries stay the compiler's
        for path in (*partial.glob("lib/*.so"), *partial.glob("lib/*.a")):
            if not path.name.startswith(("libstdc++", "libgcc", "libgomp", "libatomic", "libitm", "libquadmath")):
                (partial / "linked" / path.name).symlink_to(f"../lib/{path.name}")

    context.journal.use(final)
    return fetch_once(final, fill, context)
