"""Both error rates for cases that fail at random: the real controller, over made-up workers."""

import random
from collections import Counter

import pytest

from kernelwatch.worker.protocol import Failed, Reading
from support.executors import concluded


@pytest.fixture
def outcomes():
    rng = random.Random(0)

    def count(times, base_fails, head_fails, slowdown=1.0, kind="error", quick=False):
        def answer(variant, step, checks):
            value = rng.lognormvariate(0, 0.01) * (1 if variant.is_base else slowdown)
            fails = rng.random() < (base_fails if variant.is_base else head_fails)
            return Failed(kind, "No.") if fails else Reading([value], "host", {})

        cases = [concluded(answer, None, rng.shuffle, cases=10, quick=quick) for _ in range(times)]
        return Counter("preexisting" if c.preexisting else c.verdict for c in cases)

    return count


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
