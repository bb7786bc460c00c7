"""Speedups and their intervals, on simulated timers."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kernelwatch.timing import host
from kernelwatch.timing.baselines import BaselineTimers
from kernelwatch.timing.speedups import measure_speedups
from kernelwatch.timing.workload import Workload


class Machine:
    """Its clock slows by `drift` with every sample, and each sample is off by about `noise`."""

    def __init__(self, noise=0.0, drift=0.0, seed=0):
        self.noise, self.drift, self.samples, self.random = noise, drift, 0, random.Random(seed)

    def timer(self, seconds):
        def sample():
            self.samples += 1
            error = self.random.lognormvariate(0, self.noise)
            return seconds * (1 + self.drift * self.samples) * error

        return sample

    def speedup(self, seconds=60):
        return measure_speedups({"peer": (self.timer(2), self.timer(3))}, seconds)["peer"]


def test_a_steady_drift_cancels_and_takes_the_fewest_rounds():
    machine = Machine(drift=0.05)
    assert machine.speedup() == pytest.approx((1.5, 1.5, 1.5))
    assert machine.samples == 8 * 4


def test_noise_takes_more_rounds_until_the_interval_is_narrow_and_it_holds_the_truth():
    machines = [Machine(noise=0.02, seed=seed) for seed in range(200)]
    found = [machine.speedup() for machine in machines]
    assert all(low <= estimate <= high <= 1.02 * low for estimate, low, high in found)
    assert sum(low <= 1.5 <= high for _, low, high in found) >= 190
    assert sum(machine.samples for machine in machines) > 200 * 4 * 20


def test_when_time_is_up_the_interval_stays_wide():
    machine = Machine(noise=0.1)
    _, low, high = machine.speedup(seconds=0)
    assert machine.samples == 8 * 4 and high > 1.1 * low


def test_one_timer_of_ours_serves_every_peer():
    machine = Machine()
    ours = machine.timer(2)
    found = measure_speedups({"a": (ours, machine.timer(1)), "b": (ours, machine.timer(8))}, 60)
    assert found == {"a": (0.5,) * 3, "b": (4,) * 3} and machine.samples == 8 * 6
    assert measure_speedups({}, 60) == {}


def test_a_baseline_in_a_loop_counts_what_a_timer_leaves_out(monkeypatch):
    def spending(seconds):
        return lambda *_: clock.append(clock[-1] + seconds)

    clock = [0.0]
    monkeypatch.setattr(host, "time", SimpleNamespace(perf_counter=lambda: clock[-1]))
    ours = Workload(tuple, spending(1e-3), reset=spending(3e-3))
    timed = replace(ours, call=spending(2e-3))
    looped = replace(timed, in_loop=True)
    theirs = {"timed": timed, "looped": looped, "unfair": replace(looped, reset=None)}
    timers = BaselineTimers(ours, theirs, capture=False)
    found = {name: each.estimate for name, each in timers.speedups(0).items()}
    assert found == pytest.approx({"timed": 2, "looped": 5 / 4})
    assert "a loop includes `reset`" in timers.problems[0]
