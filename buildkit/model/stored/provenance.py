"""The provenance file, dist-info/buildkit.json: what a wheel was built from."""

from dataclasses import dataclass

from buildkit.model.stored.format import FileFormat

PROVENANCE_NAME = "buildkit.json"


@dataclass(frozen=True)
class Provenance:
    """A wheel's key and its parts."""

    schema: int
    key: str
    inputs: dict[str, str]
    reads: tuple[str, ...]  # the variables that the project looked at
    declared: tuple[str, ...]
    tools: tuple[str, ...]
    contents: str = ""  # a digest of the wheel's other files, which tells apart two wheels of one key
    vendored: tuple[str, ...] = ()  # the binaries in the wheel that the build only copied from its source


PROVENANCE = FileFormat("provenance", Provenance)
