"""What a failed build said, as proof that a doubtful place needs its port."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

COMPILER_ERROR = re.compile(
    r"(?P<file>\S.*?)[:(](?P<line>\d+)(?::\d+|,\d+)?\)? ?: (?:(?:fatal |catastrophic )?error|(?:致命)?错误)(?P<text>.*)"
)
_PYTHON = re.compile(r"\b(?:Import|ModuleNotFound|Attribute)Error: .*")
_QUOTED = re.compile(
    r"""["'‘]([\w:./]+)["'’]|([\w./]+\.(?:h|cuh|hpp))\b|incomplete type.*?(std::\w+)|(std::\w+)\b.*incomplete"""
)
_MOST = 200


@dataclass(frozen=True)
class ErrorLine:
    """One error, and the place that it names, if any."""

    text: str
    place: str = ""


def errors_in(lines: Iterable[str]) -> list[ErrorLine]:
    """The first errors of compilers and of imports."""
    found = []
    for line in (each[:1000] for each in lines if "rror" in each or "错误" in each):
        if error := COMPILER_ERROR.match(line):
            found.append(ErrorLine(error["text"].strip(": "), f"{error['file']}:{error['line']}"))
        elif error := _PYTHON.search(line):
            found.append(ErrorLine(re.sub(r" \(/.*", "", error[0])))
    return list(dict.fromkeys(found))[:_MOST]


@dataclass(frozen=True)
class Proof:
    """The texts of earlier errors."""

    texts: tuple[str, ...]

    @cached_property
    def _names(self) -> set[str]:
        quoted = {name for text in self.texts for found in _QUOTED.findall(text) for name in found}
        return quoted | {name.rpartition("::")[2] for name in quoted}

    def names(self, name: str) -> bool:
        """Whether an error is about this name or header."""
        return name.rpartition("::")[2] in self._names

    def shows(self, sign: str) -> bool:
        return bool(sign) and any(re.search(sign, text) for text in self.texts)
