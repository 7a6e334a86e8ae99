import shutil
import tarfile
from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildkit.base import files
from buildkit.base.errors import InputError, SourceError
from buildkit.base.events import Journal
from buildkit.model.recipe import Location
from buildkit.model.source import Kind
from buildkit.report.records.store import new_id
from buildkit.source import sdist
from buildkit.source.fetcher import Fetcher, SourceRequest
from tests.support.kit import buildkit, commit, context, git, write, zipped

SUBMODULE = "third/frontend"


@pytest.fixture
def repository(server, tmp_path):
    """Two commits, a tag on the first, and two submodules of which one cannot be fetched."""
    commit(write(server.folder / "frontend.git", {"frontend.h": "// header"}))
    folder = write(server.folder / "project.git", {"setup.py": "first", ".gitattributes": "setup.py export-ignore"})
    commit(folder)
    git(folder, "tag", "-a", "25.04", "-m", "A tag")
    git(folder, "submodule", "add", "../frontend.git", SUBMODULE)
    git(folder, "submodule", "add", "../frontend.git", "third/unneeded")
    git(folder, "config", "-f", ".gitmodules", "submodule.third/unneeded.url", "../absent.git")
    commit(write(folder, {"setup.py": "second"}))
    zipped(write(tmp_path / "zip", {"setup.py": "zipped"}), server.folder / "master.zip")
    return folder


@pytest.fixture
def journal():
    return Journal()


@pytest.fixture
def fetch(own_python, journal, tmp_path):
    def run(location, offline=False, **wanted):
        source = Fetcher(replace(context(), journal=journal, offline=offline), own_python).fetch(
            SourceRequest("project", location, **wanted)
        )
        files.remove(tmp_path / "out")
        source.copy_to(tmp_path / "out")
        return source.origin, (tmp_path / "out/setup.py").read_text()

    return run


@pytest.mark.parametrize("transport", ["smart", "dumb", "file"])
def test_branches_tags_and_commits(transport, repository, server, fetch):
    server.smart = transport == "smart"
    git(repository, "update-server-info")
    location = Location(git=repository.as_uri() if transport == "file" else f"{server.url}/project.git/.git")
    first, second = git(repository, "rev-parse", "25.04^{commit}", "master").split()
    for ref, expected in ((None, second), (first, first), ("25.04", first), ("master", second), (first[:8], first)):
        origin, text = fetch(location, ref=ref)
        assert (origin.commit, text) == (expected, "first" if expected == first else "second")
    with pytest.raises(SourceError, match="no branch, tag or commit 'nope'"):
        fetch(location, ref="nope")


def test_the_mirror_is_shallow_and_serves_offline(repository, server, fetch, home):
    location = Location(git=f"{server.url}/project.git")
    origin, _ = fetch(location)
    assert (files.entries(home.cache / "git")[0] / "shallow").read_text().strip() == origin.commit
    server.requests.clear()
    assert fetch(location, offline=True)[0] == origin and not server.requests


def test_only_the_needed_submodule_is_fetched(repository, server, fetch, tmp_path):
    fetch(Location(git=f"{server.url}/project.git"), submodules=(SUBMODULE,))
    assert (tmp_path / "out" / SUBMODULE / "frontend.h").exists()
    assert not files.entries(tmp_path / "out/third/unneeded")
    shutil.rmtree(tmp_path / "out" / SUBMODULE)
    with pytest.raises(SourceError) as error:
        fetch(Location(), override=str(zipped(tmp_path / "out", tmp_path / "site.zip")), submodules=(SUBMODULE,))
    assert error.value.id == "submodules-missing" and "frontend.git" in error.value.fix


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["stall", "reset", "truncate", "redirect", "429", "503"])
def test_a_passing_fault_is_outlasted(fault, repository, server, fetch):
    server.faults = [fault]
    if fault != "truncate":  # to git, half an answer is not a repository at all
        assert fetch(Location(git=f"{server.url}/project.git"))[1] == "second"
        server.faults = [fault]
    assert fetch(Location(archive=f"{server.url}/master.zip"))[1] == "zipped"


def test_a_download_resumes(repository, server, fetch):
    server.faults = ["truncate"]
    fetch(Location(archive=f"{server.url}/master.zip"))
    assert server.requests[-1][1]["Range"]


def test_a_failed_clone_falls_back_to_the_archive(repository, server, fetch, journal):
    origin, text = fetch(Location(git=f"{server.url}/gone.git", archive=server.url + "/{ref}.zip"), ref="master")
    assert (origin.kind, text, origin.sha256) == (Kind.ARCHIVE, "zipped", files.sha256(server.folder / "master.zip"))
    assert "archive is used instead" in journal.warnings[0].message


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["stall", "reset", "redirect", "401", "429", "503", "page"])
def test_when_all_fails_it_names_the_zip_and_the_command(fault, repository, server, fetch, home, monkeypatch):
    monkeypatch.setenv("BUILDKIT_STALL_TIMEOUT", "0.5")
    monkeypatch.setattr(server, "always", fault)
    with pytest.raises(SourceError) as error:
        fetch(Location(git=f"{server.url}/project.git", archive=server.url + "/{ref}.zip"), ref="master")
    assert f"{server.url}/master.zip" in error.value.fix and "buildkit build project --source" in error.value.fix
    assert not list((home.cache / "downloads").glob("*"))


