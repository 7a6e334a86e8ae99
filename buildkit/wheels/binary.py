"""Reading compiled modules without loading them."""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

_FATBIN = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # magic, version, header size
_PTX, _CUBIN = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}  # code for one architecture alone, and for its family
_TORCH_LIBRARIES = ("libc10.so", "libcaffe2.so", "libtorch", "c10.dll")


def is_compiled(path: PurePath) -> bool:
    return path.suffix in (".so", ".pyd")


def module_name(relative: PurePath) -> str:
    """The import name of a compiled module, from its path below the site folder."""
    return ".".join((*relative.parts[:-1], relative.name.partition(".")[0]))


@contextmanager
def _mapped(path: Path) -> Iterator[mmap.mmap | bytes]:
    with path.open("rb") as file:
        if not path.stat().st_size:
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


def is_python_module(path: Path) -> bool:
    """Whether it is meant to be imported, as opposed to a library of operators for torch.ops.load_library.

    An entry point under another name, or a C++ one, shows that it was meant to be, although it cannot be.
    """
    with _mapped(path) as data:
        table = _elf_section(data, "SHT_DYNSYM")
        names = [
            name.decode() for name in re.findall(rb"PyInit_\w+(?=\0)", table.stringtable.data() if table else data)
        ]
    is_library = path.name.startswith("lib") and path.name.count(".") == 1
    return f"PyInit_{path.name.partition('.')[0]}" in names or (bool(names) and not is_library)


def links_to_torch(path: Path) -> bool:
    """Whether one of torch's libraries is among those that it needs."""
    with _mapped(path) as data:
        if dynamic := _elf_section(data, "SHT_DYNAMIC"):
            return any(tag.needed.startswith(_TORCH_LIBRARIES) for tag in dynamic.iter_tags("DT_NEEDED"))
        return any(data.find(name.encode()) >= 0 for name in _TORCH_LIBRARIES)


def _elf_section(data: Any, kind: str) -> Any:
    """The first ELF section of this kind. None for a DLL or a Mach-O file, whose bytes are searched instead."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with suppress(ELFError, ValueError):
        return next(ELFFile(data).iter_sections(kind), None) if data else None
    return None


def gpu_code(path: Path) -> set[str]:
    """The targets that it holds kernels for: sm_86, sm_90a, compute_90."""
    found = set()
    with _mapped(path) as data:
        start = data.find(_FATBIN)
        while 0 <= start <= len(data) - 16:
            at, end = start + 16, min(start + 16 + struct.unpack_from("<Q", data, start + 8)[0], len(data))
            while at + 32 <= end:
                kind, _, header, payload, *_, arch = struct.unpack_from("<HHIQIIHHI", data, at)
                if header < 32:
                    break
                if kind in (_PTX, _CUBIN) and 10 <= arch < 1000:
                    flags = int.from_bytes(data[at + 40 : at + 44], "little") if header >= 48 else 0
                    suffix = next((letter for bit, letter in _SUFFIXES.items() if flags & bit), "")
                    found.add(f"{'sm' if kind == _CUBIN else 'compute'}_{arch}{suffix}")
                at += header + payload
            start = data.find(_FATBIN, start + 16)
    return found
