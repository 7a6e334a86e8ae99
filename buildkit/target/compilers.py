"""Host C++ compilers that really run."""

import os
import re
from dataclasses import replace
from pathlib import Path

from buildkit.base import files, process
from buildkit.base.context import Context
from buildkit.base.process import Environment
from buildkit.base.text import numbers
from buildkit.model.facts import Compiler, Python
from buildkit.target.compiler_variables import locate, read_variable, search_folders
from buildkit.target.interpreter import newest_glibcxx

_VERSIONED = re.compile(r"(?:g|clang)\+\+-?\d+|\w+-conda-linux-gnu-g\+\+")


def find_compilers(python: Python, context: Context) -> tuple[Compiler, ...]:
    """The working compilers, in the order of preference: CXX, the default one, then the others from the newest."""
    if python.system == "win32":
        return _visual_studios(context.env)
    seen: set[Path] = set()
    found: list[Compiler] = []
    for origin, path in _candidates(python, context):
        if path.resolve() not in seen and os.access(path, os.X_OK):
            seen.add(path.resolve())
            found += filter(None, [_inspect(path, origin, context.env)])
    cc = locate(read_variable("CC", context.env).program, context.env)
    release = cc and _release(_macros([cc], "c", context.env))
    return tuple(replace(each, cc=cc) if cc and release == (each.kind, each.version) else each for each in found)


def variable_fault(python: Python, env: Environment) -> str | None:
    """What is wrong with CXX or CC, if one is set and does not run."""
    for name, language in (("CXX", "c++"), ("CC", "c")) if python.system != "win32" else ():
        given = read_variable(name, env)
        if not given.program:
            continue
        if absent := [word for word in (*given.launcher[:1], given.program) if not process.which(word, env)]:
            return f"{name} is '{env[name]}', but there is no program {absent[0]}."
        if not _release(_macros([given.program, *given.arguments], language, env)):
            return f"{name} is '{env[name]}', which does not run as a {language.upper()} compiler."
    return None


def _candidates(python: Python, context: Context) -> list[tuple[str, Path]]:
    env = context.env
    named = [("CXX", read_variable("CXX", env).program), ("PATH", "g++"), ("PATH", "c++")]
    found = [(origin, path) for origin, name in named if (path := locate(name, env))]
    others = []
    for folder in {os.path.realpath(folder) for folder in (*search_folders(env), str(python.prefix / "bin"))}:
        if os.access(folder, os.R_OK) and os.path.isdir(folder):
            others += [Path(folder, name) for name in os.listdir(folder) if _VERSIONED.fullmatch(name)]
    others += Path("/opt/rh").glob("*toolset-*/root/usr/bin/g++")
    others.sort(key=lambda path: ("clang" not in path.name, numbers(path.name.rpartition("-")[2]), path), reverse=True)
    others += filter(None, [locate("clang++", env)])
    roots = files.entries(context.home.compilers)
    fetched = [path for root in roots for path in root.glob("bin/*-conda-linux-gnu-g++")]
    return found + [("installed", path) for path in others] + [("provisioned", path) for path in fetched]


def _macros(command: process.Argv, language: str, env: Environment) -> dict[str, str]:
    """The numbers that a compiler and its C library define. It takes cc1plus, so a gcc with no C++ part gives none."""
    result = process.run(
        [*command, "-x", language, "-dM", "-E", "-include", "limits.h", os.devnull], env=env, timeout=60
    )
    return dict(re.findall(r"^#define (\w+) (\d+)$", result.output, re.MULTILINE)) if result.ok else {}


def _release(macros: dict[str, str]) -> tuple[str, str] | None:
    """A compiler's kind and version."""
    kind = "clang" if "__clang__" in macros else "gcc"
    parts = {
        "clang": ("__clang_major__", "__clang_minor__", "__clang_patchlevel__"),
        "gcc": ("__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"),
    }[kind]
    return (kind, ".".join(macros.get(part, "0") for part in parts)) if parts[0] in macros else None


def _inspect(cxx: Path, origin: str, env: Environment) -> Compiler | None:
    macros = _macros([cxx], "c++", env)
    if not (release := _release(macros)):
        return None
    # The C compiler of the same release: nvcc is given that one as its host.
    sibling = cxx.with_name(cxx.name.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc"))
    library = Path(process.run([cxx, "-print-file-name=libstdc++.so"], env=env, timeout=60).last())
    glibcxx = newest_glibcxx(library) if library.is_absolute() else None
    glibc = f"{macros['__GLIBC__']}.{macros['__GLIBC_MINOR__']}" if "__GLIBC__" in macros else None
    return Compiler(*release, cxx, sibling if sibling.exists() else cxx, origin, glibcxx, glibc)


def _visual_studios(env: Environment) -> tuple[Compiler, ...]:
    """cl.exe of a developer prompt first, then each toolset that vswhere knows, from the newest."""
    found = []
    active = process.which("cl", env)
    # The banner is translated, and in Chinese the target comes before the version.
    if active and (banner := re.search(r".* (19\.\d+\.\d+).*", process.run([active], env=env).output)):
        target = re.search(r"\b(x64|x86|arm64|arm)\b", banner[0].lower(), re.ASCII)
        found.append(Compiler("msvc", banner[1], Path(active), Path(active), target=target[1] if target else None))
    programs = env.get("PROGRAMFILES(X86)", "C:/Program Files (x86)")
    vswhere = Path(programs, "Microsoft Visual Studio/Installer/vswhere.exe")
    flags = ["-all", "-prerelease", "-products", "*", "-utf8", "-property", "installationPath"]
    listing = process.run([vswhere, *flags], env=env, timeout=60)
    roots = listing.output.splitlines() if listing.ok else []
    toolsets = [path for root in roots for path in files.entries(Path(root, "VC/Tools/MSVC"))]
    for toolset in sorted(toolsets, key=lambda path: numbers(path.name), reverse=True):
        if (cl := toolset / "bin/Hostx64/x64/cl.exe").is_file():  # toolset 14.38 holds compiler 19.38
            found.append(Compiler("msvc", "19" + toolset.name.removeprefix("14"), cl, cl, "installed", target="x64"))
    return tuple(found)
