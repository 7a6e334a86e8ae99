"""Runs in the target Python (3.7 and later): say from which file each module would be imported, and import none.

It answers twice: as from an empty folder, and as from the folder that is its first argument.
"""

from __future__ import annotations

import sys

if not any(getattr(sys.flags, each, False) for each in ("isolated", "safe_path")):  # an embedded Python is isolated
    sys.path.pop(0)  # buildkit's own folder

import json
import types


def origin_of(name: str) -> str | None:
    """Ask the finders as `import` would. Each parent is a stand-in with the right path."""
    parts, path, spec, before = name.split("."), None, None, dict(sys.modules)
    try:
        for length in range(1, len(parts) + 1):
            found = ".".join(parts[:length])
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(found, path) for finder in finders)), None)
            if not spec or (length < len(parts) and spec.submodule_search_locations is None):
                return spec.origin if spec else None
            path = list(spec.submodule_search_locations or ())
            sys.modules[found] = types.ModuleType(found)
            sys.modules[found].__path__ = path
        return spec.origin if spec else None
    finally:
        for length in range(1, len(parts) + 1):
            sys.modules.pop(".".join(parts[:length]), None)
        sys.modules.update(before)


if __name__ == "__main__":
    folder, *names = sys.argv[1:]
    anywhere = {name: origin_of(name) for name in names}
    sys.path.insert(0, folder)
    print("\n@@buildkit " + json.dumps({"anywhere": anywhere, "here": {name: origin_of(name) for name in names}}))
