"""The manual is true: its links lead somewhere, its commands parse, and its guides print what they show."""

import re
import shlex

import pytest

from buildkit.cli.arguments import build_parser
from tests.support import apex
from tests.support.kit import ROOT, buildkit, tiny_project, write, zipped

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / file if file else page
        assert linked.exists() and (not anchor or anchor in anchors(linked)), f"{file}#{anchor}"


def test_each_command_parses():
    text = "".join(each for page in PAGES for each in blocks(page, "(?:sh|console)"))
    commands = re.findall(r"^(?:\$ )?buildkit ((?!was ).+)", text, re.MULTILINE)
    assert len(commands) > 50
    for each in commands:
        assert build_parser().parse_args(shlex.split(each.partition(" > ")[0], comments=True)).handler, each


def follow(guide, environment, folder):
    """Run a guide's console blocks. Each line that it shows must be printed, but for its numbers and paths."""
    steps = "".join(blocks(ROOT / "docs" / guide, "console")).split("$ buildkit ")[1:]
    assert steps
    for command, *shown in map(str.splitlines, steps):
        said = buildkit(*shlex.split(command), cwd=folder, env={"VIRTUAL_ENV": environment}, code=None).said
        for line in shown:
            words = (r"\S+" if re.search(r"[\d/]", word) else re.escape(word) for word in line.split())
            assert re.search(" +".join(words), said), f"{command}: {line}\n{said}"


@pytest.mark.heavy
def test_the_guides_for_apex_and_for_failures(target, nvcc13, tmp_path):
    zipped(apex.tree(tmp_path / "master", "master"), tmp_path / "apex-master.zip", "apex-master/")
    write(tmp_path, {"train.log": "ImportError: cannot import name 'amp' from 'apex' (/env/apex/__init__.py)\n"})
    follow("apex.md", env := target("cuda12"), tmp_path)
    follow("troubleshooting.md", env, tmp_path)


@pytest.mark.slow
def test_the_guides_for_kernels_and_for_teams(target, tmp_path):
    follow("kernels.md", env := target("cpu"), project := tiny_project(tmp_path / "my-ops", name="my_ops"))
    follow("teams.md", env, project)
