import ast
import os
import pty
import re
import subprocess
import sys

import pytest

from buildkit.cli.arguments import build_parser, flags_of
from buildkit.source.recipes import catalogue
from tests.support.kit import BUILDKIT, ROOT, buildkit, tool

SOURCES = sorted((ROOT / "buildkit").rglob("*.py"))


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["biuld"], "'build'"),
        (["build", "apex", "--provison"], "'--provision'"),
        (["build", "apex", "--mode", "ful"], "'full'"),
        (["build", "apex", "--jobs", "0"], "--help"),
        (["plan", "apex", "--arch", "fast"], "sm_86"),
        (["plan", "apex", "--python", "/absent"], "--python"),
        (["report"], "buildkit logs"),
        (["cache", "prune", "--max-size", "lots"], "20GB"),
        (["toolkit", "install", "new"], "12.8"),
    ],
)
def test_bad_arguments_give_one_json_error_with_the_next_step(words, hint):
    ran = buildkit(*words, "--json", code=2)
    assert hint in ran.json["error"]["fix"] and "Traceback" not in ran.err


def test_help_imports_nothing_heavy():
    said = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "buildkit", "--help"], capture_output=True, text=True
    )
    assert "build" in said.stdout and not re.search(r"\| +(rich|git|packaging|psutil)$", said.stderr, re.MULTILINE)


def test_every_command_starts_without_posix_modules():
    modules = [f"buildkit.cli.commands.{path.stem}" for path in (ROOT / "buildkit/cli/commands").glob("[a-z]*.py")]
    absent = (
        "import sys, pathlib, subprocess; sys.modules.update(dict.fromkeys(['fcntl', 'pwd', 'grp', 'resource', 'pty']))"
    )
    assert (
        subprocess.run([sys.executable, "-c", f"{absent}; import buildkit.api, {', '.join(modules)}"]).returncode == 0
    )


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*BUILDKIT, "recipes"], stdout=writer, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("plain", [False, True])
def test_live_progress_on_a_narrow_terminal(plain, target):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "20"} | ({"NO_COLOR": "1"} if plain else {})
    child = subprocess.Popen(
        [*BUILDKIT, "build", "example", "--python", target()], stdout=theirs, stderr=theirs, env=env
    )
    assert child.wait() == 3
    screen = os.read(ours, 1 << 16).decode()
    assert "probe" in screen and "\x1b[2K" in screen and "torch is not installed" in screen
    assert ("\x1b[1;31m" in screen) is not plain


@pytest.mark.parametrize(("typed", "offered"), [("--pro", "--provision"), ("torch-sc", "torch-scatter")])
def test_bash_completion(typed, offered):
    script = buildkit("completion", "bash").out
    ask = f'COMP_WORDS=(buildkit build {typed}); COMP_CWORD=2; _shtab_buildkit; echo "${{COMPREPLY[@]}}"'
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    said = subprocess.run([tool("bash"), "-c", f"{script}\n{ask}"], capture_output=True, text=True, env=env)
    assert said.stdout == f"{offered}\n"


def test_the_reference_has_every_command_and_flag():
    reference = (ROOT / "docs/reference.md").read_text()
    for command, flags in flags_of(build_parser()).items():
        assert re.search(rf"^\| (`[^|]*, )?`{command}\b", reference, re.MULTILINE), command
        assert [word for word in flags if word not in reference and word not in ("-h", "--help")] == []


def test_only_entry_points_and_scripts_in_the_target_touch_the_environment():
    touching = {
        path.relative_to(ROOT / "buildkit").as_posix()
        for path in SOURCES
        if re.search(r"os\.(environ|getenv|putenv)", path.read_text())
    }
    entry_points = {
        "api.py",
        "cli/main.py",
        "cli/jit_service.py",
        "workflows/matrix_cell.py",
        "compile/run/remote.py",
        "compile/jit/plain_python.py",
    }
    assert {name for name in touching if not name.startswith("compile/backend/")} == entry_points


def test_no_module_tests_for_an_extension_by_name():
    names = {spelling for name in catalogue.known({}) for spelling in (name, name.replace("-", "_"))}
    for path in SOURCES:
        assert not names & {
            node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant)
        }
