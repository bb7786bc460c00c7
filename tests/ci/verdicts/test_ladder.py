import pytest

from kernelwatch.config.rules import Rules
from kernelwatch.records.result import Result
from kernelwatch.verdicts.ladder import case_of, is_open, refuse_unmeasured
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Comparison, Failure, Revision

SIDES = {
    "absent": None,
    "ran": Result(name="a", value=1.0),
    "skipped": Result(name="a", skipped="No GPU."),
    "broken": Result(name="a", failure=Failure(message="It raised.")),
    "wrong": Result(name="a", value=1.0, failure=Failure(message="It differs."), wrong=True),
}


def case(base, head, advisory=False):
    return case_of(SIDES[base], SIDES[head], Rules(None, advisory, False))


@pytest.mark.parametrize(
    ("base", "head", "verdict"),
    [
        ("ran", "absent", "removed"),
        ("ran", "skipped", "skipped"),
        ("ran", "broken", "broken"),
        ("ran", "wrong", "wrong"),
        ("absent", "ran", "added"),
        ("skipped", "ran", "added"),
        ("wrong", "ran", "fixed"),
    ],
)
def test_a_case_without_two_sound_figures_needs_no_statistics(base, head, verdict):
    assert case(base, head).verdict == verdict and not is_open(case(base, head))
    assert is_open(case("ran", "ran"))


@pytest.mark.parametrize(
    ("cases", "status"),
    [
        ([case("ran", "skipped"), case("broken", "broken")], 2),
        ([case("ran", "broken", advisory=True)], 2),
        ([case("ran", "broken")], 1),
        ([case("ran", "skipped"), case("absent", "ran")], 0),
    ],
)
def test_a_comparison_in_which_nothing_ran_cannot_pass(cases, status):
    comparison = Comparison(schema=1, base=Revision(), head=Revision(), cases=cases)
    refuse_unmeasured(comparison)
    assert findings.exit_status(comparison) == status


@pytest.mark.parametrize(
    ("unit", "is_speed"),
    [("ms", True), ("TFLOP/s", True), (None, True), ("unit", True), ("dB", False), ("KiB", False)],
)
def test_only_a_unit_that_is_no_time_or_rate_rules_out_a_speed(unit, is_speed):
    result = Result(name="a", value=1.0, unit=unit)
    assert case_of(result, result, Rules(None, False, False)).is_speed is is_speed


@pytest.mark.parametrize("reason", ["No GPU", "No GPU."])
def test_the_reason_for_a_skip_ends_before_the_next_sentence(reason):
    skipped = case_of(SIDES["ran"], Result(name="a", skipped=reason), Rules(None, False, False))
    assert skipped.reason == "No GPU. It ran on base."
