import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.utils import parse_wheel_filename

from buildkit.model import torch_table
from buildkit.model.facts import Gpu
from buildkit.report.advise.choose_torch import ThisMachine, TorchRequest, advise, read_request
from buildkit.report.advise.wheel_fit import misfits
from tests.support.kit import buildkit
from tests.support.standins import facts


def ask(here=None, cpu=False, **flags):
    return advise(read_request(flags, cpu=cpu, system="linux"), here or ThisMachine())


@pytest.mark.parametrize(("torch", "variant"), [("1.10.2", "cu102"), ("1.11.0", None), ("1.12.1", None)])
def test_cuda_10_left_windows_before_linux(torch, variant):
    said = ask(torch=torch, cuda="10.2", os="windows")
    assert (None if said.impossible else said.variant) == variant and not ask(torch=torch, cuda="10.2").impossible


def test_python_2_has_two_builds():
    said = buildkit("advise", "--torch", "1.1.0", "--cuda", "10.0", "--python-version", "2.7", "--os", "linux").out
    assert "torchvision 0.3.0" in said and "sys.maxunicode" in said
    assert all(f"cu100/torch-1.1.0-cp27-{abi}-linux_x86_64.whl" in said for abi in ("cp27m", "cp27mu"))


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        (
            {"torch": "0.4.0", "os": "Windows", "cuda": "8.0", "python_version": "3.6"},
            "cu80/torch-0.4.0-cp36-cp36m-win_amd64.whl",
        ),
        (
            {"torch": "1.2.0", "cuda": "cu100", "python_version": "36"},
            "cu100/torch-1.2.0-cp36-cp36m-manylinux1_x86_64.whl",
        ),
        ({"torch": "1.4", "cuda": "10.1", "python_version": "3.8"}, "cu101/torch-1.4.0-cp38-cp38-linux_x86_64.whl"),
        (
            {"torch": "2.1.2+cu118", "python_version": "3.10.4"},
            "cu118/torch-2.1.2%2Bcu118-cp310-cp310-linux_x86_64.whl",
        ),
        (
            {"torch": "2.8", "rocm": "6.4", "python_version": "3.12"},
            "torch-2.8.0%2Brocm6.4-cp312-cp312-manylinux_2_28_x86_64.whl",
        ),
    ],
)
def test_wheel_addresses(flags, ending):
    advice = ask(**flags)
    assert advice.wheels[0].url.endswith(ending) and not advice.impossible


@pytest.mark.parametrize(("torch", "vision"), [("1.10.0", "0.11.1"), ("1.9.0", "0.10.0"), ("2.14.1", "0.29.1")])
def test_pairs(torch, vision):
    advice = ask(ThisMachine(python="3.11"), torch=torch)
    assert (advice.torch, advice.torchvision, advice.impossible) == (torch, vision, None)


def test_commands():
    advice = ask(ThisMachine(manager="conda"), torch="2.1.0", cuda="12.1")
    assert advice.commands[1].endswith("torchaudio==2.1.0 pytorch-cuda=12.1 -c pytorch -c nvidia")
    assert all("uninstall" in way[0] or "remove" in way[0] for way in advice.alternatives.values())
    assert "http://mirror.invalid/whl/cpu" in ask(cpu=True, mirror="http://mirror.invalid/whl/").commands[1]


def test_hardware_decides():
    assert (ask(gpu="GTX 1080").torch, ask(gpu="GTX 1080").variant) == ("2.14.1", "cu126")
    assert ask(driver="470.82").variant == "cu118"
    assert ask(ThisMachine(driver="550.54.15", gpus=("8.0",), nvidia=True)).variant == "cu126"
    assert ask(ThisMachine(amd=True)).variant.startswith("rocm") and ask().variant == "cpu"


