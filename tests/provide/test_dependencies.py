"""One resolution of a whole request. A package's module has its version as V."""

import base64
import json
import os
import signal
import subprocess

import pytest

from buildkit import api
from tests import fuzz_dependencies
from tests.support import envs
from tests.support.indexes import Index, sha256
from tests.support.kit import (
    BUILDKIT,
    build,
    buildkit,
    installed_files,
    pip,
    python_project,
    python_says,
    stored_bytes,
    tiny_project,
    wait_for,
    wheel_file,
    write,
)

OLD = "cp27-cp27m-linux_x86_64"


@pytest.fixture
def index(tmp_path, monkeypatch):
    made = Index(tmp_path / "served")
    for name, value in made.variables().items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return made


class Environment:
    """One with no torch, into which requirements files are installed."""

    def __init__(self, folder):
        self.folder, self.said = folder, {}

    def install(self, text, **options):
        self.said.clear()

        def hear(event):
            if isinstance(event, api.Notice):
                self.said.setdefault(event.id, []).append(event.message)

        file = write(self.folder.parent, {"r.txt": text}) / "r.txt"
        api.build_all(requirements=[file], options=api.Options(python=self.folder, **options), listener=hear)
        return self.versions()

    def refusal(self, text, **options):
        before = installed_files(self.folder)
        with pytest.raises(api.BuildkitError) as raised:
            self.install(text, **options)
        assert installed_files(self.folder) == before
        return raised.value

    def put(self, *wheels):
        pip(self.folder, "install", "--no-deps", *wheels)

    def versions(self):
        found = (each.name.removesuffix(".dist-info").split("-") for each in envs.site_of(self.folder).glob("*-info"))
        return " ".join(sorted(map("==".join, found)))


@pytest.fixture
def env(target, index):
    return Environment(target())


@pytest.fixture
def three(index):
    return {version: index.wheel("dep", version) for version in ("1.0", "2.0", "3.0")}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_each_line_holds_whenever_pip_finds_a_solution(seed, tmp_path):
    assert fuzz_dependencies.outcome(seed, tmp_path) in fuzz_dependencies.GOOD


@pytest.mark.parametrize(
    ("text", "installed"),
    [
        ("dep<3\ndep>=2", "dep==2.0"),
        ("# in D:\\wheels\\\ndep==1.0", "dep==1.0"),
        ("Dep \\\n  ==2.0 ; python_version > '3'  # why\nabsent; os_name == 'none'", "dep==2.0"),
        ("-c limits.txt\ndep", "dep==1.0"),
        ("--pre --only-binary :all:\ndep", "dep==4.0rc1"),
        ("lib[x]", "dep==2.0 lib==1.0"),
        ("served/lib-1.0-py3-none-any.whl[x]", "dep==2.0 lib==1.0"),
        ("dep==${WANTED}", "dep==2.0"),
        ("yanked\ncapped", "capped==1.0 yanked==1.0"),
        ("yanked==2.0", "yanked==2.0"),
    ],
)
def test_a_line_means_what_it_means_to_pip(text, installed, env, index, three, tmp_path, monkeypatch):
    index.wheel("dep", "4.0rc1")
    index.wheel("lib", "1.0", "dep<3; extra == 'x'")
    for name, marks in (("yanked", {"yanked": True}), ("capped", {"pythons": ">=3.5,<3.7"})):
        index.wheel(name, "1.0")
        index.wheel(name, "2.0", **marks)
    write(tmp_path, {"limits.txt": "dep<2\nlib==1.0"})
    monkeypatch.setenv("WANTED", "2.0")
    assert env.install(text) == installed


@pytest.mark.slow
def test_a_path_is_from_the_current_folder_or_else_beside_the_file(env, tmp_path):
    for place, version in (("w", "1.0"), ("more/w", "2.0"), ("more/only", "3.0")):
        wheel_file(tmp_path / place, "dep", "1.0", {"dep.py": f"V = {version}"})
    for place, version in (("w", "1.0"), ("only", "3.0")):
        write(tmp_path, {"more/inner.txt": f"./{place}/dep-1.0-py3-none-any.whl"})
        env.install("-r more/inner.txt")
        assert python_says(env.folder, "import dep; print(dep.V)") == version  # the same release, and another file
    before = installed_files(env.folder)
    assert buildkit("build", "-r", "r.txt", "--python", env.folder, "--json").json["dependencies"] == []
    assert installed_files(env.folder) == before and "/more/only/dep-1.0" in pip_freeze(env.folder)


