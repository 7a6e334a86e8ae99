"""The jobs of the ninja graph, as the planner hands them to the workers."""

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
    """One edge of the graph."""

    name: str  # the source, for people
    kind: str  # cuda, cxx or pch
    entry: Path  # the folder in the cache that it fills: 0.o and outcome.json
    fast: Command | None
    plain: Command | None  # the project's own; a precompiled header has none
    accelerators: tuple[str, ...] = ()
    after: tuple[int, ...] = ()  # the job that makes its precompiled header
    seconds: float = 0  # estimates
    memory: int = 0
    is_measured: bool = False
    is_guess: bool = False  # whether the project may never ask for its object

    def expected_memory(self, finished: Iterable[Outcome]) -> int:
        """Its own last measurement, else the largest of its kind so far with a margin, else the recipe's estimate."""
        largest = max((each.peak_memory for each in finished if each.kind == self.kind), default=0)
        return self.memory if self.is_measured or not largest else int(1.25 * largest)

    def stops_the_build(self, status: str) -> bool:
        """Whether this outcome is fatal. A unit can do without its precompiled header."""
        return status in ("failed", "killed") and self.plain is not None and not self.is_guess
