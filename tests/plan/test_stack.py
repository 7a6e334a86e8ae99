"""The choice of a Python, a torch and a CUDA, from a repository's files to the stack."""

import os
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from buildkit.base.errors import BuildkitError
from buildkit.model.options import Options
from buildkit.model.stack import Host, Statement, Wish
from buildkit.plan.stack import choose_stack
from buildkit.report.advise.choose_torch import read_request
from buildkit.source.stated_stack import statements_in
from buildkit.workflows.setup.choice import choose
from buildkit.workflows.setup.request import SetupRequest
from tests.support import standins
from tests.support.kit import buildkit, commit, context, write

KERNEL = {
    "ops/setup.py": "from setuptools import setup\nfrom torch.utils.cpp_extension import CUDAExtension\n"
    "setup(name='ops', ext_modules=[CUDAExtension('ops', ['k.cu'])])",
    "ops/k.cu": "__global__ void k() {}\n",
}
REPOSITORIES = {
    "readme": (
        "2021-01-10",
        KERNEL | {"README.md": "PyTorch>=1.5.1\nconda install pytorch=1.5.1 cudatoolkit=9.2 python=3.7"},
    ),
    "conda": (
        "2023-06-01",
        KERNEL | {"environment.yml": "dependencies:\n- python=3.8.8\n- pytorch=1.11.0\n- cudatoolkit=11.3"},
    ),
    "pinned": ("2024-03-01", KERNEL | {"requirements.txt": "torch==2.1.2+cu118\n", ".python-version": "3.10"}),
    "dated": ("2024-08-13", KERNEL),
    "scripts": ("2019-06-01", {"train.py": "import torch"}),
    "at least": ("2022-01-01", KERNEL | {"pyproject.toml": 'dependencies = ["torch>=2.2"]'}),
    "textures": ("2024-08-13", KERNEL | {"ops/k.cu": "texture<float, 2> image;\n"}),
    "old name": ("2023-06-01", {"train.py": "import torch\ndef f(x):\n    return torch.rfft(x, 2)"}),
    "new name": ("2021-06-01", KERNEL | {"ops/k.cu": "#include <ATen/ceil_div.h>\n"}),
    "guarded": ("2024-08-13", {"train.py": "import torch\nf = torch.rfft if hasattr(torch, 'rfft') else 0"}),
    "amp": ("2019-10-01", KERNEL | {"train.py": "from apex import amp"}),
    "too new": ("2026-12-20", {"requirements.txt": "torch==2.31.0", "train.py": ""}),
}


@pytest.fixture(autouse=True)
def _no_toolkit(bare):
    """A toolkit that the machine has would count."""


def repository(folder, day, files, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}T12:00:00")
    commit(write(folder, files))
    return folder


def chosen(target, system="linux", options=None, cpu=False, **said):
    request = SetupRequest(
        (str(target),), options or Options(), read_request(said, cpu=cpu, system=system), Path("/absent")
    )
    return choose(request, context(), asks_servers=False).environment


