import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch_reports.render.case_names import case_title, in_natural_order
from kernelwatch_reports.render.markdown import render_markdown
from kernelwatch_reports.render.sweeps import sweeps
from support.comparisons import many, retiled, sweep
from support.rendered_markdown import Rendered

SIZES = [16, 64, 256, 1024, 4096]


def sentence(cases):
    (found,) = sweeps(cases).values()
    return found.sentence.removeprefix("`gemm.Grouped` is ")


def test_the_comment_leads_with_the_pattern_and_folds_the_rows_with_the_largest_change_first():
    rendered = Rendered(render_markdown(retiled()))
    assert (
        "gemm.Grouped is 1.09x to 1.43x slower for tokens up to 512 (110 cases), and 1.06x to "
        "1.29x faster for tokens from 724 up (100 cases)." in rendered.unfolded_text[:400]
    )
    assert len(rendered.unfolded_text) < 700
    by_value, slower, faster = rendered.tables[:3]
    assert by_value[1] == ["tokens=16", "1.39x slower", "10"]
    for table, count in ((slower, 110), (faster, 100)):
        factors = [float(re.match(r"[\d.]+", row[1])[0]) for row in table[1:]]
        assert len(factors) == count and factors == sorted(factors, reverse=True)


@pytest.mark.parametrize(
    ("cases", "words"),
    [
        (sweep(lambda m: 1.2, m=SIZES), "1.20x slower in all 5 cases."),
        (
            sweep(lambda m: 1.2 if 64 <= m <= 1024 else 1, m=SIZES),
            "1.20x slower for `m` from 64 to 1024 (3 cases).",
        ),
        (
            sweep(lambda m, t: 0.5 if t == "fp8" else 1, m=SIZES, dtype=["bf16", "fp8", "fp4"]),
            "2.00x faster for `dtype=fp8` (5 cases).",
        ),
        (
            sweep(lambda m, t: 1.2 if t == "b" and m > 64 else 1, m=SIZES, mode=["a", "b"]),
            "1.20x slower for `mode=b` with `m` from 256 up (3 cases).",
        ),
        (
            sweep(lambda s: 1.2 if s[1] < 100 else 1, shape=[(8, n, n) for n in SIZES]),
            "1.20x slower for `shape[1]` up to 64 (2 cases).",
        ),
        (
            sweep(lambda m, n: 1.2 if m * n >= 2**18 else 1, m=SIZES, n=SIZES),
            "1.20x slower for `m × n` from 262144 up (10 cases).",
        ),
        (
            sweep(lambda m: 1.2 if (m > 20) != (m in (7, 30)) else 1, m=range(1, 41)),
            "1.20x slower for `m` from 21 up (19 of 20 cases), and 1.20x slower in 1 other case.",
        ),
        (
            sweep(lambda m: 1.2 if m % 3 == 0 else 1, m=range(1, 41)),
            "1.20x slower in 13 cases of 40, with no pattern by parameter.",
        ),
    ],
)
def test_a_sweep_is_summed_up_by_parameter(cases, words):
    assert sentence(cases) == words


def test_inconclusive_cases_are_counted_but_not_called_slower():
    cases = sweep(lambda m: 1.2 if m > 16 else 1, m=SIZES)
    cases[2].verdict = "inconclusive"
    assert sentence(cases) == "1.20x slower for `m` from 64 up (3 of 4 cases)."


@pytest.mark.parametrize(
    ("peer", "ratio", "words"),
    [
        (True, 1, "1.20x slower in all 5 cases."),
        (True, 1.2, "1.20x slower in all 10 cases."),
        (False, 1, "1.20x slower for `call number=unset` (5 cases)."),
    ],
)
def test_a_scripts_further_calls_neither_hide_nor_dilute_its_sweep(peer, ratio, words):
    further = sweep(lambda m: ratio, m=SIZES)
    for case in further:
        case.peer, case.params["call number"] = peer, "#2"
    assert sentence([*sweep(lambda m: 1.2, m=SIZES), *further]) == words


@given(st.lists(st.sampled_from([0.5, 1.0, 1.0, 2.0]), min_size=15, max_size=15))
def test_every_changed_case_is_counted_once_whatever_the_pattern(ratios):
    given_ratios = iter(ratios)
    for found in sweeps(sweep(lambda *_: next(given_ratios), m=SIZES, mode="abc")).values():
        for verdict, ratio in (("slower", 2.0), ("faster", 0.5)):
            counts = re.findall(rf"{verdict} (?:in (?:all )?|for [^(]*\()(\d+)", found.sentence)
            assert sum(map(int, counts)) == ratios.count(ratio)


def test_sizes_sort_as_numbers_and_words_as_their_author_listed_them():
    cases = sweep(lambda *_: 1, size=["small", "large"], shape=[(128, 8), (16, 4096), (16, 512)])
    assert [case_title(case.name, case.params) for case in in_natural_order(cases)] == [
        f"gemm.Grouped size={size}, shape={shape}"
        for size in ("small", "large")
        for shape in ((16, 512), (16, 4096), (128, 8))
    ]


def test_forty_long_sweeps_fit_in_a_comment_with_the_worst_case_first():
    document = many(5000, slower=3000)
    random.Random(0).shuffle(document.cases)
    markdown = render_markdown(document)
    assert len(markdown.encode()) <= 65_536
    assert "The worst is `shape=(2999, 4096)`" in markdown[:500]
