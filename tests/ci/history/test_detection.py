import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelwatch.history.detection.changes import analyse


def noisy(*stretches, noise=0.003, seed=0):
    """Stretches are (level, length)."""
    levels = np.concatenate([np.full(length, float(level)) for level, length in stretches])
    return levels * np.exp(np.random.default_rng(seed).normal(0, noise, len(levels)))


def steps(values, threshold=0.01, **options):
    found = analyse(np.asarray(values, float), threshold, **options).steps
    return [step for step in found if not step.provisional]


def test_a_small_step_is_found_beside_a_large_one():
    large, small = steps(noisy((1, 60), (1.5, 20), (1.53, 60)))
    assert (large.index, small.index) == (60, 80)
    assert small.after / small.before == pytest.approx(1.02, abs=0.004)
    assert large.worse and large.open and small.open


@pytest.mark.parametrize("place", [0, 1, 30, 58, 59])
@pytest.mark.parametrize("factor", [0, 0.5, 3])
def test_a_spike_of_one_point_is_no_step(place, factor):
    values = noisy((1, 60))
    values[place] *= factor
    analysis = analyse(values, 0.01)
    assert all(step.provisional and step.index == 59 for step in analysis.steps)
    assert analysis.creep is None


@pytest.mark.parametrize("offset", [-3, -2, 1, 2, 3])
def test_a_spike_beside_a_step_neither_moves_nor_splits_it(offset):
    values = noisy((1, 40), (0.85, 40), noise=0.001)
    values[40 + offset] = 0.9
    assert [step.index for step in steps(values)] == [40]


def test_the_newest_two_points_count_even_in_a_spiky_series():
    values = noisy((1, 60), (2, 2))
    values[5:50:10] = 1.5
    assert [step.index for step in steps(values)] == [60]


def test_a_jump_at_the_newest_commit_is_provisional():
    (step,) = analyse(noisy((1, 30), (1.2, 1)), 0.01).steps
    assert (step.index, step.provisional) == (30, True)


def test_regressions_in_consecutive_commits_are_two_steps():
    assert [s.index for s in steps(noisy((1, 20), (1.2, 1), (1.5, 20)))] == [20, 21]


def test_a_reverted_regression_is_no_longer_open():
    regression, revert = steps(noisy((1, 30), (1.1, 2), (1, 30)))
    assert (regression.index, regression.worse, regression.open) == (30, True, False)
    assert (revert.index, revert.worse) == (32, False)


def test_a_fall_in_throughput_is_worse():
    (step,) = steps(noisy((100, 20), (90, 20)), higher_is_better=True)
    assert step.worse and step.open and step.after < step.before


def test_a_step_under_the_threshold_is_not_reported():
    values = noisy((1, 50), (1.03, 50))
    assert analyse(values, 0.05).steps == []
    assert analyse(values, 0.05).creep is None
    assert len(steps(values, 0.01)) == 1


def test_missing_points_keep_the_indices_of_the_rest():
    values = noisy((1, 20), (2, 20))
    values[[3, 20, 21]] = math.nan, math.inf, math.nan
    assert [step.index for step in steps(values)] == [22]


def test_a_count_that_leaves_zero_is_a_step():
    (step,) = steps([0] * 10 + [4] * 10)
    assert (step.index, step.before, step.after) == (10, 0, 4)


@pytest.mark.parametrize("noise", [0, 0.003, 0.01])
def test_creep_is_flagged_as_creep_and_not_as_steps(noise):
    values = noisy((1, 200), noise=noise) * np.linspace(1, 1.1, 200)
    analysis = analyse(values, 0.01)
    assert analysis.steps == []
    assert analysis.creep.ratio == pytest.approx(1.1, abs=0.015)


def test_small_steps_that_each_pass_add_up_to_creep():
    analysis = analyse(noisy(*((1.03**n, 15) for n in range(5))), 0.05)
    assert analysis.steps == []
    assert analysis.creep.ratio == pytest.approx(1.125, abs=0.03)


def test_a_step_amid_creep_is_told_apart_from_it():
    analysis = analyse(noisy((1, 100), (1.3, 100)) * np.linspace(1, 1.06, 200), 0.02)
    assert [step.index for step in analysis.steps] == [100]
    assert analysis.creep.ratio == pytest.approx(1.06, abs=0.02)


def test_a_steady_gain_is_not_creep():
    assert analyse(noisy((1, 200)) * np.linspace(1.1, 1, 200), 0.01).creep is None


def test_noise_alone_seldom_gives_a_step():
    alarms = sum(bool(steps(noisy((1, 200), noise=0.02, seed=seed))) for seed in range(200))
    assert alarms <= 2


def test_the_likely_range_holds_the_true_commit_of_a_faint_step():
    found = [steps(noisy((1, 80), (1.02, 80), noise=0.01, seed=seed)) for seed in range(100)]
    assert sum(any(80 in step.likely for step in series) for series in found) >= 95


@given(st.lists(st.floats() | st.sampled_from([0.0, 1.0, 2.0]), max_size=50), st.booleans())
@pytest.mark.filterwarnings("error")
def test_any_values_give_ordered_steps_at_measured_points(values, higher_is_better):
    analysis = analyse(np.array(values, float), 0.01, higher_is_better)
    indices = [step.index for step in analysis.steps]
    assert indices == sorted(set(indices))
    assert all(math.isfinite(values[step.index]) for step in analysis.steps)
    assert all(step.index in step.likely for step in analysis.steps)
