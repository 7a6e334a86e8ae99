"""Frozen dataclasses to and from TOML and JSON, with errors that name the file and the key."""

import dataclasses
import enum
import json
import sys
import types
import typing
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from buildkit.base.errors import InputError, near_miss
from buildkit.base.text import decode_file, size

T = TypeVar("T")
DATA = Path(__file__).parents[1] / "data"
MAX_TOML = 1 << 20
MAX_JSON = 32 << 20
_LARGEST = 2**63
_WORDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


def read_document(path: Path, kind: str, *, as_json: bool = False) -> dict[str, Any]:
    """Parse a file that a user wrote or stored. `kind` names it in errors: recipe, manifest or record."""
    limit = MAX_JSON if as_json else MAX_TOML
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{kind}-unreadable", f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    if len(data) > limit:
        message = f"{path} is over {size(limit)}, the limit for a {kind}."
        raise InputError(f"{kind}-too-large", message, f"Check that this file is the {kind} that you meant.")
    try:
        document = json.loads(decode_file(data)) if as_json else parse_toml(decode_file(data).replace("\u00a0", " "))
        if not isinstance(document, dict):
            raise ValueError("it holds no object")
    except (ValueError, RecursionError) as error:
        message = f"{path} is not valid {'JSON' if as_json else 'TOML'}: {error}."
        fix = "Mend that place. Text needs straight quotes, and a Windows path 'single' ones."
        raise InputError(f"{kind}-invalid", message, f"Get a whole copy of the {kind}." if as_json else fix) from None
    return document


def parse_toml(text: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    return tomllib.loads(text)


def load_table(cls: type[T], path: Path) -> T:
    """Read one of buildkit's own knowledge tables."""
    return Reader(path, "table").read(cls, read_document(path, "table"))


@cache
def _hints(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls)


@dataclasses.dataclass(frozen=True)
class Reader:
    """A converter from parsed data to dataclasses. `where` and `kind` name the file in its errors."""

    where: object
    kind: str
    strict: bool = True  # refuse unknown keys

    def read(self, cls: type[T], value: object) -> T:
        """Check `value` against the type hints of `cls`, and convert it."""
        return typing.cast(T, self._convert(cls, value, ""))

    def error(self, key: str, problem: str, fix: str = "") -> InputError:
        """The error for a bad key of this file."""
        return InputError(f"{self.kind}-invalid", f"{self.where}: '{key}' {problem}.", fix or "Correct that key.")

    def _convert(self, hint: Any, value: object, key: str) -> object:
        if isinstance(value, (int, float)) and not abs(value) < _LARGEST:  # NaN is not below it either
            raise self.error(key, f"cannot be {value!r:.60}")
        if type(value) is hint or (hint is float and type(value) is int):
            return value
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin in (types.UnionType, typing.Union):
            return None if value is None else self._convert(arguments[0], value, key)
        if origin is tuple:
            if not isinstance(value, list):
                raise self.error(key, "must be a list", f"Write it in brackets: {key.split('.')[-1]} = [...]")
            return tuple(self._convert(arguments[0], item, f"{key}[{at}]") for at, item in enumerate(value))
        if origin is dict or dataclasses.is_dataclass(hint):
            if not isinstance(value, dict):
                raise self.error(key, "must be a table")
            if origin is None:
                return self._dataclass(hint, value, f"{key}." if key else "")
            return {
                self._convert(arguments[0], name, f"{key}.{name}"): self._convert(arguments[1], item, f"{key}.{name}")
                for name, item in value.items()
            }
        if hint is Path and isinstance(value, str):
            return Path(value)
        if origin is typing.Literal or issubclass(hint, enum.Enum):
            choices = {getattr(member, "value", member): member for member in arguments or hint}
            if str(value).strip().lower() not in choices:
                raise self.error(key, f"cannot be {value!r}", near_miss(str(value), choices))
            return choices[str(value).strip().lower()]
        raise self.error(key, f"must be {_WORDS.get(hint, _WORDS[str])}, not {value!r:.60}")

    def _dataclass(self, cls: Any, table: dict[str, object], prefix: str) -> object:
        hints, values = _hints(cls), {}
        for written, value in table.items():
            name = written.lower().replace("-", "_")
            if name in values:
                raise self.error(prefix + written, "is given twice", "Keep one of them.")
            if name in hints:
                values[name] = self._convert(hints[name], value, prefix + written)
            elif self.strict:
                raise self.error(prefix + written, "is not a known key", near_miss(name, hints))
        for field in dataclasses.fields(cls):
            if field.name not in values and field.default is field.default_factory is dataclasses.MISSING:
                raise self.error(prefix + field.name, "is missing", "Add it.")
        return cls(**values)


def plain(value: object, *, sparse: bool = False) -> Any:
    """The value as JSON-ready data. `sparse` leaves out what has its default value, as a person would."""
    if dataclasses.is_dataclass(value):
        pairs = [(field, getattr(value, field.name)) for field in dataclasses.fields(value)]
        kept = [(field, item) for field, item in pairs if not (sparse and item in (field.default, {}))]
        return {field.name: plain(item, sparse=sparse) for field, item in kept}
    if isinstance(value, dict):
        return {plain(name): plain(item, sparse=sparse) for name, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [plain(item, sparse=sparse) for item in value]
    if isinstance(value, enum.Enum):
        return value.value
    return str(value) if isinstance(value, Path) else value


def to_json(value: object) -> str:
    return json.dumps(plain(value), indent=2) + "\n"


def read_own(cls: type[T], path: Path) -> T | None:
    """Read a JSON file that buildkit wrote for itself. None means that it is missing or damaged."""
    try:
        return Reader(path, "cache", strict=False).read(cls, json.loads(path.read_bytes()))
    except (OSError, ValueError, InputError):
        return None
