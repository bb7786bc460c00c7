"""An exact one-sided rank-sum test, with each wave of processes ranked on its own.

Within a wave the sides are dealt to the processes at random, so with identical code every
dealing is equally likely, whatever the noise is and however it drifts between waves.
"""

from collections.abc import Sequence
from functools import cache
from math import comb

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


def chance_of_being_this_high(low: Sequence[Values], high: Sequence[Values]) -> float:
    """The p-value for `high` lying above `low`. Each holds one array a wave."""
    # Counting a tie against the claim keeps the test valid for coarse or constant values.
    exceptions = sum(int((h[:, None] <= lo).sum()) for lo, h in zip(low, high, strict=True))
    sizes = tuple((len(lo), len(h)) for lo, h in zip(low, high, strict=True))
    return float(_cumulative_chances(sizes)[exceptions])


def smallest_chance(wave_sizes: Sequence[int]) -> float:
    """The p-value when the two sides do not overlap in any wave."""
    return float(_cumulative_chances(tuple((size, size) for size in wave_sizes))[0])


@cache
def _cumulative_chances(sizes: tuple[tuple[int, int], ...]) -> Values:
    chances: Values = np.ones(1)
    for m, n in sizes:
        chances = np.convolve(chances, _orderings(m, n) / comb(m + n, n))
    return np.cumsum(chances)


@cache
def _orderings(m: int, n: int) -> Values:
    """At index k, how many orderings of m and n values have k pairs out of order."""
    counts = np.zeros(m * n + 1)
    if m == 0 or n == 0:
        counts[0] = 1
    else:
        counts[n:] += _orderings(m - 1, n)
        counts[: m * (n - 1) + 1] += _orderings(m, n - 1)
    return counts
