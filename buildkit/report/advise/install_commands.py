"""The commands that install a chosen torch, with pip, uv and conda."""

from dataclasses import dataclass

from buildkit.base.text import numbers
from buildkit.model import torch_table
from buildkit.model.torch_table import Release, WheelFile, cuda_of

PACKAGES = ("torch", "torchvision", "torchaudio")


@dataclass(frozen=True)
class TorchChoice:
    """A chosen build of torch with its companions, and the system that it is for."""

    release: Release
    variant: str
    versions: dict[str, str]  # by package
    wheels: list[WheelFile]
    python: str
    system: str
    mirror: str | None


def by_installer(choice: TorchChoice) -> dict[str, tuple[str, ...]]:
    """The commands to run, for each of pip, uv and conda that can install this build."""
    specs, names = _pip_arguments(choice), " ".join(PACKAGES)
    ways: dict[str, tuple[str, ...]] = {"pip": (f"pip uninstall -y {names}", f"pip install {specs}")}
    if numbers(choice.python) >= (3, 8):
        strategy = " --index-strategy unsafe-best-match" if "--extra" in specs else ""
        ways["uv"] = (f"uv pip uninstall {names}", f"uv pip install {specs}{strategy}")
    if conda := _conda_arguments(choice):
        ways["conda"] = ("conda remove -y --force pytorch torchvision torchaudio", f"conda install {conda}")
    return ways


def _pip_arguments(choice: TorchChoice) -> str:
    release, variant, versions = choice.release, choice.variant, choice.versions
    index = torch_table.wheel_index(variant, choice.mirror)
    plain = " ".join(f"{name}=={version}" for name, version in versions.items())
    if choice.system == "darwin":
        return plain
    if release.version < (1, 2):  # every variant has one version number, so only the address tells them apart
        usual = [each for each in choice.wheels if "-cp27m-" not in each.name]
        return " ".join(each.url or "==".join(each.name.split("-")[:2]) for each in usual)
    labels = {name: torch_table.local_label(name, release, variant) for name in versions}
    labelled = " ".join(f"{name}=={version}{labels[name]}" for name, version in versions.items())
    if choice.mirror:  # mirrors are often plain folders of files, which only --find-links reads
        return f"{labelled} -f {index}/ --extra-index-url {index}"
    if release.version < (1, 11):
        return f"{labelled} -f {index}/torch_stable.html"
    return f"{labelled} --extra-index-url {index}" if release.version < (2,) else f"{plain} --index-url {index}"


def _conda_arguments(choice: TorchChoice) -> str | None:
    versions, system = choice.versions, choice.system
    version, cuda = choice.release.version, cuda_of(choice.variant)
    if version >= (2, 6) or choice.variant.startswith("rocm"):  # the pytorch channel ended with 2.5.1
        return None
    if version == (2, 0, 0):
        versions = versions | {"torchvision": "0.15.0", "torchaudio": "2.0.0"}
    suffix = "-cpu" if not cuda and version < (1, 2) and system != "darwin" else ""
    renamed = {"torch": "pytorch"}
    listed = " ".join(f"{renamed.get(name, name)}{suffix}=={number}" for name, number in versions.items())
    if not cuda:
        return f"{listed}{' cpuonly' if not suffix and system != 'darwin' else ''} -c pytorch"
    if version >= (1, 13):
        return f"{listed} pytorch-cuda={cuda} -c pytorch -c nvidia"
    if version < (1, 0, 1):
        return f"{listed} cuda{choice.variant[2:]} -c pytorch"
    return f"{listed} cudatoolkit={cuda} -c pytorch" + (" -c conda-forge" if numbers(cuda) > (11, 0) else "")