def test_a_fork_without_the_pinned_revision_builds_its_default_branch(repository, fetch, journal):
    assert fetch(Location(), override=repository.as_uri(), ref="1" * 40)[1] == "second"
    assert journal.warnings[0].id == "revision-absent"
    with pytest.raises(SourceError):
        fetch(Location(), override=repository.as_uri(), ref="1" * 40, ref_is_users=True)


def test_a_ref_or_url_is_never_an_option(repository, fetch, tmp_path):
    option = f"--upload-pack=touch {tmp_path}/ran"
    with pytest.raises(InputError):
        fetch(Location(git=repository.as_uri()), ref=option)
    with pytest.raises(SourceError):
        fetch(Location(git=option))
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def index(server, tmp_path, monkeypatch):
    links = []
    for version in ("1.0", "1.1", "2.0rc1", "1.2"):
        path = write(server.folder, {"simple/my-ext/index.html": ""}) / f"my_ext-{version}.tar.gz"
        with tarfile.open(path, "w:gz") as tar:
            tar.add(write(tmp_path / "sdist", {"setup.py": version}), "my_ext")
        links.append(
            f'<a href="../../{path.name}#sha256={files.sha256(path)}"{" data-yanked" * (version == "1.2")}>x</a>'
        )
    write(server.folder, {"simple/my-ext/index.html": "".join(links)})
    monkeypatch.setenv(
        "PIP_CONFIG_FILE",
        str(write(tmp_path, {"pip.conf": f"[global]\nindex-url = {server.url}/simple\n"}) / "pip.conf"),
    )
    monkeypatch.delenv("PIP_INDEX_URL", raising=False)
    return Location(sdist="My_Ext")


def test_sdists_come_from_the_configured_index(index, server, fetch):
    server.faults = ["503"]
    assert fetch(index)[1] == "1.1"
    assert fetch(index, ref="1.0")[1] == "1.0"
    server.always = "reset"
    assert fetch(index, ref="1.0")[1] == fetch(index, ref="1.0", offline=True)[1] == "1.0"
    with pytest.raises(SourceError, match="Cannot download"):
        fetch(index, ref="2.0rc1")


def test_hashes_are_checked(index, server, fetch):
    shutil.copy(server.folder / "my_ext-1.0.tar.gz", server.folder / "my_ext-1.1.tar.gz")
    for location, ref in ((index, "1.1"), (replace(index, ref="1.0", sha256="0" * 64), "1.0")):
        with pytest.raises(SourceError) as error:
            fetch(location, ref=ref)
        assert error.value.id == "hash-mismatch"


@given(
    st.lists(
        st.sampled_from(['<a href="', "file:///etc/x", "a-1.tar.gz", '">', "<![", "{", '"files":', "[", "//[", "}"])
    ).map("".join)
)
def test_no_index_page_can_crash_or_point_at_a_local_file(page):
    assert all(link.url.startswith("http") for link in sdist.parse_page(page, "http://127.0.0.1/simple/a/"))


def test_a_login_follows_a_redirect_but_is_not_drafted_into_a_recipe(repository, server, tmp_path):
    server.faults = ["redirect"]
    url = server.url.replace("://", "://me:hunter2@") + "/master.zip?token=hunter2"
    buildkit("recipes", "new", url, "--out", tmp_path / "draft.toml")
    assert [bool(headers["Authorization"]) for _, headers in server.requests] == [True, True]
    assert "hunter2" not in (tmp_path / "draft.toml").read_text() + new_id(url, datetime.now())


def test_a_git_hooks_variables_never_lead_into_the_users_repository(repository, fetch, tmp_path, monkeypatch):
    mine = write(tmp_path / "mine", {"mine.txt": ""})
    commit(mine)
    before = {path: path.read_bytes() for path in mine.rglob("*") if path.is_file()}
    places = {"DIR": ".git", "COMMON_DIR": ".git", "WORK_TREE": ".", "INDEX_FILE": ".git/index"}
    short = git(repository, "rev-parse", "--short=8", "25.04^{commit}")
    for name, place in (places | {"OBJECT_DIRECTORY": ".git/objects"}).items():
        monkeypatch.setenv(f"GIT_{name}", str(mine / place))
    assert fetch(Location(git=repository.as_uri()), ref=short)[1] == "first"
    assert {path: path.read_bytes() for path in mine.rglob("*") if path.is_file()} == before
