"""What the terminal, the Markdown and the HTML must all say."""

import html
import io
import math
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from kernelwatch.formats.comparison import encode_comparison
from kernelwatch_reports.comparison import (
    Case,
    Comparison,
    Device,
    LaunchedKernel,
    Metric,
    Revision,
    Side,
    Work,
)
from kernelwatch_reports.render.html import render_html
from kernelwatch_reports.render.markdown import render_markdown
from kernelwatch_reports.render.summary import headline
from kernelwatch_reports.render.terminal import print_comparison
from support.comparisons import (
    GPU,
    comparison,
    every_doubt,
    every_kind,
    several_harms,
    sweep,
    timed,
)
from support.rendered_markdown import Rendered

MINIMAL = """{"schema": 1, "base": {"commit": "1234567890"}, "head": {"commit": null},
 "cases": [{"name": "casts.Nvfp4.track_time", "params": {"shape": "(4096, 4096)"},
            "verdict": "slower", "ratio": 1.043, "interval": [1.038, 1.049]},
           {"name": "rate", "params": {}, "verdict": "slower", "ratio": 0.5, "interval": null}]}"""


def terminal_text(document):
    stream = io.StringIO()
    print_comparison(document, Console(file=stream, width=80))
    return stream.getvalue()


def markdown_text(document):
    return Rendered(render_markdown(document)).text.partition(" ")[2]


def html_text(document):
    body = render_html(document).partition("<h1>")[2].partition("<script>")[0]
    return html.unescape(re.sub("<[^>]*>", " ", body))


@pytest.fixture(params=[terminal_text, markdown_text, html_text])
def words(request):
    return lambda document: " ".join(request.param(document).split())


def test_it_leads_with_the_verdict_then_worse_then_better(words):
    text = words(every_kind())
    assert text.startswith(headline(every_kind()))
    order = ["gemm.Mx ", "gemm.Wide ", "[1.038, 1.048]", "1.02x slower", "1.25x faster", "+1.5%"]
    places = [text.index(part) for part in [*order, "norm.time_new", "+0.2%"]]
    assert places == sorted(places)


def test_it_shows_all_that_is_known(words):
    text = words(every_kind())
    expected = [
        "NVIDIA H100 80GB HBM3",
        "18.0 µs 18.8 µs",
        "[1.038, 1.048]",
        "2.29 TB/s 76% of ceiling",
        "1,222 TFLOP/s 87% of roofline",
        "2.50x vs torch.compile",
        "casts.Nvfp4 shape=(4096, 4096) is 1.04x slower: a new kernel fill_zeros adds 1.27 µs",
        "new spills (0 → 8 registers)",
        "more registers (40 → 64)",
        "different machine code",
        "memory 2.00x larger",
        "kernelwatch continuous main HEAD -b 'Nvfp4.*4096, 4096'",
        "RuntimeError: out of resource: shared memory",
        "peak memory 1.00 MiB → 2.00 MiB (2.00x larger, does not block)",
        "Another process used the GPU. Stop it and rerun.",
        "edited: the benchmark or its reference differs",
        "preexisting: fails on base too",
        "timed with events",
        "the budget ran out",
        "needs Blackwell",
        "in at most 1% of comparisons",
        "1 benchmark that the changed paths cannot affect",
    ]
    assert [part for part in expected if part not in text] == []
    assert "timed the CPU" not in text
    assert "no false-alarm bound" not in text


def test_every_doubt_about_a_case_is_in_view_and_explained(words):
    text = words(every_doubt())
    expected = [
        "the gate was loosened",
        "Error: Shard 2 of 4 is missing.",
        "Head raises factor for gemm.Racy.",
        "gemm.Gone",
        "differs from base's in 3 of 64 blocks",
        "Input 1 is bfloat16 on base",
        "1 of 8 processes failed",
        *(
            f"{mark}: "
            for mark in ("other output", "other inputs", "flaky", "base's rules", "peer")
        ),
        "identical: both sides give the GPU the same",
    ]
    assert [part for part in expected if part not in text] == []
    assert "+1.3%" not in text  # an identical case's ratio is noise


