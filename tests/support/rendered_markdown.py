"""Markdown as GitHub's own parser, cmark-gfm, reads it."""

from html.parser import HTMLParser

import cmarkgfm
from cmarkgfm.cmark import Options


class Rendered(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags = []
        self.tables = []  # of rows, of each cell's text
        self.text = ""
        self.text_outside_code = ""  # where GitHub looks for mentions, references and emoji
        self.unfolded_text = ""
        self._open = []
        # Raw HTML is let through, as GitHub does for the tags that it allows.
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if tag == "br":
            return self.handle_data("\n")
        self._open.append(tag)
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")

    def handle_endtag(self, tag):
        if tag in self._open:
            while self._open.pop() != tag:
                pass

    def handle_data(self, data):
        data = data.replace("\N{NO-BREAK SPACE}", " ")
        self.text += data
        if "code" not in self._open:
            self.text_outside_code += data
        if "details" not in self._open:
            self.unfolded_text += data
        if {"td", "th"} & set(self._open):
            self.tables[-1][-1][-1] += data
