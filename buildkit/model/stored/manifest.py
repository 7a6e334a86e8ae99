"""The manifest file, buildkit.toml: the extensions that a team's environment must have."""

from dataclasses import dataclass, field
from typing import Literal

from buildkit.model.stored.format import FileFormat

RequiredMode = Literal["auto", "full", "cpp", "python"]


@dataclass(frozen=True)
class Extension:
    """One extension that the environment must have."""

    name: str
    source: str | None = None
    ref: str | None = None
    features: tuple[str, ...] = ()
    arch: str | None = None
    mode: RequiredMode | None = None
    allow_minor_mismatch: bool = False
    setup_flags: tuple[str, ...] = ()
    from_source: bool = False
    editable: bool = False
    port: bool = True
    accel: bool = True
    debug_info: bool = False
    variables: dict[str, str] = field(default_factory=dict)  # that its build is given
    required_variables: tuple[str, ...] = ()  # that the user has to set, as their values are not for a shared file


@dataclass(frozen=True)
class ManifestFile:
    """The whole of buildkit.toml."""

    schema: int
    extensions: tuple[Extension, ...]
    arch: str | None = None
    mode: RequiredMode = "auto"
    provision: bool = False
    shared_cache: str | None = None


MANIFEST = FileFormat("manifest", ManifestFile, is_json=False)
