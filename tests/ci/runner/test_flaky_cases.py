"""Both error rates for cases that fail at random: the real controller, over made-up workers."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from kernelwatch.config import Settings
from kernelwatch.runner import waves
from kernelwatch.runner.cases import case_of
from kernelwatch.runner.context import Budget
from kernelwatch.runner.judge import Judge
from kernelwatch.runner.measurement import Measurement, SideMeasurement
from kernelwatch.runner.options import RunOptions
from kernelwatch.runner.progress import Progress
from kernelwatch.runner.retries import note_result
from kernelwatch.worker.protocol import BenchmarkInfo, CaseRef, Entry, Failed, Reading

CASE = CaseRef(BenchmarkInfo(name="b", entry=Entry("", "b", "b"), version=""), {}, None)


@pytest.fixture
def outcomes(monkeypatch):
    rng = random.Random(0)
    monkeypatch.setattr(waves, "shuffle", rng.shuffle)

    def count(times, base_fails, head_fails, slowdown=1.0, kind="error", quick=False):
        def sample_case(pool, measurement):
            for name in pool.slots:
                side = getattr(measurement, name)
                if side and side.outcome is None:
                    is_head = name == "head"
                    value = rng.lognormvariate(0, 0.01) * (slowdown if is_head else 1)
                    fails = rng.random() < (head_fails if is_head else base_fails)
                    result = Failed(kind, "No.") if fails else Reading([value], "host", {})
                    note_result(side, result, is_base=not is_head)

        monkeypatch.setattr(waves, "sample_case", sample_case)
        cases = [judged(RunOptions(quick=quick)) for _ in range(times)]
        return Counter("preexisting" if c.preexisting else c.verdict for c in cases)

    return count


def judged(options):
    judge, budget = Judge.for_cases(Settings(), options, 10), Budget(1e9)
    config = SimpleNamespace(settings=judge.settings)
    run = SimpleNamespace(
        config=config, options=options, budget=budget, progress=Progress(silent=True), ceilings={}
    )
    measurement = Measurement("b", {}, *(SideMeasurement(name, CASE) for name in ("head", "base")))
    while due := judge.next_wave([measurement], budget):
        waves.run_wave(run, due, judge.plan.waves[measurement.waves_done], "")
    return case_of(measurement, judge, edited=False, reproduce="")


@pytest.mark.parametrize(("rate", "kind"), [(0.1, "error"), (0.4, "error"), (0.2, "crash")])
def test_code_that_is_equally_flaky_on_both_sides_seldom_blocks(outcomes, rate, kind):
    found = outcomes(300, rate, rate, kind=kind)
    assert found["slower"] + found["broken"] <= 3


@pytest.mark.parametrize(("base_fails", "head_fails"), [(0.1, 0), (0.3, 0), (0.3, 0.3)])
def test_a_doubled_time_is_slower_however_flaky_the_case(outcomes, base_fails, head_fails):
    assert outcomes(100, base_fails, head_fails, slowdown=2)["slower"] >= 97


def test_a_flaky_base_does_not_excuse_a_head_that_always_fails(outcomes):
    assert outcomes(100, 0.3, 1)["broken"] >= 98


@pytest.mark.parametrize("quick", [False, True])
def test_lasting_failures_get_their_verdicts(outcomes, quick):
    rates = {"fixed": (1, 0), "broken": (0, 1), "preexisting": (1, 1)}
    for verdict, (base, head) in rates.items():
        assert outcomes(3, base, head, quick=quick) == {verdict: 3}
