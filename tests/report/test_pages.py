import html
import json
import re
from dataclasses import replace
from xml.etree import ElementTree

import mwparserfromhell
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from buildkit.base.errors import InputError, Notice
from buildkit.model.compilation import Compilation, Outcome
from buildkit.model.options import Options
from buildkit.model.record import Status, blank
from buildkit.model.source import Clone, Kind, Origin
from buildkit.plan.planner import decide
from buildkit.report.pages import formats
from buildkit.report.pages.build_page import build_report
from buildkit.report.pages.page import Code, Page, Paragraph
from buildkit.report.records import store
from buildkit.source.recipes import catalogue
from tests.support.kit import build, buildkit, commit, git, tiny_project, write
from tests.support.standins import facts

NASTY = (
    "```\n]]> </pre> </nowiki> <script>alert(1)</script> {{template}} [[link]] &amp; "
    "中文\n</details>\n````\n[bold red]x[/]"
)
MARKDOWN = MarkdownIt("commonmark").enable("table")


def saved(home, id="20260101-000000-apex-0001", machine=None, log=NASTY, **fields):
    recipe, machine = catalogue.load(catalogue.find("apex", {})), machine or facts()
    record = replace(
        blank("apex", Options()),
        id=id,
        status=Status.SUCCEEDED,
        recipe=recipe,
        facts=machine,
        record=home.records / f"{id}.json",
    )
    record = replace(
        record, plan=decide("apex", recipe, machine, Options(arch="8.6")), started="2026-01-01T00:00:00", **fields
    )
    store.save(record)
    write(home.records, {f"{id}.log": log})
    return record


def code_blocks(name, text):
    if name == "markdown":
        return [token.content[:-1] for token in MARKDOWN.parse(text) if token.type == "fence"]
    if name == "confluence":
        root = ElementTree.fromstring(f'<page xmlns:ac="ac" xmlns:ri="ri">{text}</page>')
        return [each.text or "" for each in root.iter("{ac}plain-text-body")]
    if name == "mediawiki":
        page = mwparserfromhell.parse(text)
        assert not page.filter_templates() and not page.filter_wikilinks()
        return [html.unescape(str(tag.contents))[1:-1] for tag in page.filter_tags() if tag.tag == "pre"]
    return [html.unescape(each) for each in re.findall(r"<pre>\n([^<]*)</pre>", text)]


@pytest.mark.parametrize("name", ["markdown", "mediawiki", "confluence", "html"])
def test_the_log_stays_text_in_every_format(name, home):
    timeline = Compilation((Outcome("<script>.cu", "cuda", "compiled", (), 1, 2),))
    saved(home, warnings=(Notice("odd", NASTY),), compilation=timeline)
    text = buildkit("report", "last", "--format", name).out
    blocks = code_blocks(name, text)
    assert blocks[-1] == NASTY and blocks[0] == "buildkit build apex --mode full --arch 8.6"
    assert name == "confluence" or "<script" not in (MARKDOWN.render(text) if name == "markdown" else text)
    order = [
        text.index(each) for each in ("was built", "To repeat", "Environment", "Warnings", "The record", "The log")
    ]
    assert order == sorted(order)


def as_rendered(text):
    """What a browser saves of a wiki that has coloured the code."""
    return re.sub(r"&quot;\w+&quot;", r'<span class="key">\g<0></span>', MARKDOWN.render(text))


STORED = {
    "as it is": lambda text: text.encode(),
    "by Windows": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "in an export": lambda text: f"<mediawiki><text>{html.escape(text)}</text></mediawiki>".encode(),
    "by an API": lambda text: json.dumps({"body": {"storage": {"value": text}}}).encode(),
}


