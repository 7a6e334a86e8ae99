"""`build -e` and `--keep`: the loop of someone who writes kernels."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.kit import (
    build,
    commit,
    edit,
    git,
    pip,
    python_project,
    python_says,
    tiny_project,
    tool,
    write,
)

SAYS = "import pkg; print(pkg.word, pkg.answer)"


def package(folder, home="pkg", **more):
    """A package in `home`, with a compiled module inside it."""
    tiny_project(folder, name="pkg")
    edit(folder / "setup.py", "CppExtension('pkg',", "CppExtension('pkg._C',")
    edit(folder / "setup.py", "version='1.0',", f"version='1.0', packages=['pkg'], package_dir={{'pkg': '{home}'}},")
    return write(folder, {f"{home}/__init__.py": "from ._C import answer\nword = 'old'\n", **more})


def compiled(ran):
    return [each["name"] for each in ran.record["compilation"]["outcomes"] if each["status"] == "compiled"]


@pytest.mark.slow
def test_the_loop(target, tmp_path):
    checkout, env = package(tmp_path / "my 代码"), target("cpu")
    commit(checkout)
    assert build(checkout, env, "-e").json["editable"]
    (module,) = checkout.glob("pkg/_C.*.so")
    assert git(checkout, "status", "--porcelain") == f"?? pkg/{module.name}"
    assert build(checkout, env, "-e").json["unchanged"]

    edit(checkout / "pkg/__init__.py", "old", "new")
    inside = subprocess.run([env / "bin/python", "-c", SAYS], cwd=checkout, capture_output=True, text=True)
    assert python_says(env, SAYS) == inside.stdout.strip() == "new 42"

    edit(checkout / "module.cpp", "ANSWER 42", "ANSWER 43\n#warning look here")
    ran = build(checkout, env, "-e")
    assert compiled(ran) == ["module.cpp"] and python_says(env, SAYS) == "new 43"
    assert f"\n{checkout}/module.cpp:9:2: warning: #warning look here" in ran.err

    write(checkout, {"other.cpp": "\n".join(f"int f{n}() {{ return absent{n}; }}" for n in range(30))})
    failed = build(checkout, env, "-e", code=5)
    assert [line for line in range(1, 31) if f"\n{checkout}/other.cpp:{line}:" in failed.err] == [1, 2, 3, 4, 5]
    assert python_says(env, SAYS) == "new 43"

    write(checkout, {"other.cpp": "int absent();\nint x = absent();"})
    build(checkout, env, "-e", code=6)
    assert python_says(env, SAYS) == "new 43"


@pytest.mark.long(after=1)
@pytest.mark.slow
@pytest.mark.parametrize("place", ["src/pkg", "python"])
def test_modules_land_where_the_projects_own_build_puts_them(place, target, tmp_path):
    checkout, env = package(tmp_path / "checkout", place), target("cpu")
    build(checkout, env, "--editable")
    assert python_says(env, "import pkg; print(pkg._C.__file__)").startswith(f"{checkout}/{place}/_C.")
    assert not build(checkout, env).json["unchanged"]
    assert python_says(env, "import pkg; print(pkg._C.__file__)").startswith(str(env))
    build(checkout, env, "-e")
    pip(env, "uninstall", "-y", "pkg")
    assert python_says(env, "import importlib.util as u; print(u.find_spec('pkg'))") == "None"


def test_only_a_folder_is_editable(target, tmp_path):
    commit(project := python_project(tmp_path / "pkg", {"pkg.py": ""}))
    error = build(f"git+{project.as_uri()}", target("cpu"), "-e", code=2).json["error"]
    assert error["id"] == "not-editable" and "Clone" in error["fix"]


@pytest.mark.slow
def test_python_that_needs_a_port_is_never_edited(target, tmp_path):
    old = {"pkg/__init__.py": "from torch._six import string_classes\n"}
    project, env = python_project(tmp_path / "old", old), target("cpu")
    error = build(project, env, "-e", code=6).json["error"]
    assert error["id"] == "editable-needs-port" and f"buildkit port {project} " in error["fix"]
    assert (project / "pkg/__init__.py").read_text() == old["pkg/__init__.py"]


@pytest.mark.slow
def test_keep_leaves_what_clangd_needs(target, tmp_path):
    project = tiny_project(tmp_path / "tiny", "#include <c10/core/ScalarType.h>\nc10::ScalarType type;")
    kept = Path(build(project, target("cpu"), "--keep").json["kept"])
    entries = json.loads((kept / "compile_commands.json").read_text())
    assert sorted(each["file"] for each in entries) == [str(project / "module.cpp"), str(project / "other.cpp")]
    assert list(kept.rglob("other.o"))
    checked = [tool("clangd"), f"--compile-commands-dir={kept}", f"--check={project / 'other.cpp'}"]
    said = subprocess.run(checked, capture_output=True, text=True).stderr
    assert "Compile command from CDB" in said and "All checks completed, 0 errors" in said


@pytest.mark.long
@pytest.mark.slow
def test_generated_files_are_renewed_and_the_users_are_never_written(target, tmp_path):
    checkout, env = tmp_path / "checkout", target("cpu")
    meanwhile = f"open({str(checkout / 'pkg/local.py')!r}, 'w').write('mine = 2')\n"
    meanwhile += f"os.system('mv {checkout}/pkg/old.py {checkout}/pkg/new.py')\n"
    contents = {"pkg/__init__.py": "", "pkg/local.py": "mine = 1", "pkg/old.py": "", ".gitignore": "local.py", "N": "1"}
    python_project(checkout, contents, setup=meanwhile + "open('pkg/made.py', 'w').write('n = ' + open('N').read())")
    for number in "12":
        build(write(checkout, {"N": number}), env, "-e")
        assert python_says(env, "from pkg import local, made; print(local.mine, made.n)") == f"2 {number}"
        assert not (checkout / "pkg/old.py").exists()
