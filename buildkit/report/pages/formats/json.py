"""The page's record alone."""

from buildkit.report.pages.page import RECORD_TITLE, Code, Format, Page


def render(page: Page) -> str:
    return "".join(f"{each.text}\n" for each in page.blocks if isinstance(each, Code) and each.folded == RECORD_TITLE)


FORMAT = Format("json", ".json", render)
