"""Cheaper allocation in the compilers: rarer garbage collection for GCC, and huge pages for nvcc's tools.

Reading torch's headers is mostly allocation. These settings spend a little memory to save time.
"""

from __future__ import annotations

from pathlib import Path

from buildkit.base import files, process
from buildkit.base.schema import DATA

RARE_COLLECTION = "--param=ggc-min-heapsize=1000000"
_TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864:glibc.malloc.mmap_threshold=33554432"
_KERNEL = Path("/sys/kernel/mm/transparent_hugepage")


def huge_page_variables(compiler: str, env: dict[str, str], folder: Path) -> dict[str, str]:
    """What gives nvcc's tools huge pages. A variable that the user has set stays theirs."""
    chosen = {"GLIBC_TUNABLES": _TUNABLES}
    if "LD_PRELOAD" not in env and _only_on_request() and (library := build_preload(compiler, env, folder)):
        chosen["LD_PRELOAD"] = str(library)
    return {name: value for name, value in chosen.items() if name not in env}


def build_preload(compiler: str, env: dict[str, str], folder: Path) -> Path | None:
    """None unless it compiles, and the compiler then runs with it exactly as without."""
    library = folder / "huge_pages.so"
    if not process.run([compiler, "-O2", "-shared", "-fPIC", DATA / "huge_pages.c", "-o", library], env=env).ok:
        return None
    plain, preloaded = (
        process.run([compiler, "--version"], env=env | extra) for extra in ({}, {"LD_PRELOAD": str(library)})
    )
    return library if preloaded == plain else None


def _only_on_request() -> bool:
    """With `always` or `never` there is nothing to ask for."""
    size = files.read_or_empty(_KERNEL / "hpage_pmd_size").strip()
    return "[madvise]" in files.read_or_empty(_KERNEL / "enabled") and size == str(2 << 20)
