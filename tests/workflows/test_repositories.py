"""The layouts of real repositories, each as a folder and as a git URL."""

import io
import shlex
import tarfile

import pytest

from buildkit import api
from buildkit.workflows import matrix, sync
from tests.support.kit import (
    build,
    buildkit,
    commit,
    context,
    edit,
    git,
    python_project,
    python_says,
    tiny_project,
    wheel_file,
    write,
    zipped,
)

FORMATTER = {"pyproject.toml": "[tool.black]\nline-length = 100\n"}
LOADS = {"ops/custom.py": "from torch.utils.cpp_extension import load\n", "ops/a.cu": "", "train.py": ""}


@pytest.fixture(params=["folder", "git"])
def given(request, tmp_path):
    """Turns a folder into the target that the user types."""

    def name(folder):
        commit(folder)
        return str(folder) if request.param == "folder" else f"git+{folder.as_uri()}"

    return name


def planned(source, python, *words, **options):
    return buildkit("plan", source, "--python", python, "--json", *words, **options)


def builds(ran):
    return [(each["name"], each["mode"]) for each in ran.json.get("builds") or [ran.json]]


def requiring(folder, *names):
    edit(folder / "setup.py", "version='1.0',", f"version='1.0', install_requires={list(names)!r},")


@pytest.mark.long(after=1)
@pytest.mark.slow
def test_several_projects_below_a_root_that_only_configures_a_formatter(given, target, tmp_path):
    repo, env = write(tmp_path / "ngp", FORMATTER), target("cpu")
    requiring(tiny_project(repo / "encoder", name="encoder"), "marching")
    tiny_project(repo / "ray marching", name="marching")
    for aside in ("examples/demo", "tests/fixture"):
        tiny_project(repo / aside, "not C++", name="aside")
    write(repo, {"third_party/glm/glm.hpp": "", "third_party/glm/CMakeLists.txt": ""})
    ran = build(given(repo), env)
    assert builds(ran) == [("marching", "cpp"), ("encoder", "cpp")]
    assert "encoder (encoder), marching (ray marching)" in ran.err
    assert python_says(env, "import encoder, marching; print(encoder.answer + marching.answer)") == "84"
    assert buildkit(*shlex.split(ran.json["builds"][0]["repeat"])[1:], "--python", env, "--json").json["unchanged"]


@pytest.mark.long(after=1)
@pytest.mark.slow
def test_a_python_root_with_the_extension_below_it(given, target, tmp_path):
    repo, env = python_project(tmp_path / "detr", {"pkg/__init__.py": "from ops import answer"}), target("cpu")
    tiny_project(repo / "models/ops", name="ops")
    records = api.build_all([given(repo)], api.Options(python=env))
    assert [(each.name, each.plan.mode.value) for each in records] == [("ops", "cpp"), ("pkg", "python")]
    assert python_says(env, "import pkg; print(pkg.answer)") == "42"


@pytest.mark.long(after=1)
@pytest.mark.slow
def test_sources_above_the_setup_py(given, target, tmp_path):
    repo, env = write(tmp_path / "tcnn", {"CMakeLists.txt": "", "include/n.h": "#define ANSWER 7\n"}), target("cpu")
    project = tiny_project(repo / "bindings/torch")
    write(repo, {"src/module.cpp": '#include "../include/n.h"\n' + (project / "module.cpp").read_text()})
    edit(project / "setup.py", "'module.cpp'", "'../../src/module.cpp'")
    source = given(repo)
    build(f"{source}#subdirectory=bindings/torch" if "git+" in source else project, env)
    assert python_says(env, "import tiny; print(tiny.answer)") == "7"
    write(repo, {"include/n.h": "#define ANSWER 8\n"})
    assert not build(given(repo), env).json["cached"]
    assert python_says(env, "import tiny; print(tiny.answer)") == "8"


def test_code_that_compiles_only_at_run_time(given, target, tmp_path):
    repo, env = write(tmp_path / "stylegan", LOADS), target("cpu")
    error = build(given(repo), env, code=4).json["error"]
    assert "compiles at run time, in ops/custom.py" in error["message"]
    assert error["fix"].endswith("buildkit run -- python train.py")
    ran = planned(given(python_project(repo, {})), env)
    assert builds(ran) == [("pkg", "python")] and "compiles-at-run-time" in ran.ids("warnings")