@pytest.mark.parametrize("how", STORED)
@pytest.mark.parametrize("name", ["markdown", "rendered", "mediawiki", "confluence", "html", "json"])
def test_the_record_comes_back_from_a_stored_page_with_no_names(name, how, home, tmp_path, monkeypatch):
    forged = '{"buildkit_record": 1, "target": "evil"}'
    clone = Clone("c" * 40, "https://git.example.invalid/lin/ops.git", is_pushed=True)
    inputs = {"$CPATH": "/nfs/lin/inc:/opt/a  <b> & `c`"}
    first = saved(home, log=forged, user="lin", host="node7", user_home="/nfs/lin", clone=clone, inputs=inputs)
    text = formats.named(name.replace("rendered", "markdown")).render(build_report(store.load(first.record)))
    assert "node7" not in text and "/nfs" not in text
    page = write(tmp_path, {"page": STORED[how](as_rendered(text) if name == "rendered" else text)}) / "page"
    monkeypatch.setenv("HOME", "/home/wei")
    back = store.find(str(page), home)
    assert (back.recipe, back.plan, back.clone, back.target) == (first.recipe, first.plan, clone, "apex")
    assert back.inputs == {"$CPATH": "/home/wei/inc:/opt/a  <b> & `c`"}


def test_a_page_with_no_whole_record_is_an_error(home, tmp_path):
    text = formats.named("markdown").render(build_report(saved(home)))
    pages = {"holds no record": "# old", "holds 2 records": text * 2, "is damaged": text.partition('"plan"')[0]}
    for said, page in pages.items():
        with pytest.raises(InputError, match=said):
            store.find(str(write(tmp_path, {"page.md": page}) / "page.md"), home)


def test_compiler_warnings_are_grouped_and_folded_below_the_repairs(home):
    warnings = tuple(f"k{at}.cu:3: warning: it is deprecated" for at in range(37))
    record = saved(home, compiler_warnings=warnings, repairs=(Notice("mended", "Mended."),), pins=("numpy==2.1",))
    text = formats.named("markdown").render(build_report(record))
    assert text.count("it is deprecated") == 1 and "<summary>Compiler warnings: 37</summary>" in text
    assert text.index("Mended.") < text.index("numpy==2.1") < text.index("it is deprecated")


@pytest.mark.parametrize(
    ("fields", "offered"),
    [
        ({"source": Origin(Kind.GIT, "https://example.invalid/a.git", commit="c")}, ["buildkit replay PAGE"]),
        ({"source": Origin(Kind.FOLDER, "/a"), "target": "/a"}, ["buildkit replay PAGE --source FOLDER"]),
        ({"source": Origin(Kind.ARCHIVE, "/a.whl"), "target": "/a.whl"}, []),
        ({"run_command": "buildkit run -- python a.py"}, []),
        ({}, []),
    ],
)
def test_replay_is_offered_only_where_it_takes_the_page(fields, offered, home):
    blocks = code_blocks("markdown", formats.named("markdown").render(build_report(saved(home, **fields))))
    assert [each for each in blocks if each.startswith("buildkit replay")] == offered


@pytest.mark.slow
def test_a_clone_and_a_git_url_replay_from_their_pages_in_another_home(target, tmp_path):
    env, remote = target("cpu"), tiny_project(tmp_path / "remote", "static int unused;")
    first = commit(remote)
    git(tmp_path, "clone", "-q", address := remote.as_uri(), clone := tmp_path / "clone")
    ran = build(clone, env)
    assert {"remote": address, "commit": first, "has_changes": False}.items() <= ran.json["clone"].items()
    text = buildkit("report", "--out", tmp_path / "clone.md", "--json").json["text"]
    assert f"buildkit build {address} --ref {first} --mode cpp" in text and "with no uncommitted change" in text
    build(address, env)
    pages = ["clone.md", "markdown", "mediawiki", "confluence", "html", "json"]
    for name in pages[1:]:
        buildkit("report", "--format", name, "--out", tmp_path / name)
    write(clone, {"other.cpp": ""})
    assert buildkit("plan", clone, "--python", env, "--json").json["clone"]["has_changes"]
    commit(write(remote, {"other.cpp": "// later"}))
    for name in pages:
        words = ["replay", tmp_path / name, "--python", env, "--json"]
        assert buildkit(*words, env={"BUILDKIT_HOME": tmp_path / f"home for {name}"}).json["identical"]


@pytest.mark.slow
def test_the_console_counts_the_warnings_of_someone_elses_code(target, tmp_path):
    said = buildkit("build", tiny_project(tmp_path / "tiny", "static int one, two;"), "--python", target("cpu")).said
    assert "Compiler warnings: 2." in said and "defined but not used" not in said


