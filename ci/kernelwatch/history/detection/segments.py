"""Cutting a series into stretches of constant level.

Binary segmentation on the difference of means, tried over the whole stretch and over windows of
every power of two, so that neither a short excursion nor a small step beside a large one is missed.
"""

import math
from itertools import pairwise

import numpy as np

from kernelwatch.history.detection.noise import Floats, median, wander

_TAIL = 0.5  # deviations
# A position stays a candidate for a step while it is at least a hundredth as likely as the best.
_LIKELY = 0.01


def critical_score(points: int) -> float:
    """The best of n scores of pure noise is near sqrt(2 ln n). Few points know their noise ill."""
    return (math.sqrt(2 * math.log(points)) + 1.3) * (1 + 5 / points)


def cut(series: Floats, noise: float) -> list[int]:
    """The bounds of the stretches, from 0 to the series' length."""
    sums = np.concatenate([[0.0], np.cumsum(series - series[0])])
    needed = critical_score(len(series))
    bounds, pending = [0, len(series)], [(0, len(series))]
    while pending:
        start, end = pending.pop()
        if end - start >= 2:
            score, position = _best_split(sums, start, end)
            # Lenient, because a neighbouring step that is not cut yet lowers the score.
            if score > 0.9 * needed * noise:
                bounds.append(position)
                pending += [(start, position), (position, end)]
    bounds = _prune(sums, sorted(bounds), needed * noise)
    if len(bounds) == 2:
        return bounds
    # Again with the tails pulled in, so that a stray point neither makes a cut nor moves one.
    fit = fitted(series, bounds)
    tamed = np.clip(series, *_reach(fit, _TAIL * noise))
    sums = np.concatenate([[0.0], np.cumsum(tamed - tamed[0])])
    spread = max(noise, float((series - fit).std()))
    bounds = _prune(sums, bounds, needed * spread * wander(series))
    # The median of a step's likely positions errs less than the likeliest.
    for index in range(1, len(bounds) - 1):
        start, at, end = bounds[index - 1 : index + 2]
        mass = np.cumsum(_likelihoods(series, start, at, end, noise))
        bounds[index] = start + 1 + int(np.searchsorted(mass, mass[-1] / 2))
    return bounds


def _reach(fit: Floats, margin: float) -> tuple[Floats, Floats]:
    """For each point, the span of the levels within a few commits of it, and a margin."""
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(fit, 4, mode="edge"), 9)
    return nearby.min(axis=1) - margin, nearby.max(axis=1) + margin


def levels(series: Floats, bounds: list[int]) -> list[float]:
    return [median(series[start:end]) for start, end in pairwise(bounds)]


def fitted(series: Floats, bounds: list[int]) -> Floats:
    return np.repeat(levels(series, bounds), np.diff(bounds))


def likely_positions(series: Floats, start: int, at: int, end: int, noise: float) -> range:
    """Where the step at `at`, between the stretches that span start to end, may really be."""
    likely = np.flatnonzero(_likelihoods(series, start, at, end, noise) >= _LIKELY) + start + 1
    return range(min(int(likely[0]), at), max(int(likely[-1]), at) + 1)


def _likelihoods(series: Floats, start: int, at: int, end: int, noise: float) -> Floats:
    """Of each position for the step, from `start + 1` on. The best has 1."""
    low, high = sorted(levels(series, [start, at, end]))
    tamed = np.clip(series[start:end], low - noise, high + noise) - low
    gains = (_scores(np.concatenate([[0.0], np.cumsum(tamed)]), 0, end - start) / noise) ** 2
    likelihoods: Floats = np.exp((gains - gains.max()) / 2)
    return likelihoods


def _scores(sums: Floats, start: int, end: int) -> Floats:
    """The standardised difference of means for each split, from `start + 1` on."""
    length = end - start
    left = np.arange(1, length)
    before = sums[start + 1 : end] - sums[start]
    excess = before - left * ((sums[end] - sums[start]) / length)
    scores: Floats = np.abs(excess) * np.sqrt(length / (left * (length - left)))
    return scores


def _best_split(sums: Floats, start: int, end: int) -> tuple[float, int]:
    scores = _scores(sums, start, end)
    best = float(scores.max()), start + 1 + int(scores.argmax())
    stretch = sums[start : end + 1]
    width = 2
    while 2 * width < end - start:
        contrast = np.abs(stretch[2 * width :] - 2 * stretch[width:-width] + stretch[: -2 * width])
        index = int(contrast.argmax())
        best = max(best, (float(contrast[index]) / math.sqrt(2 * width), start + width + index))
        width *= 2
    return best


def _prune(sums: Floats, bounds: list[int], needed: float) -> list[int]:
    """Move each cut to its best place between its neighbours; drop the weak, weakest first."""
    bounds = list(bounds)

    def settle(index: int) -> float:
        scores = _scores(sums, bounds[index - 1], bounds[index + 1])
        bounds[index] = bounds[index - 1] + 1 + int(scores.argmax())
        return float(scores.max())

    strengths = [math.inf, *map(settle, range(1, len(bounds) - 1)), math.inf]
    while (weakest := min(strengths)) < needed:
        index = strengths.index(weakest)
        del bounds[index], strengths[index]
        for neighbour in (index - 1, index):
            if 0 < neighbour < len(bounds) - 1:
                strengths[neighbour] = settle(neighbour)
    return bounds
