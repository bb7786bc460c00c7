import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from kernelwatch_reports.comparison import (
    Device,
    Failure,
    LaunchedKernel,
    Metric,
    Notice,
    Revision,
    Side,
)
from kernelwatch_reports.render.markdown import render_markdown
from kernelwatch_reports.render.markdown_text import code_span, prose
from support.comparisons import comparison, every_kind, many, timed
from support.rendered_markdown import Rendered

MARKUP = [
    *["|", "\\|", "\\", "`", "```", "\n```\n", "~~~", "\n", "\r", "\n\n# ", " ", "\u2028", "1. "],
    *["@octocat", "@org/team", "#12", "GH-12", ":tada:", "deadbeef1", "$x$", "- ", "---", "> "],
    *["<img src=x>", "</details>", "<!--", "&#64;a", "[a](b)", "![a](b)", "[^1]", "**", "_", "a"],
    *["https://example.com", "www.example.com", "a@example.com", "www.", "http:", "mailto:"],
]
FOREIGN = st.lists(st.sampled_from(MARKUP) | st.text(max_size=3), max_size=6).map("".join)
ACTED_ON = re.compile(r"@|#\d|GH-\d|:\w+:|\bdeadbeef1\b|\$|example\.com")


def with_text_everywhere(text):
    def side(config):
        return Side(
            value=1.0,
            failure=Failure(message=text, details=text),
            kernels=[
                LaunchedKernel(name="k", config=config, arguments={f"a{text}": config}),
                LaunchedKernel(name=f"void {config}<{text}>", operator=text),
            ],
            speedups={text: 2.0},
        )

    metric = Metric(name=text, unit=text, base=1, head=2, verdict="slower")
    case = timed(
        text, "slower", 1.1, text, base=side(f"a{text}"), head=side(f"b{text}"), metrics=[metric]
    )
    case.unit = case.reason = case.reproduce = text
    case.notes = [text]
    return comparison(
        case,
        case,
        base=Revision(commit=text, label=text),
        device=Device(kind="gpu", name=text, versions={text: text}, flops_ceilings={text: 1.0}),
        warnings=[Notice(message=text, remedy=text)],
        error=text,
        left_out=[text],
    )


def structure(rendered):
    shapes = [[len(row) for row in table] for table in rendered.tables]
    return [tag for tag in rendered.tags if tag not in ("code", "br")], shapes


@given(FOREIGN)
@example(" www. ")
def test_foreign_text_makes_no_markup_link_or_mention(text):
    rendered = Rendered(render_markdown(with_text_everywhere(f"{text}.{text}")))
    assert structure(rendered) == structure(Rendered(render_markdown(with_text_everywhere("x"))))
    assert not ACTED_ON.search(rendered.text_outside_code)


@pytest.mark.parametrize("text", ["a|b", "a\\|b", "a\\", "<b>&amp;</b>", "*a* _b_ @c #1"])
@pytest.mark.parametrize("escape", [code_span, prose])
def test_a_cell_shows_its_text_exactly(escape, text):
    assert Rendered(f"| a | b |\n|-|-|\n| {escape(text)} | end |").tables[0][1] == [text, "end"]


def test_a_sentence_stays_prose_and_keeps_its_own_code():
    sentence = "Git can't find it (2 tries, 1.5% done). Run `git fetch --unshallow`."
    assert prose(sentence) == sentence
    assert prose("Ask @octocat about x_y.") == "Ask `@octocat` about `x_y`."


def test_a_small_report_in_full():
    document = comparison(timed("a.B", "slower", 1.043), false_alarm_bound=0.01)
    assert render_markdown(document).replace("\N{NO-BREAK SPACE}", " ") == (
        "### 🔴 Blocked: 1 case got slower (1.04x).\n\n"
        "Head `aaaaaaaa` against merge base `bbbbbbbb`.\n\n"
        "**Worse (1)**\n\n"
        "| Case | Change | Base | Head |\n"
        "| :-- | :-- | --: | --: |\n"
        "| `a.B` `shape=(4096, 4096)` | **1.04x slower**<br>[1.038, 1.048] "
        "| 18.0 µs | 18.8 µs |\n\n"
        "<sub>False-alarm bound: identical code gets any case called slower in at most 1% of "
        "comparisons. Threshold: 1%.</sub>\n"
    )


def test_inconclusive_cases_and_family_means_are_in_view_and_the_rest_is_folded():
    rendered = Rendered(render_markdown(every_kind()))
    assert "gemm.Fp8 shape=(16, 8192)" in rendered.unfolded_text
    assert "casts.Nvfp4\n1.03x slower\n2" in rendered.unfolded_text
    for folded in ("casts.Fp8 shape=(4096, 4096)", "norm.time_new", "Traceback"):
        assert folded in rendered.text
        assert folded not in rendered.unfolded_text


def test_5000_cases_fit_worst_first_and_the_rest_are_counted():
    document = many(5000, slower=3000)
    for index, case in enumerate(document.cases):
        case.name = f"casts.Family{index % 40}.time_{index}"
    markdown = render_markdown(document)
    assert 60_000 < len(markdown.encode()) <= 65_536
    rendered = Rendered(markdown)
    rows = [row for table in rendered.tables if table[0][0] == "Case" for row in table[1:]]
    slower = [int(re.search(r"\((\d+)", row[0])[1]) for row in rows if "slower" in row[1]]
    assert slower == list(range(2999, 2999 - len(slower), -1))
    assert f"{3000 - len(slower):,} cases under “Worse”" in rendered.unfolded_text
    assert f"{2000 - (len(rows) - len(slower)):,} cases under “Unchanged”" in rendered.text


def test_enormous_text_in_every_field_still_fits_and_shows_the_worst_case():
    document = with_text_everywhere("💥| x " * 3000)
    document.cases[0].notes *= 50
    document.warnings *= 100
    markdown = render_markdown(document)
    assert len(markdown.encode()) <= 65_536
    assert "1.10x slower" in Rendered(markdown).unfolded_text