@pytest.mark.parametrize(
    ("name", "gpu", "driver", "system", "python", "torch", "cuda"),
    [
        ("readme", "GTX 1080", None, "linux", "3.7", "1.7.1", "11.0"),  # no CUDA 9 or 10 toolkit can be had
        ("readme", "RTX 3090", None, "linux", "3.7", "1.8.1", "11.1"),
        ("readme", "RTX 4090", None, "win32", "3.8", "2.0.1", "11.8"),
        ("readme", "RTX 5090", None, "linux", "3.9", "2.7.1", "12.8"),
        ("conda", "GTX 1080", "470", "linux", "3.8", "1.11.0", "11.3"),
        ("conda", "A100", "535", "win32", "3.8", "1.11.0", "11.3"),
        ("conda", "H100", "535", "linux", "3.8", "2.0.1", "11.8"),
        ("pinned", "RTX 2080", None, "linux", "3.10", "2.1.2", "11.8"),
        ("pinned", "RTX 5090", "580", "win32", "3.10", "2.7.1", "12.8"),
        ("dated", "V100", None, "linux", "3.11", "2.4.0", "12.1"),
        ("dated", "RTX 3090", "470", "linux", "3.11", "2.4.0", "11.8"),
        ("scripts", "GTX 1080", "418", "linux", "3.7", "1.1.0", "10.0"),  # nothing is compiled
        ("at least", "A100", None, "linux", "3.9", "2.2.0", "12.1"),
        ("textures", "RTX 4090", None, "linux", "3.11", "2.4.0", "11.8"),
        ("old name", "V100", None, "linux", "3.9", "1.7.1", "10.2"),
        ("new name", "V100", None, "linux", "3.8", "1.11.0", "11.5"),
        ("guarded", "V100", None, "linux", "3.11", "2.4.0", "12.1"),
        ("amp", "V100", None, "linux", "3.7", "1.11.0", "11.5"),  # apex needs the very nvcc of its torch
        ("too new", "H100", None, "linux", "3.11", "2.31.0", "13.2"),
    ],
)
def test_the_table_of_choices(name, gpu, driver, system, python, torch, cuda, tmp_path, monkeypatch):
    folder = repository(tmp_path / "repo", *REPOSITORIES[name], monkeypatch)
    made = chosen(folder, system, gpu=gpu, driver=driver)
    own = {"3.11": made.stack.python} if python == "3.11" else {}  # it may be the tests' own Python
    assert (made.stack.python, made.stack.torch, made.stack.cuda) == (own.get(python, python), torch, cuda)
    assert made.as_of == REPOSITORIES[name][0] and all(each.message for each in made.stack.reasons)


@pytest.mark.parametrize(
    ("name", "said", "id", "words"),
    [
        ("textures", {"gpu": "RTX 5090"}, "source-uses-removed-cuda-api", ("ops/k.cu:1", "RTX 4090 (8.9)")),
        ("dated", {"gpu": "RTX 5090", "driver": "470"}, "driver-too-old", ("470",)),
        ("dated", {"gpu": "RTX 4090", "torch": "1.11"}, "nvcc-too-old-for-gpu", ("RTX 3090",)),
        ("dated", {"gpu": "A100", "torch": "2.1", "python_version": "3.13"}, "python-unsupported", ("3.13",)),
        ("dated", {}, "no-gpu-at-build", ("--gpu", "--arch", "--cpu")),
    ],
)
def test_a_refusal_says_why_and_what_would_do(name, said, id, words, tmp_path, monkeypatch):
    with pytest.raises(BuildkitError) as raised:
        chosen(repository(tmp_path / "repo", *REPOSITORIES[name], monkeypatch), **said)
    assert (raised.value.id, raised.value.exit_code) == (id, 3)
    assert all(each in raised.value.message + raised.value.fix for each in words)


@pytest.mark.parametrize(
    ("recipe", "features", "said", "torch", "cuda"),
    [
        ("apex", ["amp"], {"gpu": "A100"}, "2.14.1", "13.0"),
        ("apex", [], {"gpu": "GTX 1080", "driver": "535"}, "2.14.1", "12.6"),
        ("apex", [], {"gpu": "V100", "driver": "470"}, "2.7.1", "11.8"),
        ("mmcv", [], {"gpu": "RTX 4090", "torch": "2.4.1+cu124"}, "2.4.1", "12.4"),
        ("torch-scatter", [], {"cpu": True}, "2.14.1", None),
    ],
)
def test_a_recipe_gets_the_newest_torch_that_it_is_known_to_build_on(recipe, features, said, torch, cuda):
    made = chosen(recipe, options=Options(features=features), **said)
    assert (made.stack.torch, made.stack.cuda, made.as_of) == (torch, cuda, None)


def test_what_cannot_be_downloaded_is_ruled_out():
    wish = Wish((Statement("torch", "==1.11.0", "README.md:1"),), day="2022-05-01", has_cuda_code=True)
    host = Host(gpus=("8.6",), builds=frozenset([("1.11.0", "cu102"), ("1.13.1", "cu117"), ("2.1.2", "cu121")]))
    assert choose_stack(wish, host).torch == "1.13.1"
    assert choose_stack(wish, replace(host, has_cuda_archives=False)).torch == "2.1.2"
    assert choose_stack(wish, replace(host, has_cuda_archives=False, toolkits=("11.8",))).torch == "1.13.1"


