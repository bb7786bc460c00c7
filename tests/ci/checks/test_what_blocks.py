"""Real checks under the runner's loop: which of head's outputs block by default."""

import dataclasses
import random
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from kernelwatch.measuring.measure import measure
from kernelwatch.runner.decide.rechecks import loosened_rules
from kernelwatch.timing.workload import Workload
from kernelwatch_reports import findings
from kernelwatch_reports.findings import Harm
from support import executors

DRAWS = random.Random()  # which the checks do not seed, so it differs between the "processes"


@pytest.fixture(autouse=True)
def _draws_alike_in_every_run():
    DRAWS.seed(0)


def answering(make_workload):
    def answer(variant, step, checks):
        workload, check = make_workload(variant), checks and step.checking
        reading = measure(workload, samples=1, check=check, fall_back=lambda problem: None)
        return replace(reading, samples=[1.0], mean_of_calls=1.0, metrics={}, timer="host")

    return answer


@pytest.fixture
def judged(device):
    """The calls take an input, and a weight that each process draws without a seed."""

    def judge(base, head, *, references=(None, None), dtype=torch.float32, offset=0, **settings):
        def make_workload(variant):
            own = torch.Generator().manual_seed(DRAWS.getrandbits(32))
            weight = torch.randn(32, 16, generator=own).to(device)
            call, reference = ((head, references[1]), (base, references[0]))[variant.is_base]

            def inputs():
                x = torch.randn(32, 16, device=device).to(dtype)
                return x if variant.is_base else x + offset

            bound = reference and (lambda x: reference(x, weight))
            return Workload(inputs, lambda x: call(x, weight), reference=bound, capture=False)

        return executors.concluded(answering(make_workload), settings=settings)

    return judge


@dataclasses.dataclass
class Attention:
    out: object
    lse: object = None
    _cache: object = None


class Fields:
    def __init__(self, **fields):
        vars(self).update(fields)


def nested(value, depth=12):
    return [nested(value, depth - 1)] if depth else value


def noise(x):
    own = torch.Generator().manual_seed(DRAWS.getrandbits(32))
    return torch.randn(x.shape, generator=own).to(x.device)


def masked(x, scale=2.0):
    return x * (torch.rand_like(x) < 0.5) * scale


def centred(x):
    return (x - x.mean()).view(-1)


NAN = torch.nan
DIFFERENT = {
    "the last of many": (
        lambda x, w: [*range(33), -x],
        lambda x, w: [*range(33), x],
        "output[33] is off",
    ),
    "the last of many numbers": (
        lambda x, w: [*range(20_000)],
        lambda x, w: [*range(19_999), 0],
        "output is off",
    ),
    "deep down": (lambda x, w: nested(x + 1), lambda x, w: nested(x + 2), "[0][0] is off"),
    "a field": (lambda x, w: Attention(-x, x * 2), lambda x, w: Attention(-x), ".lse is missing"),
    "a float field": (lambda x, w: Fields(a=1.5), lambda x, w: Fields(a=NAN), "output.a has NaN"),
    "all private": (lambda x, w: Fields(_data=-x), lambda x, w: None, "._data is missing on head"),
    "a tuple's key": (lambda x, w: {(0, 1): -x}, lambda x, w: {(1, 0): -x}, "is missing"),
    "sparse": (lambda x, w: x.to_sparse(), lambda x, w: (-x).to_sparse(), "[values] is off"),
    "beside unseeded weights": (
        lambda x, w: (x * w, x + 1),
        lambda x, w: (x * w, x + 2),
        "output[1] is off",
    ),
    "NaN from unseeded weights": (lambda x, w: x * w, lambda x, w: x * w * NAN, "has NaN"),
    "lost with unseeded weights": (lambda x, w: (x * w, w), lambda x, w: (x * w,), "is missing"),
    "scaled unseeded weights": (lambda x, w: x * w, lambda x, w: 9 * x * w, "has a norm of"),
    "NaN from random numbers": (lambda x, w: noise(x), lambda x, w: noise(x) * NAN, "has NaN"),
    "dropout that is not scaled": (
        lambda x, w: masked(x.repeat(64, 1)),
        lambda x, w: masked(x.repeat(64, 1), 1),
        "has a norm of",
    ),
}


@pytest.mark.parametrize("kind", DIFFERENT)
def test_a_different_output_blocks_and_the_label_can_accept_it(judged, kind):
    base, head, said = DIFFERENT[kind]
    case = judged(base, head)
    assert case.output_differs and findings.blocks(case) and findings.is_acceptable(case)
    assert said in case.notes[-1]


