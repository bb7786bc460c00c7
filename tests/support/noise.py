"""Simulated runners, and pull requests judged on them by the real decision code.

A noise is a function from a random generator and a count to that many processes' medians, in
the order in which the processes ran.
"""

import json
from pathlib import Path

import numpy as np

from kernelwatch.verdicts.decision import decide

SAMPLES = 7
# Our own timings of identical code on an H100: microseconds as [wave][process][sample].
RECORDED = json.loads((Path(__file__).parent.parent / "ci/verdicts/h100-noise.json").read_text())
_PROCESSES = [
    np.reshape(waves, (-1, 8)) / np.median(waves)
    for waves in RECORDED.values()
    if np.median(waves) >= 10
]


def _samples(rng, count):
    processes = _PROCESSES[rng.integers(len(_PROCESSES))]
    rows = rng.integers(len(processes), size=(count, 1))
    return processes[rows, rng.integers(8, size=(count, SAMPLES))]


def _medians(samples):
    """As `np.median` of an odd number, at a tenth of its cost."""
    return np.sort(samples)[:, SAMPLES // 2]


def recorded(rng, count):
    return _medians(_samples(rng, count))


def normal(spread):
    return lambda rng, count: np.exp(rng.normal(0, spread, count))


def drift(rng, count):
    """Waves 5% apart, and 2% of warming within each."""
    return recorded(rng, count) * rng.lognormal(0, 0.05) * np.linspace(1, 1.02, count)


def slow_starts(rng, count):
    """Each process's first samples are slow, and so is all of the first process."""
    samples = _samples(rng, count)
    samples[:, :2] *= 1.5
    samples[0] *= 1.03
    return _medians(samples)


def outliers(rng, count):
    """One sample in ten takes three times as long, and one process in 25 is 30% slow."""
    samples = _samples(rng, count) * np.where(rng.random((count, SAMPLES)) < 0.1, 3, 1)
    return _medians(samples) * np.where(rng.random(count) < 0.04, 1.3, 1)


def two_humps(rng, count):
    return recorded(rng, count) * rng.choice([1, 1.015], count)


def wild(rng, count):
    return np.exp(0.05 * rng.standard_cauchy(count).clip(-100, 100))


def slow_first_half(rng, count):
    """The worst case for a rank test: the order of running alone decides the ranks."""
    return np.where(np.arange(count) < count // 2, 1.2, 1) * normal(0.001)(rng, count)


def coin(rng, count):
    return rng.choice([10.0, 11.0], count)


def stalling(share, factor):
    """Calls of which this share take `factor` times as long."""
    return lambda rng, count: np.where(rng.random((count, SAMPLES)) < share, factor, 1.0)


def every_third(rng, count):
    calls = rng.integers(3, size=(count, 1)) + np.arange(SAMPLES)
    return np.where(calls % 3 == 0, 10.0, 1.0)


STEADY = stalling(0, 1)


def judge_calls(rng, noise, plan, base_calls=STEADY, head_calls=STEADY):
    """Like `judge_case`, but each side's calls are scaled too, and the means are judged as well."""
    medians, means = ([], []), ([], [])
    for size in plan.waves:
        processes = rng.permutation(noise(rng, 2 * size)).reshape(2, size, 1)
        for side, calls in enumerate((base_calls, head_calls)):
            samples = processes[side] * calls(rng, size)
            medians[side].append(_medians(samples))
            means[side].append(samples.mean(axis=1))
        decision = decide(*medians, plan, threshold=0.01, means=means)
        if decision.settled:
            break
    return decision


def judge_case(rng, noise, plan, slowdown=0.0, threshold=0.01, *, budget_is_spent=False):
    """Measures in waves, with the sides dealt at random as a run deals them, until it settles."""
    base, head = [], []
    for size in plan.waves:
        medians = rng.permutation(noise(rng, 2 * size))
        base.append(medians[:size])
        head.append(medians[size:] * (1 + slowdown))
        decision = decide(base, head, plan, threshold=threshold)
        if decision.settled or (budget_is_spent and not decision.is_suspect):
            break
    return decision