@pytest.mark.parametrize(
    ("flags", "cause", "nearest"),
    [
        ({"torch": "1.10.0", "python_version": "3.10"}, "python-unsupported", ("1.11.0", "cpu")),
        ({"torch": "2.5.1", "gpu": "RTX 5090"}, "torch-too-old-for-gpu", ("2.7.0", "cu128")),
        ({"torch": "2.9.1", "cuda": "13.0", "driver": "550.54"}, "driver-too-old", ("2.9.1", "cu128")),
        ({"torch": "2.1.0", "cuda": "10.2"}, "variant-unavailable", ("2.1.0", "cu118")),
    ],
)
def test_the_impossible_gets_a_reason_and_the_nearest(flags, cause, nearest):
    advice = ask(**flags)
    assert (advice.impossible.id, (advice.torch, advice.variant)) == (cause, nearest)


def test_a_torch_past_the_table_is_unknown_not_wrong():
    advice = ask(torch="3.1.0")
    assert not advice.impossible and "unknown" in advice.notes[0]


@pytest.mark.slow
@given(st.sampled_from(torch_table.table().releases), st.sampled_from(["linux", "win32"]), st.data())
def test_every_published_build_can_be_asked_for(release, system, data):
    variant, python = (
        data.draw(st.sampled_from(each)) for each in (release.variants_on(system), release.pythons_on(system))
    )
    rocm = variant[4:] if variant.startswith("rocm") else None
    advice = advise(
        TorchRequest(release.torch, torch_table.cuda_of(variant), rocm, variant == "cpu", python=python, system=system),
        ThisMachine(),
    )
    assert (advice.torch, advice.variant, advice.impossible) == (release.torch, variant, None)
    assert parse_wheel_filename(advice.wheels[0].name)[1].public == release.torch


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("flash_attn-2.8.3%2Bcu12torch2.9cxx11abiTRUE-cp311-cp311-linux_x86_64.whl", None),
        ("six-1.16.0-py2.py3-none-any.whl", None),
        ("a-1-cp39-abi3-manylinux2014_x86_64.whl", None),
        ("a-1-cp310-cp310-linux_x86_64.whl", "wheel-unsupported-platform"),
        ("a-1-cp311-cp311-win_amd64.whl", "wheel-unsupported-platform"),
        ("a-1-cp311-cp311-linux_aarch64.whl", "wheel-unsupported-platform"),
        ("a-1-cp311-cp311-manylinux_2_39_x86_64.whl", "glibc-too-old-for-wheel"),
        ("a-1+cu12torch2.9cxx11abiFALSE-cp311-cp311-linux_x86_64.whl", "cxx11-abi-mismatch"),
        ("a-1+pt28cu128-cp311-cp311-linux_x86_64.whl", "torch-binary-mismatch"),
        ("torchvision-0.24.1+cu130-cp311-cp311-linux_x86_64.whl", "cuda-runtime-library-missing"),
        ("torch-2.9.1+cu130-cp311-cp311-linux_x86_64.whl", "driver-too-old"),
        ("torch-2.9.1+cpu-cp311-cp311-linux_x86_64.whl", "cpu-only-torch"),
    ],
)
def test_whether_a_wheel_fits(name, cause):
    machine = facts(gpus=(Gpu("A100", "8.0"),), driver="550.54.15")
    assert [each.id for each in misfits(name, machine)] == [cause] * bool(cause)


@pytest.mark.parametrize(
    ("flags", "variant"),
    [
        ({"gpu": "AGX Orin"}, ""),
        ({"gpu": "8.7", "cuda": "12.6"}, ""),
        ({"gpu": "xavier"}, ""),
        ({"gpu": "orin", "cuda": "13.2"}, "cu132"),
    ],
)
def test_a_jetson_never_gets_the_x86_wheels(flags, variant):
    said = ask(**flags)
    assert (said.variant, said.wheels, bool(said.commands)) == (variant, (), bool(variant))
    assert variant or "JetPack" in said.impossible.fix
    assert ask(ThisMachine(gpus=("8.7",), nvidia=True, toolkits=("12.6",))).impossible
