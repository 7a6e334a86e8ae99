"""What the user asked for."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass
from datetime import datetime

from buildkit.base.errors import BadOption, near_miss


class Mode(str, enum.Enum):
    """How much of a project is compiled, from the most complete build to the least."""

    FULL = "full"
    CPP = "cpp"
    PYTHON = "python"

    def __str__(self) -> str:
        return self.value

    @property
    def label(self) -> str:
        """The words that follow "built" in a message."""
        return {"full": "in full (C++ and CUDA)", "cpp": "without CUDA (C++ only)", "python": "Python-only"}[self.value]

    def covers(self, other: Mode) -> bool:
        """Whether this mode is at least as complete as `other`."""
        return list(Mode).index(self) <= list(Mode).index(other)


_MODES: dict[str, Mode | None] = {"auto": None, **{mode.value: mode for mode in Mode}}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `build` and `plan`, under the same names."""

    python: str | None = None
    source: str | None = None
    ref: str | None = None
    mode: Mode | None = None  # None is `auto`
    features: tuple[str, ...] = ()
    arch: str | None = None
    cuda_home: str | None = None
    provision: bool = False
    allow_minor_mismatch: bool = False
    jobs: int | None = None
    accel: bool = True
    cache: bool = True
    install: bool = True
    out: str | None = None
    offline: bool = False
    force: bool = False
    debug_info: bool = False
    shared_cache: str | None = None
    port: bool = True
    deps: bool = True
    extras: tuple[str, ...] = ()  # as in ./folder[extra]
    editable: bool = False
    keep: bool = False
    setup_flags: tuple[str, ...] = ()
    from_source: bool = False
    scheduler: str | None = None
    as_of: str | None = None  # a day, as in 2023-08-01, or `now`

    def __post_init__(self) -> None:
        """Normalise the values. Callers of the API may well write mode="full", a list of features, or a Path."""
        mode = str(self.mode or "auto").lower()
        if mode not in _MODES:
            raise BadOption("bad-arguments", f"mode cannot be {self.mode!r}.", near_miss(mode, _MODES))
        if self.jobs is not None and not (isinstance(self.jobs, int) and self.jobs >= 0):
            raise BadOption("bad-arguments", f"jobs cannot be {self.jobs!r}.", "Give a whole number above 0.")
        object.__setattr__(self, "mode", _MODES[mode])
        object.__setattr__(self, "as_of", _day(self.as_of))
        for name in ("features", "extras", "setup_flags"):
            given = getattr(self, name)
            object.__setattr__(self, name, tuple(map(str, [given] if isinstance(given, str) else given or ())))
        for name in ("python", "source", "ref", "arch", "cuda_home", "out", "shared_cache", "scheduler"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value))

    @property
    def day(self) -> str | None:
        """The day of --as-of, unless that is off."""
        return None if self.as_of == "now" else self.as_of

    def result_flags(self) -> list[str]:
        """The flags that choose what is built and for which Python, for a command that we suggest."""
        valued = [("python", self.python), ("source", self.source), ("ref", self.ref), ("arch", self.arch)]
        valued.append(("as-of", self.as_of))
        valued += [("feature", name) for name in self.features] + [("setup-flag", each) for each in self.setup_flags]
        words = [word for flag, value in valued if value for word in flag_words(flag, value)]
        if self.editable:
            words.append("-e")
        if self.from_source:
            words.append("--from-source")
        return words


def _day(given: object) -> str | None:
    if (text := str(given or "").strip().lower()) in ("", "now"):
        return text or None
    try:
        return datetime.strptime(re.sub(r"[/.]", "-", text), "%Y-%m-%d").date().isoformat()
    except ValueError:
        raise BadOption("bad-arguments", f"as_of cannot be {given!r}.", "Write it as 2023-08-01, or `now`.") from None


def flag_words(flag: str, value: str) -> list[str]:
    """A flag and its value as the words of a command, even when the value starts with a dash."""
    return [f"--{flag}={value}"] if value.startswith("-") else [f"--{flag}", value]
