"""The project's backend is called as PEP 517 says."""

from pathlib import Path

import pytest

from tests.support.kit import build, write

SETUP = "from setuptools import setup\n{}\nsetup(name='plain', version='1', packages=[])\n"
BACKEND = """
from setuptools import build_meta

def get_requires_for_build_wheel(settings):
    return ["iniconfig==2.0.0"]

def build_wheel(*arguments):
    import iniconfig
    return build_meta.build_wheel(*arguments)
"""


@pytest.mark.slow
def test_what_the_backend_asks_for_is_there_when_it_builds(target, tmp_path):
    system = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]\n'
    project = write(tmp_path / "plain", {"pyproject.toml": system, "own.py": BACKEND, "setup.py": SETUP.format("")})
    assert "iniconfig==2.0.0" in build(project, target("cpu")).record["tools"]


@pytest.mark.slow
def test_a_setup_py_that_bears_only_one_run_with_its_flags_still_builds(target, tmp_path):
    once = "import os, sys, warnings\nos.mkdir('made')\nsys.argv.remove('--mine')\nwarnings.warn('take care')"
    recipe = 'schema = 1\nname = "plain"\nsource.path = "plain"\nmodes.python.flags = ["--mine"]\n'
    write(tmp_path, {"plain/setup.py": SETUP.format(once), "plain.toml": recipe})
    assert "take care" in Path(build(tmp_path / "plain.toml", target("cpu")).json["log"]).read_text()


def test_an_absent_backend_is_a_failed_build(target, tmp_path):
    project = write(tmp_path / "plain", {"pyproject.toml": '[build-system]\nbuild-backend = "absent"\n'})
    assert "No module named 'absent'" in build(project, target("cpu"), code=5).json["error"]["message"]
