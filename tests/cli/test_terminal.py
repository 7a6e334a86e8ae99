"""What a person sees in a terminal of 80 columns."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from buildkit.base.errors import near_miss
from buildkit.base.text import inert
from buildkit.cli.wrapping import wrapped
from tests.support.kit import BUILDKIT, build, buildkit, tiny_project


def on_terminal(*words, cwd=None):
    """The lines that stay on the screen."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    env = os.environ | {"TERM": "dumb"}  # with no live status line
    child = subprocess.Popen([*BUILDKIT, *map(str, words)], stdout=theirs, stderr=theirs, cwd=cwd, env=env)
    os.close(theirs)
    said = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as screen:
        while more := screen.read(4096):
            said += more
    child.wait()
    return [line for line in inert(said.decode()).split("\n") if not re.match(r"\[\d", line)]


@pytest.mark.slow
def test_a_fallback_fits_says_each_thing_once_and_ends_with_its_cure(target, apex):
    env = target("cpu")
    lines = on_terminal("build", "apex", "--source", apex, "--python", env)
    whole = " ".join(" ".join(lines).split())
    assert all(len(line) <= 80 or " " not in line.strip() or line.startswith("    ") for line in lines), lines
    assert whole.count("is a CPU build") == 1 and f"Environment: {env} " in whole and whole.endswith("buildkit advise")
    (command,) = (line for line in lines if " -c " in line)
    assert subprocess.run(command, shell=True, cwd="/").returncode == 0


@pytest.mark.slow
def test_a_success_is_named_after_its_project_and_ends_with_the_next_step(target, tmp_path):
    env, project = target("cpu"), tiny_project(tmp_path / "checkout")
    last = buildkit("build", ".", "--no-install", "--python", env, cwd=project).out.splitlines()[-1]
    assert last.startswith("  Next, to install it:  buildkit build ")
    assert "-tiny-" in build(".", env, cwd=project).json["id"]
    assert buildkit("build", ".", "--python", env, cwd=project).out.endswith(" -c 'import torch, tiny'\n")


@pytest.mark.slow
def test_a_compilers_error_wraps_between_words_and_starts_with_its_place(target, tmp_path):
    words = " ".join(["unbroken"] * 20)
    lines = on_terminal(
        "build", tiny_project(tmp_path / "t", f'static_assert(false, "{words}");'), "--python", target("cpu")
    )
    assert all(len(line) <= 80 for line in lines if "unbroken" in line)
    assert re.search(r"^\S*other.cpp:2:\d+:\s+error:\D+?(\sunbroken){20}", "\n".join(lines), re.MULTILINE)


@pytest.mark.slow
def test_a_failures_report_starts_with_the_cause_and_the_cure(target, tmp_path):
    build(tiny_project(tmp_path / "tiny", "#include <boost/absent.hpp>"), target("cpu"), code=5)
    paragraphs = [line for line in buildkit("report").out.splitlines() if line and not line.startswith("#")]
    assert [each.split(":")[0] for each in paragraphs[1:3]] == ["Cause", "Cure"] and "boost/absent" in paragraphs[1]


@pytest.mark.parametrize(
    "whole",
    [
        "`buildkit build ./ops --provision`",
        "/data/my own work/论文 代码/ops/kernel.cu",
        "C:\\Program Files\\NVIDIA GPU Computing Toolkit\\CUDA",
    ],
)
@pytest.mark.parametrize("before", range(0, 80, 7))
def test_commands_and_paths_stay_whole_wherever_they_fall(whole, before):
    command = "buildkit build 'a b' --arch 8.6"
    lines = wrapped(f"{'word ' * (before // 5)}{whole} and more words. To mend it:  {command}", 80, "! ")
    assert any(whole in line for line in lines) and lines[-1].endswith(f"  {command}")
    assert all(len(line) <= 80 for line in lines)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("aepx", "apex"), ("flash", "flash-attn"), ("--pyhton", "--python"), ("torch-geometric", None), ("--foo", None)],
)
def test_only_a_near_miss_is_offered(typed, meant):
    fix = near_miss(typed, ["apex", "flash-attn", "torch-scatter", "--python", "--force"])
    assert fix == f"Did you mean '{meant}'?" if meant else fix.startswith("Known: ")
