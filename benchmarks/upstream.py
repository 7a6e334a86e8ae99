"""The baseline: `pip wheel --no-build-isolation`, tuned as an expert would tune it."""

from __future__ import annotations

import json
import os
import re
import shutil
from dataclasses import asdict
from pathlib import Path

from benchmarks.measure import Cost, measure
from buildkit.base.context import Context
from buildkit.compile.toolchain.view import assemble_view
from buildkit.model.facts import toolkits_by_fit
from buildkit.target.survey import survey

ARCH = "8.6"


def complete_toolkit(python: Path, root: Path) -> Path:
    """A CUDA_HOME with all the headers and libraries, in a home at `root`."""
    context = Context.create(os.environ, root=str(root))
    facts = survey(str(python), context)
    assert facts.torch
    return assemble_view(toolkits_by_fit(facts.toolkits, facts.torch)[0], facts.cuda_wheels, context.home)


def variables(cuda_home: Path) -> dict[str, str]:
    return {
        "CUDA_HOME": str(cuda_home),
        "TORCH_CUDA_ARCH_LIST": ARCH,
        "MAX_JOBS": str(os.cpu_count()),
        "APEX_PARALLEL_BUILD": str(os.cpu_count()),
        "FORCE_CUDA": "1",
        "CAUSAL_CONV1D_FORCE_BUILD": "TRUE",
        "TORCH_NO_COMPILER_WRAPPER": "1",
    }


def build_upstream(
    source: Path, python: Path, cuda_home: Path, out: Path, *, one_arch: bool = True, only: str = ""
) -> Cost:
    """Build `source`, or `only` one file of it, into `out`, and keep the cost there for a later run."""
    shutil.rmtree(out, ignore_errors=True)
    tree = shutil.copytree(source, out / "src")
    script = (tree / "setup.py").read_text(encoding="utf-8")
    script = script.replace("-std=c++17", "-std=c++20")  # torch 2.14 compiles with nothing less
    if one_arch:
        script = re.sub(r'cc_flag\.append\("(-gencode|arch=compute_[^"]*)"\)', "pass", script)
    if only:
        script = re.sub(r"sources=\[[^\]]*\]", f"sources=[{only!r}]", script)
    (tree / "setup.py").write_text(script, encoding="utf-8")
    pip = ["-m", "pip", "wheel", "-v", "--no-build-isolation", "--no-deps", "--no-cache-dir", "-w", str(out)]
    cost = measure([python, *pip, tree], out / "log.txt", variables(cuda_home))
    if cost.status:
        raise SystemExit(f"The upstream build failed: see {out / 'log.txt'}")
    (out / "cost.json").write_text(json.dumps(asdict(cost)), encoding="utf-8")
    shutil.rmtree(tree)
    return cost
