"""Which torch to install, for this machine or a described one. Pure: it reads only its question and the tables."""

import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from buildkit.base.errors import InputError, Notice, near_miss
from buildkit.base.text import dotted, numbers
from buildkit.model import torch_table
from buildkit.model.cuda_tables import driver_runs
from buildkit.model.torch_table import WheelFile, cuda_of
from buildkit.plan.archs import is_jetson, parse_archs
from buildkit.plan.stack import Build, has_prefix, machine_objections, runs_in_part
from buildkit.report.advise import install_commands
from buildkit.report.advise.install_commands import PACKAGES, TorchChoice

_SYSTEMS = dict.fromkeys(("linux", "ubuntu", "wsl"), "linux")
_SYSTEMS |= dict.fromkeys(("windows", "win", "win32"), "win32")
_SYSTEMS |= dict.fromkeys(("macos", "mac", "darwin"), "darwin")
_UNICODE_WIDTH_NOTE = (
    'Python 2.7 comes in two builds. Run  python -c "import sys; '
    'print(sys.maxunicode)"  and take cp27mu for 1114111, or cp27m for 65535.'
)


@dataclass(frozen=True)
class TorchRequest:
    """What the user asked for. A request that no build meets gets the nearest one that works."""

    torch: str | None = None
    cuda: str | None = None
    rocm: str | None = None
    cpu: bool = False
    driver: str | None = None
    gpus: tuple[str, ...] = ()  # compute capabilities
    python: str | None = None
    system: str = "linux"
    mirror: str | None = None
    machine: str = field(default_factory=platform.machine)  # as in x86_64


@dataclass(frozen=True)
class ThisMachine:
    """What this machine has. It counts where the request is silent, and gives way to the request with a note."""

    python: str | None = None
    driver: str | None = None
    gpus: tuple[str, ...] = ()
    amd: bool = False
    nvidia: bool = False
    toolkits: tuple[str, ...] = ()
    manager: str = "pip"


@dataclass(frozen=True)
class Advice:
    """The torch to install, with its companions and the commands."""

    torch: str
    torchvision: str | None
    torchaudio: str | None
    variant: str
    python: str | None
    commands: tuple[str, ...]
    alternatives: dict[str, tuple[str, ...]]  # by installer
    wheels: tuple[WheelFile, ...] = ()
    notes: tuple[str, ...] = ()
    impossible: Notice | None = None  # then the rest is the nearest that works
    reasons: tuple[Notice, ...] = ()  # for a target: why this stack
    as_of: str | None = None


def read_request(given: dict[str, str | None], *, cpu: bool, system: str) -> TorchRequest:
    """Read the request from the flags as they were typed."""

    def version(flag: str, pattern: str, example: str) -> str | None:
        text = (given.get(flag) or "").strip().lower()
        if text and not (found := re.fullmatch(pattern, text)):
            message = f"--{flag.replace('_', '-')} cannot be '{text}'."
            raise InputError("bad-version", message, f"Write it as {example}.")
        return ".".join(filter(None, found.groups())) if text and found else None

    label = (given.get("torch") or "").strip().lower().partition("+")[2]
    for key, start in (("cuda", "cu"), ("rocm", "rocm")):
        if label.startswith(start):
            given = given | {key: given.get(key) or label}
    named, gpu = (given.get("os") or system).lower(), given.get("gpu")
    if named not in _SYSTEMS:
        raise InputError("bad-arguments", f"--os cannot be '{named}'.", near_miss(named, ("linux", "windows", "macos")))
    request = TorchRequest(
        torch=version("torch", r"v?([0-9]+(?:\.[0-9]+){0,2})(?:\+\S+|\.post\d)?", "2.5.1"),
        cuda=version("cuda", r"(?:cuda|cu|v)? ?(?:(1?[0-9])(?:\.([0-9])(?:\.[0-9]+)?)?|(1?[0-9])([0-9]))", "12.1"),
        rocm=version("rocm", r"(?:rocm)?([0-9]+(?:\.[0-9]+){0,2})", "6.2"),
        cpu=cpu or label == "cpu",
        driver=version("driver", r"r?([0-9]{3}(?:\.[0-9]+){0,2})", "535.104"),
        gpus=tuple(arch.base for arch in parse_archs(gpu, "--gpu")) if gpu and not _is_amd(gpu) else (),
        python=version("python_version", r"(?:cp|py|python)? ?([23])\.?([0-9]{1,2})(?:\.[0-9]+)?", "3.10"),
        system=_SYSTEMS[named],
        mirror=given.get("mirror"),
    )
    request = replace(request, rocm=request.rocm or "") if _is_amd(gpu) else request
    if sum((request.cpu, request.cuda is not None, request.rocm is not None)) > 1:
        message = "A torch is for one of the CPU, CUDA and ROCm."
        raise InputError("bad-arguments", message, "Give one of --cpu, --cuda and --rocm.")
    return request


def _is_amd(gpu: str | None) -> bool:
    return bool(re.search(r"\b(amd|radeon|instinct|rx ?\d{3}|mi ?\d{2,3}|gfx\d)", (gpu or "").lower()))


