"""One wave's statistics, with SciPy as the oracle."""

import numpy as np
import pytest
from scipy import stats

from kernelwatch.verdicts.estimate import CONFIDENCE, estimate_shift
from kernelwatch.verdicts.ranks import chance_of_being_this_high


@pytest.fixture(params=range(25))
def sides(request):
    chance = np.random.default_rng(request.param)
    sizes = chance.integers(3, 13, 2)
    return chance.normal(0, 1, sizes[0]), chance.normal(chance.uniform(-2, 2), 2, sizes[1])


def test_the_rank_test_is_mann_and_whitneys_exact_one(sides):
    base, head = sides
    expected = stats.mannwhitneyu(head, base, alternative="greater", method="exact").pvalue
    assert chance_of_being_this_high([base], [head]) == pytest.approx(expected)


def test_the_interval_is_yuens(sides):
    base, head = sides
    test = stats.ttest_ind(head, base, equal_var=False, trim=0.2)
    shift = estimate_shift([base], [head])
    assert shift.estimate == pytest.approx(stats.trim_mean(head, 0.2) - stats.trim_mean(base, 0.2))
    assert (shift.low, shift.high) == pytest.approx(tuple(test.confidence_interval(CONFIDENCE)))
