import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from buildkit.base import files
from buildkit.base.errors import InstallError
from buildkit.target.interpreter import probe_python
from tests import stress
from tests.support import envs
from tests.support.kit import (
    as_user,
    build,
    buildkit,
    installed_files,
    lacking,
    pip,
    python_project,
    python_says,
    wheel_file,
    write,
)

OLD = {"pkg/__init__.py": "v = 1", "pkg/old/gone.py": "", "top.py": "1"}
NEW = {"pkg/__init__.py": "v = 2", "pkg/new/fresh.py": "", "top.py": "2"}


def install(python, folder, version, contents, name="pkg", **options):
    stress.install(python, folder, wheel_file(folder, name, version, contents), **options)


@pytest.fixture
def bench(tmp_path):
    return stress.Bench(tmp_path)


def crash(bench, rename):
    """Kill an upgrade at one of its renames. Returns what it leaves."""
    bench.reset()
    _, status = stress.in_child(
        lambda: bench.upgrade(before=lambda: stress.aim(rename, signal.SIGKILL, operations=["os.rename"]))
    )
    return bench.state() if status else None


@pytest.mark.slow
def test_seeded_interruptions_never_leave_a_mixture(bench):
    assert {bench.interrupt(seed) for seed in range(60)} == {"old", "new", "absent"}


@pytest.mark.parametrize("command", ["doctor", "plan"])
def test_a_command_from_another_home_notices_and_restores(command, bench, tmp_path):
    assert crash(bench, 6) == "absent"
    envs.point_at("cpu", bench.env)
    words = [command, *["example"] * (command == "plan"), "--python", bench.env, "--json"]
    ran = buildkit(*words, env={"BUILDKIT_HOME": tmp_path / "other"}, code=None)
    assert "install-restored" in ran.ids("repairs" if command == "plan" else "findings")
    assert bench.state() == "old" and not list(bench.python.site.glob(".*"))


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 3])
def test_recovery_leaves_what_pip_has_installed_since(version, bench, tmp_path):
    theirs = wheel_file(tmp_path / "theirs", "pkg", version, {"pkg/__init__.py": "v = 'theirs'", "top.so": "theirs"})
    for rename in (3, 6, 11, 13):
        crash(bench, rename)
        pip(bench.env, "install", "--force-reinstall", "--no-index", theirs)
        assert "changes were kept" in bench.next_command()[0]
        assert python_says(bench.env, "import pkg; print(pkg.v)") == "theirs"
        found = {path.name for path in bench.python.site.iterdir() if not path.name.startswith("dep")}
        assert found == {"pkg", "top.so", f"pkg-{version}.dist-info"}


def test_recovery_leaves_an_edit_and_an_uninstall(bench):
    def killed_in_the_check():
        bench.reset()
        stress.in_child(lambda: bench.upgrade(check=lambda: os.kill(os.getpid(), signal.SIGKILL)))

    killed_in_the_check()
    write(bench.python.site, {"pkg/a.py": "mine"})
    bench.next_command()
    assert installed_files(bench.env) == bench.new | {Path("pkg/a.py"): b"mine"}
    killed_in_the_check()
    pip(bench.env, "uninstall", "-y", "pkg")
    bench.next_command()
    assert bench.state() == "absent" and not list(bench.python.site.glob("*.so"))


@pytest.mark.long
@pytest.mark.slow
def test_an_upgrade_in_a_containers_image_survives_a_kill_at_any_rename(bench, tmp_path):
    """overlayfs cannot rename a folder of a lower layer."""
    site, lower = bench.python.site, shutil.copytree(bench.python.site, tmp_path / "lower")
    for rename in itertools.count():
        layers = write(tmp_path / f"layers{rename}", {"upper/.keep": "", "work/.keep": ""})
        (layers / "upper/.keep").unlink()
        options = f"lowerdir={lower},upperdir={layers}/upper,workdir={layers}/work,redirect_dir=off"
        if subprocess.run(["mount", "-t", "overlay", "-o", options, "overlay", site], capture_output=True).returncode:
            lacking("the right to mount an overlay file system")
        try:
            aimed = lambda at=rename: stress.aim(at, signal.SIGKILL, operations=["os.rename", "os.remove"])  # noqa: E731
            killed = stress.in_child(lambda aimed=aimed: bench.upgrade(before=aimed))[1]
            bench.next_command()
            assert installed_files(bench.env) in (bench.old, bench.new)
        finally:
            subprocess.run(["umount", site], check=True)
        if not killed:
            break
    assert rename > 20


def test_other_distributions_files_are_refused_and_their_namespace_is_shared(target, tmp_path):
    env = target()
    python = probe_python(env / "bin/python", os.environ)
    install(python, tmp_path, 1, {"space/__init__.py": "", "space/theirs.py": "", "utils.py": "theirs"}, "other")
    install(python, tmp_path, 1, {"space/__init__.py": "", "space/ours/a.py": "", "pkg/__init__.py": ""})
    write(python.site, {"pkg/notes.txt": "the user's"})
    before = installed_files(env)
    with pytest.raises(InstallError, match=r"utils\.py, which other 1 installed") as error:
        install(python, tmp_path, 2, NEW | {"utils.py": "ours"})
    assert (error.value.id, error.value.exit_code, installed_files(env)) == ("file-conflict", 6, before)
    install(python, tmp_path, 2, NEW | {"utils.py": "ours"}, force=True)
    kept = {"space/__init__.py": b"", "space/theirs.py": b"", "pkg/notes.txt": b"the user's", "utils.py": b"ours"}
    assert {Path(name): data for name, data in kept.items()}.items() <= installed_files(env).items()
    assert not (python.site / "space/ours").exists()


