"""GCC names a system header by its real path, so a link that is retargeted has to be noticed in another way."""

import pytest

from tests.support.kit import build, buildkit, python_says, write
from tests.support.layouts import module

SETUP = """from setuptools import Extension, setup
setup(name="jit", version="1", ext_modules=[Extension("jit", ["c.cpp"], extra_compile_args={flags})])"""
PROGRAM = "from torch.utils.cpp_extension import load\nprint(load('jit', ['c.cpp'], extra_cflags={flags}).answer())"


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("command", ["build", "run"])
def test_a_retargeted_link_is_noticed(command, target, tmp_path):
    write(
        tmp_path,
        {f"{at}/{name}": text for at in "12" for name, text in (("v.h", '#include "w.h"'), ("w.h", f"#define V {at}"))},
    )
    flags, env = ["-isystem", str(tmp_path / "include")], target("cpu")
    contents = {"setup.py": SETUP.format(flags=flags), "t.py": PROGRAM.format(flags=flags)}
    folder = write(tmp_path / "project", {"c.cpp": module("V", "#include <v.h>", "jit"), **contents})
    for at in "12":
        (tmp_path / "include").unlink(missing_ok=True)
        (tmp_path / "include").symlink_to(at)
        if command == "run":
            assert buildkit("run", "--python", env, "--", "python", "t.py", cwd=folder).out.strip() == at
        else:
            build(folder, env)
            assert python_says(env, "import jit; print(jit.answer())") == at
