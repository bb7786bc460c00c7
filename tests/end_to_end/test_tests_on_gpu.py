"""Ordinary tests of Triton kernels as the only benchmarks."""

import pytest

from support.projects import Project

pytestmark = pytest.mark.gpu

OPS = """
import torch, triton
import triton.language as tl

@triton.autotune([triton.Config({{}}, num_warps=n) for n in (4, 8)], key=["WIDTH"])
@triton.jit
def _double(x, out, WIDTH: tl.constexpr):
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    tl.store(out + at, tl.load(x + at) * 2)

def double(x):
    out = torch.empty_like(x)
    for _ in range({times} if {condition} else 1):
        _double[(len(x),)](x, out, x.shape[1])
    return out
"""
TEST = """
import torch
from toy import double

def test_double():
    x = torch.randn(128, 1024, device="cuda")
    assert torch.equal(double(x), 2 * x)
"""


def compared(folder, condition):
    base, head = ({"toy/__init__.py": OPS.format(times=n, condition=condition)} for n in (1, 3))
    project = Project(folder).pull_request(base | {"tests/test_it.py": TEST}, head)
    run = project.continuous("--tests", "tests")
    assert run.status == 1, run.stdout + run.stderr
    return {case["params"]["size"]: case for case in run.cases.values()}


def test_a_slowdown_that_only_a_full_gpu_shows_is_blocked(tmp_path):
    cases = compared(tmp_path, "x.is_cuda and len(x) > 10000")
    assert cases["128x1024"]["identical"]
    assert cases["16384x1024"]["verdict"] == "slower"


def test_a_slowdown_below_a_threshold_is_found_by_fingerprints(tmp_path):
    cases = compared(tmp_path, "len(x) <= 64")
    assert {size for size, case in cases.items() if not case["identical"]} == {"1x1024", "64x1024"}
    assert "slower for 1 to 64 rows, which no test has" in cases["64x1024"]["reason"]