@pytest.mark.slow
def test_a_dependency_keeps_within_other_packages_pins(target, tmp_path):
    env, links = target("cpu"), tmp_path / "links"
    wheels = {version: wheel_file(links, "dep", version, {"dep.py": f"v = {version}"}) for version in (1, 2, 3, 4)}
    pip(env, "install", "--no-deps", wheels[2], wheel_file(links, "other", 1, {"other.py": ""}, "dep>=2,<4"))
    settings = {"PIP_FIND_LINKS": links, "PIP_NO_INDEX": "1"}
    build(python_project(tmp_path / "up", {"pkg.py": ""}, install_requires=["dep>2"]), env, env=settings)
    assert python_says(env, "import dep; print(dep.v)") == "3"
    down = python_project(tmp_path / "down", {"pkg.py": ""}, install_requires=["dep<2"])
    error = build(down, env, env=settings, code=6).json["error"]
    assert error["id"] == "dependency-conflict" and "dep<4,>=2 is from the installed other 1" in error["message"]
    assert python_says(env, "import dep; print(dep.v)") == "3"
    assert "dependency-conflict" in build(down, env, "--force", env=settings).ids("warnings")
    assert python_says(env, "import dep; print(dep.v)") == "1"


def test_a_site_folder_with_two_names_is_one_folder(target, tmp_path):
    """As on Red Hat's systems, where platlib is under lib64, a link to lib."""
    env = target()
    write(envs.site_of(env), {"wide.pth": "import sys; sys.platlibdir = 'lib64'"})
    assert "/lib64/" in python_says(env, "import sysconfig; print(sysconfig.get_path('platlib'))")
    for version, contents in enumerate((OLD, NEW), 1):
        install(probe_python(env / "bin/python", os.environ), tmp_path, version, contents)
    assert python_says(env, "import pkg; print(pkg.v)") == "2"


def test_a_damaged_journal_costs_nothing_that_was_replaced(bench):
    crash(bench, 6)
    write(bench.python.site, {".buildkit-swap/journal.json": ""})
    assert "journal is damaged" in bench.next_command()[0] and list(bench.python.site.glob(".*/old/*/only1.py"))


def test_an_old_setup_py_install_is_replaced_too(target, tmp_path):
    env = target()
    old = {"pkg-0.1-py3.7.egg/stale.py": "", "pkg-0.1.egg-info/top_level.txt": "pkg\nstale_C", "stale_C.so": ""}
    old |= {
        "pkg/a.py": "",
        "pkg.egg-link": "/checkout\n.",
        "easy-install.pth": "./pkg-0.1-py3.7.egg\n/checkout\n/other\n",
    }
    site = write(envs.site_of(env), old)
    install(probe_python(env / "bin/python", os.environ), tmp_path, 2, NEW)
    assert sorted(os.listdir(site)) == ["easy-install.pth", "pkg", "pkg-2.dist-info", "top.py"]
    assert (site / "easy-install.pth").read_text() == "/other\n" and not (site / "pkg/a.py").exists()


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], capture_output=True).returncode:
        lacking("the right to mount a small file system")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_target_keeps_the_old_install(target, small_disk, tmp_path):
    env = target(name="small/env")
    python = probe_python(env / "bin/python", os.environ)
    install(python, tmp_path, 1, OLD)
    before = installed_files(env)
    with pytest.raises(InstallError) as error:
        install(python, tmp_path, 2, NEW | {"pkg/z.py": "#" * 2_000_000})
    assert error.value.id == "disk-full" and installed_files(env) == before


def test_a_full_home_is_said_and_leaves_no_partial_entry(target, small_disk):
    ran = build("example", target("cpu"), env={"BUILDKIT_HOME": small_disk}, code=3)
    assert (ran.json["error"]["id"], ran.record["status"]) == ("disk-full", "failed")
    assert not list(small_disk.rglob(f"{files.PARTIAL}*")) and not files.entries(small_disk / "cache/tools")


@pytest.mark.slow
def test_users_share_an_environment_that_their_group_may_write(target, tmp_path):
    env = target("cpu")
    site = envs.site_of(env)
    site.chmod(0o555)
    for user, name in ((65531, "first"), (65532, "second")):
        mine = write(tmp_path / f"{name}-home", {".keep": ""})
        os.chown(mine, user, 65534)
        options = {"env": {"BUILDKIT_HOME": mine / "home", "HOME": mine}, "before": as_user(user), "umask": 0o022}
        project = python_project(tmp_path / name, {f"{name}/__init__.py": ""}, name)
        if name == "first":
            refused = build(project, env, code=3, **options)
            assert refused.json["error"]["id"] == "target-read-only" and "build" not in refused.record["timings"]
            os.chown(site, 0, 65534)
            site.chmod(0o775)
        assert Path(build(project, env, **options).json["wheel"]["path"]).stat().st_uid == user
    assert python_says(env, "import first, second") == "" and not list(site.glob(".*"))
