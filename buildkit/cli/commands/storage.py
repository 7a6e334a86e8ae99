"""`toolkit` and `cache`: what buildkit keeps on disk."""

import argparse
import re
import sys
from pathlib import Path

from buildkit.base import files
from buildkit.base.context import Context
from buildkit.base.text import size
from buildkit.cli.output import Output
from buildkit.provide.toolkits import provision
from buildkit.provide.uv import Uv
from buildkit.target.compilers import find_compilers
from buildkit.target.interpreter import find_interpreter, probe_python
from buildkit.target.packages import cuda_wheels, installed
from buildkit.target.toolkits import find_toolkits
from buildkit.wheels import pruning


def toolkits(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """List every CUDA toolkit and host compiler."""
    python = probe_python(find_interpreter(arguments.python, context.env), context.env)
    found, problems = find_toolkits(python, cuda_wheels(installed(python)), context)
    compilers = find_compilers(python, context)
    out.document({"toolkits": found, "compilers": compilers})
    rows = [(f"CUDA {each.version}", each.origin, each.home) for each in found]
    out.table(rows + [(str(each), each.origin, each.cxx) for each in compilers])
    for problem in problems.values():
        out.verdict("warning", problem)
    if not found:
        out.verdict("warning", "There is no CUDA toolkit.", "To fetch one:  buildkit toolkit install 12.8")


def install(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Fetch a CUDA toolkit or a host compiler into the home."""
    uv = Uv(probe_python(Path(sys.executable), context.env), context)
    with context.journal.stage("provision"):
        if gcc := re.fullmatch(r"g(?:cc|\+\+)-?([0-9]{1,2})", arguments.version.lower()):
            path = provision.install_compiler(int(gcc[1]), int(gcc[1]), uv=uv)
        else:
            path = provision.install_toolkit(arguments.version, uv, libraries=arguments.libraries)
    out.verdict("ok", f"{path.name} is in {path} ({size(files.disk_usage(path))}). Builds find it by themselves.")
    out.document({"name": path.name, "home": path})


def remove(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Remove a toolkit or compiler that buildkit fetched."""
    removed = provision.remove(arguments.version, context.home)
    out.verdict("ok", f"Removed {', '.join(map(str, removed))}.")
    out.document({"removed": removed})


def cache_info(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Show the cache's place, size and cap."""
    home, cap = context.home, pruning.cap(context.env)
    parts = pruning.usage(home)
    total = sum(part.bytes for part in parts.values())
    out.document({"path": home.cache, "bytes": total, "cap": cap, "parts": parts})
    out.text(f"{home.cache} holds {size(total)}. The cap is {size(cap)} (BUILDKIT_CACHE_SIZE).")
    out.table([("", name, f"{part.entries} entries", size(part.bytes)) for name, part in parts.items() if part.entries])


def prune(arguments: argparse.Namespace, context: Context, out: Output) -> None:
    """Shrink the cache to a size, or empty it."""
    given = pruning.parse_size(arguments.max_size) if arguments.max_size else pruning.cap(context.env)
    freed = pruning.prune(context.home, 0 if arguments.all else given)
    out.verdict("ok", f"Dropped {freed.entries} entries, {size(freed.bytes)}.")
    out.document({"freed": freed})
