"""A plan's optional parts: which are asked for, what each needs, and what each adds."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet

from buildkit.base.errors import InputError, Notice, Refusal, near_miss
from buildkit.base.text import command_line, dotted, numbers
from buildkit.model.options import Mode, Options
from buildkit.model.plan import Plan
from buildkit.model.recipe import Feature, Recipe, Revision
from buildkit.plan import revisions
from buildkit.plan.inputs import PlanInputs

_ALL = "all"
_SYSTEMS = {"linux": "Linux", "win32": "Windows", "darwin": "macOS"}


def asked_for(recipe: Recipe, options: Options) -> tuple[tuple[str, ...], bool]:
    """The features that the user named, and whether `all` was among them."""

    def key(name: str) -> str:
        return name.strip().lstrip("-").lower().replace("-", "_")

    known = {key(name): name for name in recipe.features}
    asked = [name for listed in options.features for name in listed.split(",") if name.strip()]
    for name in asked:
        if key(name) not in (*known, _ALL):
            fix = f"{near_miss(name, known)} --setup-flag hands any flag to setup.py."
            raise InputError("unknown-feature", f"{recipe.name} has no feature '{name}'.", fix)
    keys = set(map(key, asked))
    return tuple(sorted(known[each] for each in keys & known.keys())), _ALL in keys - known.keys()


def in_revision(recipe: Recipe, name: str, revision: Revision | None) -> Feature:
    """A feature as one revision has it."""
    change = revision.features.get(name) if revision else None
    changed = {key: value for key, value in vars(change).items() if value is not None} if change else {}
    return replace(recipe.features[name], **changed)


def all_marks(recipe: Recipe) -> set[str]:
    """Every mark that a plan may ask a source about."""
    parts = [in_revision(recipe, name, each) for name in recipe.features for each in recipe.revisions]
    marks = {
        mark for each in recipe.revisions for mark in (*each.marks, *(limit.mark for limit in each.limits)) if mark
    }
    marks |= {mark for part in parts for mark in (*_marks_of(part), *map(_import_mark, part.imports))}
    return marks | {mark for part in parts for module in part.modules for mark in _module_marks(module)}


def _import_mark(module: str) -> str:
    return module.replace(".", "/")


def _module_marks(module: str) -> set[str]:
    return {f"setup.py: {quote}{module}{quote}" for quote in "'\""}


def _marks_of(part: Feature) -> tuple[str, ...]:
    """What shows that a source has a feature: its flags in setup.py, or else its packages."""
    return tuple(f"setup.py: {flag.lstrip('-')}" for flag in part.flags) or tuple(map(_import_mark, part.imports))


def needs_of(part: Feature) -> list[str]:
    """A feature's companions and requirements, in words."""
    limits = {"CUDA": part.min_cuda, "cuDNN": part.min_cudnn, "GPU": part.min_arch}
    needs = [*(f"+{name}" for name in part.companions), *map(_SYSTEMS.__getitem__, part.systems)]
    needs += [f"{name}>={least}" for name, least in limits.items() if least] + (
        [f"torch{part.torch}"] if part.torch else []
    )
    return [*needs, *part.headers, *part.requires, *(["submodule"] if part.submodules else [])]


def with_features(plan: Plan, inputs: PlanInputs, revision: Revision | None) -> Plan:
    """The plan with the named features, which must all be possible, and for `all` those others that are."""
    recipe, (named, wants_all) = inputs.recipe, asked_for(inputs.recipe, inputs.options)
    chosen: dict[str, Feature] = {}
    for name in (*named, *(sorted(recipe.features.keys() - named) if wants_all else ())):
        group = _with_companions(recipe, name, revision)
        lesser = next((part.needs for part in group.values() if not plan.mode.covers(part.needs)), None)
        if name not in named:
            why = f"it needs the {lesser} build" if lesser else _obstacle(group, plan, inputs, revision, strict=True)
            plan = replace(plan, left_out=plan.left_out | {name: why}) if why else plan
            chosen |= {} if why else group
        elif lesser and plan.fallback:
            plan = replace(plan, loses=f"{plan.loses} The feature {name} is left out too.")
        elif lesser:
            message = f"The feature '{name}' needs the {lesser} build, and --mode is {plan.mode}."
            raise InputError("feature-needs-mode", message, "Leave out one of the two.")
        elif why := _obstacle(group, plan, inputs, revision, strict=False):
            id = "feature-unavailable" if _is_there(name, inputs, revision) else "feature-not-in-source"
            fix = f"Leave it out. See:  buildkit recipes show {recipe.name}"
            raise Refusal(id, f"The feature {name} cannot be built: {why}.", fix)
        else:
            chosen |= group
    for name, part in sorted(chosen.items()):
        plan = _with_feature(plan, name, part, inputs)
    return plan