def advise(request: TorchRequest, here: ThisMachine) -> Advice:
    """Choose the build that meets the request best, and say what it could not meet."""
    releases = torch_table.table().releases
    if request.torch and numbers(request.torch) > releases[-1].version:
        return _past_the_table(request, here)
    kind = _variant_prefix(request, here)
    if kind == "cu" and (jetson := next(filter(is_jetson, request.gpus or here.gpus), None)):
        return _for_jetson(jetson, request, here)
    builds = [Build(release, variant) for release in releases for variant in release.variants_on(request.system)]
    cpu_builds = [build for build in builds if build.variant == "cpu"]
    options = [build for build in builds if build.variant.startswith(kind)] or cpu_builds
    implied = replace(request, python=request.python or here.python, driver=request.driver or here.driver)

    def rank(option: Build) -> tuple[object, ...]:
        broken = [weight for weight, _ in _objections(option, request, request.gpus)]
        machine_misfits = len(list(_objections(option, implied, here.gpus))) - len(broken)
        return sum(broken), _distance(option, request), machine_misfits, *_preference(option, implied, here)

    best = min(options, key=rank)
    stated = [notice for _, notice in _objections(best, request, request.gpus)]
    # What is wrong with the request is best said of the build that was asked for.
    asked = min(options, key=lambda option: (_distance(option, request), rank(option)))
    reasons = [notice for _, notice in _objections(asked, request, request.gpus)] if stated else []
    notes = [notice.message for _, notice in _objections(best, implied, here.gpus) if notice not in stated]
    notes += _remarks(best, request, here, kind)
    why = " ".join(each.message for each in reasons)
    impossible = Notice(reasons[0].id, why, "The nearest that works is below.") if reasons else None
    if any(notice.id in ("torch-too-old-for-gpu", "arch-dropped-by-nvcc", "driver-too-old") for notice in stated):
        notes.append("No build in buildkit's table suits this GPU and driver, so this one may not use the GPU either.")
    return _advice_for(best, implied, here, notes, impossible)


def _for_jetson(gpu: str, request: TorchRequest, here: ThisMachine) -> Advice:
    """A Jetson is an ARM machine whose CUDA comes with JetPack, so the table's choices do not hold for it."""
    board, driver = torch_table.table().jetsons[gpu], request.driver or here.driver
    cuda = request.cuda or max(here.toolkits, key=numbers, default=None) or board.oldest_cuda
    page = 'NVIDIA\'s page "Installing PyTorch for Jetson Platform"'
    fix = f"Install the wheel that {page} names for your JetPack ({board.jetpack})."
    since = board.pytorch_since
    if since and cuda and numbers(cuda) >= numbers(since) and (not driver or driver_runs(driver, cuda, "linux")):
        advice = advise(
            replace(request, cuda=cuda, gpus=(), driver=None), ThisMachine(here.python, manager=here.manager)
        )
        if not advice.impossible and numbers(cuda_of(advice.variant) or "") >= numbers(since):
            note = f"On a Jetson {board.name}, pip takes this build's aarch64 wheels."
            return replace(advice, wheels=(), notes=(*advice.notes, note))
    message = f"PyTorch's own wheels do not run on a Jetson {board.name}"
    if since:
        message += f" before CUDA {since}"
        fix += f"\nIf your JetPack has CUDA {since} or later:  buildkit advise --gpu {gpu} --cuda {since}"
    impossible = Notice("jetson-needs-nvidia-torch", f"{message}.", fix)
    return Advice("", None, None, "", request.python or here.python, (), {}, impossible=impossible)


def _variant_prefix(request: TorchRequest, here: ThisMachine) -> str:
    if request.cpu:
        return "cpu"
    if request.rocm is not None:
        return "rocm"
    return "cu" if request.cuda or request.gpus or request.driver or here.nvidia else "rocm" if here.amd else "cpu"


def _objections(option: Build, request: TorchRequest, gpus: tuple[str, ...]) -> Iterator[tuple[int, Notice]]:
    """Yield what a build fails to meet.

    Each has a weight for how hard it is to give up: hardware most, then Python, torch, and the CUDA version.
    """
    release, variant, cuda = option.release, option.variant, cuda_of(option.variant)
    name = f"torch {release.torch}"
    if not has_prefix(release.torch, request.torch):
        yield 2, Notice("torch-unknown", f"There is no torch {request.torch} for this.")
    if request.python and request.python not in (pythons := release.pythons_on(request.system)):
        message = f"{name} has no wheel for Python {request.python}, only for {', '.join(pythons)}."
        yield 4, Notice("python-unsupported", message)
    offered = ", ".join(release.variants_on(request.system))
    if request.cuda and not (cuda and (has_prefix(cuda, request.cuda) or _runs_under(cuda, request.cuda))):
        yield 1, Notice("variant-unavailable", f"{name} has no build for CUDA {request.cuda}, only {offered}.")
    if request.rocm is not None and not (variant.startswith("rocm") and has_prefix(variant[4:], request.rocm)):
        rocm = f"ROCm {request.rocm}".strip()
        yield 1, Notice("variant-unavailable", f"{name} has no build for {rocm} on this system, only {offered}.")
    for notice in machine_objections(option, gpus, request.driver, request.system, request.machine):
        yield 8, notice


