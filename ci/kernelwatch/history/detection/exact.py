"""The steps of a figure that has no noise, such as a count, where one result is evidence."""

from itertools import pairwise

import numpy as np

from kernelwatch.history.detection.changes import Analysis, Step
from kernelwatch.history.detection.noise import Floats


def analyse_exact(values: Floats, threshold: float, least: float) -> Analysis:
    """More is worse. A step passes both `threshold`, a fraction, and `least`, an amount."""

    def is_above(high: float, low: float) -> bool:
        return high > low * (1 + threshold) and high - low >= least

    def differ(one: float, other: float) -> bool:
        return is_above(one, other) or is_above(other, one)

    points = np.flatnonzero(np.isfinite(values)).tolist()
    known = values[points].tolist()
    levels = [*zip(points[:1], known, strict=False)]
    for point, value, following in zip(points, known, [*known[1:], None], strict=False):
        level = levels[-1][1]
        # As in any series, a single stray result is ignored.
        if differ(value, level) and (following is None or differ(following, level)):
            levels.append((point, value))
    steps, lowest = [], np.inf
    for (_, before), (at, after) in reversed([*pairwise(levels)]):
        lowest = min(lowest, after)
        is_open = is_above(lowest, before)
        steps.append(Step(at, range(at, at + 1), before, after, after > before, is_open))
    return Analysis(0.0, levels, steps[::-1])
