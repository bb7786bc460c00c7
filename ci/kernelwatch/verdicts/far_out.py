"""Processes and calls that lie far from the rest of their side, which medians and trimming hide."""

from math import log1p
from statistics import median

import numpy as np

from kernelwatch.verdicts.estimate import without_drift
from kernelwatch.verdicts.ranks import Values

# Far out is ten thresholds from the middle, within these limits.
_NEAREST, _FARTHEST = 0.1, 0.5
# One stalled process is a hiccup of the machine, which any side may meet.
_FEWEST_STALLED = 2


def one_side_has_far_out_process(base: list[Values], head: list[Values], threshold: float) -> bool:
    """Whether one side has such a process, and the other has none that is even half as far out."""
    if not _are_positive(*base, *head):
        return False
    sides = without_drift([np.log(wave) for wave in base], [np.log(wave) for wave in head])
    nearer, farther = sorted(float(np.abs(side - median(side.tolist())).max()) for side in sides)
    return farther > max(_far(threshold), 2 * nearer)


def only_head_stalls(base: Values, head: Values, threshold: float) -> bool:
    """Whether a few slow calls weigh on several of head's processes, and on none of base's.

    Each value is how many times worse a process's mean is than its median.
    """
    if not _are_positive(base, head):
        return False
    limit = max(_far(threshold), 2 * float(np.log(base).max()))
    return int((np.log(head) > limit).sum()) >= _FEWEST_STALLED


def _far(threshold: float) -> float:
    return log1p(max(min(max(10 * threshold, _NEAREST), _FARTHEST), 2 * threshold))


def _are_positive(*arrays: Values) -> bool:
    return all(bool(np.isfinite(values).all()) and values.min() > 0 for values in arrays)