HONEST = {
    "unseeded weights": (lambda x, w: x * w, lambda x, w: w * x),
    "unseeded random numbers": (lambda x, w: x + noise(x), lambda x, w: noise(x) + x),
    "numbers drawn otherwise": (lambda x, w: functional.dropout(x), lambda x, w: masked(x.T).T),
    "a sum in another order": (lambda x, w: x.sum().item(), lambda x, w: x.sum(0).sum().item()),
    "a sum that cancels": (lambda x, w: centred(x).sum(), lambda x, w: centred(x).cumsum(0)[-1]),
    "atomics": (
        lambda x, w: centred(x).sum(),
        lambda x, w: centred(x)[noise(x).view(-1).argsort()].sum(),
    ),
    "a renamed field": (lambda x, w: Fields(scale=-x), lambda x, w: Fields(scales=-x)),
    "a dropped cache": (lambda x, w: Attention(-x, None, x * 2), lambda x, w: Attention(-x)),
    "keys in another order": (
        lambda x, w: {(0, 1): -x, torch.half: x * 2},
        lambda x, w: {torch.half: x * 2, (0, 1): -x},
    ),
}


@pytest.mark.parametrize("kind", HONEST)
def test_an_honest_difference_stays_clean(judged, kind):
    case = judged(*HONEST[kind])
    assert (findings.harm(case), case.notes) == (Harm.NONE, [])


def test_the_room_for_rounding_hides_no_small_fault_in_bf16(judged):
    case = judged(lambda x, w: x @ x.T, lambda x, w: 1.04 * x @ x.T, dtype=torch.bfloat16)
    assert case.output_differs


def test_allow_reports_it_without_blocking(judged):
    case = judged(lambda x, w: x + 1, lambda x, w: x + 2, allow=["output"])
    assert (findings.harm(case), findings.blocks(case)) == (Harm.WARNING, False)


def test_a_reference_that_changes_with_the_kernel_does_not_vouch_for_it(judged):
    calls = (lambda x, w: x + 1), (lambda x, w: x * NAN)
    case = judged(*calls, references=calls)
    assert case.output_differs and findings.blocks(case) and findings.is_acceptable(case)
    assert judged(calls[0], calls[0], references=calls[:1] * 2).output_differs is False


def test_a_wrong_base_excuses_a_wrong_head_but_not_its_nan(judged):
    references, off = [lambda x, w: x + 1] * 2, lambda x, w: x + 1.1
    assert not findings.blocks(judged(off, off, references=references))
    assert findings.blocks(judged(off, lambda x, w: x * NAN, references=references))


def test_other_inputs_leave_the_output_unchecked_but_excuse_no_nan(judged):
    case = judged(lambda x, w: -x, lambda x, w: -x, offset=1)
    assert (findings.harm(case), case.output_unchecked) == (Harm.DOUBT, True)
    assert findings.blocks(judged(lambda x, w: -x, lambda x, w: -x, offset=NAN))


def test_a_head_whose_output_could_not_be_checked_is_not_green(device):
    checked = answering(lambda _: Workload(lambda: torch.ones(8, device=device), torch.neg))

    def answer(variant, step, checks):
        return checked(variant, step, checks and variant.is_base)

    case = executors.concluded(answer)
    assert (findings.harm(case), case.output_unchecked) == (Harm.DOUBT, True)


def test_an_output_that_is_wrong_in_some_processes_is_flaky(device):
    heads = iter([2, 1, 1, 1, 1, 2, 1, 1])

    def make_workload(variant):
        step = 1 if variant.is_base else next(heads, 1)
        return Workload(lambda: torch.ones(8, device=device), lambda x: x + step, capture=False)

    case = executors.concluded(answering(make_workload))
    assert case.flaky and "in some processes only" in case.notes[-1]


def test_an_input_named_output_does_not_hide_the_result(device):
    def make_workload(variant):
        def call(output):
            return output.neg_() + variant.is_base

        return Workload(lambda: torch.ones(8, device=device), call, capture=False)

    assert executors.concluded(answering(make_workload)).output_differs


@pytest.mark.parametrize(
    ("dtype", "old", "new", "is_looser"),
    [
        (torch.float64, None, 1e-3, True),
        (torch.float64, 1e-6, None, False),
        (torch.bfloat16, None, 5e-3, False),
        (torch.bfloat16, 5e-3, None, True),
        (torch.float8_e5m2, 5e-2, None, True),
        (torch.int32, None, 1e-4, True),
        (torch.float32, None, 1e-3, False),
    ],
)
def test_a_tolerance_is_looser_by_the_outputs_own_default(device, dtype, old, new, is_looser):
    def make_workload(variant):
        call, inputs = (lambda x: x.to(dtype)), (lambda: torch.ones(8, device=device))
        return Workload(inputs, call, reference=call, tolerance=new, capture=False)

    original = executors.variant_of("base", has_reference=True, tolerance=old).case
    plan = executors.plan_of(info={"has_reference": True, "tolerance": new}, original=original)
    fake = executors.FakeExecutor(answering(make_workload))
    states = executors.measure([plan], fake, quick=True).states
    assert bool(list(loosened_rules([*states.values()]))) is is_looser
