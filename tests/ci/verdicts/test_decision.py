import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from kernelwatch.records import units
from kernelwatch.verdicts.decision import decide, is_exact, typical
from kernelwatch.verdicts.estimate import estimate_shift
from kernelwatch.verdicts.plan import FALSE_ALARM_BOUND, Plan
from kernelwatch.verdicts.ranks import chance_of_being_this_high, smallest_chance

PLAN = Plan.for_cases(5)


def constant(value, waves=2):
    return [[value] * size for size in PLAN.waves[:waves]]


def test_one_wave_gives_scipys_exact_rank_sum_test():
    rng = np.random.default_rng(0)
    for size in (3, 4, 8):
        low, high = rng.normal(size=(2, size))
        exact = stats.mannwhitneyu(high, low, alternative="greater", method="exact").pvalue
        assert chance_of_being_this_high([low], [high]) == pytest.approx(exact)


@given(st.lists(st.integers(0, 6), min_size=10, max_size=10))
def test_over_all_dealings_a_chance_is_reached_no_more_often_than_it_says(values):
    def dealings(wave):
        for chosen in itertools.combinations(range(len(wave)), len(wave) // 2):
            yield np.delete(wave, chosen), wave[list(chosen)]

    waves = np.array(values[:4], float), np.array(values[4:], float)
    chances = np.array(
        [
            chance_of_being_this_high([a[0], b[0]], [a[1], b[1]])
            for a, b in itertools.product(*map(dealings, waves))
        ]
    )
    assert all((chances <= chance).mean() <= chance + 1e-12 for chance in set(chances))


@pytest.mark.parametrize("cases", [1, 10, 48, 2000, 100_000])
def test_the_plan_spends_the_bound_on_exactly_the_looks_that_can_raise_an_alarm(cases):
    plan = Plan.for_cases(cases)
    can_alarm = [smallest_chance(plan.waves[: n + 1]) <= plan.significance for n in range(5)]
    assert can_alarm == [False, True, True, True, True]
    assert 4 * cases * plan.significance == pytest.approx(FALSE_ALARM_BOUND)


@pytest.mark.parametrize("size", [4, 8, 16])
def test_the_interval_is_yuens(size):
    base, head = np.random.default_rng(size).normal(size=(2, size))
    shift = estimate_shift([base], [head])
    expected = stats.ttest_ind(head, base, equal_var=False, trim=0.2).confidence_interval(0.99)
    assert (shift.low, shift.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("base", "head", "verdict", "ratio"),
    [
        (100, 101, "slower", 1.01),
        (100, 100, "unchanged", 1.0),
        (0, 0, "unchanged", 1.0),
        (0, 3, "slower", None),
        (4, 0, "faster", 0.0),
        (-2, -1, "slower", None),
    ],
)
def test_exact_values_and_zero_are_compared_as_they_are(base, head, verdict, ratio):
    assert is_exact(constant(base), constant(head))
    decision = decide(constant(base), constant(head), PLAN, threshold=0)
    assert (decision.verdict, decision.ratio, decision.settled) == (verdict, ratio, True)


def test_four_processes_a_side_cannot_raise_an_alarm():
    decision = decide(constant(1, waves=1), constant(9, waves=1), PLAN, threshold=0.01)
    assert (decision.verdict, decision.settled) == ("inconclusive", False)


def test_a_sure_change_below_the_threshold_is_unchanged():
    assert decide(constant(1), constant(1.009), PLAN, threshold=0.01).verdict == "unchanged"


def test_a_change_past_the_threshold_is_not_settled_as_unchanged_before_it_can_be_proven():
    assert not decide(constant(1, 1), constant(1.015, 1), PLAN, threshold=0.01).settled
    assert decide(constant(1), constant(1.015), PLAN, threshold=0.01).verdict == "slower"


def test_a_fall_in_throughput_is_slower():
    decision = decide(constant(10), constant(8), PLAN, threshold=0.05, higher_is_better=True)
    assert (decision.verdict, decision.ratio) == ("slower", 0.8)


def waves_of(values):
    return st.tuples(*(st.lists(values, min_size=size, max_size=size) for size in PLAN.waves[:2]))


@given(waves_of(st.floats(1e-9, 1e9)), waves_of(st.floats(1e-9, 1e9)))
def test_swapping_the_sides_mirrors_the_decision(base, head):
    forward, backward = (decide(*s, PLAN, threshold=0.01) for s in ((base, head), (head, base)))
    mirror = {"slower": "faster", "faster": "slower"}
    assert backward.verdict == mirror.get(forward.verdict, forward.verdict)
    assert forward.ratio * backward.ratio == pytest.approx(1)


@given(waves_of(st.floats(-1e30, 1e30)), waves_of(st.floats(-1e30, 1e30)))
def test_any_values_give_figures_that_strict_json_can_hold(base, head):
    decision = decide(base, head, PLAN, threshold=0.01)
    figures = [typical(base), decision.ratio or 0, *(decision.interval or ())]
    assert all(map(math.isfinite, figures))


@pytest.mark.parametrize(
    "unit",
    [
        "TFLOP/s",
        "tokens/s",
        "GB/s",
        "GFLOPS",
        "items per second",
        "x",
        "speedup",
        "it/sec",
        "items/msec",
        "tokens/s/GPU",
        "per second",
        "tokens (per second)",
    ],
)
def test_higher_is_better_for_a_rate_or_a_speedup(unit):
    assert units.higher_is_better(unit)


@pytest.mark.parametrize("unit", ["seconds", "ms/step", "bytes", "unit", "FLOPs", "bytes/sample"])
def test_lower_is_better_for_anything_else(unit):
    assert not units.higher_is_better(unit)
