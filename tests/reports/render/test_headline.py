"""The first line is green only over what was checked and found no worse."""

import pytest

from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Case, Failure, Metric, Notice, Side
from kernelwatch_reports.render.summary import accepted, headline, tone
from support.comparisons import comparison, timed

SAME = timed("a.Same", "unchanged", 1.001)
LOOSENED = Notice(message="Head raises factor.", loosened=True)


def metric(name, ratio, verdict="slower"):
    return [Metric(name=name, unit="", base=1, head=ratio, ratio=ratio, verdict=verdict)]


@pytest.mark.parametrize(
    ("case", "clause"),
    [
        (
            timed("a.B", "unchanged", 1.0, metrics=metric("launch_time", 12)),
            "got worse in launch time (12.0x)",
        ),
        (
            timed("a.B", "faster", 0.5, metrics=metric("peak_memory", 2)),
            "got faster but worse in peak memory (2.00x faster, 2.00x worse)",
        ),
        (
            timed("a.B", "unchanged", 1.0, metrics=metric("launch_time", 12, "inconclusive")),
            "may be worse in launch time (12.0x)",
        ),
        (timed("a.B", "inconclusive", 2.0), "may be slower (2.00x)"),
        (timed("a.B", "inconclusive", 0.5, higher_is_better=True), "may be slower (2.00x)"),
        (timed("a.B", "wrong", 2.0, preexisting=True), "may be slower (2.00x)"),
        (timed("a.B", "fixed", 2.0), "may be slower (2.00x)"),
        (timed("a.B", "unchanged", 1.0, flaky=True), "is flaky"),
        (timed("a.B", "unchanged", 1.0, dropped=True), "lost its benchmark"),
        (timed("a.B", "faster", 0.5, output_differs=True), "gives a different output"),
        (Case(name="b", verdict="inconclusive", inputs_differ=True), "has different inputs"),
        (Case(name="b", verdict="removed"), "is no longer measured"),
        (Case(name="b", verdict="skipped", base=Side(value=1)), "is no longer measured"),
    ],
)
def test_what_does_not_block_but_deserves_a_look_is_amber_and_comes_first(case, clause):
    minor = [Case(name=verdict, verdict=verdict) for verdict in ("added", "skipped", "fixed")]
    document = comparison(SAME, *minor, case)
    assert headline(document).startswith(f"Not blocked: 1 case {clause}")
    assert (tone(document), findings.exit_status(document)) == ("doubt", 0)


@pytest.mark.parametrize(
    "case",
    [
        Case(name="b", verdict="skipped", base=Side()),
        Case(name="b", verdict="removed", base=Side(failure=Failure(message="It raised."))),
        timed("a.B", "unchanged", 1.0, metrics=metric("launch_time", 1.3, "inconclusive")),
        timed("a.B", "unchanged", 1.0, metrics=metric("peak_memory", 0.5, "faster")),
    ],
)
def test_what_never_ran_on_base_and_mere_noise_stay_green(case):
    document = comparison(SAME, case)
    assert (headline(document)[:18], tone(document)) == ("Nothing got worse:", "good")


def test_a_loosened_gate_is_named_even_if_nothing_was_measured():
    document = comparison(left_out=["a"], warnings=[LOOSENED])
    assert (headline(document), tone(document)) == ("Not blocked: the gate was loosened.", "doubt")


def test_a_lost_case_blocks_if_it_is_required_and_the_label_can_accept_it():
    lost = Case(name="b", verdict="removed", required=True)
    sentence = headline(comparison(lost, warnings=[LOOSENED]))
    assert sentence == "Blocked: 1 case is no longer measured and the gate was loosened."
    assert findings.is_acceptable(lost) and accepted(sentence).startswith(
        "Accepted: 1 case is no longer"
    )


@pytest.mark.parametrize(
    ("case", "status"),
    [
        (timed("a.B", "unchanged", 1.0, output_differs=True, output_required=True), 1),
        (timed("a.B", "unchanged", 1.0, output_differs=False, output_required=True), 0),
        (Case(name="b", verdict="inconclusive", inputs_differ=True, required=True), 1),
    ],
)
def test_other_outputs_and_inputs_block_if_that_is_asked_for(case, status):
    assert findings.exit_status(comparison(case)) == status and findings.is_acceptable(case)


def test_it_says_how_many_unchanged_cases_are_identical():
    identical = timed("a.B", "unchanged", 1.0, identical=True)
    assert headline(comparison(identical, identical)).endswith("(with identical GPU work).")
    sentence = "Nothing got worse: 2 cases are unchanged (1 with identical GPU work)."
    assert headline(comparison(identical, SAME)) == sentence
