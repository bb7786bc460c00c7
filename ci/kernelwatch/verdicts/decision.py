"""The verdict on one case, from the waves of processes measured so far."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp, inf, isfinite, log, log1p
from typing import Literal

import numpy as np

from kernelwatch.verdicts.estimate import Shift, estimate_shift, trimmed_mean
from kernelwatch.verdicts.far_out import one_side_has_far_out_process, only_head_stalls
from kernelwatch.verdicts.plan import MEAN_WEIGHT, Plan
from kernelwatch.verdicts.ranks import Values, chance_of_being_this_high

Waves = Sequence[Sequence[float]]  # one figure a process, one list a wave

# A change of exactly the threshold passes it, however its logarithm rounds.
_ROUNDING = 1e-12
_LARGEST_LOG = 700.0  # exp overflows a little above
# After the first wave, only sides that do not overlap have a chance this small.
_LOOKS_REAL = 0.02
_MUCH_LARGER = 1.5
# A case that looks worse with at most this chance, after 1, 2, 3 and 4 waves, is a suspect.
_SUSPECT = (0.1, 0.02, 0.005, 0.001)


@dataclass(frozen=True)
class Decision:
    verdict: Literal["slower", "faster", "unchanged", "inconclusive"]
    settled: bool  # if not, another wave may change the verdict
    ratio: float | None
    interval: tuple[float, float] | None
    passes_threshold: bool
    chance: float  # of so large a change in this direction, with identical code
    is_worse: bool  # the direction of the estimate
    waves: int
    # What decided it: the processes' medians, their means, or a doubt that the medians hide.
    basis: Literal["medians", "means", "far_out", "stalls"] = "medians"

    @property
    def looks_real(self) -> bool:
        return self.passes_threshold and self.chance <= _LOOKS_REAL

    @property
    def is_suspect(self) -> bool:
        """Whether it is so likely to prove `slower` that it is worth going over the budget."""
        limit = _SUSPECT[min(self.waves, len(_SUSPECT)) - 1]
        return self.is_worse and self.passes_threshold and self.chance <= limit

    @property
    def urgency(self) -> tuple[bool, bool, float]:
        """A key that sorts the likeliest regressions first."""
        hidden = self.basis in ("far_out", "stalls")
        return not self.is_suspect, not (self.is_worse or hidden), self.chance


def decide(
    base: Waves,
    head: Waves,
    plan: Plan,
    *,
    threshold: float,
    higher_is_better: bool = False,
    means: tuple[Waves, Waves] | None = None,
    is_same_work: bool = False,
) -> Decision:
    """`base` and `head` hold the processes' medians, and `means` the same processes' means."""
    medians = _arrays(base), _arrays(head)
    usual = _decide(*medians, plan, threshold, higher_is_better)
    # With equal fingerprints, a wave need only agree as closely as two brief timings must.
    is_close = usual.ratio and not (usual.is_suspect or differ(usual.ratio, 1, 2 * threshold))
    if is_same_work and is_close and usual.verdict == "inconclusive":
        usual = replace(usual, verdict="unchanged", settled=True)
    last_look = len(base) >= len(plan.waves)
    if means is not None:
        averages = _arrays(means[0]), _arrays(means[1])
        # Means are noisier, so they get a small share of the bound and twice the threshold.
        stricter = replace(plan, significance=plan.significance * MEAN_WEIGHT)
        overall = _decide(*averages, stricter, 2 * threshold, higher_is_better)
        overall = replace(overall, basis="means")
        if usual.verdict == "slower":
            return _larger(usual, overall)
        if overall.verdict == "slower":
            return overall
        if overall.is_worse and overall.looks_real and not (usual.is_worse and usual.looks_real):
            return replace(overall, verdict="inconclusive", settled=last_look)
        if usual.verdict != "inconclusive" and _stalls(
            medians, averages, threshold, higher_is_better
        ):
            return replace(overall, verdict="inconclusive", settled=last_look, basis="stalls")
    if usual.verdict == "unchanged" and one_side_has_far_out_process(*medians, threshold):
        return replace(usual, verdict="inconclusive", settled=last_look, basis="far_out")
    return usual


def _decide(
    base: list[Values], head: list[Values], plan: Plan, threshold: float, higher_is_better: bool
) -> Decision:
    change = _change(base, head, threshold)
    shift = change.shift
    rose = shift.estimate > 0
    chance = chance_of_being_this_high(*((base, head) if rose else (head, base)))
    passes = shift.estimate != 0 and abs(shift.estimate) >= change.threshold - _ROUNDING
    is_worse = shift.estimate != 0 and rose != higher_is_better
    last_look = len(base) >= len(plan.waves)

    verdict: Literal["slower", "faster", "unchanged", "inconclusive"]
    if passes and chance <= plan.significance:
        verdict, settled = "slower" if is_worse else "faster", True
    elif shift.low == shift.high == 0 or max(-shift.low, shift.high) < change.twice_threshold:
        # An estimate past the threshold may yet prove real, so it earns another wave.
        verdict, settled = "unchanged", last_look or not passes
    else:
        verdict, settled = "inconclusive", last_look
    figures = change.ratio, change.interval, passes, chance
    return Decision(verdict, settled, *figures, is_worse, len(base))


def _larger(usual: Decision, overall: Decision) -> Decision:
    """The medians have proven a slowdown, but may show only a small part of it."""
    if not (usual.ratio and overall.ratio and overall.is_worse and overall.looks_real):
        return usual
    is_larger = abs(log(overall.ratio)) > abs(log(usual.ratio)) + log(_MUCH_LARGER)
    return replace(overall, verdict="slower", settled=True) if is_larger else usual


def _stalls(
    medians: Sequence[list[Values]],
    means: Sequence[list[Values]],
    threshold: float,
    higher_is_better: bool,
) -> bool:
    with np.errstate(all="ignore"):  # zero gives no ratio, and so no stall
        base, head = (
            (np.concatenate(mean) / np.concatenate(median)) ** (-1 if higher_is_better else 1)
            for mean, median in zip(means, medians, strict=True)
        )
    return only_head_stalls(base, head, threshold)


def _arrays(waves: Waves) -> list[Values]:
    return [np.asarray(wave, dtype=float) for wave in waves]


def typical(waves: Waves) -> float:
    """The value that stands for one side: the trimmed geometric mean of its processes."""
    values = np.concatenate(_arrays(waves))
    if values.min() <= 0 or values.min() == values.max():
        return trimmed_mean(values)
    return exp(trimmed_mean(np.log(values)))


def differ(one: float, other: float, margin: float) -> bool:
    return max(one, other) > (1 + margin) * min(one, other)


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
