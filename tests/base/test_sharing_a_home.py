"""Processes and machines that share a home never delete each other's work."""

import os
import subprocess
import sys
import time

import pytest

from buildkit.base import claims, files, owners
from buildkit.wheels import pruning
from tests.support.kit import write

ANOTHER_MACHINE = "0badc0de-1-" + "0" * 12
COUNT = """import pathlib, sys
from buildkit.base.claims import claimed
for _ in range(25):
    with claimed(pathlib.Path("claim")):
        count = pathlib.Path("count")
        count.write_text(str(int(count.read_text()) + 1))"""


def ended():
    code = "from buildkit.base import owners; print(owners.new_name())"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_only_what_is_known_to_be_left_over_is_deleted(home):
    names = {
        "running": owners.new_name(),
        "elsewhere": ANOTHER_MACHINE,
        "ended": ended(),
        "ancient": "0badc0de-2-" + "0" * 12,
    }
    for folder, prefix in ((home.cache / "scratch", ""), (home.cache / "downloads", files.PARTIAL)):
        write(folder, {f"{prefix}{name}/work": "" for name in names.values()})
        age(folder / f"{prefix}{names['elsewhere']}", 2 * 86400)
        age(folder / f"{prefix}{names['ancient']}", 8 * 86400)
        with home.scratch():
            pruning.prune(home, 0)
        assert set(os.listdir(folder)) == {prefix + names["running"], prefix + names["elsewhere"]}


@pytest.mark.parametrize("owner", [owners.new_name(), ANOTHER_MACHINE], ids=["here", "elsewhere"])
def test_pruning_spares_what_a_build_in_another_time_zone_uses(owner, home):
    write(home.records, {"29991231-235959-ahead-0000.running": owner})
    write(home.cache, {f"objects/{digit * 32}/0.o": "" for digit in "01"})
    age(home.cache / "objects" / ("1" * 32), 86400)
    pruning.prune(home, 0)
    assert os.listdir(home.cache / "objects") == ["0" * 32]


def test_a_claim_admits_one_process_at_a_time_and_leaves_nothing(tmp_path):
    write(tmp_path, {"count": "0", f"claim/held-by-{ended()}": ""})
    assert [
        each.wait() for each in [subprocess.Popen([sys.executable, "-c", COUNT], cwd=tmp_path) for _ in range(4)]
    ] == [0] * 4
    assert (tmp_path / "count").read_text() == "100" and not (tmp_path / "claim").exists()


def test_another_machines_claim_is_taken_only_after_watching_it_stay_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "PATIENCE", 0.5)
    holder = write(tmp_path, {f"held-by-{ANOTHER_MACHINE}": ""}) / f"held-by-{ANOTHER_MACHINE}"
    age(holder, 86400)  # as its clock may have it
    waits = []
    with claims.claimed(tmp_path, lambda: waits.append(holder.exists())):
        assert waits == [True] and not holder.exists()
