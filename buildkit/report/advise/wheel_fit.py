"""Whether a downloaded wheel fits the target: the tags that pip checks, and the labels that it does not."""

import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from buildkit.base.errors import InputError, Notice
from buildkit.base.text import dotted, numbers
from buildkit.model.cuda_tables import driver_runs, oldest_driver
from buildkit.model.facts import Facts, Python, Torch
from buildkit.model.stored.provenance import Provenance
from buildkit.model.torch_table import cuda_of, kernels_of, release_of
from buildkit.plan.archs import runs_on
from buildkit.wheels import binary
from buildkit.wheels.keys import torch_input

_UNSUPPORTED = "wheel-unsupported-platform"
_OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
_SYSTEMS = {"linux": ("linux", "manylinux", "musllinux"), "win32": ("win",), "darwin": ("macosx",)}
_MACHINES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64", "win32": "i686"}


def misfits(file: str, facts: Facts) -> list[Notice]:
    """Why a wheel does not fit the target. The name is enough, so it can be checked before it is downloaded."""
    given = re.split(r"[/\\]", file.partition("#")[0])[-1]
    name = re.sub(r" ?\(\d+\)(?=\.whl$)", "", unquote(given)).replace(" ", "+")  # as browsers save it
    try:
        project, version, _, tags = parse_wheel_filename(name)
    except ValueError:
        fix = "Keep the name that it was published under."
        raise InputError("bad-wheel-name", f"{given} is not a wheel's name.", fix) from None
    found = min((list(_tag_misfits(tag, facts.python)) for tag in sorted(tags, key=str)), key=len)
    if Path(file).is_file() and name != given:
        message = f"pip reads a wheel's name, and this one was changed. Rename it to {name}."
        found.append(Notice("bad-wheel-name", message))
    if Path(file).is_file() and not zipfile.is_zipfile(file):
        found.append(Notice("archive-truncated", "The file is truncated, or is a web page saved under that name."))
    label = version.local or ""
    if project == "torch":
        return found + list(_torch_misfits(version.public, label.partition(".cxx")[0], facts))
    return found + (list(label_misfits(project, version.public, label, facts.torch)) if facts.torch else [])


def _tag_misfits(tag: Tag, python: Python) -> Iterator[Notice]:
    version = numbers(python.version)[:2]
    digits = re.sub(r"\D", "", tag.interpreter)
    built = tuple(int(part) for part in (digits[:1], digits[1:]) if part)
    open_ended = tag.abi == "abi3" or tag.interpreter.startswith("py")
    if built[:1] != version[:1] or (built > version if open_ended else built != version):
        message = f"It is for Python {'.'.join(map(str, built))}, and the target is {dotted(python.version)}."
        yield Notice(_UNSUPPORTED, message)
    elif tag.abi not in ("none", "abi3", python.abi):
        why = " They differ in the width of Python 2's Unicode." if version == (2, 7) else ""
        yield Notice(_UNSUPPORTED, f"It is for {tag.abi}, and the target is {python.abi}.{why}")
    if tag.platform == "any":
        return
    machine = _MACHINES.get(python.machine.lower(), python.machine.lower())
    built_for = re.search(r"(x86_64|amd64|aarch64|arm64|i686|win32|ppc64le|s390x|armv7l)$", tag.platform)
    other_machine = built_for and _MACHINES.get(built_for[1], built_for[1]) != machine
    if other_machine or not tag.platform.startswith(_SYSTEMS.get(python.system, (python.system,))):
        yield Notice(_UNSUPPORTED, f"It is for {tag.platform}, and the target is {python.platform}.")
    elif tag.platform.startswith("musllinux") and python.glibc:
        yield Notice(_UNSUPPORTED, "It is for musl systems such as Alpine, and the target has glibc.")
    elif tag.platform.startswith("manylinux"):
        family, *rest = tag.platform.split("_")
        needed = _OLD_MANYLINUX.get(family) or ".".join(rest[:2])
        if numbers(python.glibc or "") < numbers(needed):
            message = f"It needs glibc {needed}, and the target has {python.glibc or 'none'}."
            yield Notice("glibc-too-old-for-wheel", message)


