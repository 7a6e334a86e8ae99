"""What is asked of the resolver, and what it answers."""

from dataclasses import dataclass, field
from pathlib import Path

from buildkit.base import files
from buildkit.base.errors import InstallError
from buildkit.base.secrets import mask


@dataclass(frozen=True)
class Need:
    """One requirement whose marker holds, and who asks for it."""

    line: str
    origin: str  # as in: requirements.txt, line 3
    is_constraint: bool = False  # which limits a package, and does not ask for it
    hashes: tuple[str, ...] = ()  # as in sha256:HEX

    def check_hashes(self, path: Path) -> None:
        """Refuse a file that has none of them, if there are any."""
        found = {f"{name}:{files.hash_of(path, name)}" for name in {each.partition(":")[0] for each in self.hashes}}
        if found and found.isdisjoint(self.hashes):
            message = mask(f"The file for {self.line} has the hash {min(found)}, which {self.origin} does not allow.")
            raise InstallError(
                "hash-mismatch", message, "Nothing was changed. Find out why before you change the hash."
            )


@dataclass(frozen=True)
class Request:
    """All that has to hold together."""

    needs: tuple[Need, ...] = ()
    built: dict[str, str] = field(default_factory=dict)  # the projects that buildkit builds, with any known version
    preferred: dict[str, str] = field(default_factory=dict)  # the versions that the whole command has chosen
    from_source: tuple[str, ...] = ()  # the packages of which an sdist is to be chosen, for buildkit to build
    brings_torch: bool = False  # as only `setup` and `matrix` do
    is_lenient: bool = False  # whether a line that cannot be met is loosened or dropped, with a warning


@dataclass(frozen=True)
class Release:
    """One file that the resolver has chosen."""

    name: str
    version: str
    url: str
    sha256: str | None = None
    is_direct: bool = False  # whether a requirement gave its address
    is_built: bool = False  # whether it is the wheel that was built here of the chosen sdist
    size: int | None = None  # where the index says

    def __str__(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def is_wheel(self) -> bool:
        return self.url.partition("?")[0].endswith(".whl")


@dataclass(frozen=True)
class Solution:
    """The packages that a request needs."""

    pins: tuple[str, ...] = ()  # NAME==VERSION for each that an index can give again
    fetched: tuple[Release, ...] = ()  # those that the target lacks
    extensions: tuple[str, ...] = ()  # those that are built against torch, as targets of `build`
    set_aside: dict[str, str] = field(default_factory=dict)  # each line that is not met, and any that stands for it
