"""Reading a versioned file into its format's type."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from buildkit.base import schema
from buildkit.base.errors import InputError
from buildkit.model.stored.migrations import migrate, newest_version

T = TypeVar("T")


@dataclass(frozen=True)
class FileFormat(Generic[T]):
    """One versioned file format.

    People write the TOML formats, so those refuse unknown keys. The JSON formats pass over a later release's.
    """

    name: str
    root: type[T]
    is_json: bool = True

    @property
    def version(self) -> int:
        return newest_version(self.name)

    def read(self, path: Path) -> T:
        """The file, migrated to the newest version. Any fault is an InputError that names the file and the key."""
        return self.from_document(schema.read_document(path, self.name, as_json=self.is_json), path)

    def from_document(self, document: dict[str, Any], path: Path) -> T:
        """The same for what has been read from that file already."""
        name, newest = self.name, self.version
        reader = schema.Reader(path, name, strict=not self.is_json)
        version = next((value for key, value in document.items() if key.lower() == "schema"), None)
        if version is None:
            message = f"{path} has no format version (the key 'schema')."
            if self.is_json:
                raise InputError(f"{name}-invalid", message, f"Check that it is a buildkit {name}.")
            raise InputError(f"{name}-invalid", message, f"Put `schema = {newest}` on its first line.")
        if type(version) is not int or version < 1:
            raise reader.error("schema", f"must be a whole number such as {newest}, not {version!r:.60}")
        if version > newest:
            message = f"{path} has {name} format {version}; this buildkit reads up to {newest}."
            raise InputError(f"{name}-too-new", message, "Upgrade buildkit.")
        return reader.read(self.root, migrate(name, document, version))

    def read_or_none(self, path: Path) -> T | None:
        """Read a file that buildkit can do without. None means that it is missing or bad."""
        try:
            return self.read(path)
        except InputError:
            return None
