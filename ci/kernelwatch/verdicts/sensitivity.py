"""A case's noise, and the smallest change that a comparison would catch in it."""

from math import expm1, log1p, sqrt

import numpy as np
import scipy

from kernelwatch.verdicts.decision import Waves
from kernelwatch.verdicts.plan import Plan

_POWER = 0.95
# Ranks in small waves carry less than means do. Fitted to simulations of the real rule.
_RANK_EFFICIENCY = 0.62


def process_spread(*sides: Waves) -> float | None:
    """The relative standard deviation between the processes of a wave; None if there is none."""
    waves = [np.asarray(wave, dtype=float) for side in sides for wave in side if len(wave) > 1]
    if not waves:
        return None
    if all(np.ptp(wave) == 0 for wave in waves):
        return 0.0
    if min(wave.min() for wave in waves) <= 0:
        return None
    squares = sum(float(np.log(wave).var()) * len(wave) for wave in waves)
    return sqrt(squares / sum(len(wave) - 1 for wave in waves))


def smallest_detectable_change(spread: float, threshold: float, plan: Plan) -> float:
    """The slowdown caught 95 times in 100 if every wave runs and the noise is normal."""
    error = spread * sqrt(2 / sum(plan.waves))
    power = float(scipy.special.ndtri(_POWER))
    significant = (
        (power - float(scipy.special.ndtri(plan.significance))) * error / sqrt(_RANK_EFFICIENCY)
    )
    # Below twice the threshold, a noisy case may rightly be settled early as unchanged.
    clear_of_threshold = min(log1p(threshold) + 2 * spread, log1p(2 * threshold))
    return expm1(max(significant, clear_of_threshold))
