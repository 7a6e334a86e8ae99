"""The tables of names, held against real releases."""

from pathlib import Path

import pytest

from buildkit.base.schema import DATA
from buildkit.port.history import table
from tests.support import envs
from tests.support.kit import python_says
from tools import declarations


@pytest.mark.parametrize(
    ("part", "name", "said"),
    [
        ("torch", "AT_CHECK", "torch 1.4 and older"),
        ("torch", "<torch/library.h>", "torch 1.6 and later"),
        ("torch", "torch::linalg::linalg_norm", "torch 1.7 to 2.5"),
        ("torch", "torch::linalg_norm", "torch 1.7 and later"),  # through `using namespace at`
        ("torch", "at::Tensor::const_data_ptr", "torch 2.1 and later"),  # through a base class
        ("torch", "at::Type::scalarType", "torch 1.0 and older"),
        ("torch", "torch.rfft", "torch 1.7 and older"),
        ("torch", "torch.frobnicate", "None"),
        ("cuda", "cudaDeviceProp::clockRate", "CUDA 12.9 and older"),
    ],
)
def test_the_releases_of_a_name(part, name, said):
    assert str(table(part).span(name)) == said


def test_the_direction_follows_from_the_version():
    span = table("torch").span("torch::linalg::linalg_norm")
    ids = [getattr(span.notice(each), "id", None) for each in ("1.6.0", "2.5.1", "2.6.0", "9.0", None)]
    removed = "source-uses-removed-torch-api"
    assert ids == ["torch-too-old-for-source", None, removed, removed, "name-in-other-release"]


def test_the_tables_stay_small():
    assert 0 < sum(each.stat().st_size for each in DATA.glob("*-names.xz")) < 2_000_000


@pytest.mark.long(after=1)
@pytest.mark.heavy
@pytest.mark.parametrize("stack", ["cuda9", "torch21", "cpu"])
def test_a_real_torch_has_no_name_that_the_table_denies_it(stack):
    code = """import torch, torch.utils.cpp_extension as tools, torch.nn.functional as F
names = [module.__name__ + "." + name for module in (torch, torch.nn, F, tools) for name in dir(module)]
print(torch.__version__, torch.__path__[0], *names)"""
    version, folder, *names = python_says(envs.stack(stack), code).split()
    include = Path(folder, "include")
    names += [f"<{each.relative_to(include)}>" for each in include.glob("ATen/**/*.h")]
    spans = list(filter(None, (table("torch").span(each) for each in names if "._" not in each)))
    assert len(spans) > 600 and [each.name for each in spans if each.lacks(version) and not each.is_native] == []


def test_names_are_read_with_their_scope():
    code = "namespace at { using namespace c10; struct A : B { int f(int x) { int local; } enum class K { One }; }; }"
    assert set(declarations.in_cxx(code)) >= {"at=c10", "at::A", "at::A=at::B", "at::A::f", "at::A::K::One"}
    assert not any("local" in each for each in declarations.in_cxx(code))
