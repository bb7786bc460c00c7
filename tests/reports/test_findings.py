"""One list of findings, on which the exit status, the headline and the sections agree."""

from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Metric, Notice, Verdict
from kernelwatch_reports.findings import Harm, Kind
from kernelwatch_reports.render.rows import case_row
from kernelwatch_reports.render.summary import headline, sections, tone
from support.comparisons import comparison, timed

FLAGS = "stopped advisory preexisting dropped required flaky excused output_differs output_required"
RATIOS = st.sampled_from([None, 0.0, 0.5, 1.0, 1.1, 3.0])
VERDICTS = st.sampled_from(get_args(Verdict))
METRICS = st.builds(Metric, verdict=VERDICTS, ratio=RATIOS, blocking=st.booleans())
CASES = st.builds(
    Case,
    verdict=VERDICTS,
    ratio=RATIOS,
    metrics=st.lists(METRICS, max_size=2),
    **dict.fromkeys(FLAGS.split(), st.booleans()),
)


def worse_in(name, unit="seconds", ratio=3.0, **fields):
    return Metric(name=name, unit=unit, base=1, head=ratio, ratio=ratio, verdict="slower", **fields)


@given(st.lists(CASES, max_size=4), st.booleans())
def test_every_reader_agrees_with_the_findings(cases, strict):
    document = comparison(*cases, strict=strict)
    found, sentence = findings.of(document), headline(document)
    blocks, harms = any(each.blocks for each in found), any(each.harm for each in found)
    assert findings.exit_status(document) == blocks == sentence.startswith("Blocked")
    assert tone(document) == ("bad" if blocks else "doubt" if harms else "good")
    assert not (harms and sentence.startswith("Nothing got worse"))
    assert {id(each.case) for each in found} == set(map(id, cases))
    assert sum(len(section.cases) for section in sections(document)) == len(cases)


def test_what_blocks_comes_first_then_the_worse_kind_then_the_larger_change():
    document = comparison(
        timed("a.Faster", "faster", 0.1),
        timed("a.Advisory", "wrong", 1.0, advisory=True),
        timed("a.Metric", "unchanged", 1.0, metrics=[worse_in("syncs", blocking=True)]),
        timed("a.Slight", "slower", 1.1),
        timed("a.Large", "slower", 2.0),
    )
    names = [each.case.name.split(".")[1] for each in findings.of(document)]
    assert names == ["Large", "Slight", "Metric", "Advisory", "Faster"]


def test_kinds_are_listed_by_their_harm():
    assert [kind.harm for kind in Kind] == sorted((kind.harm for kind in Kind), reverse=True)


def test_a_finding_of_the_whole_run_has_no_case():
    (found,) = findings.of(comparison(warnings=[Notice(message="", loosened=True)]))
    assert (found.kind, found.case, found.harm) == (Kind.LOOSENED, None, Harm.DOUBT)


@pytest.mark.parametrize(("excused", "acceptable"), [(False, False), (True, True)])
def test_the_label_accepts_a_wrong_case_only_if_bases_rules_alone_reject_it(excused, acceptable):
    (found,) = findings.blocking(comparison(timed("a.B", "wrong", 1.0, excused=excused)))
    assert found.is_acceptable == acceptable


@pytest.mark.parametrize(
    ("name", "unit", "change"),
    [
        ("first_call", "seconds", "first call 3.00x slower"),
        ("workspace", "bytes", "workspace 3.00x larger"),
        ("syncs", "", "syncs 3.00x worse"),
        ("@team <b>{0}", "", "a metric 3.00x worse"),
    ],
)
def test_any_metric_is_worded_from_its_name_and_unit(name, unit, change):
    case = timed("a.B", "unchanged", 1.0, metrics=[worse_in(name, unit)])
    assert case_row(case, None).change == change
    words = change.partition(" 3.00x")[0]
    assert headline(comparison(case)) == f"Not blocked: 1 case got worse in {words} (3.00x)."


def test_the_headline_counts_each_case_with_a_worse_metric_once_and_names_only_a_few():
    many = timed("a.Many", "unchanged", 1.0, metrics=[worse_in(f"m{n}") for n in range(99)])
    slower = timed("a.Slower", "slower", 2.0, metrics=[worse_in("syncs", ratio=9.0)])
    assert headline(comparison(many, slower)) == (
        "Blocked: 1 case got slower (2.00x) and "
        "2 got worse in syncs, m0 or other metrics (up to 9.00x)."
    )


def test_the_label_can_accept_that_head_refuses_a_chosen_size_but_not_a_wrong_result_there():
    cases = [
        Case(name="k", verdict=verdict, resized=resized)
        for verdict, resized in (("broken", True), ("broken", False), ("wrong", True))
    ]
    assert list(map(findings.is_acceptable, cases)) == [True, False, False]
