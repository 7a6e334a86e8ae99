"""What reading a source finds: the ports that it needs for one target, and what cannot be ported."""

from dataclasses import dataclass, field

from buildkit.base import files
from buildkit.base.errors import Notice

SUPPLIED = "buildkit_compat"  # the folder of our own headers, at the top of the source


@dataclass(frozen=True)
class Port:
    """One entry of the table of ports, and where a source needs it."""

    id: str
    message: str
    places: tuple[str, ...]  # file:line, the first in each file


@dataclass(frozen=True)
class Repair:
    """A change to how a project is built, which a failed build has called for. It changes no file."""

    id: str
    message: str
    names: tuple[str, ...] = ()  # the tools, libraries, folders or units that it is about


@dataclass(frozen=True)
class Obstacle:
    """Something in a source that this stack lacks, and that has no exact port."""

    notice: Notice
    certain: bool  # as opposed to code that the build may leave out


@dataclass(frozen=True)
class Porting:
    """The ports of one source. Each character of a file's text stands for one byte."""

    ports: tuple[Port, ...] = ()
    texts: dict[str, str] = field(default_factory=dict)  # of the files that are changed or added
    obstacles: tuple[Obstacle, ...] = ()
    requires: tuple[str, ...] = ()  # the dependencies that can be read without a build
    errors: tuple[str, ...] = ()  # what earlier builds said, which settles the doubtful places
    repairs: tuple[Repair, ...] = ()

    def key_part(self) -> dict[str, str]:
        """What it adds to a wheel's key: nothing where there is no port and no repair."""
        ids = " ".join(port.id for port in self.ports)
        parts = [f"{ids} #{files.digest(self.texts)[:16]}"] if self.ports else []
        parts += [f"{each.id}({','.join(each.names)})" for each in self.repairs]
        return {"ports": " ".join(parts)} if parts else {}

    def repaired(self, id: str) -> tuple[str, ...]:
        """The names of one repair, if it is made."""
        return tuple(name for each in self.repairs if each.id == id for name in each.names)

    @property
    def supplies_headers(self) -> bool:
        return any(name.startswith(f"{SUPPLIED}/") for name in self.texts)
