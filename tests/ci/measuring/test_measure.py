from dataclasses import replace

import pytest
import torch

from kernelwatch.measuring import measure as measuring
from kernelwatch.measuring.measure import measure, usual
from kernelwatch.metrics.memory import PEAK_MEMORY
from kernelwatch.timing.errors import NotCapturable
from kernelwatch.timing.workload import Workload


def negating(call):
    return Workload(lambda: torch.randn(64), call, capture=False, reference=lambda x: -x)


def test_a_workload_is_checked_and_timed_without_a_checkout():
    reading = measure(negating(torch.neg), samples=3)
    assert len(reading.samples) == 3 and reading.wrong is None
    assert list(reading.inputs.values()) == ["float32[64]"]
    assert "relative error" in measure(negating(torch.abs), samples=1).wrong
    assert measure(negating(torch.abs), samples=1, check=False).wrong is None


def test_a_call_that_goes_wrong_while_it_is_timed_is_caught_afterwards():
    spoilt = []
    measurer = measuring.Measurer(negating(lambda x: x.abs() if spoilt else -x))
    measurer.sample()
    spoilt.append(True)
    assert "right before it is timed, but not afterwards" in measurer.finish().wrong


def test_the_timer_changes_only_for_a_caller_that_is_told(monkeypatch):
    def build_timer(workload, capture, real=measuring.build_timer):
        if capture:
            raise NotCapturable("it waits")
        return real(workload, capture=False)

    monkeypatch.setattr(measuring, "build_timer", build_timer)
    workload, told = Workload(lambda: torch.ones(1), torch.neg), []
    with pytest.raises(NotCapturable):
        measure(workload)
    assert measure(workload, samples=1, fall_back=told.append).samples
    assert list(map(str, told)) == ["it waits"]


def test_every_metric_that_applies_is_in_the_reading(monkeypatch):
    probes = {"sets": lambda rotation, _: len(rotation.sets), "absent": lambda *_: None}
    kinds = [replace(PEAK_MEMORY, name=name, probe=probe) for name, probe in probes.items()]
    monkeypatch.setattr(measuring, "SAMPLED", kinds)
    assert measure(negating(torch.neg), samples=1).metrics == {"sets": 1}


@pytest.mark.parametrize(
    ("tries", "expected"), [([9], 9), ([9, 5], 5), ([9, 5, 6], 5), ([9, 2, 6, 5], 5)]
)
def test_neither_a_disturbed_try_nor_one_lucky_one_sets_the_launch_time(tries, expected):
    assert usual(tries) == expected
