"""Taking home folders, user and host names out of a page."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

from buildkit.base.secrets import mask
from buildkit.base.text import inert
from buildkit.report.pages.page import Link, Page

MARK = "buildkit_record"  # the first key of the record in a page
_ADDRESS = r"\b(?:(?:https?|ssh|git)://|git@)\S+"  # stays whole, as the commands need it
_HOMES = r"(?<![\w.])(?:/home/|/Users/|(?i:[a-z]:[\\/]+Users[\\/]+))[^/\\\s'\":]+"
# These name many machines and nobody, and are words that a log uses.
_COMMON_USERS = {"root", "user", "admin", "build", "builder", "test", "runner"}
_COMMON = {"", *_COMMON_USERS, "ubuntu", "debian", "localhost", "python", "cuda"}


def redactor(user: str, host: str, home: str) -> Callable[[str], str]:
    """A function that hides this user's name, host and home folder in a text."""
    spelled = r"[\\/]+".join(map(re.escape, re.split(r"[\\/]", home)))  # Windows has many spellings of one path
    homes = "|".join(([rf"(?<![\w.])(?i:{spelled})(?![\w-])"] if len(home) > 1 else []) + [_HOMES])
    names = {user: "<user>", host: "<host>", host.partition(".")[0]: "<host>"}
    names = {name: stand_in for name, stand_in in names.items() if name.lower() not in _COMMON}
    listed = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"{_ADDRESS}|(?<![^\W_])(?:{listed})(?![^\W_])")

    def redact(text: str) -> str:
        text = re.sub(homes, "~", text)
        return pattern.sub(lambda found: names.get(found[0], found[0]), text) if names else text

    return redact


def cleaned(page: Page, redact: Callable[[str], str] | None) -> Page:
    """The page without secrets and control characters, and with `redact` applied if there is one."""

    def clean(value: Any) -> Any:
        if isinstance(value, str):
            return (redact or str)(mask(inert(value))).replace(MARK, "buildkit-record")  # a log must not forge one
        if isinstance(value, tuple):
            return tuple(map(clean, value))
        if isinstance(value, Link):
            return Link(clean(value.text), value.page)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return type(value)(*(clean(getattr(value, field.name)) for field in dataclasses.fields(value)))
        return value

    return Page(clean(page.title), clean(page.blocks))
