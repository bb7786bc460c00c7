"""Calls that pytest-benchmark or asv times."""

import subprocess
import sys

import pytest
import torch

from kernelwatch.checks import Checking
from kernelwatch.measuring import plain_calls
from kernelwatch.measuring.reading import Reading
from kernelwatch.verdicts.outputs import output_difference


def checked(function, *args, **kwargs):
    plain = plain_calls.PlainCheck(Checking.USUAL)
    plain.check(function, args, kwargs, __file__)
    return plain.added_to(Reading([1.0], "host", {}))


def test_a_call_that_returns_no_tensor_is_made_once_and_has_lost_bases():
    calls = []
    base, head = checked(torch.neg, torch.ones(4)), checked(calls.append, 1)
    assert calls == [1] and output_difference(base.seen, head.seen) == "output is missing on head."


def test_a_slow_call_is_not_repeated_and_says_so(monkeypatch):
    monkeypatch.setattr(plain_calls, "_LONGEST_SECONDS", 0)
    reading = checked(torch.ones, 4)
    assert reading.seen is None and "is not checked" in reading.notes[0]


@pytest.mark.gpu
def test_checking_work_on_the_processor_does_not_start_cuda():
    program = """if True:
        import torch
        from kernelwatch.measuring.plain_calls import Checking, PlainCheck
        plain = PlainCheck(Checking.THOROUGH)
        plain.seed()
        plain.check(torch.neg, [torch.randn(64)], {}, "<string>")
        assert plain._seen.outputs[0] and not torch.cuda.is_initialized()
    """
    subprocess.run([sys.executable, "-c", program], check=True)