PIECES = st.lists(st.sampled_from([*"`*_[]<>|&#-=~\\!a1.:' \n", "]]>", "</pre>", "{{", "}}"]), min_size=1).map("".join)


@given(PIECES, st.sampled_from(["markdown", "mediawiki", "confluence", "html"]))
def test_any_text_survives(text, name):
    rendered = formats.named(name).render(Page("t", (Paragraph(f"{text}x"), Code(text))))
    assert code_blocks(name, rendered) == [text]
    if name == "markdown":
        assert html.unescape(re.search(r"<p>([^<]*)</p>", MARKDOWN.render(rendered))[1]) == " ".join(f"{text}x".split())


def test_names_are_removed_unless_asked_for(home):
    log = "/nfs/lin/env/a.h /home/wei/x C:\\Users\\wei\\y lin@node7.lab on node7, linking https://a:hunter2@example.invalid"
    saved(home, log=log, user="lin", host="node7.lab", user_home="/nfs/lin")
    assert "~/env/a.h ~/x ~\\y <user>@<host> on <host>, linking https://****@example.invalid" in buildkit("report").out
    kept = buildkit("report", "--no-redact").out
    assert "lin@node7.lab" in kept and "hunter2" not in kept


def test_escape_codes_never_reach_the_terminal(home):
    saved(home, log="\x1b]0;title\x07\x1b[2J[bold]error:[/bold] 中文\n")
    assert buildkit("logs", "last").out == "[bold]error:[/bold] 中文\n"


def test_finding_records(home, tmp_path):
    first, second = saved(home), saved(home, "20260102-000000-apex-0002")
    write(home.records, {"20260103-000000-apex-0003.json": '{"schema": 1, "sta'})
    listed = buildkit("logs", "--json")
    assert [each["id"] for each in listed.json["builds"]] == [second.id, first.id] and "Skipped" in listed.err
    assert buildkit("report", "20260101", "--json").json["id"] == first.id
    assert "starts 3 ids" in buildkit("report", "2026", code=2).err
    copied = (
        write(tmp_path, {"copy.json": first.record.read_text().replace("\n", "\r\n").encode("utf-16")}) / "copy.json"
    )
    assert replace(store.load(copied), record=first.record) == first
    newer = write(tmp_path, {"newer.json": json.dumps({"schema": 2})}) / "newer.json"
    assert "Upgrade buildkit" in buildkit("report", newer, code=2).err


def test_diff_puts_what_matters_first(home):
    first = saved(home, host="a")
    second = saved(home, "20260102-000000-apex-0002", facts(nvcc=("13.0.88",)), host="b")
    found = buildkit("diff", first.id, second.id, "--json").json["differences"]
    assert [each["name"] for each in found[:3]] == ["fallback", "mode", "toolkit"] and found[-1]["name"] == "host"


def test_a_wiki_section_is_rewritten_without_needless_change(home, tmp_path):
    first = saved(home)
    buildkit("report", "--all", "--out", tmp_path / "wiki")
    stamp = (tmp_path / f"wiki/{first.id}.md").stat().st_mtime_ns
    second = saved(home, "20260102-000000-apex-0002", facts("2.13.0", None))
    buildkit("report", "--all", "--out", tmp_path / "wiki")
    assert (tmp_path / f"wiki/{first.id}.md").stat().st_mtime_ns == stamp
    index = MARKDOWN.render((tmp_path / "wiki/index.md").read_text())
    assert "<th>Features</th>" in index
    assert f'<a href="{first.id}.md">full</a>' in index and f'<a href="{second.id}.md">python (fallback)</a>' in index
    buildkit("report", "--all", "--format", "mediawiki", "--out", tmp_path / "wiki")
    links = mwparserfromhell.parse((tmp_path / "wiki/index.wiki").read_text()).filter_wikilinks()
    assert {first.id, second.id} <= {str(link.title) for link in links}  # pages of their own, not subpages


def test_a_page_of_the_users_is_never_overwritten(home, tmp_path):
    saved(home)
    folder = write(tmp_path / "docs", {"index.md": "mine", "index.html": "mine", "torch-scatter/setup.py": ""})
    buildkit("report", "--all", "--out", folder, code=2)
    buildkit("index", "--out", folder, code=2)
    assert [path.read_text() for path in folder.rglob("index.*")] == ["mine", "mine"]
