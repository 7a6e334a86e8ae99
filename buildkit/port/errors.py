"""What a failed build said, as proof that a doubtful place needs its port."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

# GCC's word for an error, in the languages that it is translated into.
TRANSLATED_ERROR = "错误|錯誤|エラー|오류|ошибка|Fehler|erreur|errore|erro"
COMPILER_ERROR = re.compile(
    r"(?P<file>\S.*?)[:(](?P<line>\d+)(?::\d+|,\d+)?\)? ?: "
    rf"(?:(?:fatal |catastrophic )?error\b|(?P<translated>(?:\w+ ?)?(?:{TRANSLATED_ERROR})))(?P<text>.*)"
)
IN_C_FILE = " (in a C file)"  # follows the text of such an error
AT_IMPORT = "At import: "  # starts the text of an error that came after the build
_PYTHON = re.compile(r"\b(?:Import|ModuleNotFound|Attribute)Error: .*")
_OTHER = re.compile(
    r"cannot find -l.*|hidden symbol .*|\S+ was not found in the pkg-config|package configuration file provided by .*"
    r"|Could NOT find .*|error LNK20.*"
)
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
    """The first errors of compilers, of linkers and of imports."""
    found = []
    for line in (
        each[:1000] for each in lines if re.search(f"rror|find|found|provided|hidden|{TRANSLATED_ERROR}", each)
    ):
        if error := COMPILER_ERROR.match(line):
            text = error["text"].strip(": ") + (IN_C_FILE if error["file"].endswith(".c") else "")
            found.append(ErrorLine(text, f"{error['file']}:{error['line']}"))
        elif error := _PYTHON.search(line) or _OTHER.search(line):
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

    def find(self, pattern: str) -> list[str]:
        """What the pattern's one group holds in each error, without repeats."""
        return list(dict.fromkeys(each for text in self.texts for each in re.findall(pattern, text)))
