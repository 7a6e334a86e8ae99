"""What users stored with a release opens whole. The samples are never edited.

Release 0.4.0 made the receipt, the editable record and the bundle with a dependency, and 0.3.0 the others. The bundles
lack their build tools, which are not ours to commit.
"""

import json
import re
import shlex
import shutil
import sysconfig
import tarfile
from pathlib import Path

import pytest

from buildkit.base import schema
from buildkit.model.options import Options
from buildkit.model.stored import migrations
from buildkit.model.stored.cache_entry import CACHE_ENTRY
from buildkit.model.stored.format import FileFormat
from buildkit.model.stored.provenance import Provenance
from buildkit.model.stored.record import record_text
from buildkit.report.extensions.sources import receipt_for
from buildkit.report.records import store
from buildkit.source.recipes import catalogue
from buildkit.target.packages import Package
from buildkit.wheels import installed
from buildkit.wheels.cache import WheelCache
from buildkit.workflows import sync
from tests.support.kit import buildkit, context, lacking, python_says, write

SAMPLES = Path(__file__).with_name("samples")
RECORDS = ["record-success.json", "record-fallback.json", "record-failure.json", "record-editable.json"]


def sample(name):
    return json.loads((SAMPLES / name).read_text().replace("{folder}", str(SAMPLES)))


def fields(value, path=""):
    """Each innermost value, by its place."""
    if isinstance(value, (dict, list)) and value:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {place: leaf for name, item in items for place, leaf in fields(item, f"{path}/{name}").items()}
    return {path: value}


def assert_holds(found, expected):
    found, expected = fields(schema.plain(found)), fields(expected)
    assert {place: found.get(place, "absent") for place in expected} == expected


def test_a_recipe():
    assert_holds(catalogue.load(SAMPLES / "recipe.toml"), sample("recipe.read.json"))
    assert_holds(
        buildkit("recipes", "check", SAMPLES / "recipe.toml", "--json").json["recipe"], sample("recipe.read.json")
    )


def test_a_manifest():
    requests = sync.requests(SAMPLES / "manifest.toml", Options(), {})
    assert_holds([{"target": each.target, "options": each.options} for each in requests], sample("manifest.read.json"))


@pytest.mark.parametrize("name", RECORDS)
def test_a_record(name):
    expected = sample(name) | {"record": str(SAMPLES / name), "log": None}  # those two say where it lies now
    record = store.load(SAMPLES / name)
    assert_holds(record.summary() | schema.plain(record), expected)
    assert_holds(json.loads(record_text(record)), expected)
    assert expected["repeat"] in buildkit("report", SAMPLES / name, "--no-redact").out


def test_a_provenance(tmp_path):
    write(tmp_path, {"buildkit.json": (SAMPLES / "provenance.json").read_bytes()})
    assert_holds(installed.provenance_of(Package("small", "2.0", tmp_path)), sample("provenance.json"))


def test_a_receipt(tmp_path):
    write(tmp_path, {"buildkit-receipt.json": (SAMPLES / "receipt.json").read_bytes()})
    assert_holds(receipt_for(Package("tiny", "1.0", tmp_path), context()), sample("receipt.json"))


def test_a_cache_entry(tmp_path, monkeypatch):
    monkeypatch.setenv("SMALL_VERSION", "2.0")
    expected = sample(next(SAMPLES.glob(f"cache/*/{sample('provenance.json')['key']}.json")))
    inputs = {name: value for name, value in expected["provenance"]["inputs"].items() if name[0] != "$"}
    cache = WheelCache(inputs, catalogue.load(SAMPLES / "recipe.toml"), tmp_path, context(), str(SAMPLES / "cache"))
    entry = cache.find_shared()
    assert_holds(entry, expected)
    assert cache.path(entry).read_bytes() == next(SAMPLES.rglob("*.whl")).read_bytes()


def test_a_bundle(home, target):
    (command,) = buildkit("bundle", "--unpack", SAMPLES / "bundle.tar", "--json").json["commands"]
    with tarfile.open(SAMPLES / "bundle.tar") as tar:
        packed = {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}
    (item,) = json.loads(packed.pop("bundle.json"))["items"]
    assert {name: (home.data / name.removeprefix("data/")).read_bytes() for name in packed} == packed
    recipe = home.data / item["recipe"].removeprefix("data/")
    assert shlex.split(command) == ["buildkit", "build", str(recipe), *item["flags"], "--offline"]
    if (sysconfig.get_python_version(), sysconfig.get_platform()) != ("3.11", "linux-x86_64"):
        lacking("Python 3.11 on x86-64 Linux, which the bundle's wheel was built for")
    env = target("cpu")
    assert buildkit(*shlex.split(command)[1:], "--python", env, "--json").json["cached"]
    assert python_says(env, "import small; print(small.ANSWER)") == "42"


def test_a_bundle_with_a_dependency_and_a_pin_that_was_set_aside(home, target):
    path = SAMPLES / "bundle-with-dependency.tar"
    (command,) = buildkit("bundle", "--unpack", path, "--json").json["commands"]
    with tarfile.open(path) as tar:
        (name,) = (each for each in tar.getnames() if re.search(r"/[0-9a-f]{32}/[0-9a-f]{32}\.json$", each))
        assert_holds(CACHE_ENTRY.read(home.data / name), json.load(tar.extractfile(name)))
    if (sysconfig.get_python_version(), sysconfig.get_platform()) != ("3.11", "linux-x86_64"):
        lacking("Python 3.11 on x86-64 Linux, which the bundle's wheel was built for")
    said = buildkit(*shlex.split(command)[1:], "--python", target("cpu"), "--json").json
    assert said["cached"] and said["dependencies"] == ["dep==2.0"]


def test_an_older_file_passes_through_each_later_migration(monkeypatch):
    steps = (lambda old: old | {"tools": ["second"]}, lambda old: old | {"tools": [*old["tools"], "third"]})
    monkeypatch.setitem(migrations.MIGRATIONS, "provenance", steps)
    found = FileFormat("provenance", Provenance).read(SAMPLES / "provenance.json")
    assert (found.schema, found.tools) == (3, ("second", "third"))


def test_a_released_entry_is_no_hit_outside_its_bundle(home, target, tmp_path):
    """Its key does not say what else its setup.py read."""
    (command,) = buildkit("bundle", "--unpack", SAMPLES / "bundle.tar", "--json").json["commands"]
    copy = shutil.copytree(Path(shlex.split(command)[2]).parent, tmp_path / "copy")
    assert not buildkit("build", copy / "small.toml", "--python", target("cpu"), "--json").json["cached"]
