"""`build -r`."""

import tarfile

import pytest

from tests.support.kit import build, buildkit, commit, python_project, python_says, tiny_project, wheel_file, write

ENVIRONMENT = """name: splatting
channels: [pytorch]
dependencies:
  - cudatoolkit=11.6
  - python=3.7.13
  - pytorch=1.12.1
  - pip:
    - {}
    - helper  # a comment
"""


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A folder that stands for the package index."""
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheel_file(tmp_path / "index", "helper", "1.0", {"helper.py": ""}).parent))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return tmp_path / "index"


def listed(command, path, env, *words, **options):
    return buildkit(command, "-r", path, "--python", env, "--json", *words, **options)


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["folder", "git"])
def test_extensions_in_a_conda_environment_file(kind, index, target, tmp_path):
    repo, env = tiny_project(tmp_path / "repo/submodules/simple-knn", name="knn").parents[1], target("cpu")
    commit(repo)
    entry = "submodules/simple-knn" if kind == "folder" else f"git+{repo.as_uri()}#subdirectory=submodules/simple-knn"
    ran = listed("build", write(repo, {"environment.yml": ENVIRONMENT.format(entry)}) / "environment.yml", env)
    assert [each["modules"] for each in ran.json["builds"]] == [["knn"]] and ran.json["dependencies"] == ["helper==1.0"]
    assert "torch==1.12.1.* is asked for" in ran.err and "cudatoolkit=11.6" in ran.err
    assert python_says(env, "import torch, knn, helper; print(torch.__version__)").startswith("2.13.0")


@pytest.mark.slow
def test_only_what_compiles_against_torch_is_built(index, target, tmp_path):
    for name, make in (("kernels", tiny_project), ("plain", lambda folder, name: python_project(folder, {}, name))):
        with tarfile.open(index / f"{name}-1.0.tar.gz", "w:gz") as sdist:
            sdist.add(make(tmp_path / name, name=name), f"{name}-1.0")
    lines = {"a.txt": "-r more/b.txt\nplain\nabsent; sys_platform == 'none'\n", "more/b.txt": "Kernels>=0.5\nhelper\n"}
    said = listed("plan", write(tmp_path, lines) / "a.txt", env := target("cpu")).json
    assert [each["name"] for each in said["builds"]] == ["kernels"] and said["dependencies"] == ["helper", "plain"]
    assert said["to_install"] == ["helper==1.0", "plain==1.0"]
    assert buildkit("plan", "kernels==1.0", "--python", env, "--json").json["source"]["kind"] == "sdist"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_with_its_own_index(encoding, target, tmp_path):
    wheel_file(tmp_path / "论文 代码/my wheels", "helper", "1.0", {"helper.py": ""})
    text = "# 依赖\r\n--no-index\r\n-f 'my wheels'\r\nHelper \\\r\n  ==1.0\r\n"
    path, env = write(tmp_path / "论文 代码", {"r.txt": text.encode(encoding)}) / "r.txt", target("cpu")
    assert listed("build", path, env).json["dependencies"] == ["helper==1.0"]
    assert listed("build", path, env).json["dependencies"] == []
    assert python_says(env, "import helper; print(helper.__name__)") == "helper"


@pytest.mark.parametrize(
    ("name", "text", "code", "id"),
    [
        ("r.txt", "helper\n--no-such-option", 2, "pip-option-unsupported"),
        ("r.txt", "helper --hash=md5:00", 2, "requirements-invalid"),
        ("r.txt", "helper\nnot a requirement", 2, "requirements-invalid"),
        ("r.txt", "helper\n-r absent.txt", 2, "requirements-unreadable"),
        ("r.txt", "helper\n./absent", 4, "source-not-found"),
        ("e.yml", "dependencies: [", 2, "requirements-invalid"),
        ("e.yml", "- a list", 2, "requirements-invalid"),
    ],
)
def test_a_bad_file_changes_nothing(name, text, code, id, index, target, tmp_path):
    env = target("cpu")
    assert listed("build", write(tmp_path, {name: text}) / name, env, code=code).json["error"]["id"] == id
    assert not list(env.rglob("helper.py"))


def test_build_needs_a_target_or_a_file(target):
    assert "-r FILE" in build("--no-deps", target(), code=2).json["error"]["fix"]
