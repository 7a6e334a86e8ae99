"""A recipe for a project that has none, read off its source without running it."""

import re
from dataclasses import replace
from pathlib import Path

from buildkit.model.options import Mode
from buildkit.model.recipe import Build, Location, Recipe, Workaround
from buildkit.model.stored.recipe import RECIPE
from buildkit.source import project
from buildkit.source.layout import paths_named

_VARIABLE = re.compile(r"""(?:\b(\w+) *= *os\.)?(?:getenv|environ\.get|environ)\s*[(\[]\s*["'](\w+)["']([^\n]*)""")
_CUDA_SWITCH = re.compile(r"(\w+_)?(FORCE|WITH|USE|BUILD|ENABLE|BUILD_WITH)_CUDA(_EXT)?|(\w+_)?CUDA_EXT")
_CPP_SWITCH = re.compile(r"(\w+_)?(FORCE_BUILD|BUILD_OPS|WITH_OPS|CPP_EXT)")
# Torch's own CMake files turn the language on, so it may be enough to add a .cu file, or a glob of them, to a target.
_CMAKE_CUDA = re.compile(
    r"(?i)\b(project|enable_language)\s*\([^)]*\sCUDA\b|enable_language\s*\(CUDA|cuda_add_|add_library\s*\([^)]*\.cu\b"
    r"|\b(?:file\s*\(\s*GLOB\w*\s|set\s*\()\s*(\w+)\s[^)]*\.cu\b[\s\S]*add_\w+\s*\([^)]*\$\{\2\}"
)


def draft(tree: Path, location: Location, fallback_name: str, *, with_modules: bool = False) -> Recipe:
    """Draft a recipe from a source tree.

    `with_modules` lists the declared names too. Some may be conditional, so that is for a person to check.
    """
    script, cmake = project.setup_script(tree), project.cmake_code(tree)
    on: dict[str, str] = {}
    meanings = {}
    for holder, name, rest in _VARIABLE.findall(script):
        uses = [rest, *re.findall(rf"\b{holder} *(==.*)", script if holder else "")]
        compared = re.search(r"""==\s*["'](1|true|yes|on)["']""", "\n".join(uses), re.IGNORECASE)
        on[name] = compared[1] if compared else on.get(name, "1")
        meanings[name] = holder.upper() if compared and name.endswith("_EXT") and "CUDA" in holder.upper() else name
    cpp_env = {name: value for name, value in on.items() if _CPP_SWITCH.fullmatch(name)}
    enabling = {name: value for name, value in on.items() if not re.search("SKIP|NO_", name)}
    cuda_env = {name: value for name, value in enabling.items() if _CUDA_SWITCH.fullmatch(meanings[name])}
    cpp_flags = tuple(re.findall(r"""["'](--cpp[_-]ext)["']""", script)[:1])
    cpp_flags += tuple(re.findall(r"""["'](build_ext)["'] in sys\.argv""", script)[:1])  # or it declares no module
    cuda_flags = tuple(re.findall(r"""["'](--cuda[_-]ext)["']""", script)[:1])
    declared = [each for each in project.declared_modules(tree) if each[0] and with_modules]
    cpp_modules = tuple(dict.fromkeys(name for kind, name in declared if kind == "Cpp"))
    has_cuda = (
        project.compiles(tree)
        and bool(_CMAKE_CUDA.search(cmake) or re.search(r"(?i)cuda|\.cu\b", script))
        and _has_kernels(tree, script)
    )
    body = re.sub(r"import\s*(\([^)]*\)|.*)", "", script)
    by_choice = re.search(r"(?i)\b(check_language|option|if)\s*\([^)]*CUDA", cmake)
    has_cpp = "CppExtension" in body or by_choice
    optional = by_choice or cuda_env or cuda_flags or re.search(r"is_available\(|CUDA_HOME", script)
    modes = {}
    # With no kernel of its own, a CUDAExtension still needs the toolkit's headers and libraries.
    if has_cuda or ("CUDAExtension(" in body and not (has_cpp and optional)):
        modules = tuple(dict.fromkeys(name for _, name in declared))
        env = {"FORCE_CUDA": "1"} | cpp_env | cuda_env
        modes[Mode.FULL] = Build(cpp_flags + cuda_flags, env, modules, kernels=has_cuda)
    if (has_cpp and optional) or (not has_cuda and (cmake or re.search(r"Extension\(|ext_modules", script))):
        off = dict.fromkeys(cuda_env, "0") | {name: "1" for name in on if name.endswith("FORCE_ONLY_CPU")}
        env = cpp_env | (off | {"CUDA_VISIBLE_DEVICES": ""} if has_cuda else {})
        modes[Mode.CPP] = Build(cpp_flags, env, cpp_modules, "everything that runs on a GPU." if modes else "")
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", project.stated_name(tree) or fallback_name).strip("-._")[:64]
    recipe = Recipe(RECIPE.version, name or "extension", location, modes or {Mode.PYTHON: Build()})
    fallback = Mode.CPP if len(modes) == 2 else None
    workarounds = [Workaround.PRETEND_GPU] if has_cuda or (Mode.FULL in modes and "is_available(" in script) else []
    if project.cmake_links_torch(tree):
        workarounds.append(Workaround.TORCH_CMAKE)
    return replace(recipe, fallback=fallback, workarounds=tuple(workarounds))


def _has_kernels(tree: Path, script: str) -> bool:
    """Whether it has a .cu file that is not another project's."""

    def is_own(path: Path) -> bool:
        inner = (each for each in path.parents if tree in each.parents and (each / "setup.py").exists())
        return all(each.name in script for each in inner)

    above = (path for place in paths_named(tree) if place not in tree.parents for path in (place, *place.rglob("*.cu")))
    return any(map(is_own, tree.rglob("*.cu"))) or any(path.suffix == ".cu" and path.exists() for path in above)
