"""A call that is slow only at times reaches the mean, whichever timer takes the samples."""

import itertools

import pytest
import torch

from kernelwatch.timing import host
from kernelwatch.timing.events import EventTimer
from kernelwatch.timing.graph import GraphTimer
from kernelwatch.timing.stalls import mean_of_calls
from kernelwatch.timing.workload import Workload


def mean_by(timer):
    means = []
    for _ in range(6):
        timer.sample()
        means.append(timer.mean)
    return mean_of_calls(means, timer.name, timer.rotation)


def test_on_the_host(monkeypatch):
    now, costs = [0.0], itertools.cycle([1e-5, 1e-5, 1e-4])

    def call():
        now[0] += next(costs)

    monkeypatch.setattr(host.time, "perf_counter", lambda: now[0])
    timer = host.HostTimer(Workload(tuple, call))
    assert (timer.sample(), mean_by(timer)) == pytest.approx((1e-5, 4e-5), rel=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [EventTimer, GraphTimer])
@pytest.mark.parametrize("reset", [None, lambda x: None], ids=["many calls", "one call"])
@pytest.mark.parametrize("phase", range(3))
def test_on_the_gpu(kind, reset, phase):
    def timer_for(costs):
        cycles = itertools.islice(itertools.cycle(costs), phase, None)

        def call(x):
            torch.cuda._sleep(100_000 * next(cycles))

        inputs = (torch.ones(8, device="cuda"),)
        return kind(Workload(lambda: inputs, call, reset, rotate=False))

    steady = timer_for([1])
    assert mean_by(timer_for([1, 1, 10])) > 3 * min(steady.sample() for _ in range(6))
