"""Both error rates, for code that is slow only at times and for a budget that has run out."""

from collections import Counter

import numpy as np
import pytest

from kernelwatch.verdicts.decision import decide
from kernelwatch.verdicts.plan import FALSE_ALARM_BOUND, MEAN_WEIGHT, Plan
from support import noise


def verdicts(count, judge, source, cases, **options):
    rng, plan = np.random.default_rng(cases), Plan.for_comparison(cases)
    return Counter(judge(rng, source, plan, **options).verdict for _ in range(count))


@pytest.mark.parametrize(("cases", "metrics"), [(1, 0), (12, 0), (2000, 2)])
def test_medians_means_and_metrics_together_spend_exactly_the_bound(cases, metrics):
    plan = Plan.for_comparison(cases, metrics)
    tests = 4 * cases * (1 + MEAN_WEIGHT + metrics)
    assert tests * plan.significance == pytest.approx(FALSE_ALARM_BOUND)


@pytest.mark.parametrize("calls", [noise.stalling(0.3, 10), noise.stalling(0.05, 100)])
def test_the_bound_holds_when_both_sides_stall_alike(calls):
    found = verdicts(500, noise.judge_calls, noise.wild, 1, base_calls=calls, head_calls=calls)
    assert found["slower"] <= 5


@pytest.mark.parametrize("cases", [10, 2000])
@pytest.mark.parametrize("calls", [noise.every_third, noise.stalling(1 / 3, 10)])
def test_a_head_whose_every_third_call_is_ten_times_as_slow_is_slower(calls, cases):
    found = verdicts(200, noise.judge_calls, noise.recorded, cases, head_calls=calls)
    assert found["slower"] >= 195


def test_stalls_are_not_excused_by_quicker_calls_between_them():
    def calls(rng, count):
        return 0.8 * noise.every_third(rng, count)

    assert verdicts(50, noise.judge_calls, noise.recorded, 10, head_calls=calls) == {"slower": 50}


def test_a_slight_slowdown_of_every_call_does_not_stand_for_a_large_one_of_some():
    def calls(rng, count):
        return 1.05 * noise.every_third(rng, count)

    rng, plan = np.random.default_rng(0), Plan.for_comparison(10)
    decision = noise.judge_calls(rng, noise.recorded, plan, head_calls=calls)
    assert (decision.verdict, decision.basis) == ("slower", "means") and decision.ratio > 3


def test_a_rate_that_drops_in_every_third_call_is_slower():
    plan = Plan.for_comparison(1)
    steady, dropping = ([[value] * size for size in plan.waves[:2]] for value in (100.0, 70.0))
    options = {"threshold": 0.05, "higher_is_better": True}
    assert decide(steady, steady, plan, means=(steady, dropping), **options).verdict == "slower"
    assert decide(steady, steady, plan, means=(dropping, steady), **options).verdict == "unchanged"


def test_hiccups_that_both_sides_meet_leave_a_case_unchanged():
    calls = noise.stalling(0.02, 3)
    found = verdicts(400, noise.judge_calls, noise.recorded, 50, base_calls=calls, head_calls=calls)
    assert found["unchanged"] >= 392


@pytest.mark.parametrize("far_out", [0.3, 3.0])
@pytest.mark.parametrize("side", [0, 1])
def test_a_case_is_not_unchanged_while_one_side_alone_has_a_far_out_process(side, far_out):
    plan = Plan.for_comparison(10)
    sides = [[[1.0] * size for size in plan.waves] for _ in range(2)]
    sides[side][1][0] = far_out
    for waves in range(2, 6):
        decision = decide(sides[0][:waves], sides[1][:waves], plan, threshold=0.01)
        assert (decision.verdict, decision.settled) == ("inconclusive", waves == 5)
    sides[1 - side][4][0] = far_out
    assert decide(*sides, plan, threshold=0.01).verdict == "unchanged"


@pytest.mark.parametrize("cases", [10, 2000])
def test_a_spent_budget_still_catches_slowdowns_of_three_percent(cases):
    options = {"slowdown": 0.03, "budget_is_spent": True}
    assert verdicts(400, noise.judge_case, noise.normal(0.01), cases, **options)["slower"] >= 380


def test_identical_code_gets_few_waves_past_the_budget_and_no_more_alarms():
    rng, plan = np.random.default_rng(0), Plan.for_comparison(1)
    found = [noise.judge_case(rng, noise.wild, plan, budget_is_spent=True) for _ in range(2000)]
    assert np.mean([decision.waves for decision in found]) < 1.15
    assert sum(decision.verdict == "slower" for decision in found) <= 20