def test_it_admits_the_cpu_a_missing_bound_an_error_and_advisory_cases(words):
    case = timed("a.B", "slower", 1.1, advisory=True)
    text = words(comparison(case, device=Device(kind="cpu", name="Xeon"), error="Interrupted."))
    assert "This run timed the CPU" in text
    assert "These results carry no false-alarm bound." in text
    assert "Error: Interrupted." in text
    assert "advisory: reported, but set not to block" in text


def test_a_file_with_only_the_required_fields_renders(words):
    text = words(msgspec.json.decode(MINIMAL, type=Comparison))
    assert "casts.Nvfp4 shape=(4096, 4096)" in text
    assert "1.04x slower [1.038, 1.049]" in text
    assert "2.00x slower" in text
    assert "faster" not in text
    assert "working tree" in text


def test_a_run_that_failed_early_does_not_claim_to_be_the_working_tree(words):
    text = words(comparison(error="No config.", base=Revision(), head=Revision()))
    assert text.count("unknown") == 2


NUMBER = st.floats() | st.sampled_from([0.0, -1.0, 1.0, 5e-324, 1.7e308])
MAYBE = st.none() | NUMBER
VERDICT = st.sampled_from(["slower", "faster", "unchanged", "inconclusive", "wrong", "added"])
UNIT = st.sampled_from(["seconds", "bytes", "GB/s"])
COUNT = st.integers(-1, 3) | st.sampled_from([2**63 - 1, -(2**63)])
KERNEL = st.builds(
    LaunchedKernel,
    name=st.sampled_from("ab"),
    launches=COUNT,
    seconds=MAYBE | st.just(1e-6),
    grid=st.lists(COUNT, max_size=3),
    spills=COUNT,
    registers=COUNT,
    shared_memory=COUNT,
    occupancy=MAYBE,
    code_hash=st.sampled_from("12"),
    instructions=st.dictionaries(st.sampled_from(["LDG.E", "LDG.E.128", "BAR"]), COUNT),
)
SIDE = st.builds(
    Side,
    value=MAYBE,
    samples=st.lists(st.lists(NUMBER, max_size=2), max_size=2),
    kernels=st.lists(KERNEL, max_size=2),
    speedups=st.fixed_dictionaries({"bf16": NUMBER}),
    speedup_intervals=st.fixed_dictionaries({}, optional={"bf16": st.tuples(NUMBER, NUMBER)}),
)
METRIC = st.builds(
    Metric, name=st.just("m"), unit=UNIT, base=NUMBER, head=NUMBER, verdict=VERDICT, ratio=MAYBE
)
CASE = st.builds(
    Case,
    name=st.just("a.B.c"),
    params=st.fixed_dictionaries({"n": st.sampled_from(["-1", "0", "1e9", "2.5", "64"])}),
    verdict=VERDICT,
    ratio=MAYBE,
    interval=st.none() | st.tuples(NUMBER, NUMBER),
    unit=UNIT,
    threshold=MAYBE,
    base=SIDE,
    head=SIDE,
    work=st.builds(Work, bytes=MAYBE, flops=MAYBE, tokens=MAYBE),
    metrics=st.lists(METRIC, max_size=1),
)


@settings(max_examples=100)
@given(st.lists(CASE, max_size=6), MAYBE)
def test_any_numbers_render_and_read_back(cases, number):
    document = comparison(*cases, device=GPU, duration=number, false_alarm_bound=number)
    for text_of in (terminal_text, markdown_text, html_text):
        assert " ".join(text_of(document).split()).startswith(headline(document))
    again = msgspec.json.decode(encode_comparison(document), type=Comparison)
    assert [case.verdict for case in again.cases] == [case.verdict for case in cases]


