"""Life after the install: `list`, `rebuild` and `remove`, with pip and with uv."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from buildkit import api
from tests.support import envs
from tests.support.kit import (
    build,
    buildkit,
    commit,
    edit,
    git,
    installed_files,
    pip,
    python_project,
    python_says,
    tiny_project,
    wheel_file,
    write,
    zipped,
)

UV = Path(sys.executable).with_name("uv")
TAKE_TOKEN = "sys.argv = [each for each in sys.argv if each not in ('--token', 'hunter2' * 2)]"


def listed(env, **options):
    return {each["name"]: each for each in buildkit("list", "--python", env, "--json", **options).json["extensions"]}


def states(env):
    return {name: each["state"] for name, each in listed(env).items()}


def all_files(folder):
    return {path for path in folder.rglob("*") if not path.is_dir()}


def freeze(env):
    argv = [sys.executable, "-m", "pip", "--python", env / "bin/python", "freeze", "--path", envs.site_of(env)]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def linked_to_torch(folder, name):
    """With a CUDA torch it needs libc10_cuda too, so it stops loading when that becomes a CPU build."""
    project = tiny_project(folder, name=name, setup="import torch")
    libraries = "['-Wl,--no-as-needed', '-lc10'] + ['-lc10_cuda'] * bool(torch.version.cuda)"
    edit(project / "setup.py", "'other.cpp']", f"'other.cpp'], extra_link_args={libraries}")
    return project


@pytest.mark.heavy
def test_one_rebuild_mends_what_a_change_of_torch_has_left(target, tmp_path):
    env = target("cuda13")
    before = all_files(env)
    folder, repository = tiny_project(tmp_path / "我的 ops", name="mine"), tiny_project(tmp_path / "far", name="far")
    first = commit(repository)
    build("./我的 ops", env, "--no-accel", env={"CFLAGS": "-DANSWER=7"}, cwd=tmp_path)
    build(f"git+{repository.as_uri()}", env)
    buildkit(
        "run", "--python", env, "--", "pip", "install", "--no-build-isolation", linked_to_torch(tmp_path / "p", "pips")
    )
    assert states(env) == {"far": "current", "mine": "current", "pips": "current"}

    envs.point_at("cpu", env)
    write(repository, {"other.cpp": "the branch has moved on"})
    commit(repository)
    found = listed(env)
    assert states(env) == {"far": "stale", "mine": "stale", "pips": "broken"}
    assert "2.14.1" in found["mine"]["why"] and found["mine"]["source"] == str(folder) and found["far"]["mode"] == "cpp"
    findings = buildkit("doctor", "--python", env, "--json", code=3).json["findings"]
    cures = {f"Build it again:  buildkit rebuild {name} --python {env}/bin/python" for name in ("pips", "mine")}
    assert cures <= {each["fix"] for each in findings}

    builds = {each["name"]: each for each in buildkit("rebuild", "--python", env, "--json", cwd="/").json["builds"]}
    assert builds["far"]["source"]["commit"] == first and "--no-accel" in builds["mine"]["repeat"]
    assert set(states(env).values()) == {"current"}
    assert python_says(env, "import torch, mine, far, pips; print(mine.answer)") == "7"
    assert buildkit("rebuild", "--python", env, "--json").json["builds"] == []

    buildkit("remove", "mine", "FAR", "pips", "--python", env)
    assert all_files(env) == before and not listed(env)


@pytest.mark.long
@pytest.mark.heavy
def test_the_same_in_a_uv_project_across_uv_sync(target, tmp_path, monkeypatch):
    target("cpu")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv-cache"))
    wheel_file(tmp_path / "wheels", "locked", "1.0", {"locked.py": ""})
    settings = '[project]\nname = "paper"\nversion = "1"\ndependencies = ["locked"]\n'
    project = write(tmp_path / "paper", {"pyproject.toml": settings + '[tool.uv]\nfind-links = ["../wheels"]\n'})
    env = project / ".venv"

    def uv(*words):
        subprocess.run([UV, *words, "--offline", "--no-index", "--python", sys.executable], cwd=project, check=True)

    uv("sync")
    envs.point_at("cuda13", env)
    before = all_files(env)
    tiny_project(project / "ops/one", name="one")
    said = buildkit("build", "./one", tiny_project(tmp_path / "locked", name="locked"), "--json", cwd=project / "ops")
    fixes = [each["fix"] for one in said.json["builds"] for each in one["warnings"] if each["id"] == "uv-project"]
    assert fixes[0].endswith(":  uv sync --inexact")

    envs.point_at("cpu", env)
    uv(*fixes[1].partition(":  uv ")[2].split())
    assert states(env) == {"one": "stale", "locked": "stale"}
    buildkit("rebuild", cwd=project)
    uv(*fixes[1].partition(":  uv ")[2].split())
    assert python_says(env, "import torch, one, locked; print(locked.__file__[-3:])") == ".so"

    write(project, {"buildkit.toml": buildkit("list", "--toml", cwd=project).out})
    assert 'name = "./ops/one"' in (project / "buildkit.toml").read_text()
    uv("sync")
    assert not listed(env)
    assert all(each["cached"] for each in buildkit("sync", "--json", cwd=project).json["builds"])
    buildkit("remove", "one", "locked", cwd=project)
    uv("sync")
    assert {path for path in all_files(env) if path.suffix != ".pyc"} == before


@pytest.mark.slow
def test_pip_freeze_names_each_source_and_gives_the_same_again(target, tmp_path):
    env, names = target("cpu"), ("folder", "archive", "repository")
    folder, unpacked, repository = (python_project(tmp_path / name, {f"{name}.py": ""}, name) for name in names)
    head, archive = commit(repository), zipped(unpacked, tmp_path / "a b.zip")
    commit(folder)
    write(folder, {"folder.py": "uncommitted = True"})
    buildkit("build", folder, archive, f"git+{repository.as_uri()}@master", "--python", env)
    frozen = freeze(env)
    assert f"folder @ {folder.as_uri()}\n" in frozen and f"archive @ {archive.as_uri()}#sha256=" in frozen
    assert f"repository @ git+{repository.as_uri()}@{head}\n" in frozen
    again = buildkit("build", "-r", write(tmp_path, {"r.txt": frozen}) / "r.txt", "--python", env, "--json").json
    assert [each["unchanged"] for each in again["builds"]] == [True] * 3

    # The same files in another folder are the same wheel, and that folder is its source from now on.
    moved = folder.rename(tmp_path / "moved")
    assert build(moved, env).json["unchanged"] and f"folder @ {moved.as_uri()}\n" in freeze(env)
    repository.rename(tmp_path / "gone")  # its commit is in the mirror, under the branch's name
    buildkit("rebuild", "repository", "--force", "--python", env)
    pip(env, "uninstall", "-y", *names)
    assert list(installed_files(env)) == [Path("stack.pth")]


@pytest.mark.long
def test_the_printed_manifest_is_in_sync_and_keeps_the_options(target, tmp_path):
    env, root = target("cpu"), tmp_path / "paper"
    tiny_project(root / "ops")
    contents = {"paper/__init__.py": "", "paper/mine.py": "", ".gitignore": "mine.py\n"}
    python_project(root, contents, "paper")
    buildkit("build", "-e", ".", "--no-port", "--python", env, cwd=root)
    text = buildkit("list", "--toml", "--python", env, cwd=root).out
    assert text.count("editable = true") == text.count("port = false") == 2 and str(root) not in text
    manifest = write(root, {"buildkit.toml": text})
    buildkit("sync", "--python", env, cwd=manifest)
    assert buildkit("sync", "--check", "--python", env, "--json", cwd=manifest).json["in_sync"]

    python_says(env, "import torch, tiny, paper")
    assert api.remove(["tiny", "paper"], env) and not list(root.rglob("*.so")) and (root / "paper/mine.py").exists()
    assert all_files(envs.site_of(env)) == {envs.site_of(env) / "stack.pth"}
    assert "extensions = []" in buildkit("list", "--toml", "--python", env).out


@pytest.mark.long
def test_a_lost_module_is_broken_and_an_older_install_is_known_by_its_record(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "tiny")
    build(project, env)
    site = envs.site_of(env)
    for path in (*site.glob("*.so"), *site.glob("*-info/buildkit-receipt.json"), *site.glob("*-info/direct_url.json")):
        path.unlink()
    (found,) = api.list_extensions(env)
    assert (found.state, found.source) == (api.State.BROKEN, str(project)) and "tiny." in found.why
    assert [each.cached for each in api.rebuild(options=api.Options(python=env))] == [True]
    assert states(env) == {"tiny": "current"}


@pytest.mark.slow
def test_what_cannot_be_rebuilt_or_removed_is_said(target, tmp_path):
    env, other = target("cpu"), tmp_path / "other-home"
    wheel = build(tiny_project(tmp_path / "tiny"), env, "--no-install", env={"BUILDKIT_HOME": other}).json["wheel"]
    pip(env, "install", "--no-deps", wheel["path"])
    (provenance,) = envs.site_of(env).glob("*-info/buildkit.json")
    edit(provenance, '"torch": "2.13.0', '"torch": "2.12.0')
    assert listed(env)["tiny"]["source"] is None
    assert buildkit("rebuild", "--python", env, "--json").ids("skipped") == ["source-unknown"]
    assert buildkit("rebuild", "tiny", "--python", env, "--json", code=3).json["error"]["id"] == "source-unknown"
    assert "# tiny is installed too" in buildkit("list", "--toml", "--python", env).out
    before = installed_files(env)
    assert "Did you mean 'tiny'?" in buildkit("remove", "tiny", "tinny", "--python", env, code=2).err
    assert buildkit("remove", "numpy", "--python", env, "--json", code=2).json["error"]["id"] == "not-an-extension"
    assert installed_files(env) == before


@pytest.mark.long
def test_a_fork_is_never_rebuilt_from_the_recipe_of_its_name(target, tmp_path):
    env, fork = target("cpu"), python_project(tmp_path / "fork", {"gsplat.py": ""}, "gsplat")
    wheel = build(fork, env, "--no-install", "--mode", "python", env={"BUILDKIT_HOME": tmp_path / "other"}).json[
        "wheel"
    ]
    build(wheel["path"], env)
    assert listed(env)["gsplat"]["source"] == wheel["path"]
    refused = buildkit("rebuild", "gsplat", "--force", "--python", env, "--json", code=3).json["error"]
    assert refused["id"] == "source-unknown" and refused["fix"].endswith("buildkit build gsplat")


@pytest.mark.slow
def test_an_archive_keeps_its_hash_and_a_lost_variable_is_named(target, server, tmp_path):
    env, project = target("cpu"), python_project(tmp_path / "p", {"pkg.py": "x = 1"}, setup="os.getenv('PKG_FP8')")
    zipped(project, tmp_path / "served/master.zip")
    build(f"{server.url}/master.zip", env, env={"PKG_FP8": "yes"})
    zipped(write(project, {"pkg.py": "x = 2"}), tmp_path / "served/master.zip")
    assert "built with PKG_FP8 set" in buildkit("rebuild", "pkg", "--force", "--python", env).err
    assert python_says(env, "import pkg; print(pkg.x)") == "1"


@pytest.mark.long
def test_a_recipe_chooses_its_revision_anew_and_a_given_source_stays(target, apex, tmp_path):
    env, head = target("cpu"), commit(apex)
    git(apex, "tag", "v1")
    recipe = f'schema = 1\nname = "apex"\nsource.git = "{apex.as_uri()}"\n'
    recipe += 'modes.python = {}\nworkarounds = ["nvcc-banner"]\n'
    write(tmp_path, {"apex.toml": recipe + '[[revisions]]\nref = "v1"\n'})

    def asked(*flags):
        build("apex.toml", env, *flags, cwd=tmp_path)
        entry = json.loads(next(envs.site_of(env).glob("*-info/buildkit-receipt.json")).read_text())["extension"]
        return entry["name"], entry["source"], entry["ref"]

    assert asked() == (str(tmp_path / "apex.toml"), None, None)
    assert asked("--ref", "master")[1:] == (None, head)
    assert asked("--source", "apex")[1:] == (str(apex), None)
    git(apex, "tag", "--delete", "v1")  # so that another address of it is a fork without the recipe's revision
    assert asked("--source", f"{apex.as_uri()}/.git")[2] == head


@pytest.mark.long
def test_an_editable_package_with_no_init_file_beside_another_pythons_module(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "knn", name="knn")
    edit(project / "setup.py", "CppExtension('knn'", "CppExtension('knn._C'")
    old = write(project, {"knn/_C.cpython-39-x86_64-linux-gnu.so": "of another Python"}) / "knn"
    build(project, env, "-e")
    assert states(env) == {"knn": "current"}
    buildkit("remove", "knn", "--python", env)
    assert [path.name for path in old.iterdir()] == ["_C.cpython-39-x86_64-linux-gnu.so"]


@pytest.mark.long
def test_a_rebuild_keeps_the_order_of_imports_and_goes_on_without_one_recipe(target, tmp_path):
    env, root = target("cpu"), tmp_path / "paper"
    python_project(root, {"amodel/__init__.py": "import zops"}, "amodel")
    python_project(tmp_path / "zops", {"zops/__init__.py": ""}, "zops")
    python_project(tmp_path / "lost", {"lost.py": ""}, "lost")
    write(tmp_path, {"lost.toml": 'schema = 1\nname = "lost"\nsource.path = "lost"\nmodes.python = {}\n'})
    buildkit("build", root, tmp_path / "zops", tmp_path / "lost.toml", "--python", env)
    (tmp_path / "lost.toml").unlink()
    done = buildkit("rebuild", "amodel", "lost", "zops", "--force", "--python", env, "--json", code=None).json
    assert [each["name"] for each in done["builds"] if each["status"] == "succeeded"] == ["zops", "amodel"]
    assert done["status"] == "failed"


@pytest.mark.slow
def test_a_secret_flag_is_in_no_receipt_and_a_namesake_on_the_index_is_only_offered(target, tmp_path):
    env, project = target("cpu"), python_project(tmp_path / "p", {"pkg.py": ""}, setup="import sys; " + TAKE_TOKEN)
    done = build(project, env, "--setup-flag=--token", "--setup-flag=hunter2hunter2").json
    (receipt,) = envs.site_of(env).glob("*-info/buildkit-receipt.json")
    assert "hunter2" not in receipt.read_text() + done["repeat"] and listed(env)["pkg"]["source"] is None

    private = linked_to_torch(tmp_path / "ops", "my_ops")
    pip(env, "wheel", "--no-build-isolation", "--no-deps", "-w", tmp_path / "house", private)
    pip(env, "install", "--no-index", "-f", tmp_path / "house", "my_ops")
    refused = buildkit("rebuild", "my-ops", "--force", "--python", env, "--json", code=3).json["error"]
    assert refused["id"] == "source-unknown" and refused["fix"].endswith("buildkit build my-ops==1.0")
