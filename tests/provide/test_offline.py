"""--offline with a local source, in a home that has never had a network."""

import shlex
import subprocess
import sys

import pytest

from tests.support import apex as revisions
from tests.support import envs
from tests.support.kit import build, python_says, zipped

NO_WHEELS = {"PIP_CONFIG_FILE": "/dev/null", "PIP_FIND_LINKS": ""}


def offline(env, source, code=0, **settings):
    return build("apex", env, "--source", source, "--mode", "python", "--offline", env=NO_WHEELS | settings, code=code)


@pytest.mark.slow
def test_buildkits_own_packaging_serves_a_target_that_lacks_it(target, apex, tmp_path):
    env = target("cpu")
    assert offline(env, apex, BUILDKIT_HOME=tmp_path / "new").record["dependencies"][0].startswith("packaging==")
    assert python_says(env, "import apex, packaging.version as v; print(v.parse('1.0'))") == "1.0"


@pytest.mark.long
@pytest.mark.heavy
def test_an_old_torch_takes_the_targets_setuptools_and_buildkits_wheel(target, apex):
    tools = [each.partition("==")[0] for each in offline(target("torch21"), apex).record["tools"]]
    assert tools == ["packaging", "wheel"]


@pytest.mark.long
@pytest.mark.heavy
def test_where_there_is_none_the_files_to_bring_are_named_and_are_enough(target, tmp_path):
    env, source = target("cuda9"), zipped(revisions.tree(tmp_path / "apex", "2020-04"), tmp_path / "apex.zip")
    assert not list(envs.site_of(envs.stack("cuda9")).glob("wheel*"))
    error = offline(env, source, code=3).json["error"]
    assert error["id"] == "offline" and "PIP_FIND_LINKS" in error["fix"]
    command = shlex.split(error["fix"].splitlines()[1])
    subprocess.run([sys.executable, "-m", *command, "--quiet"], cwd=tmp_path, check=True)
    offline(env, source, PIP_FIND_LINKS=tmp_path / "wheels")
    assert python_says(env, "import apex.amp, torch; print(torch.__version__)") == "1.1.0"
