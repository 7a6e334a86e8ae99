"""Whether a wheel that a project's maintainers publish may stand in for a build, and where it would be."""

import re
from collections.abc import Collection

from buildkit.base.text import dotted, numbers
from buildkit.model.facts import Facts, Torch
from buildkit.model.options import Mode, Options
from buildkit.model.plan import Plan
from buildkit.model.recipe import Recipe
from buildkit.model.source import is_url
from buildkit.plan import archs
from buildkit.plan.planner import check_options
from buildkit.plan.revisions import applies
from buildkit.plan.rules import variant_objection

FIELDS = ("version", "torch", "torch_nodot", "variant", "cuda_major", "cxx11abi", "tags")
# A nightly, a container's own build and conda-forge's have other binaries than the release of that number.
_OFFICIAL_TORCH = re.compile(r"\d+\.\d+\.\d+(\+(cpu|cu\d+))?")
_RELEASE = re.compile(r"\d+(\.\d+)*(\.post\d+)?")


def is_pattern(text: str) -> bool:
    """Whether it is an address in which only FIELDS stand in braces."""
    return is_url(text) and not re.search("[{}]", re.sub(rf"\{{({'|'.join(FIELDS)})\}}", "", text))


def decide_prebuilt(recipe: Recipe, facts: Facts, options: Options) -> Plan | None:
    """The plan that takes the maintainers' wheel, if nothing here rules it out. It needs no toolkit and no compiler."""
    torch, version = facts.torch, options.ref or recipe.source.ref or ""
    if not (recipe.prebuilt and torch and _RELEASE.fullmatch(version)) or _changes_the_build(options):
        return None
    mode = Mode.FULL if torch.cuda else Mode.CPP
    has_variant = not torch.hip and (torch.cuda or "{variant}" in recipe.prebuilt)
    is_wanted = mode in recipe.modes and mode in (
        (options.mode,) if options.mode else (recipe.best_mode, recipe.fallback)
    )
    is_patched = any(applies(each, torch, facts.python) for each in recipe.patches)
    if is_patched or not (has_variant and is_wanted and _OFFICIAL_TORCH.fullmatch(torch.version)):
        return None
    check_options(recipe, facts, options)
    origin, wanted = archs.asked_for(options.arch, facts) if mode is Mode.FULL else (None, ())
    possible = [each for each in wanted if numbers(each.base) >= numbers(recipe.min_arch or "")]
    if len(possible) < len(wanted) and (options.arch or not possible):
        return None  # the build refuses, and says why
    is_pinned, reason = version == recipe.source.ref, variant_objection(torch)
    reasons = (reason,) if reason and mode is not recipe.best_mode and not options.mode else ()
    return Plan(
        recipe.name,
        mode,
        torch,
        fallback=bool(reasons),
        reasons=reasons,
        loses=recipe.modes[mode].loses,
        ref=version,
        ref_reason="--ref" if options.ref else "the recipe's",
        archs=tuple(map(str, possible)),
        arch_origin=origin.value if origin and wanted else "",
        modules=recipe.modes[mode].modules if is_pinned else (),
        imports=recipe.imports if is_pinned else (),
        requires=recipe.requires,
        prebuilt=_address(recipe.prebuilt, version, facts, torch),
    )


def _changes_the_build(options: Options) -> bool:
    given = (options.from_source, options.source, options.features, options.setup_flags, options.cuda_home)
    return any((*given, options.editable, options.keep, options.debug_info, not options.accel, not options.port))


def _address(pattern: str, version: str, facts: Facts, torch: Torch) -> str:
    python = facts.python
    return pattern.format(
        version=version,
        torch=dotted(torch.release),
        torch_nodot=dotted(torch.release).replace(".", ""),
        variant=torch.variant,
        cuda_major=dotted(torch.cuda or "", 1),
        cxx11abi=str(bool(torch.cxx11_abi)).upper(),
        tags=f"{python.tag}-{python.abi}-{python.platform_tag}",
    )


def other_addresses(plan: Plan, options: Options) -> list[tuple[str, str]]:
    """Where else the wheel may be, each with its release.

    Older releases name their CUDA in full. A post-release may have fewer wheels than the release that it mends.
    """
    address, version = plan.prebuilt or "", plan.ref or ""
    if options.ref:
        in_full = {"+cu11torch": ("118",), "+cu12torch": ("123", "122", "121")}
        return [
            (address.replace(short, f"+cu{each}torch"), version)
            for short in in_full
            if short in address
            for each in in_full[short]
        ]
    release = version.partition(".post")[0]
    return [(address.replace(version, release), release)] if release != version and version in address else []


def uncovered(plan: Plan, code: Collection[str]) -> list[str]:
    """The plan's architectures for which this GPU code is less than a build would give."""
    return [name for name in plan.archs if not archs.is_covered(archs.parse_archs(name)[0], code)]
