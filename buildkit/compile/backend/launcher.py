"""CMake starts this in front of each compiler. It hands the command to the compile service."""

from __future__ import annotations

import os
import shlex
import sys

from . import channel


def main(address_file: str, *argv: str) -> None:
    if "/CMakeScratch/" in f"{os.getcwd()}/" or "/CMakeTmp/" in f"{os.getcwd()}/":  # one of CMake's own trials
        os.execvp(argv[0], list(argv))
    if not os.path.exists(address_file):  # the backend is only being asked what it requires
        os.execvp(argv[0], list(argv))
    with open(address_file, encoding="utf-8") as file:
        answer = channel.ask(file.read(), kind="cmake", command=channel.described(_spelled_out(argv), (), {}))
    if answer["status"] is None:
        os.execvp(answer["argv"][0], answer["argv"])
    sys.exit(answer["status"])


def _spelled_out(argv: tuple[str, ...]) -> list[str]:
    """With the words of the files in which CMake gives nvcc its include folders."""
    found, words = [], iter(argv)
    for word in words:
        if word != "--options-file":
            found += word.split("=", 1) if word.startswith("-ccbin=") else [word]
            continue
        with open(next(words), encoding="utf-8", errors="surrogateescape") as file:
            found += shlex.split(file.read())
    return found
