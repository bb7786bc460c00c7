"""How noisy a series is from commit to commit, and which of its points are spikes."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# For normal noise of deviation 1, the difference of two points has these absolute quantiles.
_MEDIAN_DIFFERENCE = 0.954
_UPPER_DIFFERENCE = 1.812  # the 80th percentile
_SPIKE = 3.0  # deviations from the running median
_LONE_SPIKE = 4.0
_FIRM_PAIR = 5.0
_PAIR_AGREEMENT = 4.0


def median(values: Floats) -> float:
    """np.median costs ten times as much on the short slices that dominate here."""
    ordered = np.sort(values)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def deviation(series: Floats, floor: float) -> float:
    """The noise's standard deviation, from neighbours' differences, which steps barely touch."""
    differences = np.sort(np.abs(np.diff(series)))
    estimate = median(differences) / _MEDIAN_DIFFERENCE
    if len(differences) >= 20:
        # A coarse clock, or two kinds of runner, makes most differences small and the rest large.
        upper = float(differences[int(0.8 * len(differences))]) / _UPPER_DIFFERENCE
        estimate = upper if upper > 2 * estimate else estimate
    return max(estimate, floor)


def without_spikes(series: Floats, noise: float) -> Floats:
    """The series with its brief excursions put back among their neighbours.

    Two points that agree, far from the rest, are a change and its revert. They stay, unless the
    series has so many spikes that two or three would meet by chance.
    """
    series, isolated = _without_isolated_points(series, noise)
    local = _running_median(series, 2)
    excess = np.abs(series - local) / noise
    far = excess > _FIRM_PAIR
    pairs = np.flatnonzero(far[:-1] & far[1:] & (np.abs(np.diff(series)) < _PAIR_AGREEMENT * noise))
    lone = isolated + np.count_nonzero(excess > _LONE_SPIKE) - 2 * len(pairs)
    if lone > 1 and lone**2 > 0.01 * len(series):
        # Chance has every place to choose from, so the newest two still count.
        pairs = pairs[pairs == len(series) - 2]
        if len(series) >= 30:
            local = _running_median(series, 3)
            excess = np.abs(series - local) / noise
    excess[pairs] = excess[pairs + 1] = 0
    cleaned: Floats = np.where(excess > _SPIKE, local, series)
    return cleaned


def _without_isolated_points(series: Floats, noise: float) -> tuple[Floats, int]:
    """Beside a step, a spike would drag a running median off its neighbours. So it goes first."""
    before, points, after = series[:-2], series[1:-1], series[2:]
    distance = np.minimum(np.abs(points - before), np.abs(points - after))
    isolated = distance > np.maximum(_LONE_SPIKE * noise, 2 * np.abs(before - after))
    cleaned = series.copy()
    cleaned[1:-1][isolated] = (before + after)[isolated] / 2
    return cleaned, int(isolated.sum())


def _running_median(series: Floats, reach: int) -> Floats:
    windows = np.lib.stride_tricks.sliding_window_view(series, min(len(series), 2 * reach + 1))
    medians = np.sort(windows, axis=1)[:, reach]
    return np.pad(medians, (reach, len(series) - len(medians) - reach), mode="edge")


def wander(series: Floats) -> float:
    """How much less certain a mean is than independent noise would make it, as a factor.

    Where noise lingers, points four commits apart differ more than neighbours do.
    """
    if len(series) < 40:
        return 1.0
    near, far = (_mean_square(series[lag:] - series[:-lag]) for lag in (1, 4))
    if far == 0:
        return 1.0
    # Less one standard error, so that independent noise is seldom charged for it.
    correlation = min(max(1 - near / far - 1.2 * len(series) ** -0.5, 0.0), 0.8)
    return float((1 + correlation) ** 0.5 / (1 - correlation))


def _mean_square(differences: Floats) -> float:
    squares = differences**2
    return float(np.minimum(squares, 12 * median(squares)).mean())
