"""Following the manual's guides."""

import re
import shlex

from tests.support.kit import ROOT, buildkit


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def follow(guide, environment, folder):
    """Run a guide's console blocks. Each line that it shows must be printed, but for its numbers and paths."""
    steps = "".join(blocks(ROOT / "docs" / guide, "console")).split("$ buildkit ")[1:]
    assert steps
    for command, *shown in map(str.splitlines, steps):
        said = buildkit(
            *shlex.split(command), cwd=folder, env={"VIRTUAL_ENV": environment} if environment else {}, code=None
        ).said
        for line in shown:
            words = (r"\S+" if re.search(r"[\d/]", word) else re.escape(word) for word in line.split())
            assert re.search(" +".join(words), said), f"{command}: {line}\n{said}"