@pytest.mark.parametrize("axes", [{"m": range(1, 9)}, {"m": range(1, 9), "n": range(2)}])
def test_a_score_is_worse_or_better_and_never_slower_or_faster(words, axes):
    cases = sweep(lambda m, n=0: 1.5 if m < 5 else 0.5, **axes)
    cases += [timed("a.Open", "inconclusive", 2.0), timed("a.FromZero", "slower", math.inf)]
    scores = [msgspec.structs.replace(case, unit="ulp", is_speed=False) for case in cases]
    text = words(comparison(*scores))
    assert "got worse" in text and "may be worse" in text
    assert "1.50x worse for m up to 4" in text and "2.00x better for m from 5 up" in text
    assert not re.search("(?<!verdict: )(slower|faster)", text)


def test_a_family_of_one_case_gets_no_mean(words):
    assert "Geometric mean" not in words(comparison(timed("a.B", "slower", 1.5)))


def test_a_huge_change_is_written_without_an_exponent(words):
    undecided = timed("a.B", "inconclusive", 46.9, interval=(20.0, 755.0))
    text = words(comparison(undecided, *sweep(lambda *_: 1 / 120, m=[1, 2], n=[1, 2])))
    assert "+4,590%" in text and not re.search(r"\de\+\d", text)


def test_a_long_reason_opens_the_report_in_whole_sentences(words):
    said = "Call 5 is not right. It is off in 8,388,608 of 16,777,216 elements."
    reason = f"{said} At [2048, 0] it was {'never ' * 30}written."
    text = words(
        comparison(timed("a.B", "wrong", 1.0, reason=reason), *sweep(float, m=[2, 3, 4, 5]))
    )
    opening = text.partition("gemm.Grouped")[0]
    assert f"is wrong: {said}" in opening and "never" not in opening


def test_every_kind_of_harm_has_an_opening_sentence_and_the_rows_follow_worst_first(words):
    opening, _, rows = words(several_harms()).partition("Worse")
    sentences = [
        "shape=racy is wrong",
        "The worst is shape=retiled, 2.06x slower",
        "shape=synced is worse: syncs 0 → 1 (set to block). The new one is at",
        "shape=copied gives a different output",
        "shape=queried is worse: launch time 20.0 µs → 214 µs (10.7x slower, does not block)",
    ]
    names = [
        f"shape={name}" for name in ("racy", "retiled", "copied", "synced", "queried", "wrapped")
    ]
    for text, parts in ((opening.replace(" ,", ","), sentences), (rows, names)):
        places = [text.index(part) for part in parts]
        assert places == sorted(places)
    assert "1.266" not in opening + rows and "1.27x slower [1.26, 1.27]" in rows


def test_a_row_whose_news_is_a_metric_has_that_in_its_columns_and_says_whether_it_blocks(words):
    document = several_harms()
    document.cases[:] = [case := document.cases[2]]
    case.measured_because = "The sides give the GPU the same work."
    case.base.kernels = [LaunchedKernel(name="k")]
    case.head.kernels = [LaunchedKernel(name="k"), LaunchedKernel(name="query")]
    text = words(document)
    expected = ["20.0 µs 214 µs", "GPU time 18.0 µs → 18.0 µs (+0.0%)", "not blocking", "query"]
    assert [part for part in expected if part not in text] == []
    assert "the same work" not in text


def test_a_scripts_long_command_is_said_once(words):
    commands = [
        f"benchmarks/bench.py --dtype {dtype} --provider triton --warmup 25" for dtype in "ab"
    ]
    names = [f"{command}::norm" for command in commands for _ in range(3)]
    text = words(comparison(*(Case(name=name, verdict="slower", ratio=2.0) for name in names)))
    assert [text.count(command) for command in commands] == [1, 1]
    assert "bench.py (2) stands for" in text and "bench.py (2)::norm" in text
