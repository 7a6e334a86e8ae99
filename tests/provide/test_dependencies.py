import pytest

from tests.support.kit import build, edit, python_says, tiny_project


def asked_pip(ran):
    return any("--dry-run" in command for command in ran.record["commands"])


@pytest.mark.slow
def test_pip_is_asked_once_for_the_same_dependencies(target, tmp_path, home):
    project = tiny_project(tmp_path / "tiny")
    edit(project / "setup.py", "version='1.0',", "version='1.0', install_requires=['iniconfig'],")
    assert asked_pip(build(project, target("cpu")))
    env = target("cpu")
    assert not asked_pip(build(project, env)) and python_says(env, "import iniconfig; print(1)") == "1"
    (tmp_path / "limits.txt").write_text("iniconfig==2.0.0")
    limited = build(project, target("cpu"), env={"PIP_CONSTRAINT": tmp_path / "limits.txt"})
    assert limited.record["dependencies"] == ["iniconfig==2.0.0"]
    for wheel in (home.cache / "dependencies").glob("*.whl"):
        wheel.unlink()
    assert asked_pip(build(project, target("cpu")))
