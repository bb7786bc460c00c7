"""Gradual change, which segmentation alone would report as a flight of steps."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np

from kernelwatch.history.detection.noise import Floats

_KNOTS = 24
_BINS = 96
# In variances of the noise: what a freely placed cut gains by fitting noise alone, and the
# margin by which a ramp must win before a lone cut is called gradual.
_GAIN_OF_A_CUT = 10.0
_MARGIN = 6.0


@dataclass(frozen=True)
class Ramp:
    """Flat, then a straight rise from `start` to `end`, then flat."""

    start: int
    end: int
    rise: float

    def misfit(self, series: Floats) -> float:
        shape = np.clip((np.arange(len(series)) - self.start) / (self.end - self.start), 0, 1)
        return _sum_of_squares(series - self.rise * shape)


def best_ramp(series: Floats) -> Ramp:
    edges = np.linspace(0, len(series), min(len(series), _BINS) + 1).astype(int)
    means = np.add.reduceat(series, edges[:-1]) / np.diff(edges)
    centres = (edges[:-1] + edges[1:] - 1) / 2
    knots = np.unique(np.linspace(0, len(series) - 1, _KNOTS).round())
    starts, ends = (knots[index] for index in np.triu_indices(len(knots), 1))
    shapes = np.clip((centres - starts[:, None]) / (ends - starts)[:, None], 0, 1)
    shapes -= shapes.mean(axis=1, keepdims=True)
    overlap = (shapes * (means - means.mean())).sum(axis=1)
    rises = overlap / (shapes**2).sum(axis=1)
    best = int((rises * overlap).argmax())
    return Ramp(int(starts[best]), int(ends[best]), float(rises[best]))


def abrupt_cuts(
    series: Floats, bounds: list[int], jumps: Floats, noise: float, least: float
) -> list[int]:
    """Which jumps of at least `least` are steps.

    From each flight of cuts in one direction the largest are taken as steps, until a ramp explains
    what is left better than the remaining cuts do.
    """
    steps = []
    for _, group in groupby(range(len(jumps)), key=lambda cut: jumps[cut] > 0):
        flight = list(group)
        edges = [bound - bounds[flight[0]] for bound in bounds[flight[0] : flight[-1] + 3]]
        rest = series[bounds[flight[0]] : bounds[flight[-1] + 2]].copy()
        stairs = sum(map(_sum_of_squares, np.split(rest, edges[1:-1])))
        for taken, cut in enumerate(sorted(flight, key=lambda cut: -abs(jumps[cut]))):
            allowance = (_GAIN_OF_A_CUT * (len(flight) - taken - 1) - _MARGIN) * noise**2
            if abs(jumps[cut]) < least:
                break
            ramp = best_ramp(rest)
            gentle = abs(ramp.rise) < max(least, noise) * (ramp.end - ramp.start)
            if gentle and ramp.misfit(rest) < stairs + allowance:
                break
            steps.append(cut)
            rest[edges[cut - flight[0] + 1] :] -= jumps[cut]
    return sorted(steps)


def _sum_of_squares(values: Floats) -> float:
    return float(((values - values.mean()) ** 2).sum())
