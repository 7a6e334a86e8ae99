"""Repairs of a project's build script. Each is made only after an error has shown that the build needs it.

compile/backend/script_repairs.py carries them out, apart from the tools and the libraries, which provide/ gets.
"""

import posixpath
import re
from collections.abc import Iterator

from buildkit.base.text import numbers
from buildkit.model.porting import Repair
from buildkit.model.spec import BuildSpec
from buildkit.port.cxx import Guard
from buildkit.port.errors import AT_IMPORT, IN_C_FILE, Proof
from buildkit.port.project import Project
from buildkit.source import imports

_WARP_FUNCTION = r"__(?:shfl(?:_up|_down|_xor)?|ballot|any|all)"


def repairs_for(project: Project, spec: BuildSpec, proof: Proof) -> Iterator[Repair]:
    """The repairs that the errors call for."""
    for name in proof.find(r"^ModuleNotFoundError: No module named '(\w+)"):
        yield from _missing_module(name, project)
    if proof.shows("module 'torch.utils' has no attribute 'cpp_extension'"):
        yield Repair(
            "cpp-extension-not-imported", "setup.py uses torch.utils.cpp_extension, so that is imported for it."
        )
    if proof.shows(r"numpy/\w+\.h"):
        yield Repair("numpy-headers", "NumPy's headers are added to the include path.", ("numpy",))
    has_c_file = any(name.endswith(".c") for name in project.names)
    if proof.shows(re.escape(IN_C_FILE)) or (has_c_file and proof.shows(r"undefined symbol: (?!_Z)|\(PyInit_")):
        yield Repair("c-compiled-as-cxx", "torch gives .c files to the C++ compiler. They are compiled as C instead.")
    if omitted := _omitted_packages(project, proof):
        message = f"setup.py leaves {', '.join(omitted)} out of `packages`, so its packages get all their subpackages."
        yield Repair("subpackage-omitted", message)
    if proof.shows(r"^C30\d\d:.*OpenMP"):
        message = "MSVC's OpenMP 2.0 does not take the project's loops, so they are compiled to run on one thread."
        yield Repair("openmp-off", message)
    if toolkit := spec.plan.toolkit:
        if numbers(toolkit.version) >= (13,) and proof.shows("hidden symbol .*_Z"):
            message = "A kernel template is defined in another unit, so nvcc gets -static-global-template-stub=false."
            yield Repair("kernel-template-stubs", message)
        if "6.0" in toolkit.archs and proof.shows(f'"{_WARP_FUNCTION}" is undefined'):
            yield from _old_warp_functions(project)


def _missing_module(name: str, project: Project) -> Iterator[Repair]:
    """setup.py imports a helper from a folder above it, or a tool that it does not declare."""
    folder = project.inside.rstrip("/")
    while folder:
        folder = posixpath.dirname(folder)
        if any(posixpath.join(folder, name + end) in project.names for end in (".py", "/__init__.py")):
            message = f"setup.py imports {name} from {folder or 'the top folder'}, so that is put on its path."
            yield Repair("helper-above", message, (folder,))
            return
    if name in imports.table().build_tools:
        tool = imports.distributions_for(name)[0]
        yield Repair("build-tool", f"setup.py imports {name} without declaring it, so the build gets {tool}.", (tool,))


def _omitted_packages(project: Project, proof: Proof) -> list[str]:
    """The subpackages that are in the source, and that an import did not find in the wheel."""
    named = proof.find(rf"^{AT_IMPORT}.*(?:No module named|from) '(\w+\.[\w.]+)'(?: \(unknown location\))?$")
    for member, package in re.findall(r"cannot import name '(\w+)' from '([\w.]+)'", "\n".join(proof.texts)):
        named.append(f"{package}.{member}")
    folders = {f"/{posixpath.dirname(name)}" for name in project.names if name.endswith(".py")}
    is_placed = {name: any(each.endswith("/" + name.replace(".", "/")) for each in folders) for name in named}
    return [name for name in is_placed if is_placed[name]]


def _old_warp_functions(project: Project) -> Iterator[Repair]:
    """NVIDIA's opt-in: code for compute_60 keeps a warp's threads in step on any later GPU."""
    units = (each for each in project.units(every=True) if each.name.endswith(".cu"))
    call = rf"\b{_WARP_FUNCTION}\s*\("
    users = [u for u in units if any(any(file.find(call, Guard.GUARDED)) for file in project.reach(u))]
    if names := tuple(sorted({posixpath.basename(each.name) for each in users})):
        message = f"{', '.join(names)} calls warp functions with no mask, so its extension is compiled as compute_60."
        yield Repair(
            "warp-functions", f"{message} That keeps a warp's threads in step. It sees __CUDA_ARCH__ as 600.", names
        )