def pip_freeze(environment):
    argv = [BUILDKIT[0], "-m", "pip", "--python", environment / "bin/python", "freeze"]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def test_hashes_are_checked_and_one_calls_for_all(env, index, three):
    lib = f"lib==1.0 --hash=sha256:{sha256(index.wheel('lib', '1.0', 'dep'))}\n"
    assert env.refusal(lib).id == "hash-missing"
    assert env.refusal(f"{lib}dep==2.0 --hash=sha256:{sha256(three['1.0'])}").id == "hash-mismatch"
    both = " \\\n  ".join(f"--hash=sha256:{sha256(three[each])}" for each in ("1.0", "2.0"))
    assert env.install(f"{lib}dep==2.0 \\\n  {both}") == "dep==2.0 lib==1.0"


def test_no_deps_installs_the_lines_and_nothing_else(env, index, three):
    index.wheel("lib", "1.0", "dep")
    assert env.install("lib", deps=False) == "lib==1.0"
    assert env.install("lib") == "dep==3.0 lib==1.0"


def test_a_conflict_names_both_sides_and_their_origins(env, index, three, tmp_path):
    index.wheel("lib", "1.0", "dep>=2")
    write(tmp_path, {"base.txt": "\ndep<2"})
    error = env.refusal("lib\n-r base.txt")
    assert (error.id, error.exit_code) == ("dependency-conflict", 6) and "on dep>=2" in error.message
    assert (
        "r.txt, line 1." in error.message and "dep<2 is from" in error.message and "base.txt, line 2." in error.message
    )
    assert env.refusal("absent").id == "package-unavailable"


def test_what_is_installed_stays_unless_it_must_move_and_then_keeps_the_pins_of_others(env, index, three, tmp_path):
    env.put(three["1.0"], wheel_file(tmp_path / "own", "app", "1.0", {"app.py": ""}, "dep<3"))
    assert env.install("dep") == "app==1.0 dep==1.0" and not env.said
    assert env.install("dep>=2") == "app==1.0 dep==2.0"
    assert env.said == {"dependency-moved": ["dep moves from 1.0 to 2.0."]}
    assert "dep<3 is from the installed app 1.0" in env.refusal("dep>=3").message
    assert env.install("dep>=3", force=True) == "app==1.0 dep==3.0" and "dependency-conflict" in env.said


@pytest.mark.parametrize("can_move", [True, False])
def test_a_package_that_is_asked_for_is_not_held_back_in_silence(can_move, env, index, three, tmp_path):
    """As with transformers<5, where a package that came with transformers 5 pins a later huggingface-hub."""
    for version, needs in (("2.3", ()), ("4.5", ("dep<2",)), ("5.0", ("dep>=3", "helper"))):
        index.wheel("lib", version, *needs)
    index.wheel("helper", "2.0", "dep>=3")
    if can_move:
        index.wheel("helper", "1.0", "dep")
    assert env.install("lib") == "dep==3.0 helper==2.0 lib==5.0"
    assert env.install("lib<5") == ("dep==1.0 helper==1.0 lib==4.5" if can_move else "dep==3.0 helper==2.0 lib==2.3")
    assert ("dependency-held-back" in env.said) != can_move


@pytest.mark.slow
def test_nothing_brings_a_torch_in(env, index):
    index.wheel("torch", "2.9.1")
    index.wheel("lib", "1.0", "torch>=2")
    for text in ("lib", "torch==2.9.1"):
        assert env.refusal(text).id == "torch-missing"
        said = buildkit("plan", "-r", "r.txt", "--python", env.folder, "--json", code=3).json["error"]
        assert said["id"] == "torch-missing" and "buildkit " in said["fix"]


@pytest.mark.slow
def test_torch_and_what_it_pins_stay(env, index, three, tmp_path):
    env.put(wheel_file(tmp_path / "own", "torch", "2.1.2+cu118", {}, "dep==1.0"), three["1.0"])
    for name, version, *needs in (
        ("torch", "2.9.1"),
        ("numpy", "1.26.4"),
        ("numpy", "2.1.0"),
        ("lib", "1.0", "torch>=2", "numpy"),
        ("lib", "2.0", "torch>=2.5"),
        ("torchvision", "0.16.2", "torch==2.1.2"),
        ("torchvision", "0.16.2+cu118", "torch==2.1.2"),
        ("torchvision", "0.16.2+rocm5.6", "torch==2.1.2"),
        ("torchvision", "0.24.1", "torch==2.9.1"),
    ):
        index.wheel(name, version, *needs)
    expected = "dep==1.0 lib==1.0 numpy==1.26.4 torch==2.1.2+cu118 torchvision==0.16.2+cu118"
    assert env.install("torch==2.9.1\ndep>=2\nlib\ntorchvision==0.24.1") == expected
    assert len(env.said["requirement-unmet"]) == 3
    assert "never changed" in env.refusal("lib==2.0").message


