"""Machines as they really are: their variables, missing homes and damaged caches."""

import os

import pytest

from tests.support.kit import (
    as_user,
    build,
    buildkit,
    edit,
    python_project,
    python_says,
    script,
    tiny_project,
    wheel_file,
    write,
)


def test_max_jobs_counts_unless_jobs_is_given(target, tmp_path):
    words = ["plan", tiny_project(tmp_path / "tiny"), "--python", target("cpu"), "--json"]
    assert buildkit(*words, env={"MAX_JOBS": "37"}).json["jobs"] == 37
    assert buildkit(*words, "--jobs", "5", env={"MAX_JOBS": "37"}).json["jobs"] == 5


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--no-accel"]])
def test_a_launcher_and_arguments_in_cxx_are_honoured(flags, target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    edit(project / "module.cpp", "#define ANSWER 42", "")
    launcher = script(tmp_path / "tools/ccache", f'echo "$@" >> {tmp_path}/launched\nexec "$@"')
    for answer in "12":
        ran = build(project, env, *flags, env={"CXX": f"{launcher} g++ -m64 -DANSWER={answer}"})
        assert python_says(env, "import torch, tiny; print(tiny.answer)") == answer
    assert "module.cpp" in (tmp_path / "launched").read_text() and "-DANSWER=2" in ran.json["repeat"]
    assert build(project, env, *flags, env={"CXX": f"{launcher} g++ -m64 -DANSWER=2"}).json["unchanged"]


@pytest.mark.long
@pytest.mark.heavy
def test_arguments_in_cc_reach_nvccs_host_compiler(target, tmp_path, nvcc13):
    env, project = target("cuda13"), tiny_project(tmp_path / "tiny")
    edit(project / "module.cpp", "#define ANSWER 42", "__global__ void kernel() {}")
    (project / "module.cpp").rename(project / "module.cu")
    edit(project / "setup.py", "module.cpp", "module.cu")
    edit(project / "setup.py", "CppExtension", "CUDAExtension")
    build(project, env, "--arch", "8.6", env={"CC": "ccache gcc -DANSWER=5 -Wp,-DOTHER"})
    assert python_says(env, "import torch, tiny; print(tiny.answer)") == "5"


@pytest.mark.parametrize("setting", ["CXX=/opt/gone/g++", "CC=gcc-99", "CXX=absent-launcher g++", "CXX=g++ -mnonsense"])
def test_a_compiler_that_does_not_run_is_refused(setting, target, tmp_path):
    name, value = setting.split("=")
    error = build(tiny_project(tmp_path / "tiny"), target("cpu"), env={name: value}, code=3).json["error"]
    assert error["id"] == "compiler-variable-invalid" and value in error["message"]


def test_doctor_names_its_error_in_json(target):
    ran = buildkit("doctor", "--python", target("cpu"), "--json", env={"CXX": "/opt/gone/g++"}, code=3)
    assert ran.json["error"]["id"] == "compiler-variable-invalid"


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("folder", [None, "/"])
def test_a_containers_user_with_no_name_and_no_home(folder, target, tmp_path, monkeypatch):
    env, temporary = target("cpu"), write(tmp_path / "tmp", {".keep": ""})
    for path in (temporary, *env.glob("lib/*/site-packages")):
        os.chown(path, 54321, 65534)
    for name in ("HOME", "USER", "LOGNAME", "BUILDKIT_HOME", "CCACHE_DIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    settings = {"TMPDIR": temporary} | ({"HOME": folder} if folder else {})
    ran = build(tiny_project(tmp_path / "tiny"), env, env=settings, before=as_user(54321))
    assert ran.json["log"].startswith(str(temporary))
    assert {each["status"] for each in ran.record["compilation"]["outcomes"]} == {"compiled"}
    assert ran.json["id"] in buildkit("report", env=settings, before=as_user(54321)).out


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: data.replace(b"v = 1", b"v = ?").replace(b"def ", b"fed ")]
)
def test_damaged_dependencies_and_tools_heal(damage, target, tmp_path, home):
    wheel_file(tmp_path / "links", "dep", 1, {"dep.py": "v = 1"})
    settings = {"PIP_FIND_LINKS": tmp_path / "links", "PIP_NO_INDEX": "1"}
    project = python_project(tmp_path / "pkg", {"pkg.py": "import dep"}, install_requires=["dep"])
    build(project, target("cpu"), env=settings)
    for path in (*home.cache.glob("dependencies/*.whl"), *home.cache.glob("tools/*/setuptools/**/build_meta.*")):
        path.write_bytes(damage(path.read_bytes()))
    env = target("cpu")
    build(write(project, {"README": "so that it is built again"}), env, env=settings)
    assert python_says(env, "import dep; print(dep.v)") == "1"


def test_a_bad_out_is_found_before_any_work(target, tmp_path):
    ran = build("example", target("cpu"), "--out", write(tmp_path, {"file": ""}) / "file/wheels", code=2)
    assert ran.json["error"]["id"] == "bad-path" and not ran.record["timings"]
