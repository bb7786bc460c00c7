import math
import random
import statistics

import pytest

from kernelwatch.runner.execute.pacing import wants_round, workers_that_fit
from kernelwatch.verdicts.decision import decide
from kernelwatch.verdicts.plan import Plan
from kernelwatch.worker.protocol import Sampled


def sample_until_content(source, scatter, cost, *, on_gpu=True, levels=(1.0,) * 8, margin=0.01):
    processes = [[] for _ in levels]
    while not processes[0] or wants_round(processes, margin, on_gpu=on_gpu):
        for samples, level in zip(processes, levels, strict=True):
            samples.append(Sampled(level * source.lognormvariate(0, scatter), cost))
    return processes


@pytest.mark.parametrize(
    ("scatter", "cost", "on_gpu", "rounds"),
    [
        (0.001, 0.002, True, 7),
        (0.001, 0.011, True, 4),
        (0.001, 0.024, True, 3),
        (0.025, 0.002, True, 25),
        (0.025, 0.024, True, 20),
        (0.025, 5.0, True, 3),
        (0.025, 0.002, False, 7),
    ],
)
def test_only_a_scattered_gpu_case_takes_more_samples(scatter, cost, on_gpu, rounds):
    processes = sample_until_content(random.Random(0), scatter, cost, on_gpu=on_gpu)
    assert len(processes[0]) == rounds


def test_a_wider_threshold_needs_less_exact_medians():
    processes = sample_until_content(random.Random(0), 0.025, 0.002, margin=0.05)
    assert len(processes[0]) == 7


def test_a_gap_between_processes_is_not_scatter():
    processes = sample_until_content(random.Random(0), 0.001, 0.002, levels=(1, 1, 2, 2))
    assert len(processes[0]) == 7


@pytest.mark.parametrize("value", [0.0, -1.0, math.inf, math.nan])
def test_samples_that_are_no_times_end_the_sampling(value):
    assert not wants_round([[Sampled(value, 0.001)] * 7], on_gpu=True)


def test_sampling_ends_when_every_worker_has_failed():
    assert not wants_round([], on_gpu=True)


def test_two_percent_is_caught_in_a_step_that_scatters_at_the_power_limit():
    """An H100's 22 ms training step: samples scatter by 2.3%, and processes hardly differ."""
    source, plan = random.Random(0), Plan.for_cases(100)

    def verdict():
        base, head = [], []
        for size in plan.waves:
            levels = [1.0] * size + [1.02] * size
            processes = sample_until_content(source, 0.023, 0.024, levels=levels)
            medians = [statistics.median(sample.value for sample in p) for p in processes]
            base.append(medians[:size])
            head.append(medians[size:])
            if (decision := decide(base, head, plan, threshold=0.01)).settled:
                break
        return decision.verdict

    assert [verdict() for _ in range(100)].count("slower") >= 95


@pytest.mark.parametrize(
    ("footprint", "crew", "fitting"),
    [(0.0, 16, 16), (0.245, 8, 3), (0.245, 16, 2), (0.048, 16, 14), (0.95, 8, 1), (0.01, 64, 9)],
)
def test_idle_workers_contexts_count_against_the_memory(footprint, crew, fitting):
    assert workers_that_fit(footprint * 1.001, crew) == fitting
