"""Repairs for an extension that was written for GCC, and is built with MSVC."""

from __future__ import annotations

import os
import re
from typing import Any

from . import messages

_FOR_CL = {
    "-O0": "/Od",
    "-O": "/O2",
    "-Os": "/O1",
    "-O3": "/O2",
    "-Ofast": "/O2 /fp:fast",
    "-ffast-math": "/fp:fast",
    "-fopenmp": "/openmp",
    "-funsigned-char": "/J",
    "-mavx": "/arch:AVX",
    "-mavx2": "/arch:AVX2",
    "-mavx512f": "/arch:AVX512",
    "-isystem": "/I",
    "-include": "/FI",
}
# cl has no such flag, or one that means something else: its -Wall warns of every system header.
_GCC_ONLY = re.compile(r"-(W(?![0-4X]$).+|f(?!p:|avor:|sanitize).+|m.+|g\w*|l.+|pthread|pedantic|pipe|s)$")
_TO_HOST = re.compile(r"(?:-Xcompiler|--compiler-options)[= ](.*)")
_PART_OF_THE_C_RUNTIME = {"m", "dl", "rt", "pthread", "gomp", "stdc++"}
# Each import library of the toolkit, and how its functions' names start.
_CUDA_LIBRARIES = {
    "cublas": rb"cublas(?!Lt)[A-Z]",
    "cublasLt": rb"cublasLt[A-Z]",
    "cusparse": rb"cusparse[A-Z]",
    "cusolver": rb"cusolver[A-Z]",
    "curand": rb"curand[A-Z]",
    "cufft": rb"cufft[A-Z]",
    "nvrtc": rb"nvrtc[A-Z]",
    "cudnn": rb"cudnn[A-Z]",
    "cuda": rb"cu(?:Init|Ctx|Device|Func|Get|Launch|Mem|Module|Stream|TensorMap)",
}


def repair(command: Any, settings: dict[str, Any]) -> None:
    """Mend each extension of a build_ext command."""
    demanded = ["/Zc:preprocessor"] if settings["conforming_preprocessor"] else []
    no_openmp = "openmp-off" in settings["repairs"]
    for extension in command.extensions:
        given = extension.extra_compile_args
        lists = dict(given) if isinstance(given, dict) else {"cxx": given, "nvcc": given}
        lists["cxx"] = for_cl(lists.get("cxx", []), no_openmp=no_openmp)
        lists["nvcc"] = for_nvcc(lists.get("nvcc", []), no_openmp=no_openmp)
        if demanded and "cudart" in extension.libraries:
            messages.repaired("msvc-preprocessor", "This CUDA's headers need /Zc:preprocessor, so cl is given that.")
            lists["cxx"] += demanded
            lists["nvcc"] += ["-Xcompiler", *demanded]
        has_kernels = any(source.endswith(".cu") for source in extension.sources)
        extension.extra_compile_args = lists if isinstance(given, dict) or has_kernels else lists["cxx"]
        _mend_link(extension)
    _link_called_libraries(command)


def for_cl(flags: list[str], *, no_openmp: bool = False) -> list[str]:
    """GCC's flags as cl takes them. cl would only warn of most, and go on without."""
    found: list[str] = []
    for flag in flags:
        standard = re.fullmatch(r"-std=(?:c|gnu)(\+\+)?(\w+)", flag)
        if standard:
            year = {"1y": "14", "1z": "17", "2a": "20", "11": "14" if standard[1] else "11"}.get(
                standard[2], standard[2]
            )
            words = [f"/std:c{standard[1] or ''}{year}"] if year in ("11", "14", "17", "20") else []
        else:
            words = _FOR_CL.get(flag, "" if _GCC_ONLY.match(flag) else flag).split(" ") if " " not in flag else [flag]
        words = [each for each in words if each and not (no_openmp and each[1:] == "openmp")]
        if words != [flag]:
            said = f"is given to cl as {' '.join(words)}" if words else "is left out, as cl has nothing like it"
            messages.repaired("gcc-flag", f"GCC's flag {flag} {said}.")
        found += words
    return found


def for_nvcc(flags: list[str], *, no_openmp: bool = False) -> list[str]:
    """nvcc's flags, with those that it hands to the host compiler translated."""
    found, words = [], iter(flags)
    for word in words:
        passed = _TO_HOST.fullmatch(
            f"{word} {next(words, '')}" if word in ("-Xcompiler", "--compiler-options") else word
        )
        if passed:
            given = re.split(r"[, ]+(?=[-/])", passed[1].strip("'\""))
            found += [part for each in for_cl(given, no_openmp=no_openmp) for part in ("-Xcompiler", each)]
        else:
            found.append(word)
    return found


def _mend_link(extension: Any) -> None:
    """link.exe takes libraries as files, and needs none for threads, maths or OpenMP."""
    given = [*extension.libraries, *extension.extra_link_args]
    named = [each[2:] for each in extension.extra_link_args if re.fullmatch(r"-l[\w+.-]+", each)]
    extension.library_dirs += [each[2:] for each in extension.extra_link_args if re.match(r"-L\w*[:/\\.]", each)]
    extension.libraries = [each for each in (*extension.libraries, *named) if each not in _PART_OF_THE_C_RUNTIME]
    gcc_only = re.compile(r"-(l[\w+.-]+|L\w*[:/\\.].*|Wl,.*|fopenmp|pthread|s|O\d)")
    extension.extra_link_args = [each for each in extension.extra_link_args if not gcc_only.fullmatch(each)]
    if given != [*extension.libraries, *extension.extra_link_args]:
        messages.repaired("gcc-flag", "GCC's libraries and flags for the linker are given as link.exe takes them.")


def _link_called_libraries(command: Any) -> None:
    """On Linux such a call is bound as the module loads, to the library that torch has loaded. On Windows it is not."""
    link = command.compiler.link_shared_object

    def link_shared_object(objects: list[str], output: str, **options: Any) -> None:
        own = (each for each in command.extensions if command.get_ext_fullpath(each.name) == output)
        named, folders = options.get("libraries") or [], options.get("library_dirs") or []
        code = b"\0".join(map(_read, [*objects, *(source for each in own for source in each.sources)]))
        called = [
            name
            for name, start in _CUDA_LIBRARIES.items()
            if name not in named and re.search(rb"(?<![A-Za-z])" + start, code)
        ]
        present = [
            name for name in called if any(os.path.isfile(os.path.join(each, f"{name}.lib")) for each in folders)
        ]
        for name in present:
            messages.repaired(
                "cuda-library-not-linked", f"The code calls {name}, which setup.py does not name, so that is linked."
            )
        link(objects, output, **{**options, "libraries": [*named, *present]})

    command.compiler.link_shared_object = link_shared_object


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
