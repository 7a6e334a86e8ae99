"""What a repository's own files say of the Python, torch and CUDA that it is for."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from buildkit.base.text import decode_file, dotted, numbers
from buildkit.model import torch_table
from buildkit.model.stack import Part, Statement

_LARGEST = 1 << 20
# The surest first. In those that programs read, comments do not count.
_FOR_PROGRAMS = ("*env*.y*ml", "*conda*.y*ml", "requirements*.txt", "requirements/*.txt", ".python-version")
_FOR_PROGRAMS_TOO = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "pkg-info",
    "*dockerfile*",
    "docker/*dockerfile*",
    "*install*.sh",
)
_FOR_PEOPLE = ("install*.md", "readme*", "doc*/install*.md", "doc*/get*start*.md")
_VERSION = r"v?(?P<version>\d{1,2}(?:\.\d{1,2}){1,2})(?!\d)"
_MORE = r"(?P<more>(?:\.?[*x])?(?:\s*,\s*[<>!]=?\s*\d[\d.]*)*)"
_ONWARD = r"(?P<onward>\+(?!c)|\s+(?:or|and) (?:higher|later|newer|above|greater))?"
_SIGN = r"""[\s*`'"\]]*(?:\(http[^)]*\))?[\s*`]*(?:version:?\s*)?(?P<sign>[<>~=]=?|≥|≤|:|\^)?[\s*`'"(]*"""
_NAMES: dict[str, str] = {
    "torch": r"(?<![\w-])(?:py)?torch",
    "torchvision": r"\btorchvision",
    "python": r"(?<![\w/-])(?:python[_-]requires\s*=|requires[_-]python\s*[=:]|python)",
    "cuda": r"(?<![\w/-])(?:cudatoolkit(?:-dev)?|pytorch-cuda|cuda[- ]toolkit|cuda)",
}
_IMAGES = {  # as Docker's tags, and wheels' labels and addresses, spell them
    "torch": r"pytorch/pytorch:(\d+\.\d+(?:\.\d+)?)|/torch-(\d+\.\d+\.\d+)",
    "cuda": r"(?:-cuda|nvidia/cuda:)(\d+\.\d)|(?:\+|%2B|whl/)cu(\d\d?)(\d)\b",
}
_SIGNS = {None: "==", "=": "==", ":": "==", "≥": ">=", "≤": "<=", "^": ">=", "~": ">="}


def statements_in(top: Path, projects: list[Path]) -> tuple[Statement, ...]:
    """Those of the repository's top folder, and then those of its projects' folders."""
    found: dict[tuple[Part, str], Statement] = {}
    for folder in dict.fromkeys([top, *projects]):
        for pattern in (*_FOR_PROGRAMS, *_FOR_PROGRAMS_TOO, *_FOR_PEOPLE):
            for path in files_named(folder, pattern):
                for each in _in_file(path, path.relative_to(top).as_posix(), is_prose=pattern in _FOR_PEOPLE):
                    found.setdefault((each.part, each.versions), each)
    return tuple(found.values())


def files_named(folder: Path, pattern: str) -> list[Path]:
    """Those that match in any letter case, the shortest name first."""
    either_case = re.sub(r"[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", pattern)
    paths = (each for each in folder.glob(either_case) if each.is_file() and each.stat().st_size < _LARGEST)
    return sorted(paths, key=lambda path: (len(path.name), path))


def text_of(path: Path) -> str:
    with suppress(OSError):
        return decode_file(path.read_bytes())
    return ""


def _in_file(path: Path, name: str, *, is_prose: bool) -> list[Statement]:
    text = text_of(path)
    if path.name == ".python-version":
        text = f"python {text}"
    if path.name == "PKG-INFO":  # its description is the README again
        text = text.partition("\n\n")[0]
    for variable, value in re.findall(r"""(?m)^\s*(?:ARG|ENV)\s+(\w+)[= ]["']?([\d.]+)""", text):
        text = re.sub(rf"\$\{{?{variable}\b\}}?", value, text)
    found = []
    for number, line in enumerate(text.splitlines(), 1):
        is_command = bool(re.search(r"\b(pip3?|conda|mamba)\b.*\b(install|create)\b", line))
        if not is_prose:
            line = re.sub(r"(^|\s)#.*", "", line)
        if path.name == "setup.py":  # its code and its messages name versions too
            line = " ".join(re.findall(r"""["'](?:torch|torchvision)\s*[<>=~][^"']*|python_requires.*""", line))
        if not re.search(r"(?i)Programming Language|extra *==|shields\.io", line) and len(line) < 2000:
            found += [(is_prose and not is_command, each) for each in _in_line(line, f"{name}:{number}")]
    return [each for _, each in sorted(found, key=lambda pair: pair[0])]  # a command is surer than a sentence


def _in_line(line: str, origin: str) -> Iterator[Statement]:
    for name, pattern in _NAMES.items():
        for found in re.finditer(f"(?i){pattern}{_SIGN}{_VERSION}{_MORE}{_ONWARD}", line):
            sign = ">=" if found["onward"] else _SIGNS.get(found["sign"], found["sign"])
            if statement := _statement(name, sign, found["version"], found["more"].lstrip(".*x"), origin):
                yield statement
    for name, pattern in _IMAGES.items():
        for found in re.finditer(pattern, line):
            if statement := _statement(name, "==", ".".join(filter(None, found.groups())), "", origin):
                yield statement
    if image := re.search(r"nvidia/pytorch:(\d\d)\.(\d\d)", line):  # NVIDIA's image has the torch that is about to come
        later = [each for each in torch_table.table().releases if each.day >= f"20{image[1]}-{image[2]}"]
        yield from (Statement("torch", f"=={dotted(each.torch)}.*", origin) for each in later[:1])


def _statement(name: str, sign: str, version: str, more: str, origin: str) -> Statement | None:
    """None where the number is no version of that part."""
    if name == "torchvision":
        series = numbers(version)
        fitting = (
            each
            for each in torch_table.table().releases
            if any(numbers(own)[: len(series)] == series for own in each.fitting(name))
        )
        if not (release := next(fitting, None)) or sign != "==":
            return None
        name, version = "torch", dotted(release.torch, len(series))
    part: Part = "torch" if name == "torch" else "python" if name == "python" else "cuda"
    if numbers(version)[0] not in {"torch": range(4), "python": (2, 3), "cuda": range(7, 20)}[part]:
        return None
    if sign == "==":
        is_whole = part == "torch" and torch_table.release_of(version)
        return Statement(part, f"=={version}" if is_whole else f"=={dotted(version)}.*", origin)
    with suppress(InvalidSpecifier):
        return Statement(part, str(SpecifierSet(f"{sign}{version}{more}")), origin)
    return None