@pytest.mark.parametrize(
    ("file", "text", "stated"),
    [
        (
            "README.md",
            "Tested with **PyTorch** v1.1, CUDA 10.0 and Python 3.6.",
            "torch==1.1.* python==3.6.* cuda==10.0.*",
        ),
        ("readme.rst", "- Python 3.7+\n- [PyTorch](https://pytorch.org) ≥ 1.8", "python>=3.7 torch>=1.8"),
        ("README.md", "PyTorch 1.4 or later\npip install torch==1.7.1+cu110", "torch==1.7.1 cuda==11.0.* torch>=1.4"),
        ("INSTALL.md", "pip3 install torchvision==0.8.2 pytorch-lightning==1.2.3 opencv-python==3.4.2", "torch==1.7.1"),
        ("Dockerfile", "FROM pytorch/pytorch:1.7.1-cuda11.0-cudnn8-devel", "torch==1.7.1 cuda==11.0.*"),
        ("docker/Dockerfile", 'ARG CUDA="11.3"\nFROM nvidia/cuda:${CUDA}.1-devel', "cuda==11.3.*"),
        ("Dockerfile", "FROM nvcr.io/nvidia/pytorch:21.05-py3", "torch==1.9.*"),
        (
            "environment.yaml",
            "dependencies:\n  - pytorch::pytorch=2.0.1=py3.9_cuda11.8_0\n  - pytorch-cuda=11.8",
            "torch==2.0.1 cuda==11.8.*",
        ),
        ("requirements.txt", "# torch==1.0\ntorch>=1.9,<2\ntorchmetrics==0.7", "torch<2,>=1.9"),
        (
            "setup.py",
            "assert v >= 'torch 1.3'\nsetup(python_requires='>=3.8', install_requires=['torch~=2.1'])",
            "torch~=2.1 python>=3.8",
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_what_a_file_states(file, text, stated, encoding, tmp_path):
    write(tmp_path / "论文 code", {file: text.replace("\n", "\r\n").encode(encoding)})
    assert " ".join(each.part + each.versions for each in statements_in(tmp_path / "论文 code", [])) == stated


def test_an_archive_and_its_folder_go_by_the_dates_of_their_files(tmp_path):
    with zipfile.ZipFile(tmp_path / "paper.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo("paper-main/train.py", (2022, 7, 1, 12, 0, 0)), "import torch")
    os.utime(write(tmp_path / "paper", {"train.py": "import torch"}) / "train.py", (1656676800,) * 2)
    for target in ("paper.zip", "paper"):
        made = chosen(tmp_path / target, gpu="A100")
        assert (made.as_of, made.stack.torch) == ("2022-07-01", "1.12.0")
    assert chosen(tmp_path / "paper", options=Options(as_of="now"), gpu="A100").as_of is None


def test_a_dry_run_and_advise_agree_and_see_this_machines_gpu(bare, tmp_path, monkeypatch):
    folder = repository(tmp_path / "repo", *REPOSITORIES["amp"], monkeypatch)
    standins.nvidia_smi(bare, ("NVIDIA GeForce RTX 4090", "8.9"), driver="520.61.05")
    said, advice = (buildkit(*words, "--json", cwd=folder).json for words in (["setup", "--dry-run"], ["advise", "."]))
    assert (said["status"], said["torch"]) == ("planned", {"version": "2.0.1", "cuda": "11.8"})
    assert (advice["torch"], advice["variant"], advice["python"]) == ("2.0.1", "cu118", said["python"])
    assert "buildkit build apex --feature amp --arch 8.9" in "\n".join(advice["commands"])
    assert not (folder / ".venv").exists()


def test_aarch64_wheels_have_kernels_of_their_own():
    def fits(gpu, machine):
        with suppress(BuildkitError):
            return choose_stack(Wish(), Host(gpus=(gpu,), torch="2.9.1", variant="cu130", machine=machine))

    assert fits("7.5", "x86_64") and not fits("7.5", "aarch64")
    assert fits("11.0", "aarch64") and not fits("11.0", "x86_64")