def test_an_old_pin_is_set_aside_each_time_and_offline_too(env, index, target):
    index.wheel("dep", "1.0", tag=OLD)
    index.wheel("dep", "2.0")
    for each, offline in ((env, False), (env, False), (Environment(target()), True)):
        assert each.install("dep<2", offline=offline) == "dep==2.0" and "old-pin-set-aside" in each.said
    assert env.refusal("dep==0.5").id == "package-unavailable"


@pytest.fixture
def dated(index):
    for name, version, day, marks in (
        ("dep", "1.0", "2020-01-01", {}),
        ("dep", "2.0", "2021-01-01", {}),
        ("dep", "3.0", "2022-01-01", {}),
        ("native", "1.0", "2020-12-01", {"tag": OLD}),
        ("native", "2.0", "2021-06-01", {"tag": OLD}),
        ("native", "3.0", "2022-01-01", {}),
        ("native", "4.0", "2023-01-01", {}),
        ("late", "1.0", "2024-01-01", {}),
        ("late", "2.0", "2025-01-01", {}),
    ):
        index.wheel(name, version, day=day, **marks)
    index.wheel("undated", "1.0")


@pytest.mark.parametrize(
    ("text", "day", "installed", "said"),
    [
        ("dep", "2021-01-01", "dep==2.0", []),
        ("dep", "2020-12-31", "dep==1.0", []),
        ("dep", "now", "dep==3.0", []),
        ("dep>=3", "2021-01-01", "dep==3.0", ["nearest-release"]),
        ("dep\nnative", "2021-01-01", "dep==2.0 native==3.0", ["nearest-release"]),
        ("dep\nlate", "2021-01-01", "dep==2.0 late==1.0", ["nearest-release"]),
        ("dep\nundated", "2021-01-01", "dep==2.0 undated==1.0", ["index-without-dates"]),
    ],
)
def test_as_of_takes_the_releases_of_the_day_or_says_why_not(text, day, installed, said, env, dated):
    assert (env.install(text, as_of=day), list(env.said)) == (installed, said)


def test_as_of_says_that_it_leaves_what_is_installed(env, dated):
    env.install("dep")
    assert env.install("dep", as_of="2020-06-01") == "dep==3.0" and list(env.said) == ["installed-release-kept"]
    assert (
        buildkit("plan", "-r", "r.txt", "--as-of", "2021-02-30", "--json", code=2).json["error"]["id"]
        == "bad-arguments"
    )


@pytest.mark.slow
def test_an_sdist_is_built_by_build_and_only_read_by_plan(env, index, three, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "tools"))
    with monkeypatch.context() as unset:
        for name in index.variables():
            unset.delenv(name)
        pip(env.folder, "download", "--dest", tmp_path / "tools", "setuptools", "wheel")
    index.sdist("lib", "1.0", "dep<3", setup=f"open({str(tmp_path / 'ran')!r}, 'w').write(str(os.environ))")
    index.sdist("broken", "2.0", setup="raise SystemExit('no')")
    index.wheel("broken", "1.0")
    monkeypatch.setenv("HF_TOKEN", "hf_0123456789abcdef")
    write(tmp_path, {"r.txt": "lib"})
    assert buildkit("plan", "-r", "r.txt", "--python", env.folder, "--json").json["to_install"] == ["lib==1.0"]
    assert not (tmp_path / "ran").exists()
    assert env.install("lib\nbroken") == "broken==1.0 dep==2.0 lib==1.0" and "sdist-passed-over" in env.said
    assert "hf_0123456789abcdef" not in (tmp_path / "ran").read_text()
    assert env.refusal("--only-binary=:all:\nbroken>1").id == "package-unavailable"


def test_the_mirror_in_pips_configuration_counts_and_its_login_is_kept_nowhere(
    server, target, tmp_path, monkeypatch, home
):
    index, env = Index(server.folder), Environment(target())
    index.wheel("dep", "1.0")
    url = server.url.replace("//", "//me:s3cretpassword@")
    write(tmp_path, {"pip.conf": f"[global]\nindex-url = {url}/simple\nextra-index-url =\n"})
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    assert env.install("dep") == "dep==1.0"
    login = "Basic " + base64.b64encode(b"me:s3cretpassword").decode()
    assert all(headers["Authorization"] == login for path, headers in server.requests if path.endswith(".whl"))
    assert not any(b"s3cretpassword" in each for each in stored_bytes(home.data, env.folder / "lib").values())
    server.always = 503
    assert Environment(target()).install("dep", offline=True) == "dep==1.0"