def _runs_under(built: str, asked: str) -> bool:
    """Whether a build for one CUDA serves for another. From CUDA 11 on, an older minor of the same major does."""
    return numbers(built)[0] == numbers(asked)[0] >= 11 and numbers(built) <= numbers(asked)


def _distance(option: Build, request: TorchRequest) -> tuple[int, float]:
    """How far a build is from the request, in torch releases and then in CUDA or ROCm version."""
    releases = torch_table.table().releases
    gap = 0
    if request.torch and not has_prefix(option.release.torch, request.torch):
        gap = abs(releases.index(option.release) - sum(each.version < numbers(request.torch) for each in releases))
    built, asked = cuda_of(option.variant) or option.variant[4:], request.cuda or request.rocm
    if not asked or not built or has_prefix(built, asked):
        return gap, 0
    difference = float(dotted(built)) - float(dotted(asked))
    return gap, abs(difference) + (0.01 if difference > 0 else 0)


def _preference(option: Build, request: TorchRequest, here: ThisMachine) -> tuple[object, ...]:
    """The sort key among builds that meet the request equally well.

    The newest torch wins; then a CUDA that the driver runs in full, that a toolkit here has, or the default.
    """
    cuda = cuda_of(option.variant)
    runs_partly = runs_in_part(cuda, request.driver, request.system)
    newest_torch = tuple(-part for part in option.release.version)
    newest_variant = tuple(-part for part in numbers(cuda or option.variant[4:]))
    is_default = option.variant == option.release.default
    return newest_torch, runs_partly, cuda not in here.toolkits, not is_default, newest_variant


def _remarks(option: Build, request: TorchRequest, here: ThisMachine, kind: str) -> Iterator[str]:
    cuda = cuda_of(option.variant)
    if cuda and request.cuda and _runs_under(cuda, request.cuda) and not has_prefix(cuda, request.cuda):
        yield f"There is no build for CUDA {request.cuda} itself. This one, for {cuda}, runs on the same driver."
    if kind == "cpu" and not request.cpu and request.system != "darwin":
        flag = f"--cuda {here.toolkits[0]}" if here.toolkits else "--gpu A100"
        fix = f"To use or compile for a GPU, say which:  buildkit advise {flag}"
        yield f"No GPU is known, so this is the CPU build. {fix}"
    if option.release.version < (2, 3):
        yield 'This torch needs NumPy 1:  pip install "numpy<2"'


def _advice_for(
    option: Build, request: TorchRequest, here: ThisMachine, notes: list[str], impossible: Notice | None
) -> Advice:
    release, variant, system = option.release, option.variant, request.system
    pythons = release.pythons_on(system)
    python = request.python if request.python in pythons else pythons[-1]
    assert python
    # torchaudio came to Windows with torch 1.6, and to ROCm with 1.10.
    audio = release.version >= ((1, 10) if variant.startswith("rocm") else (1, 6) if system == "win32" else ())
    names = [name for name in PACKAGES if audio or name != "torchaudio"]
    versions = {name: fitting[0] for name in names if (fitting := release.fitting(name))}
    wheels: list[WheelFile] = []
    if system != "darwin":
        for name in versions:
            wheels += torch_table.wheel_files(name, release, variant, python, system, request.mirror)
    choice = TorchChoice(release, variant, versions, wheels, python, system, request.mirror)
    ways = install_commands.by_installer(choice)
    if here.manager == "conda" and "conda" not in ways:
        notes.append("PyTorch publishes no conda package of this build. pip works inside a conda environment.")
    notes += [_UNICODE_WIDTH_NOTE] if python == "2.7" and system == "linux" else []
    commands = ways.get(here.manager, ways["pip"])
    torchvision, torchaudio = versions.get("torchvision"), versions.get("torchaudio")
    advice = Advice(release.torch, torchvision, torchaudio, variant, python, commands, ways)
    return replace(advice, wheels=tuple(wheels), notes=tuple(notes), impossible=impossible)


def _past_the_table(request: TorchRequest, here: ThisMachine) -> Advice:
    assert request.torch
    if request.cpu:
        variant = "cpu"
    elif request.rocm:
        variant = f"rocm{request.rocm}"
    else:
        variant = f"cu{request.cuda.replace('.', '')}" if request.cuda else "default"
    index = "" if variant == "default" else f" --index-url {torch_table.wheel_index(variant, request.mirror)}"
    install = f"pip install torch=={request.torch} torchvision torchaudio{index}"
    commands = (f"pip uninstall -y {' '.join(PACKAGES)}", install)
    unknown = f"torch {request.torch} is newer than buildkit's table, so its companions and builds are unknown."
    notes = (f"{unknown} pip will pick by their metadata.",)
    python = request.python or here.python
    return Advice(request.torch, None, None, variant, python, commands, {"pip": commands}, notes=notes)
