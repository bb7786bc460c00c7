"""How far head lies from base, with an interval: Yuen's trimmed-mean form of Welch's."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, sqrt

import numpy as np
import scipy  # it imports `special`, which is slow, only on first use

from kernelwatch.verdicts.ranks import Values

CONFIDENCE = 0.99
# This share is cut from each end. Four processes lose none, and five or more lose their extremes.
_TRIMMED_SHARE = 0.2


@dataclass(frozen=True)
class Shift:
    """Head minus base. The bounds are infinite when one process a side shows no spread."""

    estimate: float
    low: float
    high: float


def estimate_shift(base: Sequence[Values], head: Sequence[Values]) -> Shift:
    base_values, head_values = without_drift(base, head)
    estimate = trimmed_mean(head_values) - trimmed_mean(base_values)
    if min(len(base_values), len(head_values)) < 2:
        return Shift(estimate, -inf, inf)
    parts = [_squared_error(values) for values in (base_values, head_values)]
    variance = sum(error for error, _ in parts)
    if variance == 0:
        return Shift(estimate, estimate, estimate)
    freedom = 1 / sum((error / variance) ** 2 / (kept - 1) for error, kept in parts)
    # Levelling each wave after the first uses up a degree of freedom.
    spent = (len(base) - 1) / (len(base_values) + len(head_values) - 2)
    quantile = float(scipy.special.stdtrit(freedom, (1 + CONFIDENCE) / 2))
    margin = quantile * sqrt(variance / (1 - spent))
    return Shift(estimate, estimate - margin, estimate + margin)


def without_drift(base: Sequence[Values], head: Sequence[Values]) -> tuple[Values, Values]:
    """Each side's values in one array, less what both sides of a wave have in common."""
    levels = [(trimmed_mean(b) + trimmed_mean(h)) / 2 for b, h in zip(base, head, strict=True)]
    return (
        np.concatenate([wave - level for wave, level in zip(base, levels, strict=True)]),
        np.concatenate([wave - level for wave, level in zip(head, levels, strict=True)]),
    )


def trimmed_mean(values: Values) -> float:
    cut = int(len(values) * _TRIMMED_SHARE)
    # For so few values, lists are several times as quick as arrays.
    kept = np.sort(values).tolist()[cut : len(values) - cut]
    # Summing equal values can round; an exact value must come back as it is.
    return float(kept[0] if kept[0] == kept[-1] else sum(kept) / len(kept))


def _squared_error(values: Values) -> tuple[float, int]:
    """The squared standard error of the trimmed mean, and how many values it keeps."""
    ordered = np.sort(values).tolist()
    cut = int(len(values) * _TRIMMED_SHARE)
    kept = len(values) - 2 * cut
    middle = [value - ordered[cut] for value in ordered[cut : cut + kept]]
    winsorised = middle[:1] * cut + middle + middle[-1:] * cut
    mean = sum(winsorised) / len(values)
    return sum((value - mean) * (value - mean) for value in winsorised) / (kept * (kept - 1)), kept
