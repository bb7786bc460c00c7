import pytest

from kernelwatch.config.rules import Rules
from kernelwatch.records.result import Result
from kernelwatch.verdicts.ladder import case_of, is_open, refuse_empty_scripts, refuse_unmeasured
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


def raised(statement):
    frames = f'  File "/a/b.py", line 3, in f\n    g()\n  File "/a/c.py", line 9\n    {statement}\n'
    return Failure(message="AssertionError", details=f"Traceback:\n{frames}AssertionError\n")


OFF = "The output has a relative error of {}; the tolerance is 0.01. It is off in {} elements."


@pytest.mark.parametrize(
    ("base", "head", "is_same"),
    [
        ("OSError: no /tmp/k-a1/base/w.bin", "OSError: no /tmp/k-z9/head/w.bin", True),
        ("TypeError: <Op at 0x7f01> took 1.25 ms", "TypeError: <Op at 0x7fe2> took 3.5 ms", True),
        ("CUDA out of memory. 2 GiB free", "CUDA out of memory. Process 7 has 1 GiB", True),
        ("ValueError: a b c …", "ValueError: a b …", True),
        (raised("assert x"), raised("assert x"), True),
        (OFF.format(0.02, 5), OFF.format(0.03, 9), True),
        (OFF.format(0.02, 5), OFF.format(4, 5), False),
        (OFF.format(0.02, 5), "The output was never written.", False),
        (OFF.format(0.02, 5), "ValueError: too large", False),
        (raised("assert x"), raised("assert y"), False),
        ("ValueError: too large", "TypeError: too large", False),
        ("ValueError: too large", "ValueError: no such dtype", False),
        ("OSError: no /tmp/w.bin", "OSError: no /tmp/v.bin", False),
        ("The script exited with 3.", "The script exited with 4.", False),
    ],
)
def test_a_failure_on_base_excuses_only_the_same_failure_on_head(base, head, is_same):
    failures = [f if isinstance(f, Failure) else Failure(message=f) for f in (base, head)]
    sides = [Result(name="a", failure=f, wrong=f.message.startswith("The out")) for f in failures]
    found = case_of(*sides, Rules(None, False, False))
    assert (found.preexisting, findings.blocks(found)) == (is_same, not is_same)
    assert ("Base fails too" in found.reason) is not is_same


def test_a_script_that_stops_on_both_sides_is_a_doubt_and_an_error_if_it_gave_no_case():
    stopped = case("broken", "broken")
    stopped.stopped = True
    comparison = Comparison(schema=1, base=Revision(), head=Revision(), cases=[stopped])
    assert findings.harm(stopped) == findings.Harm.DOUBT and not findings.blocks(stopped)
    refuse_empty_scripts(comparison, ["a"])
    assert comparison.error == "a gave no case. It raised."
