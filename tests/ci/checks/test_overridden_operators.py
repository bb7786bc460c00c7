"""A project that puts its own kernels in the place of aten's, as FlagGems does."""

import warnings
from collections import Counter

import pytest
import torch

from kernelwatch.checks.before_timing import Check, checking_first_call
from kernelwatch.internals.aten import project_operators, stock_operators
from kernelwatch.tensors.contents import checksum
from kernelwatch.timing.gpu_clock import evict_l2
from kernelwatch.timing.workload import Workload
from support.checks import checked

NEEDED_BY_THE_CHECKS = [
    *("sum", "sum.dim_IntList", "sub.Tensor", "mul.Tensor", "mul.out", "equal", "all", "abs"),
    *("cat", "stack", "clone", "where.self", "linalg_vector_norm", "max", "min"),
]


@pytest.fixture
def override(device):
    library = torch.library.Library("aten", "IMPL")

    def register(name, kernel):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl(name, kernel, device.upper())

    yield register
    library._destroy()


@pytest.fixture
def misuses(device, override):
    """Counts the calls of the operators that the checks need, all of which now fail."""
    calls = Counter()
    # torch itself fills the seeds of a CUDA graph.
    for name in NEEDED_BY_THE_CHECKS + ["fill_.Scalar"] * (device == "cpu"):

        def kernel(*args, name=name, **kwargs):
            calls[name] += 1
            raise ZeroDivisionError(name)

        override(name, kernel)
    return calls


def negating(device, **options):
    return Workload(lambda: torch.randn(64, 8, device=device), lambda x: x.neg(), **options)


@pytest.mark.parametrize("reference", [None, lambda x: x * -1], ids=["base", "reference"])
def test_no_check_runs_through_them_and_the_call_does(device, override, misuses, reference):
    calls = []
    override("neg", lambda x: calls.append(1) or torch.div(x, -1, out=torch.empty_like(x)))
    reading = checked(negating(device, reference=reference))
    assert (reading.wrong, reading.notes, misuses) == (None, [], {}) and len(calls) > 8
    with pytest.raises(ZeroDivisionError):
        torch.ones(1, device=device).sum()


def test_a_wrong_override_is_not_its_own_reference(device, override):
    override("neg", lambda x: x / 1)
    workload = negating(device, reference=torch.neg)
    assert "relative error of 2" in checked(workload).wrong
    brief = checking_first_call(workload, warnings.catch_warnings, check := Check())
    brief.warm_up(workload.first_inputs())
    assert "relative error of 2" in check.wrong


def test_a_checksum_does_not_run_through_them(device, misuses):
    one, other = (torch.tensor([n], device=device) for n in (1, 2))
    assert checksum([one, other]) != checksum([other, one]) and not misuses


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"])
def test_emptying_l2_does_not_run_through_them(misuses):
    evict_l2()
    assert not misuses


def test_one_made_or_destroyed_by_the_call_stays_so(device):
    x, (early, late) = (
        torch.ones(1, device=device),
        (torch.library.Library("aten", "IMPL") for _ in "ab"),
    )
    early.impl("sin", lambda x: x + 1, device.upper())
    with stock_operators():
        with project_operators():
            early._destroy()
            late.impl("cos", lambda x: x + 2, device.upper())
        assert x.cos() < 1
    assert x.sin() < 1 and x.cos() == 3
    late._destroy()
    assert x.cos() < 1
