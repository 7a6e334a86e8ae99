"""The manual is true: its links lead somewhere, its commands parse, and its guides print what they show."""

import re
import shlex

import pytest

from buildkit.cli.arguments import build_parser
from tests.support import apex
from tests.support.kit import ROOT, tiny_project, write, zipped
from tests.support.manual import blocks, follow

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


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
