"""Real pull requests: what fingerprints spare, and what is still found when they are equal."""

import pytest

from support.projects import Project

pytestmark = pytest.mark.gpu

KERNELS = """
import itertools
import time

import torch
import triton
import triton.language as tl

HEAD = {head}
CALLS = itertools.count()


@triton.jit
def add_kernel(x, y, table, PLACE: tl.constexpr):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    for _ in range(1 + tl.load(table + PLACE)):
        tl.store(y + offsets, tl.load(x + offsets, volatile=True) + 1)


def tables():
    blocks = [torch.zeros(128, dtype=torch.int32, device="cuda") for _ in range(64)]
    pairs = itertools.pairwise(sorted(blocks, key=torch.Tensor.data_ptr))
    table, beyond = next((a, b) for a, b in pairs if b.data_ptr() - a.data_ptr() == 512)
    beyond.fill_(8 * HEAD)
    return table, beyond


def same(x, table, place=0):
    y = torch.empty_like(x)
    add_kernel[(len(x) // 1024,)](x, y, table, place)
    return y


def slower(x, table):
    return same(x.clone().clone() if HEAD else x, table)


def sometimes_slow(x, table):
    for _ in range(9 if HEAD and next(CALLS) % 3 == 0 else 0):
        same(x, table)
    return same(x, table)


def unseen(x, table):
    return same(x, table, 128)


def slow_to_launch(x, table):
    time.sleep(0.001 * HEAD)
    return same(x, table)


def hungry(x, table):
    y = same(x, table)
    if HEAD and not torch.cuda.is_current_stream_capturing():
        torch.empty_like(x)
    return y


def wrong_when_eager(x, table):
    y = same(x, table)
    return y.neg_() if HEAD and not torch.cuda.is_current_stream_capturing() else y


def always_wrong(x, table):
    return same(same(x, table), table)


def syncing(x, table):
    torch.cuda.synchronize()
    return same(x, table)
"""
BENCHMARKS = """
import torch

import sample
from kernelwatch import KernelBenchmark


class Add(KernelBenchmark):
    params = [
        "same", "slower", "unseen", "slow_to_launch", "hungry", "wrong_when_eager", "always_wrong",
        "syncing", "sometimes_slow",
    ]

    def setup(self, name):
        self.kernel, self.tables = getattr(sample, name), sample.tables()

    def inputs(self, name):
        return torch.randn(1 << 24, device="cuda")

    def call(self, x):
        return self.kernel(x, self.tables[0])

    def reference(self, x):
        return x + 1

    def baselines(self, name):
        return {"torch": self.reference}
"""
TESTS = """
import pytest
import torch

import sample


@pytest.mark.parametrize("name", ["same", "slower", "sometimes_slow"])
def test_add(kernel_benchmark, name):
    x = torch.randn(1 << 24, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    kernel_benchmark(getattr(sample, name), x, sample.tables()[0])
"""
SCRIPT = """
import torch
from triton.testing import do_bench

import sample

x, table = torch.randn(1 << 24, device="cuda"), sample.tables()[0]
for name in ("same", "slower", "sometimes_slow"):
    do_bench(lambda: getattr(sample, name)(x, table))
"""


def pull_request(folder, files):
    project = Project(folder, workers=4)
    base = {"sample.py": KERNELS.format(head=False), **files}
    return project.pull_request(base, {"sample.py": KERNELS.format(head=True)})


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    project = pull_request(tmp_path_factory.mktemp("gpu"), {"benchmarks/b.py": BENCHMARKS})
    run = project.continuous("main", "HEAD", "--factor", "1.05")
    return {label.split("'")[1]: case for label, case in run.cases.items()}


def metric(case, name):
    return next(each for each in case["metrics"] if each["name"] == name)


def test_the_same_work_gets_one_process_a_side_and_no_baselines(cases):
    same = cases["same"]
    assert (same["verdict"], same["identical"]) == ("unchanged", True), same["measured_because"]
    assert len(same["base"]["samples"]) == len(same["head"]["samples"]) == 1
    assert same["base"]["fingerprint"] == same["head"]["fingerprint"] is not None
    assert not same["head"]["speedups"] and cases["slower"]["head"]["speedups"]


def test_other_work_is_measured_and_says_why(cases):
    assert (cases["slower"]["verdict"], cases["slower"]["identical"]) == ("slower", False)
    assert "different kernels" in cases["slower"]["measured_because"]
    assert (cases["syncing"]["timer"], cases["syncing"]["identical"]) == ("events", False)
    assert "not timed in a CUDA graph" in cases["syncing"]["measured_because"]


def test_a_call_that_is_slow_only_sometimes_is_slower(cases):
    assert cases["sometimes_slow"]["verdict"] == "slower"


def test_the_brief_timing_finds_what_the_fingerprint_cannot_see(cases):
    unseen = cases["unseen"]
    assert unseen["base"]["fingerprint"] == unseen["head"]["fingerprint"] is not None
    assert unseen["verdict"] == "slower" and "brief timings" in unseen["measured_because"]


@pytest.mark.parametrize(
    ("name", "figure"), [("slow_to_launch", "launch_time"), ("hungry", "peak_memory")]
)
def test_launch_time_and_peak_memory_are_still_found(cases, name, figure):
    case = cases[name]
    assert case["base"]["fingerprint"] == case["head"]["fingerprint"] is not None
    assert metric(case, figure)["verdict"] == "slower" and not case["identical"]


def test_a_wrong_output_is_still_found(cases):
    new, old = cases["wrong_when_eager"], cases["always_wrong"]
    assert (new["verdict"], new["preexisting"], new["identical"]) == ("wrong", False, False)
    assert (old["verdict"], old["preexisting"], old["identical"]) == ("wrong", True, False)


@pytest.mark.parametrize(
    ("flag", "text"), [("--pytest", TESTS), ("--script", SCRIPT)], ids=["pytest", "script"]
)
def test_pytest_tests_and_scripts_have_fingerprints(tmp_path, flag, text):
    project = pull_request(tmp_path, {"timing/test_add.py": text})
    run = project.continuous("main", "HEAD", flag, "timing/test_add.py", "--factor", "1.05")
    found = [(case["verdict"], case["identical"]) for case in run.cases.values()]
    assert found == [("unchanged", True), ("slower", False), ("slower", False)], run.cases
