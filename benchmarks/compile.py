"""`make bench`: buildkit beside an expert's `pip wheel`, cold and warm, and whether the wheels are the same."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import platformdirs

from benchmarks import apex_shaped, many_cores, one_unit
from benchmarks.compare import compare_wheels
from benchmarks.measure import Cost, environment, measure
from benchmarks.upstream import ARCH, build_upstream, complete_toolkit
from buildkit.base.context import Context
from buildkit.model.options import Options
from buildkit.workflows.build.request import BuildRequest
from buildkit.workflows.build.resolve import planned_compile

_DATA = "import torch; torch.manual_seed(0); x = torch.rand(200, 3); i = torch.randint(9, (200,)).sort()[0]; "
# Each project, with a call of its CPU operators where it has any.
PROJECTS = {
    apex_shaped.NAME: apex_shaped.CHECK,
    one_unit.NAME: one_unit.CHECK,
    "torch-scatter": _DATA
    + "import torch_scatter as m; print([t.tolist() for t in (*m.scatter_max(x, i, 0), m.segment_coo(x, i))])",
    "torch-cluster": _DATA
    + "import torch_cluster as m; print(m.knn(x, x, 4).tolist(), m.fps(x, random_start=False).tolist())",
    "causal-conv1d": "",
    "gsplat": "",  # 20 CUDA files
}
GENERATED: dict[str, Callable[[Path], Path]] = {apex_shaped.NAME: apex_shaped.write, one_unit.NAME: one_unit.write}
# It names nine architectures. One of its files stands for the rest, which would take most of an hour on two cores.
HARD_CODED = {"causal-conv1d": "csrc/causal_conv1d_fwd.cu"}
WARM_RUNS = 5
MANY_CORES = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", default=list(PROJECTS))
    parser.add_argument("--work", type=Path, default=platformdirs.user_cache_path("buildkit-dev") / "bench")
    parser.add_argument("--reuse", action="store_true", help="keep the builds that --work has already")
    arguments = parser.parse_args()
    python = environment("cuda13", arguments.work / "env")
    gains = []
    print("| project | build | wall s | CPU s | largest process MB | wheel MB |\n|---|---|---|---|---|---|")
    for name in arguments.projects:
        folder = arguments.work / name
        theirs = _upstream(name, python, folder / "upstream", reuse=arguments.reuse)
        ours = _buildkit(name, python, folder / "buildkit", reuse=arguments.reuse)
        wheels = [next((folder / who).glob("*.whl")) for who in ("upstream", "buildkit")]
        for who, cost, wheel in zip(("pip", "buildkit"), (theirs, ours), wheels, strict=True):
            print(
                f"| {name} | {who} | {cost.wall:.0f} | {cost.cpu:.0f} |"
                f" {cost.peak_mb:.0f} | {wheel.stat().st_size / 1e6:.1f} |"
            )
        print(f"{name}: {_profile(folder / 'buildkit', ours)}")
        # pip's wall time counts for no more than its CPU time, in case the machine was busy.
        gains.append(min(theirs.wall, theirs.cpu) / ours.wall)
        first, *warm = (_warm(name, folder) for _ in range(1 + WARM_RUNS))
        idle = [_run(name, folder).wall for _ in range(WARM_RUNS)]
        # That fresh environment now has the project's dependencies, which its operators may import.
        found = compare_wheels(wheels[0], wheels[1], folder / "fresh/bin/python", PROJECTS[name])
        print(f"{name}: {gains[-1]:.2f}x, and {theirs.cpu / ours.cpu:.2f}x in CPU time. {found}")
        print(
            f"{name}: cached wheel into a fresh environment {first:.2f} s just after the build, then {_spread(warm)};"
            f" nothing to do {_spread(idle)}",
            flush=True,
        )
        if only := HARD_CODED.get(name):
            every, one = (
                _upstream(name, python, folder / label, reuse=arguments.reuse, one_arch=label == "one", only=only)
                for label in ("every", "one")
            )
            print(
                f"{name}: apart from that, pip builds {only} in {every.wall:.0f} s for the hard-coded architectures"
                f" and in {one.wall:.0f} s for one: {every.wall / one.wall:.2f}x."
            )
    print(f"Geometric mean: {statistics.geometric_mean(gains):.2f}x; least: {min(gains):.2f}x.")


def _profile(out: Path, cost: Cost) -> str:
    """Where the cold build's CPU time went, and what more cores would make of it. Links count as no compiles."""
    record = json.loads(min((out / "home/records").glob("*.json")).read_text(encoding="utf-8"))
    rest = cost.cpu - sum(each["cpu_seconds"] for each in record["compilation"]["outcomes"])
    chain, replayed = many_cores.longest_chain(record), many_cores.replayed(record, MANY_CORES)
    return (
        f"{rest:.0f} CPU s, or {rest / cost.cpu:.0%}, are no compile. Replayed on {MANY_CORES} cores it takes"
        f" {replayed:.0f} s, and its longest chain of compiles {chain:.0f} s."
    )


def _spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def _kept(out: Path) -> Cost | None:
    return Cost(**json.loads((out / "cost.json").read_text())) if (out / "cost.json").exists() else None


def _upstream(name: str, python: Path, out: Path, *, reuse: bool, one_arch: bool = True, only: str = "") -> Cost:
    """It is given the same source, and a toolkit that is already complete."""
    if reuse and (cost := _kept(out)):
        return cost
    with tempfile.TemporaryDirectory() as temporary:
        source, context = Path(temporary, "source"), Context.create(os.environ, root=temporary)
        if name in GENERATED:
            GENERATED[name](source)
        else:
            request = BuildRequest(name, Options(python=str(python), arch=ARCH))
            planned_compile(request, context).source.copy_to(source)
        view = complete_toolkit(python, Path(temporary))
        return build_upstream(source, python, view, out, one_arch=one_arch, only=only)


def _buildkit(name: str, python: Path, out: Path, *, reuse: bool) -> Cost:
    """From an empty home, so its time includes the download, the probe and the verification, which pip's does not."""
    if reuse and (cost := _kept(out)):
        return cost
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    if name in GENERATED:
        GENERATED[name](out.parent / "source")
    cost = _run(name, out.parent, "--no-install", "--out", str(out), python=python)
    (out / "cost.json").write_text(json.dumps(asdict(cost)))
    return cost


def _warm(name: str, folder: Path) -> float:
    shutil.rmtree(folder / "fresh", ignore_errors=True)
    environment("cuda13", folder / "fresh")
    return _run(name, folder).wall


def _run(name: str, folder: Path, *flags: str, python: Path | None = None) -> Cost:
    out = folder / "buildkit"
    argv = [
        sys.executable,
        "-m",
        "buildkit",
        "build",
        str(folder / "source") if name in GENERATED else name,
        "--from-source",
        "--arch",
        ARCH,
        "--python",
        str(python or folder / "fresh"),
        *flags,
    ]
    cost = measure(argv, out / "log.txt", {"BUILDKIT_HOME": str(out / "home"), "CCACHE_DIR": str(out / "ccache")})
    if cost.status:
        raise subprocess.CalledProcessError(cost.status, argv)
    return cost


if __name__ == "__main__":
    main()
