"""Runs inside the target Python, 2.7 included, and prints facts as one line of JSON.

`python` is quick and imports nothing of the user's. `torch` imports torch.
"""

import sys

if not any(getattr(sys.flags, each, False) for each in ("isolated", "safe_path")):  # an embedded Python is isolated
    sys.path.pop(0)  # buildkit's own folder

import json
import os
import platform
import re
import sysconfig
import warnings

MYPY = False
if MYPY:
    from typing import Any, Callable


def attempt(function, default=None):
    # type: (Callable[[], Any], Any) -> Any
    try:
        return function()
    except Exception:
        return default


def python_facts():
    # type: () -> dict[str, Any]
    variable = sysconfig.get_config_var
    # Debian's default scheme outside a venv is /usr/local, which is where pip installs too.
    paths = sysconfig.get_paths()
    in_venv = getattr(sys, "base_prefix", sys.prefix) != sys.prefix or hasattr(sys, "real_prefix")
    managed = os.path.exists(os.path.join(paths["stdlib"], "EXTERNALLY-MANAGED"))
    libc = attempt(lambda: getattr(os, "confstr")("CS_GNU_LIBC_VERSION"))  # noqa: B009
    wide = "u" if sys.version_info[0] == 2 and sys.maxunicode > 0xFFFF else ""
    flags = getattr(sys, "abiflags", "m" if sys.version_info < (3, 8) else "")
    return {
        "executable": sys.executable,
        "version": platform.python_version().rstrip("+"),
        "implementation": platform.python_implementation(),
        "abi": "cp%d%d%s%s" % (sys.version_info[0], sys.version_info[1], flags, wide),
        "system": "linux" if sys.platform.startswith("linux") else sys.platform,
        "machine": platform.machine(),
        "platform": sysconfig.get_platform(),
        "glibc": libc.split()[-1] if libc else None,
        "prefix": sys.prefix,
        "scheme": dict((key, paths[key]) for key in ("purelib", "platlib", "scripts", "data")),  # noqa: C402
        "search_path": [path for path in sys.path if path and os.path.exists(path)],
        "include": paths["include"],
        "externally_managed": managed and not in_venv,
        "cflags": variable("CFLAGS") or "",
    }


def torch_facts():
    # type: () -> dict[str, Any]
    import torch

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        available = bool(attempt(torch.cuda.is_available))
    flags = attempt(lambda: torch._C._cuda_getArchFlags()) or ""
    libraries = attempt(lambda: open("/proc/self/maps").read(), "")  # noqa: SIM115
    libstdcxx = re.search(r"(/.*/libstdc\+\+\.so[.\d]*)$", libraries, re.MULTILINE)
    return {
        "version": str(torch.__version__),
        "cuda": torch.version.cuda,
        "hip": getattr(torch.version, "hip", None),
        "git": getattr(torch.version, "git_version", None),
        "path": os.path.dirname(os.path.abspath(torch.__file__)),
        "cxx11_abi": attempt(lambda: bool(torch._C._GLIBCXX_USE_CXX11_ABI)),
        "kernels": flags.split(),
        "libstdcxx": libstdcxx.group(1) if libstdcxx else None,
        "cuda_available": available,
        "cuda_warning": str(caught[0].message) if caught else None,
        "cudnn": attempt(lambda: torch.backends.cudnn.version()),
    }


if __name__ == "__main__":
    facts = torch_facts() if sys.argv[1] == "torch" else python_facts()
    sys.stdout.write("\n@@buildkit " + json.dumps(facts) + "\n")
    sys.stdout.flush()
    os._exit(0)  # torch takes a third of a second to shut down