def absent_packages(plan: Plan, inputs: PlanInputs, revision: Revision | None) -> tuple[Notice, ...]:
    """The Python packages that other revisions have with no flag, so that users expect them."""
    plain = {name: part for name, part in inputs.recipe.features.items() if part.needs is Mode.PYTHON and part.imports}
    if not (revision and (absent := [name for name in plain if not _is_there(name, inputs, revision)])):
        return ()
    where = "This source" if inputs.source else f"{plan.name} {revision.name}"
    options = replace(inputs.options, source=None, ref=None, editable=False)
    command = command_line(["buildkit", "build", plan.name, *options.result_flags(), "--feature", absent[0]])
    message = f"{where} has no {' and no '.join(plain[name].imports[0] for name in absent)}."
    return (Notice("feature-not-in-source", message, f"For a revision with {plain[absent[0]].imports[0]}:  {command}"),)


def _with_companions(recipe: Recipe, name: str, revision: Revision | None) -> dict[str, Feature]:
    group, waiting = {}, [name]
    for each in waiting:
        group[each] = in_revision(recipe, each, revision)
        waiting += [other for other in group[each].companions if other not in waiting]
    return group


def _is_there(name: str, inputs: PlanInputs, revision: Revision | None) -> bool:
    """Most sources lie between two revisions, so in one that marks have recognised, its own files decide."""
    if not revision:
        return True
    marks = _marks_of(inputs.recipe.features[name])
    if inputs.source and marks and inputs.source.marks.intersection(revision.marks):
        return inputs.source.marks.issuperset(marks)
    return revisions.has_feature(inputs.recipe, revision, name)


def _obstacle(
    group: dict[str, Feature], plan: Plan, inputs: PlanInputs, revision: Revision | None, *, strict: bool
) -> str | None:
    """Why a feature or one of its companions cannot be built. `strict` adds what the user may know a way round."""
    for at, (name, part) in enumerate(group.items()):
        why = _unmet(part, plan, inputs) or (_doubt(part, plan, inputs) if strict else None)
        if revision and not _is_there(name, inputs, revision):
            why = f"is not in {'this source' if inputs.source else revision.name}"
        if why:
            return f"{f'its companion {name}' if at else 'it'} {why}"
    return None


def _unmet(part: Feature, plan: Plan, inputs: PlanInputs) -> str | None:
    torch, toolkit = inputs.torch, plan.toolkit
    if part.systems and inputs.facts.python.system not in part.systems:
        return f"works only on {' and '.join(map(_SYSTEMS.__getitem__, part.systems))}"
    if torch.release not in SpecifierSet(part.torch):
        return f"needs torch{part.torch}, not {torch.release}"
    if part.min_cuda and toolkit and numbers(toolkit.version) < numbers(part.min_cuda):
        return f"needs CUDA {part.min_cuda}, not {dotted(toolkit.version)}"
    if part.min_cudnn and torch.cudnn_version and numbers(torch.cudnn_version) < numbers(part.min_cudnn):
        return f"needs cuDNN {part.min_cudnn}, and torch has {torch.cudnn_version}"
    if part.min_arch and plan.archs and max(map(numbers, plan.archs)) < numbers(part.min_arch):
        return f"needs compute capability {part.min_arch}, and this build is for {' '.join(plan.archs)}"
    if part.only_archs and plan.archs and {each.rstrip("af+PTX") for each in plan.archs}.isdisjoint(part.only_archs):
        return f"has kernels only for {' and '.join(part.only_archs)}, and this build is for {' '.join(plan.archs)}"
    return None


def _absent_headers(part: Feature, plan: Plan) -> str:
    return ", ".join(name for name in part.headers if plan.toolkit and name in plan.toolkit.absent_extras)


def _doubt(part: Feature, plan: Plan, inputs: PlanInputs) -> str | None:
    if absent := inputs.source and inputs.source.absent_submodules.intersection(part.submodules):
        return f"needs the submodule {min(absent)}, which this source lacks"
    return f"needs {headers}, which was not found" if (headers := _absent_headers(part, plan)) else None


def _as_in_source(name: str, part: Feature, inputs: PlanInputs) -> Feature:
    """Modules get renamed and packages move, so a given source is held to the names that it shows."""
    recipe, source = inputs.recipe, inputs.source
    if not (source and part.flags and any(each.marks for each in recipe.revisions)):
        return part
    known = [part.modules, *(in_revision(recipe, name, each).modules for each in recipe.revisions)]
    shown = (names for names in known if names and all(source.marks & _module_marks(each) for each in names))
    imports = tuple(each for each in part.imports if _import_mark(each) in source.marks)
    return replace(part, modules=next(shown, part.modules), imports=imports)


def _with_feature(plan: Plan, name: str, part: Feature, inputs: PlanInputs) -> Plan:
    part = _as_in_source(name, part, inputs)
    if headers := _absent_headers(part, plan):
        message = f"The feature {name} needs {headers}, which is in neither the toolkit, torch's packages nor CPATH."
        note = Notice("cuda-headers-incomplete", message, "If the build fails for that, name its folder in CPATH.")
        plan = replace(plan, warnings=(*plan.warnings, note))
    return replace(
        plan,
        features=(*plan.features, name),
        flags=tuple(dict.fromkeys(plan.flags + part.flags)),
        env=plan.env | part.env,
        modules=tuple(dict.fromkeys(plan.modules + part.modules)),
        imports=tuple(dict.fromkeys(plan.imports + part.imports)),
        requires=plan.requires + part.requires,
        submodules=tuple(dict.fromkeys(plan.submodules + part.submodules)),
    )
