"""How many times faster one timer is than another, with an interval.

A round samples every timer in a random order and then in the reverse one. So a drift in the clock,
and the heat that one call leaves to the next, fall on all alike. The speedup is the median of the
rounds' ratios. Its interval comes from their order alone, and assumes nothing of the noise's shape.
"""

import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

Sampler = Callable[[], float]

_CONFIDENCE = 0.99
# Fewer rounds give no interval at that confidence.
_FEWEST_ROUNDS, _MOST_ROUNDS = 8, 200
# Sampling stops once every interval lies within about 1% of its middle.
_WIDEST = 1.02


class Speedup(NamedTuple):
    estimate: float
    low: float
    high: float


def measure_speedups(
    pairs: Mapping[str, tuple[Sampler, Sampler]], seconds: float
) -> dict[str, Speedup]:
    """Each pair is ours and theirs. After `seconds`, a wide interval is left as it is."""
    deadline = time.monotonic() + seconds
    samplers = list(dict.fromkeys(sampler for pair in pairs.values() for sampler in pair))
    ratios: dict[str, list[float]] = {name: [] for name in pairs}
    for rounds in range(1, _MOST_ROUNDS + 1):
        random.SystemRandom().shuffle(samplers)
        totals = dict.fromkeys(samplers, 0.0)
        for sampler in (*samplers, *reversed(samplers)):
            totals[sampler] += sampler()
        for name, (ours, theirs) in pairs.items():
            ratios[name].append(totals[theirs] / totals[ours])
        if rounds >= _FEWEST_ROUNDS:
            found = {name: _median_and_interval(values) for name, values in ratios.items()}
            is_narrow = all(high <= _WIDEST * low for _, low, high in found.values())
            if is_narrow or time.monotonic() >= deadline:
                break
    return found


def _median_and_interval(values: Sequence[float]) -> Speedup:
    ordered, count = sorted(values), len(values)
    # Each value falls below the true median as often as a coin shows heads.
    left_out, chance = 0, 0.5**count
    while 2 * (chance := chance + math.comb(count, left_out + 1) / 2**count) <= 1 - _CONFIDENCE:
        left_out += 1
    return Speedup(statistics.median(ordered), ordered[left_out], ordered[-1 - left_out])
