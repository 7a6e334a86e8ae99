"""The C and C++ libraries that can be fetched, and the errors that show that one is missing."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from buildkit.base.schema import DATA, load_table


@dataclass(frozen=True)
class Library:
    """One entry of data/libraries.toml. `headers`, `links` and `found_as` are patterns."""

    name: str
    packages: tuple[str, ...]  # on conda-forge
    debian: str
    headers: str
    links: str = "(?!)"  # as after -l
    found_as: str = "(?!)"  # by pkg-config and CMake
    include: tuple[str, ...] = ("include",)

    def is_missed_in(self, text: str) -> bool:
        """Whether an error says that one of its files is not there."""
        signs = (
            rf"(?<![\w/.])(?:{self.headers})(?: ?[:：] ?[^\d\s]|' file not found)",
            rf"(?:cannot find|找不到) -l(?:{self.links})\b(?!-)",
            rf"\b(?:{self.found_as})'? was not found in the pkg-config",
            rf"""(?:Could NOT find|configuration file provided by) ["']?(?:{self.found_as})\b""",
        )
        return any(re.search(each, text) for each in signs)

    @property
    def fetched(self) -> str:
        """What a build says when it uses the fetched one."""
        return f"{self.name} is not on this machine, so the build gets conda-forge's, which stays in buildkit's home."

    @property
    def cure(self) -> str:
        package = re.split("[=<> ]", self.packages[0])[0]
        return (
            f"Fetch conda-forge's {package}, with no root:  buildkit build NAME --provision\n"
            f"Or install it yourself. On Debian and Ubuntu it is {self.debian}."
        )


@dataclass(frozen=True)
class LibraryTable:
    """The content of data/libraries.toml."""

    libraries: tuple[Library, ...]


@cache
def table() -> dict[str, Library]:
    """The libraries, by name."""
    return {each.name: each for each in load_table(LibraryTable, DATA / "libraries.toml").libraries}


def missed_in(errors: Iterable[str]) -> list[Library]:
    """The libraries that these errors miss."""
    text = "\n".join(errors)
    return [each for each in table().values() if each.is_missed_in(text)]