@pytest.mark.slow
def test_an_interrupted_download_leaves_the_environment_as_it_was(server, target, tmp_path):
    index, env = Index(server.folder), target()
    index.wheel("dep", "1.0")
    slow = index.wheel("lib", "1.0")
    before, file = installed_files(env), write(tmp_path, {"r.txt": "dep\nlib"}) / "r.txt"
    variables = os.environ | index.variables(f"{server.url}/simple") | {"BUILDKIT_STALL_TIMEOUT": "30"}
    assert buildkit("plan", "-r", file, "--python", env, env=variables).code == 0
    server.slow_path = f"/{slow.name}"
    with subprocess.Popen([*BUILDKIT, "build", "-r", file, "--python", env], env=variables) as running:
        wait_for(lambda: server.is_slow)
        running.send_signal(signal.SIGINT)
        assert running.wait(20) == 130
    assert installed_files(env) == before


@pytest.mark.slow
def test_a_file_and_a_project_are_resolved_together(index, three, target, tmp_path):
    env, reads = target("cpu"), "needs = open('needs.txt').read().split()"
    project = python_project(tmp_path / "pkg", {"pkg.py": "", "needs.txt": "dep<3"}, setup=reads)
    (project / "setup.py").write_text(
        (project / "setup.py").read_text().replace("setup(p", "setup(install_requires=needs, p")
    )
    before = installed_files(env)
    write(tmp_path, {"bad.txt": "dep==3.0\n./pkg", "good.txt": "dep\n./pkg"})
    error = buildkit("build", "-r", "bad.txt", "--python", env, "--json", code=6).json["error"]
    assert "dep<3 is from what pkg requires" in error["message"] and installed_files(env) == before
    assert buildkit("build", "-r", "good.txt", "--python", env, "--json").json["dependencies"] == ["dep==2.0"]


def test_two_projects_that_conflict_change_nothing(index, three, target, tmp_path):
    env = target("cpu")
    before = installed_files(env)
    projects = [
        python_project(tmp_path / name, {f"{name}.py": ""}, name, install_requires=[line])
        for name, line in (("one", "dep<2"), ("two", "dep>=2"))
    ]
    assert buildkit("build", *projects, "--python", env, "--json", code=6).json["error"]["id"] == "dependency-conflict"
    assert installed_files(env) == before


@pytest.mark.slow
def test_a_projects_dependencies_are_planned_recorded_and_replayed(index, target, tmp_path):
    index.wheel("lib", "1.0", "dep")
    index.wheel("dep", "1.0")
    project, env = python_project(tmp_path / "pkg", {"pkg.py": ""}, install_requires=["lib"]), target("cpu")
    assert buildkit("plan", project, "--python", env, "--json").json["dependencies"] == ["dep==1.0", "lib==1.0"]
    first = build(project, env)
    assert first.json["pins"] == ["dep==1.0", "lib==1.0"] and "dependencies" in first.record["timings"]
    again = build(project, env).json
    assert again["unchanged"] and (again["dependencies"], again["pins"]) == ([], first.json["pins"])
    index.wheel("dep", "2.0")
    assert (
        buildkit("replay", again["id"], "--python", target("cpu"), "--json").json["dependencies"] == first.json["pins"]
    )


@pytest.mark.slow
def test_a_pin_that_is_set_aside_is_not_in_the_wheel(index, target, tmp_path):
    index.wheel("dep", "1.0", tag=OLD)
    index.wheel("dep", "2.0")
    project, env = python_project(tmp_path / "pkg", {"pkg.py": ""}, install_requires=["dep<2"]), target("cpu")
    for is_unchanged in (False, True):
        said = build(project, env).json
        assert said["unchanged"] == is_unchanged and "old-pin-set-aside" in json.dumps(said["warnings"])
    assert [each["state"] for each in buildkit("list", "--python", env, "--json").json["extensions"]] == ["current"]
    index.wheel("dep", "1.0")
    said = build(project, target("cpu")).json
    assert said["cached"] and said["dependencies"] == ["dep==1.0"] and not said["warnings"]


@pytest.mark.slow
def test_the_resolver_chooses_the_sdist_that_is_compiled(index, target, tmp_path):
    for version, marks in (("1.0", {}), ("2.0", {}), ("3.0", {"yanked": True}), ("4.0", {"pythons": "<3.6"})):
        project = tiny_project(tmp_path / version, name="kernels")
        (project / "setup.py").write_text((project / "setup.py").read_text().replace("'1.0'", repr(version)))
        index.sdist("kernels", version, project=project, **marks)
    env, limits = target("cpu"), write(tmp_path, {"limits.txt": "kernels<2"}) / "limits.txt"
    assert buildkit("plan", "kernels>=1", "--python", env, "--json").json["source"]["ref"] == "2.0"
    project = python_project(tmp_path / "pkg", {"pkg.py": "import kernels"}, install_requires=["kernels"])
    builds = build(project, env, env={"PIP_CONSTRAINT": limits}).json["builds"]
    assert [(each["name"], each["source"]["ref"]) for each in builds] == [("kernels", "1.0"), ("pkg", None)]
