"""The jobs of a graph, as the planner hands them to the workers."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from buildkit.compile.command import ObservedCommand
from buildkit.model.compilation import Outcome


@dataclass(frozen=True)
class Command:
    """A process that writes one file."""

    argv: tuple[str, ...]
    cwd: Path
    output: Path
    env: dict[str, str]

    @property
    def words(self) -> tuple[str, ...]:
        """Its words without a launcher, such as ccache."""
        return self.argv[len(ObservedCommand(self.argv, self.cwd, self.env).launcher) :]


@dataclass(frozen=True)
class Job:
    """One compile."""

    name: str  # the source, for people
    kind: str  # cuda, cxx or pch
    entry: Path  # the folder in the cache that it fills: 0.o and outcome.json
    fast: Command | None
    plain: Command | None  # the project's own; a precompiled header has none
    accelerators: tuple[str, ...] = ()
    seconds: float = 0  # estimates
    memory: int = 0
    is_measured: bool = False

    @property
    def can_travel(self) -> bool:
        """Whether another machine may run it. The project's own command and a precompiled header belong to this one."""
        return bool(self.fast and self.plain and "pch" not in self.accelerators)

    def expected_memory(self, finished: Iterable[Outcome]) -> int:
        """Its own last measurement, else the largest of its kind so far with a margin, else the recipe's estimate."""
        largest = max((each.peak_memory for each in finished if each.kind == self.kind), default=0)
        return self.memory if self.is_measured or not largest else int(1.25 * largest)
