"""`make bench-edit`: after a one-line edit to a kernel, `build -e` beside torch's own in-place rebuild."""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import sys
from pathlib import Path

import platformdirs

from benchmarks import apex_shaped
from benchmarks.measure import environment, measure
from benchmarks.upstream import ARCH, complete_toolkit, variables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=platformdirs.user_cache_path("buildkit-dev") / "bench/edit")
    parser.add_argument("kinds", nargs="*", default=list(apex_shaped.KINDS), help="the header that the kernel includes")
    parser.add_argument("--edits", type=int, default=3, help="how many to time")
    arguments = parser.parse_args()
    for kind in arguments.kinds:
        print(f"A kernel that includes {kind}:")
        _compare(apex_shaped.KINDS[kind], arguments.work, arguments.edits)


def _compare(module: int, work: Path, edits: int) -> None:
    shutil.rmtree(work, ignore_errors=True)
    python = environment("cuda13", work / "env")
    # One module with one kernel, so that the first builds are short.
    theirs, ours = (apex_shaped.write(work / name, modules=(module,), most=1) for name in ("torch", "ours"))
    in_place = ["sh", "-c", 'cd "$0" && "$1" setup.py build_ext --inplace', str(theirs), str(python)]
    editable = [sys.executable, "-m", "buildkit", "build", "-e", str(ours), "--python", str(python), "--arch", ARCH]
    tools = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}  # for ninja
    runs = {
        "torch": (theirs, in_place, variables(complete_toolkit(python, work / "toolkit")) | tools),
        "buildkit": (ours, editable, {"BUILDKIT_HOME": str(work / "home"), "CCACHE_DIR": str(work / "ccache")}),
    }
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for edit in range(1 + edits):
        for name, (folder, argv, env) in runs.items():
            apex_shaped.edit(folder, module, edit)
            if (cost := measure(argv, work / f"{name}.log", env)).status:
                raise SystemExit(f"The build failed: see {work / f'{name}.log'}")
            seconds[name].append(cost.wall)
    for name, (first, *later) in seconds.items():
        print(f"{name}: the first build {first:.0f} s; after each edit {', '.join(f'{each:.1f}' for each in later)} s")
    print(
        f"The edit loop: {statistics.median(seconds['torch'][1:]) / statistics.median(seconds['buildkit'][1:]):.2f}x."
    )


if __name__ == "__main__":
    main()
