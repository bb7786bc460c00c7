"""Foreign text in GitHub's Markdown, where it must stay text.

Backslashes do not stop mentions, issue links or emoji, which GitHub adds after parsing. Only code
does, so whatever could be markup goes into a code span.
"""

import re
from itertools import groupby

from kernelwatch_reports.render.formatting import clip, one_line, printable, shorten

MAX_TEXT = 400
_HARMLESS_WORD = re.compile(
    r"""[("']?
    (?![0-9a-fA-F]{7} | (?i:www)\.)  # GitHub makes links of these
    (?:[A-Za-z0-9µ]+(?:['/-][A-Za-z]+)* | [+±×-]?[0-9]+(?:[.,×][0-9]+)*[%x]? | [→×–…])
    [)"']?[.,;:?]?""",
    re.VERBOSE,
)
_LIST_MARKER = re.compile(r"[0-9]+[.)]")
_SPAN_OR_WORD = re.compile(r"(?<!\S)(\(?)`([^`]+)`(\)?[.,;:]?)(?!\S)|\S+")


def code_span(text: str, *, in_table: bool = True) -> str:
    """The text as inline code, on one line, with apostrophes for its backticks.

    A table needs `|` escaped even in code; anywhere else that backslash would show.
    """
    content = clip(one_line(text), MAX_TEXT).replace("`", "'").strip() or " "
    return "`" + (content.replace("|", "\\|") if in_table else content) + "`"


def inline_code(text: str) -> str:
    """`code_span`, outside a table."""
    return code_span(text, in_table=False)


def prose(text: str, *, in_table: bool = True) -> str:
    """A sentence: ordinary words as they are, and all else, such as its own `code`, as code."""
    matches = list(_SPAN_OR_WORD.finditer(shorten(one_line(text), 2 * MAX_TEXT)))

    def kind(match: re.Match[str]) -> str:
        if match[2]:
            return "span"
        starts_list = match is matches[0] and _LIST_MARKER.fullmatch(match[0])
        return "word" if _HARMLESS_WORD.fullmatch(match[0]) and not starts_list else "other"

    parts: list[str] = []
    for run_kind, run in groupby(matches, kind):
        if run_kind == "span":
            parts += [f"{m[1]}{code_span(m[2], in_table=in_table)}{m[3]}" for m in run]
        else:
            words = " ".join(match[0] for match in run)
            if run_kind == "other":
                code = (words[:-1] if words[-1] in ",." else words) or words
                words = code_span(code, in_table=in_table) + words[len(code) :]
            parts.append(words)
    return " ".join(parts)


def code_block(text: str, length: int = 3000) -> str:
    content = re.sub("`{3,}", lambda run: "'" * len(run[0]), clip(printable(text), length))
    return f"```text\n{content.strip(chr(10))}\n```"


def table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
