"""A build has succeeded only when its modules load in the target."""

import re
from collections.abc import Sequence
from pathlib import Path

from buildkit.base.errors import InstallError, Notice
from buildkit.base.process import Environment
from buildkit.model.options import Mode
from buildkit.model.plan import Plan
from buildkit.model.spec import BuildSpec
from buildkit.wheels import binary
from buildkit.wheels.contents import Contents
from buildkit.wheels.import_survey import Survey
from buildkit.wheels.loader import NEEDS_GPU, Loader, LoadResult
from buildkit.wheels.stage import StagedWheels


class MissingSymbol(InstallError):
    """A module was built, but needs a symbol that nothing defines."""


def required_imports(plan: Plan, contents: Contents, project: str) -> tuple[str, ...]:
    """The Python packages that users will import."""
    return (*(plan.imports or contents.imports(project)), *contents.holders())


def verify(
    spec: BuildSpec, staged: StagedWheels, loader: Loader, env: Environment
) -> tuple[tuple[str, ...], list[Notice]]:
    """Check that the wheel has the promised modules and that each one loads.

    Returns the compiled ones, and what does not import of the rest. A recipe that lists its imports has the last word.
    """
    plan, contents = spec.plan, staged.contents()
    compiled = contents.compiled
    # setuptools puts a declared module under `ext_package`, where a project sets that.
    absent = [name for name in plan.modules if name not in compiled]
    declared = contents.provenance.declared if contents.provenance else ()
    absent += [name for name in declared if not any(f".{each}".endswith(f".{name}") for each in compiled)]
    if absent or (plan.mode is not Mode.PYTHON and not compiled):
        lacking = f"lacks {', '.join(dict.fromkeys(absent))}" if compiled else "holds nothing compiled"
        promised = f" It should have {', '.join(plan.modules)}." if plan.modules and not compiled else ""
        fix = "The project ignored its flags or skipped that part; the log has its warnings. Check --ref and --source."
        message = f"The build ended well, but the wheel {lacking}.{promised}"
        raise InstallError("installed-without-extensions", message, fix)
    has_kernels = plan.mode is Mode.FULL and spec.recipe.modes[Mode.FULL].kernels
    if has_kernels and not any(map(binary.gpu_code, compiled.values())):
        fix = "Set the project's own switch for CUDA in a recipe (`buildkit recipes new`), or ask for --mode cpp."
        raise InstallError("silent-cpu-only-build", "The build ended well, but no module holds GPU code.", fix)
    survey = Survey.of_wheel(contents) if spec.options.deps and not plan.imports else Survey()
    results = require_loading(spec, contents, staged.projects[0], loader, staged.root, staged.sites, survey.statements)
    if compiled and not contents.sources and not any(map(binary.is_python_module, compiled.values())):
        message = f"Nothing in this wheel can be imported: {', '.join(compiled)} has no PyInit_ function."
        fix = "Load it with torch.ops.load_library, or add PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) to its source."
        loader.journal.warn(Notice("nothing-to-import", message, fix))
    return tuple(compiled), survey.problems(results, env)


def require_loading(
    spec: BuildSpec,
    contents: Contents,
    project: str,
    loader: Loader,
    root: Path,
    first: Sequence[Path] = (),
    statements: Sequence[str] = (),
) -> dict[str, LoadResult]:
    """Load the compiled modules and the packages around them, each of which has to come from under `root`.

    Returns how the further `statements` went.
    """
    compiled = contents.compiled
    modules: dict[str, Path | None] = {**compiled}
    modules |= {name: None for name in required_imports(spec.plan, contents, project) if name not in compiled}
    has_gpu = any(gpu.visible for gpu in spec.facts.gpus)
    own = "|".join({re.escape(name.partition(".")[0]) for name in (*contents.sources, *compiled)})
    left_out = "(?!)" if spec.options.deps else rf"No module named '(?!({own})\b)"
    further = [each for each in statements if each.removeprefix("import ") not in modules]
    results = loader.load(modules, first, excused=f"{NEEDS_GPU}|{left_out}", statements=further)
    for name, loaded in ((name, results[name]) for name in modules):
        if loaded.error and name not in compiled and re.search(left_out, loaded.error):
            message = f"{name} could not be imported, as --no-deps installs nothing for it: {loaded.error}"
            loader.journal.warn(Notice("import-needs-dependency", message, "Install that before you use it."))
        elif loaded.error and name not in compiled and not has_gpu and re.search(NEEDS_GPU, loaded.error):
            message = f"{name} wants a GPU as it is imported, so that could not be checked here: {loaded.error}"
            loader.journal.warn(Notice("import-needs-gpu", message, f"On a machine with a GPU, try `import {name}`."))
        elif loaded.error:
            kind = MissingSymbol if loaded.lacks_symbol else InstallError
            raise kind("import-failed", f"{name} was built, but does not load: {loaded.error}", _fix(loaded.error))
        elif not loaded.origin or not loaded.origin.is_relative_to(root):
            message = f"{name} is not in the wheel: Python found it at {loaded.origin}."
            raise InstallError("installed-without-extensions", message, "Check --ref and --source.")
    return results


def _fix(error: str) -> str:
    if "PyInit_" in error:
        return "Its entry point must carry the extension's name: write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)."
    if absent := re.search(r"No module named '(\w+)", error):
        return f"If {absent[1]} is a dependency that the project does not declare, install it and build again."
    return ""
