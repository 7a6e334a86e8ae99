"""The environment of one MSVC toolset."""

from __future__ import annotations

import re
from pathlib import Path

from buildkit.base import process, secrets
from buildkit.base.errors import Refusal
from buildkit.base.process import Environment
from buildkit.model.facts import Compiler, Python


def environment(compiler: Compiler, python: Python, scratch: Path, env: Environment) -> dict[str, str]:
    """The toolset's variables, with Python's headers and import library. A venv or an embedded Python has neither."""
    found = _of_toolset(compiler, scratch, env)
    for name, folder in (("INCLUDE", python.include), ("LIB", python.include.with_name("libs"))):
        found[name] = ";".join(filter(None, [found.get(name, env.get(name, "")).rstrip(";"), str(folder)]))
    return found


def _of_toolset(compiler: Compiler, scratch: Path, env: Environment) -> dict[str, str]:
    """What vcvarsall.bat sets for this toolset. DISTUTILS_USE_SDK stops setuptools from choosing another."""
    # A developer prompt has it all already. People also put cl's folder on PATH by hand, in any prompt.
    is_prompt = env.get("INCLUDE") and env.get("VSCMD_ARG_TGT_ARCH") in (None, compiler.target)
    if compiler.origin == "PATH" and is_prompt:
        return {"DISTUTILS_USE_SDK": "1"}
    toolset = compiler.cxx.parent.parent.parent.parent  # VC/Tools/MSVC/14.38.33130/bin/Hostx64/x64/cl.exe
    vcvars = toolset.parent.parent.parent / "Auxiliary" / "Build" / "vcvarsall.bat"
    # In a file and a variable, because cmd.exe has its own rules for quotes on a command line.
    script = scratch / "vcvars.bat"
    # With /u it writes UTF-16, whatever the console's code page is.
    line = f'@call "%VCVARS%" x64 -vcvars_ver={toolset.name} && cmd /d /u /c set > variables.txt\r\n'
    script.write_bytes(line.encode())
    shell = env.get("COMSPEC", "cmd.exe")
    inherited = secrets.without_secrets(env) | {"VCVARS": str(vcvars)}
    result = process.run([shell, "/d", "/c", script.name], cwd=scratch, env=inherited, timeout=300)
    listed = (scratch / "variables.txt").read_text("utf-16-le") if result.ok else ""
    found = {name.upper(): value for name, value in re.findall(r"^(\w+)=(.*)$", listed, re.MULTILINE)}
    if "INCLUDE" not in found:
        fix = "Repair the C++ Build Tools, or run buildkit from an x64 Native Tools prompt."
        raise Refusal("msvc-missing", f"{vcvars} did not set up the compiler: {result.last(2)}", fix)
    changed = {name: value for name, value in found.items() if env.get(name) != value and name != "VCVARS"}
    return changed | {"DISTUTILS_USE_SDK": "1"}
