import json
import subprocess

import pytest

from buildkit import api
from tests.support.kit import BUILDKIT, ROOT, buildkit, python_project, python_says


def redirected(redirection, *words):
    argv = ["sh", "-c", f'exec "$@" {redirection}', "sh", *BUILDKIT, *words]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr
    return done


@pytest.mark.parametrize("words", [["recipes"], ["recipes", "--json"], ["--help"]])
def test_a_closed_or_full_stdout(words):
    assert redirected(">&-", *words).returncode == 0
    full = redirected(">/dev/full", *words)
    assert full.returncode == 3 and "No space left" in full.stderr


@pytest.mark.slow
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- >&- 2>&-"])
def test_a_build_goes_on_without_its_streams(redirection, target, tmp_path):
    env, project = target("cpu"), python_project(tmp_path / "pkg", {"pkg.py": "v = 1"})
    assert redirected(redirection, "build", project, "--python", env).returncode == 0
    assert python_says(env, "import pkg; print(pkg.v)") == "1"
    assert redirected(redirection, "build", "--wrong").returncode == 2


@pytest.mark.parametrize(
    "use", ["TARGET", "--python", "--cuda-home", "--out", "--shared-cache", "BUILDKIT_HOME", "CUDA_HOME"]
)
def test_a_symlink_loop(use, target, tmp_path):
    (loop := tmp_path / "loop").symlink_to("loop")
    words = [loop if use == "TARGET" else "example", "--python", target("cpu"), *[use, loop] * use.startswith("--")]
    ran = buildkit("plan", *words, env={use: loop} if use.endswith("HOME") else {}, code=None)
    assert ran.code != 1 and "Traceback" not in ran.err


@pytest.mark.parametrize("number", [float("nan"), float("inf"), 10**400])
def test_a_record_with_an_impossible_number(number, tmp_path):
    record = json.loads((ROOT / "tests/release/samples/record-success.json").read_text())
    (tmp_path / "record.json").write_text(json.dumps(record | {"seconds": number}))
    assert "'seconds' cannot be" in buildkit("report", tmp_path / "record.json", code=2).err


def test_the_api_raises_only_its_own_errors(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    calls = [
        lambda: api.build("example", home=tmp_path / "file"),
        lambda: api.plan("example", home=tmp_path / "loop"),
        lambda: api.plan("~nobody-at-all/source"),
        lambda: api.doctor("a\0b" + "/c" * 3000),
        lambda: api.Options(mode="fastest"),
        lambda: api.Options(jobs="many"),
    ]
    for call in calls:
        with pytest.raises(api.BuildkitError) as raised:
            call()
        assert raised.value.exit_code in (2, 3)
