"""The verdict on one case, from the waves of processes measured so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import exp, inf, isfinite, log1p
from typing import Literal

import numpy as np

from kernelwatch.verdicts.estimate import Shift, estimate_shift, trimmed_mean
from kernelwatch.verdicts.plan import Plan
from kernelwatch.verdicts.ranks import Values, chance_of_being_this_high

Waves = Sequence[Sequence[float]]  # one figure a process, one list a wave

# A change of exactly the threshold passes it, however its logarithm rounds.
_ROUNDING = 1e-12
_LARGEST_LOG = 700.0  # exp overflows a little above


@dataclass(frozen=True)
class Decision:
    verdict: Literal["slower", "faster", "unchanged", "inconclusive"]
    settled: bool  # if not, another wave may change the verdict
    ratio: float | None
    interval: tuple[float, float] | None
    passes_threshold: bool
    chance: float  # of so large a change in this direction, with identical code


def decide(
    base: Waves, head: Waves, plan: Plan, *, threshold: float, higher_is_better: bool = False
) -> Decision:
    base_waves = [np.asarray(wave, dtype=float) for wave in base]
    head_waves = [np.asarray(wave, dtype=float) for wave in head]
    change = _change(base_waves, head_waves, threshold)
    shift = change.shift
    rose = shift.estimate > 0
    low, high = (base_waves, head_waves) if rose else (head_waves, base_waves)
    chance = chance_of_being_this_high(low, high)
    passes = shift.estimate != 0 and abs(shift.estimate) >= change.threshold - _ROUNDING
    last_look = len(base) >= len(plan.waves)

    verdict: Literal["slower", "faster", "unchanged", "inconclusive"]
    if passes and chance <= plan.significance:
        verdict, settled = "faster" if rose == higher_is_better else "slower", True
    elif shift.low == shift.high == 0 or max(-shift.low, shift.high) < change.twice_threshold:
        # An estimate past the threshold may yet prove real, so it earns another wave.
        verdict, settled = "unchanged", last_look or not passes
    else:
        verdict, settled = "inconclusive", last_look
    return Decision(verdict, settled, change.ratio, change.interval, passes, chance)


def typical(waves: Waves) -> float:
    """The value that stands for one side: the trimmed geometric mean of its processes."""
    values = np.concatenate([np.asarray(wave, dtype=float) for wave in waves])
    if values.min() <= 0 or values.min() == values.max():
        return trimmed_mean(values)
    return exp(trimmed_mean(np.log(values)))


def is_exact(base: Waves, head: Waves) -> bool:
    """Whether each side gave one whole number in all of several processes: a count or a size."""
    sides = [[value for wave in side for value in wave] for side in (base, head)]
    return all(len(s) > 1 and len(set(s)) == 1 and float(s[0]).is_integer() for s in sides)


@dataclass(frozen=True)
class _Change:
    """A shift and the thresholds on one scale, and the same shift as a ratio."""

    shift: Shift
    threshold: float
    twice_threshold: float
    ratio: float | None
    interval: tuple[float, float] | None


def _change(base: list[Values], head: list[Values], threshold: float) -> _Change:
    base_values, head_values = np.concatenate(base), np.concatenate(head)
    constant = np.ptp(base_values) == 0 and np.ptp(head_values) == 0
    if min(base_values.min(), head_values.min()) > 0:
        shift = estimate_shift([np.log(w) for w in base], [np.log(w) for w in head])
        limits = log1p(threshold), log1p(2 * threshold)
        points = (shift.estimate, shift.low, shift.high)
        ratios = [exp(point) if abs(point) < _LARGEST_LOG else inf for point in points]
        if constant:
            exact = float(head_values[0]) / float(base_values[0])
            ratios = [exact if isfinite(ratio) else inf for ratio in ratios]
    else:
        # Zero and negative values have no logarithm: compare differences with base's size.
        shift = estimate_shift(base, head)
        level = trimmed_mean(base_values)
        limits = threshold * abs(level), 2 * threshold * abs(level)
        points = (shift.estimate, shift.low, shift.high)
        if level > 0 and trimmed_mean(head_values) >= 0:
            ratios = [max(1 + point / level, 0.0) for point in points]
        else:
            ratios = [1.0 if point == 0 else inf for point in points]
    ratio, low, high = ratios
    interval = (low, high) if all(map(isfinite, ratios)) else None
    return _Change(shift, *limits, ratio if isfinite(ratio) else None, interval)
