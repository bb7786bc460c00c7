"""The manual's links, and the source's mentions of its pages, lead somewhere."""

import re
from html import unescape
from pathlib import Path
from urllib.parse import unquote, urlsplit

import cmarkgfm
import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SOURCE_FOLDERS = ("ci", "kernels", "reports", "benchmarks", "scripts", ".github")


def rendered(page):
    return cmarkgfm.github_flavored_markdown_to_html(page.read_text(encoding="utf-8"))


def anchors(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"<h\d>(.*?)</h\d>", rendered(page))
    texts = (unescape(re.sub(r"<.*?>", "", heading)).lower() for heading in headings)
    return {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in texts}


def resolves(link, page):
    address = urlsplit(link)
    if address.scheme:
        return True
    target = page.parent / unquote(address.path) if address.path else page
    return target.exists() and (not address.fragment or address.fragment in anchors(target))


def broken_links(page):
    links = re.findall(r'<(?:a href|img src)="(.*?)"', rendered(page))
    return [link for link in links if not resolves(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_page_picture_or_heading_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "# Base's `rules`\n\n"
        "[sound](#bases-rules) [sound](a.md#bases-rules) [away](https://example.org/b.md)\n"
        "[page](b.md) ![picture](c.png) [heading](a.md#comment)\n\n"
        "```sh\n# comment\n```\n"
    )
    assert broken_links(page) == ["b.md", "c.png", "a.md#comment"]


def test_every_page_that_the_source_names_exists():
    files = (path for name in SOURCE_FOLDERS for path in (ROOT / name).rglob("*"))
    mentions = {
        mention.decode()
        for path in files
        if path.is_file() and path.suffix != ".pyc"
        for mention in re.findall(rb"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_bytes())
    }
    assert mentions
    assert [mention for mention in mentions if not resolves(mention, ROOT / "README.md")] == []
