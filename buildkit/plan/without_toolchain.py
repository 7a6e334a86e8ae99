"""Planning for a machine that compiles nothing, and takes what another has built."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from buildkit.base.text import dotted
from buildkit.model.facts import Compiler, Facts, Toolkit
from buildkit.model.plan import ArchOrigin
from buildkit.plan.archs import Arch, is_covered, parse_archs, runs_on


def with_any_toolchain(facts: Facts) -> Facts:
    """The facts, as if the machine had a toolkit and a compiler against which no rule has anything."""
    cuda = facts.torch and facts.torch.cuda
    return replace(
        facts,
        python=replace(facts.python, has_headers=True),
        toolkits=(Toolkit(dotted(cuda), Path(), Path()),) if cuda else (),
        compilers=(Compiler("clang", "99", Path(), Path()),),
        compiler_error=None,
        failed_trials=(),
    )


def covers(built: Sequence[str], asked: Sequence[Arch], origin: ArchOrigin) -> bool:
    """Whether a build for these architectures serves. A GPU that is merely there may have PTX translated for it."""
    have = parse_archs(";".join(built)) if built else ()
    code = [f"sm_{each.major}{each.minor}{each.suffix}" for each in have]
    ptx = [f"compute_{each.major}{each.minor}{each.suffix}" for each in have if each.ptx]
    may_translate = origin is ArchOrigin.GPUS
    return all(is_covered(each, code + ptx) or (may_translate and runs_on(ptx, each.base)) for each in asked)
