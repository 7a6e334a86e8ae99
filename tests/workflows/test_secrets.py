"""What people publish holds nothing of a variable that is not known to be harmless."""

import json
import shutil
from urllib.parse import quote

import pytest

from buildkit.base import secrets
from tests.support.kit import build, buildkit, python_project, python_says, stored_bytes, tiny_project, write

PLANTED = "c0rrect-h0rse"
WAYS = {
    "by name": "value = os.environ['COLOUR']",
    "unpacked": "value = {**os.environ}",
    "as a dict": "value = dict(os.environ)",
    "as bytes": "value = os.environb.copy()",
    "by a child": "import subprocess; value = subprocess.check_output('echo $COLOUR', shell=True)",
}


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_a_planted_secret_is_in_no_stored_or_published_byte(way, target, tmp_path, home):
    env, out = target("cpu"), tmp_path / "published"
    project = tiny_project(tmp_path / "tiny", setup=f"import os\n{WAYS[way]}\nprint(value)")
    settings = {"env": {"COLOUR": PLANTED}}
    ran = build(project, env, "--shared-cache", write(out, {".keep": ""}) / "cache", **settings)
    buildkit("bundle", project, "--python", env, "--out", out / "bundle.tar", **settings)
    buildkit("report", "--all", "--no-redact", "--out", out / "wiki")
    buildkit("index", "--out", out / "index")
    stored = stored_bytes(out, home.data, env / "lib")
    assert [name for name, data in stored.items() if PLANTED.encode() in data] == [] and PLANTED not in ran.said
    assert sum(name.endswith("buildkit.json") for name in stored) >= 5
    assert ("COLOUR" in ran.record["private_variables"]) is (way != "by a child")


@pytest.mark.slow
def test_nothing_that_is_shared_can_be_tried_against_a_guess(target, tmp_path, home):
    """With the right guess and all else the same, another home gets none of the digests that a wrong one would not."""
    setup = "import os\nos.environ['HANDED_ON'] = os.environ['COLOUR']"
    env, project, entries = target("cpu"), tiny_project(tmp_path / "tiny", setup=setup), []
    for guess in ("pin1234", "pin1234", "pin9999"):
        build(project, env, "--no-install", env={"COLOUR": guess})
        (path,) = (each for each in home.cache.glob("wheels/*/*.json") if each.name != "reads.json")
        entry = json.loads(path.read_text())
        entries.append({"name": path.name, **entry.pop("evidence"), **entry})
        shutil.rmtree(home.cache / "wheels")
        next(home.data.glob("salt-*")).unlink()
    victim, right, wrong = entries
    assert [key for key in victim if victim[key] == right[key] != wrong[key]] == []


@pytest.mark.slow
def test_a_private_variable_still_decides_the_build_and_replay_names_it(target, tmp_path):
    setup = "open('pkg.py', 'w').write('v = ' + os.environ.get('LEVEL', '0') + os.environ.get('OPS_SIZE', ''))"
    env, _ = target("cpu"), python_project(tmp_path / "pkg", {"pkg.py": ""}, setup=setup)
    write(
        tmp_path,
        {"pkg.toml": 'schema = 1\nname = "pkg"\nsource.path = "pkg"\nmodes.python = {}\nvariables = ["OPS_*"]'},
    )
    for level in "12":
        ran = build(tmp_path / "pkg.toml", env, env={"LEVEL": level, "OPS_SIZE": "7"})
        assert python_says(env, "import pkg; print(pkg.v)") == level + "7"
    assert ran.json["repeat"].startswith("OPS_SIZE=7 buildkit")
    again = buildkit("replay", "last", "--python", env, "--json", env={"LEVEL": "2"})
    assert (again.json["unrestored"], again.json["identical"]) == (
        ["LEVEL"],
        True,
    ) and "no value for LEVEL" in again.err


@pytest.mark.long
@pytest.mark.slow
def test_values_that_are_masked_alike_are_still_told_apart(target, tmp_path):
    env = target("cpu")
    project = python_project(
        tmp_path / "pkg", {"pkg.py": ""}, setup="open('pkg.py', 'w').write('v = %r' % os.environ['CFLAGS'][-4:])"
    )
    for word in ("stop", "halt"):
        build(project, env, env={"CFLAGS": f"-DEND_TOKEN={word}"})
        assert python_says(env, "import pkg; print(pkg.v)") == word


@pytest.mark.parametrize(
    "line",
    [
        "curl -H 'PRIVATE-TOKEN: hunter2' x",
        "X-Api-Key: hunter2",
        "login --token hunter2",
        "login --api-key=hunter2 --fast",
        "login --password 'a hunter2'",
        "Command '['login', '--token', 'hunter2']' failed",
        '{"password": "hunter2"}',
        "{'client_secret':'a b hunter2'}",
        r'"{\"access_token\": \"hunter2\"}"',
        "password: hunter2",
        "PRIVATE-TOKEN:hunter2",
        "DB_PASSWORD: hunter2",
        "HF_TOKEN = hunter2",
        "  token: hunter2",
        "_authToken=hunter2",
        '"password":  "hunter2"',
        "--token\thunter2",
        "curl -s -u me:hunter2 x",
        "{'Authorization': 'Bearer hunter2'}",
        'HUB_TOKEN="hunter2"',
    ],
)
def test_forms_that_are_masked(line):
    assert "hunter2" not in secrets.mask(line) and secrets.mask(secrets.mask(line)) == secrets.mask(line)


def test_data_is_masked_by_its_keys_and_flags_too():
    found = secrets.masked({"password": "hunter2", "words": ["--token", "hunter2", "plain"], "key": "abc"})
    assert found == {"password": "****", "words": ["--token", "****", "plain"], "key": "abc"}


def test_ordinary_values_are_masked_only_beside_their_names():
    hide = secrets.hider({"LEVEL": "warning", "PIN": "4821", "ARCH": "x86_64", "FAST": "1"})
    assert hide("a.cpp:4821: warning: x86_64 FAST=1") == "a.cpp:4821: warning: x86_64 FAST=1"
    assert hide("{'PIN': '4821'} LEVEL=warning") == "{'PIN': '****'} LEVEL=****"


@pytest.mark.parametrize(
    "line", ['? "per_token" : "per_tensor"', "--per-token a.cu", "Token::kind", "a.cu:3: token == 1"]
)
def test_code_is_not_masked(line):
    assert secrets.mask(line) == line


@pytest.mark.parametrize(
    "value", ["back\\slash'd", "first line of a key\nsecond line of a key", "pässwörd/1", "x9!Kq2"]
)
def test_a_private_value_is_hidden_however_it_is_printed(value):
    hide = secrets.hider({"COLOUR": value})
    for printed in (
        repr(value),
        repr(value.encode()),
        json.dumps(value),
        f"/t/{quote(value, '')}/",
        *value.splitlines(),
    ):
        assert hide(printed).strip("b'\"/t") == "****"


@pytest.mark.slow
def test_an_error_keeps_the_projects_name_and_loses_a_private_value(target, tmp_path, home):
    project = python_project(
        tmp_path / "points3d",
        {"points3d.py": "import os\nraise OSError('points3d ' + os.environ['COLOUR'])"},
        "points3d",
    )
    ran = build(project, target("cpu"), env={"COLOUR": PLANTED, "PROJECT": "points3d"}, code=6)
    assert ran.json["error"]["message"].endswith("points3d ****")
    assert not [name for name, data in stored_bytes(home.records).items() if PLANTED.encode() in data]