def test_kernels_that_nothing_builds_are_not_passed_over_in_silence(given, target, tmp_path):
    ran = planned(given(python_project(tmp_path / "repo", {"csrc/a.cu": ""})), target("cpu"))
    assert ran.ids("warnings") == ["nothing-compiled"]


@pytest.mark.slow
def test_an_archive_and_the_submodules_of_a_git_source(target, tmp_path):
    inner, repo, env = tiny_project(tmp_path / "knn", name="knn"), write(tmp_path / "repo", FORMATTER), target("cpu")
    tiny_project(repo / "ops", name="ops")
    commit(inner), commit(repo)
    git(repo, "submodule", "add", inner.as_uri(), "submodules/knn")
    commit(repo)
    allowed = {"GIT_CONFIG_COUNT": 1, "GIT_CONFIG_KEY_0": "protocol.file.allow", "GIT_CONFIG_VALUE_0": "always"}
    for source in (f"git+{repo.as_uri()}", zipped(repo, tmp_path / "repo.zip")):
        assert builds(planned(source, env, env=allowed)) == [("ops", "cpp"), ("knn", "cpp")]


def test_a_library_that_a_project_takes_headers_from_is_no_project(target, tmp_path):
    repo = tiny_project(tmp_path / "repo", setup="HEADERS = 'third_party/cutlass/include'")
    tiny_project(repo / "third_party/cutlass/python", name="cutlass")
    assert builds(planned(repo, target("cpu"))) == [("tiny", "cpp")]


def test_a_ref_and_a_name_as_pip_spells_them(target, tmp_path):
    repo, env = tmp_path / "repo", target("cpu")
    tiny_project(repo / "a", name="first"), tiny_project(repo / "b", name="second")
    old = commit(repo)
    git(repo, "tag", "v1")
    commit(write(repo, {"later": ""}))
    for source in (f"second @ git+{repo.as_uri()}@v1#subdirectory=b", f"git+{repo.as_uri()}@{old}#egg=second"):
        said = planned(source, env).json
        assert (said["name"], said["source"]["commit"], said["source"]["subdirectory"]) == ("second", old, "b")


@pytest.mark.parametrize(
    ("projects", "fragment", "id", "said"),
    [
        ({}, "", "source-not-a-project", "no setup.py"),
        ({"a": "same", "b": "same"}, "", "source-ambiguous", "named same: a, b"),
        ({"models/ops": "ops"}, "#subdirectory=model/ops", "subdirectory-not-found", "models/ops"),
    ],
)
def test_bad_input_is_refused_before_anything_compiles(projects, fragment, id, said, given, target, tmp_path):
    repo = write(tmp_path / "repo", {"README.md": "", **FORMATTER})
    for folder, name in projects.items():
        tiny_project(repo / folder, name=name)
    ran = build(given(repo) + fragment, target("cpu"), code=4)
    assert ran.json["error"]["id"] == id and said in ran.err and "build" not in ran.record["timings"]


def test_a_project_in_buildkits_own_home_is_not_the_repositorys(target, tmp_path):
    repo = tiny_project(tmp_path / "repo/ops").parent
    tiny_project(repo / "home/cache/kept/tiny/src")
    ran = buildkit("plan", repo, "--python", target("cpu"), "--json", env={"BUILDKIT_HOME": repo / "home"})
    assert ran.json["source"]["subdirectory"] in ("ops", None) and "kept" not in ran.err


@pytest.mark.slow
def test_extras_and_no_deps(target, tmp_path, monkeypatch):
    for name in ("always", "sometimes"):
        monkeypatch.setenv("PIP_FIND_LINKS", str(wheel_file(tmp_path / "wheels", name, "1", {f"{name}.py": ""}).parent))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    requires = {"install_requires": ["always"], "extras_require": {"more": ["sometimes"]}}
    project, env = python_project(tmp_path / "pkg", {"pkg.py": ""}, **requires), target("cpu")
    present = "from importlib.util import find_spec as f; print(*(bool(f(n)) for n in ('always', 'sometimes')))"
    build(f"{project}[more]", env, "--no-deps")
    assert python_says(env, present) == "False False"
    assert build(f"{project}[more,mroe]", env).ids("warnings") == ["unknown-extra"]
    assert python_says(env, present) == "True True"


