import json
import subprocess

import pytest

from tests.support import clusters
from tests.support.kit import BUILDKIT, buildkit, tiny_project, wait_for


@pytest.mark.long
@pytest.mark.heavy
def test_a_matrix_on_dask_outlives_a_worker_and_a_failed_cell(tmp_path):
    """The workers have separate homes, and make their own environments."""
    out, homes = tmp_path / "out", (tmp_path / "kept", tmp_path / "killed")
    targets = [tiny_project(tmp_path / "tiny"), tiny_project(tmp_path / "broken", "not C++", name="broken")]
    words = ["matrix", *targets, "--torch", "2.13.0,2.14.1", "--out", out, "--json"]
    with clusters.running(*homes) as cluster:
        running = subprocess.Popen([*BUILDKIT, *words, "--scheduler", cluster.address], stdout=subprocess.PIPE)
        wait_for(lambda: (homes[1] / "environments").exists())
        cluster.kill(homes[1])
        cells = json.loads(running.communicate(timeout=900)[0])["cells"]
    outcomes = [
        (cell["build"]["name"], cell["build"]["torch"]["version"][:6], cell["build"]["status"]) for cell in cells
    ]
    expected = [
        (name, torch, status)
        for name, status in (("tiny", "succeeded"), ("broken", "failed"))
        for torch in ("2.13.0", "2.14.1")
    ]
    assert outcomes == expected and running.returncode == 5
    assert len(list(out.glob("index/*/tiny/*.whl"))) == 2 and "failed" in (out / "reports/grid.md").read_text()
    tiny_project(targets[1], name="broken")
    again = buildkit(*words, env={"BUILDKIT_HOME": tmp_path / "kept"}).json["cells"]
    assert [cell["skipped"] for cell in again] == [True, True, False, False]
    subprocess.run(["rm", "-rf", tmp_path / "kept", tmp_path / "killed"], check=True)  # gigabytes of torch
