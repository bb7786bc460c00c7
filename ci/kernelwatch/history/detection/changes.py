"""Which of a series' changes of level are steps, and which add up to creep."""

import math
from dataclasses import dataclass, field

import numpy as np

from kernelwatch.history.detection import segments
from kernelwatch.history.detection.noise import Floats, deviation, median, without_spikes
from kernelwatch.history.detection.ramps import abrupt_cuts, best_ramp

MIN_POINTS = 4
_NEWEST_JUMP = 4.0  # deviations
_STRAY = 4.0


@dataclass(frozen=True)
class Step:
    index: int  # of the first point at the new level
    likely: range  # the indices that the noise cannot tell from it
    before: float
    after: float
    worse: bool
    open: bool  # it is worse, and the series has not been back since
    provisional: bool = False  # only the newest point shows it, so it may be a spike


@dataclass(frozen=True)
class Creep:
    start: int
    end: int
    ratio: float  # of the value, with the steps in between left out


@dataclass(frozen=True)
class Analysis:
    noise: float | None = None  # a standard deviation, as a fraction; None with too few points
    levels: list[tuple[int, float]] = field(default_factory=list)  # each stretch's start and value
    steps: list[Step] = field(default_factory=list)
    creep: Creep | None = None


def analyse(values: Floats, threshold: float, higher_is_better: bool = False) -> Analysis:
    """Find the changes of at least `threshold`, a fraction. Points not finite count as missing."""
    present = np.flatnonzero(np.isfinite(values))
    if len(present) < MIN_POINTS:
        return Analysis()
    least = math.log1p(threshold)
    raw = _logarithms(values[present]) * (-1 if higher_is_better else 1)
    # The floor keeps an exact count, which has no noise, from being cut at every tiny change.
    noise = deviation(raw, floor=least / 50)
    cost = without_spikes(raw, noise)
    bounds = segments.cut(cost, noise)
    levels = segments.levels(cost, bounds)
    order = np.argsort(raw)
    shown = np.interp(levels, raw[order], values[present][order]).tolist()
    jumps = np.diff(levels)

    steps, stepped = [], np.zeros(len(cost))
    for cut in abrupt_cuts(cost, bounds, jumps, noise, least):
        (start, at, end), jump = bounds[cut : cut + 3], jumps[cut]
        likely = segments.likely_positions(cost, start, at, end, noise)
        likely = _past_spikes(likely, raw, levels[cut : cut + 2], max(least, _STRAY * noise))
        stepped[at:] += jump
        steps.append(
            Step(
                index=int(present[at]),
                likely=range(present[likely[0]], present[likely[-1]] + 1),
                before=shown[cut],
                after=shown[cut + 1],
                worse=bool(jump > 0),
                open=min(levels[cut + 1 :]) - levels[cut] > max(least / 2, noise / 2),
            )
        )
    if raw[-1] - max(levels[-1], cost[-2]) > max(least, _NEWEST_JUMP * noise):
        last = int(present[-1])
        newest = float(values[last])
        steps.append(Step(last, range(last, last + 1), shown[-1], newest, True, True, True))

    creep = None
    if ramp := _creep(cost, stepped, bounds, levels, max(least, noise)):
        ratio = math.exp(-ramp[2] if higher_is_better else ramp[2])
        creep = Creep(int(present[ramp[0]]), int(present[ramp[1]]), ratio)
    starts = (int(present[start]) for start in bounds[:-1])
    return Analysis(noise, list(zip(starts, shown, strict=True)), steps, creep)


def _past_spikes(likely: range, raw: Floats, levels: list[float], reach: float) -> range:
    """A point far outside both levels does not show on which side of the step it lies."""
    first, last = likely[0], likely[-1]
    low, high = min(levels) - reach, max(levels) + reach
    if first > 1 and not low <= raw[first - 1] <= high:
        first -= 1
    if last < len(raw) - 1 and not low <= raw[last] <= high:
        last += 1
    return range(first, last + 1)


def _logarithms(values: Floats) -> Floats:
    if values.min() > 0:
        return np.log(values)
    # Like a logarithm at the series' usual size, but defined at zero and below.
    sizes = np.abs(values[values != 0])
    usual = median(sizes.clip(max=1e100)) if len(sizes) else 1.0
    scaled: Floats = np.arcsinh(values.clip(-1e100 * usual, 1e100 * usual) / usual * 100)
    return scaled


def _creep(
    cost: Floats, stepped: Floats, bounds: list[int], levels: list[float], least: float
) -> tuple[int, int, float] | None:
    """The rise that no step accounts for, since the series was at its best."""
    remaining = np.array(levels) - stepped[bounds[:-1]]
    best = int(remaining.argmin())
    if remaining[-1] - remaining[best] < least / 3 or levels[-1] - levels[best] < least / 3:
        return None
    offset = bounds[best]
    ramp = best_ramp((cost - stepped)[offset:])
    return (offset + ramp.start, offset + ramp.end, ramp.rise) if ramp.rise >= least else None
