"""What one accelerated build is given."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from buildkit.plan.model import Plan


@dataclass(frozen=True)
class Setting:
    plan: Plan
    tree: Path
    env: dict[str, str]
    store: Path  # holds objects/, headers/ and costs/
    debug_flags: int  # how many -g to drop
    use_wrapper: bool
    unit_memory: int
    cpu: str

    @property
    def is_gcc(self) -> bool:
        return bool(self.plan.compiler and self.plan.compiler.kind == "gcc")
