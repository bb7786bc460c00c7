"""A second measurement that fails to clear a case must not leave it green."""

import pytest

from kernelwatch.observations import Observation
from kernelwatch.runner.decide.rechecks import with_recheck
from kernelwatch.runner.steps import Confirm
from kernelwatch.worker.protocol import Failed, Reading
from kernelwatch_reports import findings
from kernelwatch_reports.comparison import Side
from kernelwatch_reports.render.summary import tone
from support.comparisons import comparison, timed
from support.executors import FakeExecutor, concluded, measure, plan_of


def rechecked(case, old, *, was_forced=False, strict=False):
    def answer(variant, step, checks):
        return (
            Failed("error", "No.") if was_forced and variant.is_base else Reading([1], "host", {})
        )

    (state,) = measure([plan_of()], FakeExecutor(answer)).states.values()
    case, notice = with_recheck(case, old, state, state, strict=strict)
    return comparison(case, warnings=[notice] if notice else [], strict=strict)


def skipped_on_head():
    return timed("a.B", "skipped", 1.0, head=Side(), reason="Too large. It ran on base.")


def test_bases_copy_that_head_now_declines_to_run_is_named():
    report = rechecked(timed("a.B", "unchanged", 1.0), skipped_on_head())
    assert (tone(report), report.cases[0].verdict) == ("doubt", "unchanged")
    assert "no longer runs on head" in report.warnings[0].message
    assert "Too large." in report.cases[0].notes[0]


def test_that_is_no_news_after_a_change_of_interface_or_if_base_declines_too():
    forced = rechecked(timed("a.B", "unchanged", 1.0), skipped_on_head(), was_forced=True)
    on_both = timed("a.B", "skipped", 1.0, base=Side(), head=Side())
    assert tone(forced) == tone(rechecked(timed("a.B", "unchanged", 1.0), on_both)) == "good"


@pytest.mark.parametrize(
    ("verdict", "fields", "strict_status"),
    [
        ("inconclusive", {}, 1),
        ("inconclusive", {"inputs_differ": True}, 1),
        ("unchanged", {"flaky": True}, 0),
    ],
)
def test_a_doubt_under_bases_copy_stands(verdict, fields, strict_status):
    def report(**options):
        old = timed("a.B", verdict, 1.15, **fields)
        return rechecked(timed("a.B", "unchanged", 1.0), old, **options)

    assert (tone(report()), report().warnings) == ("doubt", [])
    assert findings.exit_status(report(strict=True)) == strict_status


@pytest.mark.parametrize("order", [1, -1])
def test_strict_blocks_an_undecided_copy_whatever_the_other_shows(order):
    cases = timed("a.B", "inconclusive", 1.1), timed("a.B", "unchanged", 1.0, output_differs=True)
    assert findings.exit_status(rechecked(*cases[::order], strict=True)) == 1


def test_a_doubt_under_bases_copy_never_replaces_a_slowdown():
    report = rechecked(timed("a.B", "slower", 1.1), timed("a.B", "inconclusive", 1.2))
    assert (report.cases[0].verdict, findings.exit_status(report)) == ("slower", 1)


def test_a_benchmark_that_head_makes_binding_blocks_under_bases_copy_too():
    report = rechecked(timed("a.B", "slower", 1.5), timed("a.B", "slower", 3.0, advisory=True))
    assert (report.cases[0].ratio, findings.exit_status(report)) == (3.0, 1)


@pytest.mark.parametrize("crash", [Failed("crash", "It died."), None])
@pytest.mark.parametrize(("allow", "expected"), [(["output"], "doubt"), ([], "bad")])
def test_a_differing_output_that_cannot_be_checked_again_stands(crash, allow, expected):
    def answer(variant, step, checks):
        if isinstance(step, Confirm) and not variant.is_base:
            return crash or Reading([1.0], "graph", {})
        seen = Observation(fixed_inputs=False, follows_inputs=variant.is_base)
        return Reading([1.0], "graph", {}, seen=seen)

    case = concluded(answer, settings={"allow": allow})
    assert (tone(comparison(case)), case.flaky) == (expected, bool(crash))
    assert "checking again failed: it stays the same" in case.notes[0]
