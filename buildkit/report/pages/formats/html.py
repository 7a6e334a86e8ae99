"""One self-contained page, with no script."""

from html import escape

from buildkit.base.text import duration, size
from buildkit.report.pages.markup import common
from buildkit.report.pages.page import Block, Code, Format, Page, Table, Timeline

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --shade: #8881; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
body * { overflow-wrap: anywhere; }
h2 { font-size: 1.1rem; margin: 1.8rem 0 .5rem; }
p[class] { padding: .7rem 1rem; border-left-width: 5px; border-left-style: solid; }
.ok { border-color: #2a8a4a; background: #2a8a4a20; }
.warning { border-color: #c98a00; background: #c98a0020; }
.error { border-color: #c93535; background: #c9353520; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: .25rem 1rem .25rem 0; border-bottom: 1px solid var(--line); }
td:first-child, .wide th, .wide td { white-space: nowrap; }
.wide { overflow-x: auto; }
pre { background: var(--shade); padding: .7rem 1rem; white-space: pre-wrap; font-size: 13px; }
summary { cursor: pointer; margin-top: 1.8rem; font-weight: 600; }
.timeline { display: grid; grid-template-columns: minmax(8rem, 30%) 1fr max-content; gap: 2px .8rem; font-size: 13px; }
.timeline > span { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }
.timeline div { background: var(--shade); }
.timeline i { display: block; height: 100%; min-width: 2px; background: #3b78c3; }
.timeline .cuda { background: #5b9a1e; }
.timeline .pch { background: #9467bd; }
"""
_MOST_WRAPPED_COLUMNS = 4  # a table with more scrolls sideways on a narrow screen
_KINDS = {"cuda": "cuda", "pch": "pch"}


def _timeline(block: Timeline) -> str:
    end = max(each.start + each.seconds for each in block.outcomes) or 1
    rows = [
        f'<span title="{escape(each.name)}">{escape(each.name)}</span>'
        f'<div><i class="{_KINDS.get(each.kind, "cxx")}" '
        f'style="margin-left:{each.start / end:.2%};width:{each.seconds / end:.2%}"></i></div>'
        f"<span>{duration(each.seconds)}, {size(each.peak_memory)}</span>"
        for each in block.outcomes
    ]
    legend = f"<p>From 0 to {duration(end)}. CUDA is green, C++ blue, and a precompiled header purple.</p>"
    return legend + '<div class="timeline">\n' + "\n".join(rows) + "\n</div>"


def _block(block: Block) -> str:
    if isinstance(block, Timeline):
        return _timeline(block)
    if isinstance(block, Code):
        code = f"<pre>\n{escape(block.text)}</pre>"
        return f"<details><summary>{escape(block.folded)}</summary>{code}</details>" if block.folded else code
    text = common(block, lambda link: f'<a href="{escape(link.page)}.html">{escape(link.text)}</a>')
    is_wide = isinstance(block, Table) and len(block.header) > _MOST_WRAPPED_COLUMNS
    return f'<div class="wide">{text}</div>' if is_wide else text


def render(page: Page) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{escape(page.title)}</title><style>{_STYLE}</style>"
    body = "\n".join([f"<h1>{escape(page.title)}</h1>", *map(_block, page.blocks)])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'


FORMAT = Format("html", ".html", render)
