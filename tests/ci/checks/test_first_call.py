"""The one check of a case that is about to be fingerprinted."""

from contextlib import nullcontext

import torch

from kernelwatch.checks.before_timing import Check, checking_first_call
from kernelwatch.timing.workload import Rotation, Workload


def checked(call, reference, around=nullcontext):
    check, workload = Check(), Workload(lambda: torch.randn(64), call, reference=reference)
    Rotation.on_cpu(checking_first_call(workload, around, check))
    return check.wrong


def test_the_call_that_warms_up_is_set_against_the_reference():
    assert checked(torch.neg, lambda x: -x) is None
    assert "relative error" in checked(torch.abs, lambda x: -x)


def test_a_reference_may_use_what_the_call_leaves_behind():
    mask = torch.ones(64)
    assert checked(lambda x: x * mask.bernoulli_(0.5), lambda x: x * mask) is None
    left = []
    assert checked(lambda x: left.append(x.sin()) or left[0], lambda x: left[0]) is None


def test_a_side_that_is_not_checked_makes_the_same_call_and_draws_the_same_afterwards():
    def side(around):
        draws = []
        checked(lambda x: draws.append(torch.rand(1).item()) or x, torch.rand_like, around)
        return draws, torch.rand(1).item()

    assert side(nullcontext) == side(None)
