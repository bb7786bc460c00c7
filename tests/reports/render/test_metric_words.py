from msgspec.structs import replace

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Metric
from kernelwatch_reports.render.metric_words import metric_sentences
from kernelwatch_reports.render.summary import headline, tone
from support.comparisons import comparison, timed

ERROR = Metric(
    name="error",
    unit="",
    base=5e-7,
    head=3e-4,
    ratio=600.0,
    verdict="slower",
    blocking=True,
    loss="less exact",
    cause="It shows in `output`.",
)


def test_a_trade_is_one_sentence_with_both_figures():
    case = timed("a.B", "faster", 0.25, metrics=[ERROR])
    assert metric_sentences(case) == [
        "4.00x faster, but less exact: error 5e-07 → 0.000300 (600x worse, set to block). "
        "It shows in `output`."
    ]
    said = "Blocked: 1 case got faster but worse in error (4.00x faster, 600x worse)."
    assert headline(comparison(case)) == said
    assert findings.is_acceptable(case)


def test_a_minor_cost_is_named_and_stays_green():
    case = timed("a.B", "unchanged", 1.0, metrics=[replace(ERROR, minor=True, blocking=False)])
    assert "too little to block" in metric_sentences(case)[0]
    assert tone(comparison(case)) == "good"


def test_a_case_whose_probes_did_not_finish_is_amber():
    document = comparison(timed("a.B", "unchanged", 1.0, unprobed=True))
    assert headline(document) == "Not blocked: 1 case lacks some metrics."
