"""GPU architectures: reading what people type, and choosing what to compile for."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from buildkit.base.errors import InputError, Notice, Refusal
from buildkit.base.text import dotted, numbers
from buildkit.model.cuda_tables import capability_of, gpu_table
from buildkit.model.facts import Facts, Toolkit, Torch
from buildkit.model.plan import ArchOrigin

_NUMBER = re.compile(r"(sm|compute)?[_-]?(1?[0-9])\.?([0-9])([af]?)(\+ptx)?")
_JETSON = {(5, 3), (6, 2), (7, 2), (8, 7)}  # their machine code is theirs alone
_THOR = {(10, 1), (11, 0)}


@dataclass(frozen=True, order=True)
class Arch:
    """One GPU architecture to compile for, such as 9.0a or 8.6+PTX."""

    major: int
    minor: int
    suffix: str = ""
    ptx: bool = False

    @property
    def base(self) -> str:
        """The compute capability alone, such as 9.0."""
        return f"{self.major}.{self.minor}"

    def __str__(self) -> str:
        return f"{self.base}{self.suffix}{'+PTX' if self.ptx else ''}"


@dataclass(frozen=True)
class ArchChoice:
    """The architectures of a build, who chose them, and any warnings."""

    archs: tuple[str, ...]
    origin: ArchOrigin
    notes: tuple[Notice, ...] = ()


def parse_archs(text: str, origin: str = "--arch") -> tuple[Arch, ...]:
    """Read a list of architectures or GPU names. `origin` names the flag or variable in errors."""
    cleaned = re.sub(r"\s*\+\s*", "+", unicodedata.normalize("NFKC", text).lower()).strip(" \"'")
    found: list[Arch] = []
    for item in filter(None, map(str.strip, re.split(r"[;,、]", cleaned))):
        # Spaces part a list ("8.0 8.6", "A100 H100") unless they are inside one name ("rtx 4090").
        words = [_archs_named(word) for word in item.split()]
        parsed = [arch for word in words for arch in word] if all(words) else _archs_named(item)
        if not parsed:
            fix = "Write it as 8.6, sm_86, '8.0;9.0+PTX', or a GPU's name such as A100 or 'RTX 4090'."
            raise InputError("bad-architecture", f"{origin}: '{item}' is not an architecture or a known GPU.", fix)
        found += parsed
    if not found:
        raise InputError("bad-architecture", f"{origin} names no architecture.", "Write it as 8.6 or '8.0;9.0'.")
    return tuple(sorted({arch for arch in found if arch.ptx or replace(arch, ptx=True) not in found}))


def _archs_named(word: str) -> list[Arch]:
    if found := _NUMBER.fullmatch(word):
        return [Arch(int(found[2]), int(found[3]), found[4], bool(found[5]) or found[1] == "compute")]
    if family := gpu_table().families.get(word.removesuffix("+ptx")):
        *older, newest = parse_archs(family)
        return [*older, replace(newest, ptx=newest.ptx or word.endswith("+ptx"))]
    capability = capability_of(word.removesuffix("+ptx"))
    return _archs_named(capability + ("+ptx" if word.endswith("+ptx") else "")) if capability else []


def is_jetson(capability: str) -> bool:
    return numbers(capability) in _JETSON | _THOR


def runs_on(code: Iterable[str], capability: str, cuda: str | None = None) -> bool:
    """Whether any of these (sm_80, sm_90a, compute_90), made by this CUDA, runs on a GPU of this compute capability."""
    gpu = numbers(capability)
    stands_apart = gpu in _JETSON and not (gpu == (8, 7) and numbers(cuda or "") >= (13, 2))
    for name in code:
        if not (found := _NUMBER.fullmatch(name)):
            continue
        built = (int(found[2]), int(found[3]))
        if found[4] == "a" or (found[1] == "sm" and (built in _JETSON or stands_apart)):
            fits = built == gpu
        elif found[1] == "compute" and not found[4]:
            fits = built <= gpu
        else:
            fits = built[0] == gpu[0] and built <= gpu
        if fits:
            return True
    return False


def is_covered(arch: Arch, code: Collection[str]) -> bool:
    """Whether GPU code (sm_80, compute_90a) has all that a build for `arch` would.

    Machine code has to be there, as the driver's translation of PTX is slow to start and may not be offered.
    """
    if arch.suffix:  # it may use instructions that no other target has
        number = f"{arch.major}{arch.minor}{arch.suffix}"
        return f"sm_{number}" in code and (not arch.ptx or f"compute_{number}" in code)
    machine_code, ptx = ([name for name in code if name.startswith(kind)] for kind in ("sm", "compute"))
    return runs_on(machine_code, arch.base) and (not arch.ptx or runs_on(ptx, arch.base))


def objection(arch: Arch, torch: Torch, toolkit: Toolkit) -> Notice | None:
    """Why this torch and nvcc cannot compile for `arch`."""
    if toolkit.archs and arch.base not in toolkit.archs:
        cause = "arch-dropped-by-nvcc" if numbers(arch.base) < numbers(toolkit.archs[0]) else "nvcc-too-old-for-gpu"
        message = f"nvcc {dotted(toolkit.version)} cannot compile for {arch.base}; it knows {' '.join(toolkit.archs)}."
        return Notice(cause, message, f"For a torch and CUDA that support it:  buildkit advise --gpu {arch.base}")
    if torch.known_archs and arch.base + arch.suffix not in torch.known_archs:
        message = f"torch {torch.release} does not know the architecture {arch.base}{arch.suffix}."
        return Notice("torch-too-old-for-gpu", message, f"For a torch that does:  buildkit advise --gpu {arch.base}")
    return None


def asked_for(asked: str | None, facts: Facts) -> tuple[ArchOrigin, tuple[Arch, ...]]:
    """What --arch, TORCH_CUDA_ARCH_LIST or the visible GPUs ask for, in that order."""
    visible = ";".join(gpu.capability for gpu in facts.gpus if gpu.visible and gpu.capability)
    native = {"native", "auto"}
    if asked and asked.lower() in native and not visible:
        raise Refusal("no-gpu-at-build", f"--arch {asked} needs a visible GPU, and there is none.", "Give --arch 8.6.")
    if asked and asked.lower() not in native:
        return ArchOrigin.FLAG, parse_archs(asked)
    if not asked and facts.arch_list and facts.arch_list.lower().strip() not in {*native, "all", "common", ""}:
        return ArchOrigin.VARIABLE, parse_archs(facts.arch_list, "TORCH_CUDA_ARCH_LIST")
    return (ArchOrigin.GPUS, parse_archs(visible)) if visible else (ArchOrigin.NOBODY, ())


def choose(asked: str | None, facts: Facts, torch: Torch, toolkit: Toolkit, floor: str | None) -> ArchChoice:
    """Those that are asked for and can be built, or else all that can. `floor` is the project's oldest."""

    def problem(arch: Arch) -> Notice | None:
        if floor and numbers(arch.base) < numbers(floor):
            message = f"This project needs compute capability {floor} or newer, so it cannot run on {arch.base}."
            return Notice("gpu-too-old-for-project", message, "Give --arch with a newer architecture.")
        return objection(arch, torch, toolkit)

    origin, wanted = asked_for(asked, facts)
    if not wanted:
        return _all_supported(torch, toolkit, [a for a in _candidates(torch, toolkit) if not problem(a)])
    kept, notes = [], []
    for arch in wanted:
        if not (found := problem(arch)):
            kept.append(arch)
            continue
        older = [each for each in _candidates(torch, toolkit) if each < arch and not problem(each)]
        if origin is ArchOrigin.GPUS and older:
            kept.append(replace(older[-1], ptx=True))
            message = f"{found.message} Building {kept[-1]}, which the driver can translate."
            notes.append(replace(found, message=message))
        elif origin is ArchOrigin.FLAG or all(map(problem, wanted)):
            raise Refusal(found.id, found.message, found.fix)
        else:  # container images export long lists, and a machine may have one old card
            notes.append(replace(found, message=f"{found.message} It is left out of {origin.value}."))
    return ArchChoice(tuple(map(str, sorted(set(kept)))), origin, tuple(notes))


def _candidates(torch: Torch, toolkit: Toolkit) -> list[Arch]:
    names = [name for name in torch.kernels if name.startswith("sm_")] or toolkit.archs
    return sorted({Arch(arch.major, arch.minor) for name in names for arch in _archs_named(name)})


def _all_supported(torch: Torch, toolkit: Toolkit, archs: list[Arch]) -> ArchChoice:
    if not archs:
        tools = f"torch {torch.release} and nvcc {toolkit.version}"
        message = f"No GPU is visible, and {tools} name no common architecture."
        raise Refusal("no-gpu-at-build", message, "Say which GPU this is for, such as --arch 8.6.")
    archs[-1] = replace(archs[-1], ptx=True)
    message = f"No GPU is visible, so this builds for all {len(archs)} architectures that torch and nvcc support."
    hint = Notice("no-gpu-at-build", message, "--arch is quicker: --arch 8.6, or --arch A100.")
    return ArchChoice(tuple(map(str, archs)), ArchOrigin.NOBODY, (hint,))
