import subprocess

import pytest

from buildkit.plan.archs import is_covered, parse_archs
from buildkit.wheels.binary import gpu_code
from tests.support.kit import write


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("target", "serves"),
    [("100", ["10.0", "10.3"]), ("100a", ["10.0", "10.0a"]), ("100f", ["10.0", "10.0f", "10.3"])],
)
def test_an_architecture_keeps_its_suffix(target, serves, nvcc13, tmp_path):
    write(tmp_path, {"a.cu": "__global__ void twice(float* x) { *x *= 2; }"})
    flag = f"-gencode=arch=compute_{target},code=[sm_{target},compute_{target}]"
    subprocess.run(["nvcc", flag, "-fatbin", "a.cu"], cwd=tmp_path, check=True)
    code = gpu_code(tmp_path / "a.fatbin")
    assert code == {f"sm_{target}", f"compute_{target}"}
    assert [str(each) for each in parse_archs("9.0;10.0;10.0a;10.0f;10.3;12.0") if is_covered(each, code)] == serves