def test_a_project_comes_after_the_root_that_it_imports(target, tmp_path):
    repo = python_project(tmp_path / "repo", {"core/__init__.py": ""}, name="framework")
    write(tiny_project(repo / "projects/mask", name="mask"), {"masks/__init__.py": "import core\n"})
    env = target("cpu")
    assert [name for name, _ in builds(planned(repo, env))] == ["framework", "mask"]
    assert api.plan(repo, api.Options(python=env)).name == "framework"


@pytest.mark.parametrize("place", ["demo/ops", "cloned/ops"])
def test_a_project_that_is_passed_over_is_named_when_nothing_compiles(place, target, tmp_path):
    repo = python_project(tmp_path / "repo", {".gitignore": "cloned/\n"})
    tiny_project(repo / place)
    (warning,) = planned(repo, target("cpu")).json["warnings"]
    assert warning["id"] == "project-skipped" and f"#subdirectory={place}" in warning["fix"]


def test_libraries_beside_the_project_are_left_out(target, tmp_path):
    tiny_project(tmp_path / "repo/src/ops/cuda")
    python_project(tmp_path / "repo/tools", {}, name="tools")
    python_project(tmp_path / "repo/third_party/pybind11", {}, name="pybind11", ext_modules=[])
    assert builds(planned(tmp_path / "repo", target("cpu"))) == [("tiny", "cpp")]


def test_targets_that_repeat_one_another(target, tmp_path):
    (one, other), env = (tiny_project(tmp_path / name) for name in "ab"), target("cpu")
    assert buildkit("plan", one, other, "--python", env, "--json", code=4).json["error"]["id"] == "source-ambiguous"
    listed = write(tmp_path, {"r.txt": "-e ./a[dev]"}) / "r.txt"
    (record,) = api.plan_all([one], api.Options(python=env), requirements=[listed])
    assert record.options.editable and record.options.extras == ("dev",)


@pytest.mark.slow
def test_a_required_sibling_with_nothing_installed(target, tmp_path):
    repo = python_project(
        tmp_path / "repo", {"pkg/__init__.py": "from own_ops import answer"}, install_requires=["own-ops"]
    )
    tiny_project(repo / "ops", name="own_ops")
    buildkit("bundle", repo, "--python", target("cpu"), "--out", tmp_path / "b.tar")
    far, env = {"BUILDKIT_HOME": tmp_path / "far"}, target("cpu")
    for command in buildkit("bundle", "--unpack", tmp_path / "b.tar", "--json", env=far).json["commands"]:
        buildkit(*shlex.split(command)[1:], "--python", env, env=far)
    assert python_says(env, "import pkg; print(pkg.answer)") == "42"


def test_a_manifest_and_a_matrix_take_pips_spellings(tmp_path):
    project = tiny_project(tmp_path / "repo/bindings", setup="SHARED = '../src'")
    write(tmp_path, {"repo/src/a.h": ""})
    names = ["a @ git+https://git.example.invalid/a@v1", "./repo#subdirectory=bindings"]
    manifest = "schema = 1\n" + "".join(f"[[extensions]]\nname = {name!r}\n" for name in names)
    listed = sync.requests(write(tmp_path, {"buildkit.toml": manifest}) / "buildkit.toml", api.Options(), {})
    assert [each.target for each in listed] == [names[0], f"{tmp_path}/repo#subdirectory=bindings"]
    for given in (str(project), listed[1].target):
        (cell,) = matrix.cells([given], ["3.11"], ["2.9.1"], [], api.Options(), context()).values()
        with tarfile.open(fileobj=io.BytesIO(cell.source)) as packed:
            assert cell.subdirectory == "bindings" and "source/src/a.h" in packed.getnames()