def _torch_misfits(version: str, variant: str, facts: Facts) -> Iterator[Notice]:
    release, system = release_of(version), facts.python.system
    cuda = cuda_of(variant or (release.default if release and system == "linux" else ""))
    if facts.gpus and (variant == "cpu" or variant.startswith("rocm")):
        cause = "cpu-only-torch" if variant == "cpu" else "rocm-torch"
        yield Notice(cause, f"It is a {variant} build, and would not use the {facts.gpus[0].name}.")
    if cuda and facts.driver and not driver_runs(facts.driver, cuda, system):
        message = f"It is for CUDA {cuda}, which needs driver {oldest_driver(cuda, system)}, not {facts.driver}."
        yield Notice("driver-too-old", message)
    for gpu in facts.gpus:
        if (
            cuda
            and release
            and gpu.capability
            and not runs_on(kernels_of(release, cuda, facts.python.machine), gpu.capability, cuda)
        ):
            yield Notice("torch-too-old-for-gpu", f"It has no kernels for the {gpu.name} ({gpu.capability}).")


def provenance_misfit(provenance: Provenance, torch: Torch) -> Notice | None:
    """Why a wheel of ours is not for this torch."""
    built, here = provenance.inputs.get("torch", ""), torch_input(torch)
    if built == here:
        return None
    then, now = (" ".join(each.split()[:2]) for each in (built, here))
    other = "another build of it" if then == now else now
    return Notice("torch-binary-mismatch", f"It was built for torch {then}, and the target has {other}.")


def gpu_misfit(modules: Iterable[Path], facts: Facts) -> Notice | None:
    """Why these compiled files would not run on one of the visible GPUs."""
    gpus = [gpu for gpu in facts.gpus if gpu.visible]
    code = {target for path in modules for target in binary.gpu_code(path)} if gpus else set()
    for gpu in gpus:
        if code and gpu.capability and not runs_on(code, gpu.capability, facts.torch.cuda if facts.torch else None):
            message = f"It has no code for the {gpu.name} ({gpu.capability}), only {' '.join(sorted(code))}."
            return Notice("built-for-other-gpu", message)
    return None


def label_misfits(project: str, version: str, label: str, torch: Torch) -> Iterator[Notice]:
    """Check a label such as cu118, cu12torch2.5cxx11abiFALSE or pt21cu121 against the target's torch."""
    release = release_of(torch.version)
    fitting = release.fitting(project) if release and project in ("torchvision", "torchaudio") else []
    if fitting and version not in fitting:
        yield Notice("torchvision-mismatch", f"torch {torch.release} goes with {project} {fitting[0]}, not {version}.")
    built = re.search(r"torch(\d+)\.(\d+)|pt(\d)(\d+)", label)
    if built and (wanted := ".".join(filter(None, built.groups()))) != dotted(torch.version):
        yield Notice("torch-binary-mismatch", f"It is for torch {wanted}, and the target has {torch.release}.")
    if variant := re.search(r"cu\d+|cpu|rocm", label):
        # Extensions need only the major version. torch's own companions must be the very same build.
        loose = variant[0][:4] if not fitting and len(variant[0]) > 4 else variant[0]
        if not torch.variant.startswith(loose) and (variant[0] != "cpu" or fitting):
            message = f"It is a {variant[0]} build, and the target's torch is {torch.variant}."
            yield Notice("cuda-runtime-library-missing", message)
    abi = re.search(r"cxx11abi(true|false)", label)
    if abi and torch.cxx11_abi is not None and (abi[1] == "true") != torch.cxx11_abi:
        message = f"The target's torch needs the cxx11abi{str(torch.cxx11_abi).upper()} variant."
        yield Notice("cxx11-abi-mismatch", message)
