"""One pull request on a real GPU, with each kind of change and fault that needs one."""

import pytest

from support.projects import Project

pytestmark = pytest.mark.gpu

KERNELS = """
import torch
import triton
import triton.language as tl

HEAD = {head}


@triton.jit
def add_kernel(x, y, ADDEND: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + offsets, tl.load(x + offsets) + ADDEND)


configs = [triton.Config(dict(BLOCK=block)) for block in (128, 2048, 4096)]
tuned_kernel = triton.autotune(configs, key=[])(add_kernel)


def add(x, addend=1, block=2048):
    y = torch.empty_like(x)
    add_kernel[(len(x) // block,)](x, y, addend, block)
    return y


def steady(x):
    return add(x)


def retiled(x):
    return add(x.clone(), block=128) if HEAD else add(x)


def wrong(x):
    return add(x, 2 if HEAD else 1)


def poisoning(x):
    if HEAD:
        add_kernel[(1 << 24,)](x, x, 1, 2048)
    return add(x)


def hungry(x):
    if HEAD:
        torch.empty(1 << 42, dtype=torch.uint8, device="cuda")
    return add(x)


def syncing(x):
    if HEAD:
        torch.cuda.synchronize()
    return add(x)


def tuned(x):
    y = torch.empty_like(x)
    tuned_kernel[lambda meta: (len(x) // meta["BLOCK"],)](x, y, 1)
    return y
"""
BENCHMARKS = """
import torch

import sample
from kernelwatch import KernelBenchmark


class Add(KernelBenchmark):
    params = ["poisoning", "hungry", "steady", "retiled", "wrong", "syncing", "tuned"]

    def inputs(self, name):
        return getattr(sample, name), torch.randn(1 << 23, device=self.device)

    def call(self, kernel, x):
        return kernel(x)

    def reference(self, kernel, x):
        return x + 1

    def bytes_moved(self, name):
        return 8 << 23

    def baselines(self, name):
        return {"torch": self.reference}


class Huge(KernelBenchmark):
    def inputs(self):
        quarter = torch.cuda.get_device_properties(0).total_memory // 4
        return torch.empty(quarter, dtype=torch.uint8, device=self.device)

    def call(self, weights):
        return sample.steady(weights[: 1 << 26])


class Scratch(KernelBenchmark):
    params = ["held", "freed"]

    def inputs(self, scratch):
        return scratch, torch.randn(1 << 25, device=self.device)  # the graph keeps two outputs

    def call(self, scratch, x):
        most = torch.cuda.get_device_properties(0).total_memory * 11 // 20
        temporary = torch.empty(most, dtype=torch.uint8, device=self.device)
        if scratch == "freed":
            del temporary  # the output is then cut from its block, and pins it
        return sample.steady(x)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("gpu"))
    base = {"sample.py": KERNELS.format(head=False), "benchmarks/b.py": BENCHMARKS}
    project.pull_request(base, {"sample.py": KERNELS.format(head=True)})
    return project.continuous("main", "HEAD", "--factor", "1.05")


def case(run, name):
    return run.cases[f"b.Add.track_time('{name}')"]


def test_each_fault_costs_its_own_case_and_no_other(run):
    names = ["poisoning", "hungry", "wrong", "steady", "tuned"]
    verdicts = [case(run, name)["verdict"] for name in names]
    assert verdicts == ["broken", "broken", "wrong", "unchanged", "unchanged"]
    assert "illegal memory access" in case(run, "poisoning")["head"]["failure"]["details"]
    assert "out of memory" in case(run, "hungry")["reason"]


def test_a_slower_case_shows_both_sides_kernels(run):
    retiled = case(run, "retiled")
    assert (retiled["verdict"], retiled["timer"]) == ("slower", "graph")
    (before,), (copy, after) = retiled["base"]["kernels"], retiled["head"]["kernels"]
    assert before["name"] == after["name"] == "add_kernel" != copy["name"]
    assert (before["grid"], after["grid"]) == ([4096, 1, 1], [65536, 1, 1])
    assert "BLOCK=2048" in before["config"] and "BLOCK=128" in after["config"]
    assert before["code_hash"] != after["code_hash"]
    assert after["registers"] > 0 and after["spills"] == 0 and after["seconds"] > 0
    assert after["arguments"]["x"] == before["arguments"]["x"] and copy["operator"]
    assert 0 < after["occupancy"] <= 1 and "EXIT" in after["instructions"]
    assert "LDG.E" in after["code_diffs"]["SASS"]


def test_twice_the_peak_memory_blocks(run):
    (memory,) = [m for m in case(run, "retiled")["metrics"] if m["name"] == "peak_memory"]
    assert (memory["base"], memory["head"]) == (4 << 23, 8 << 23)
    assert (memory["verdict"], memory["blocking"]) == ("slower", True)


def test_a_head_that_cannot_be_captured_is_reported_and_timed_with_events(run):
    syncing = case(run, "syncing")
    assert syncing["timer"] == "events" and syncing["ratio"] is not None
    assert "Head can no longer be captured" in syncing["notes"][0]


def test_a_case_too_big_for_all_workers_at_once_is_measured(run):
    assert run.verdicts["b.Huge.track_time"] == "unchanged"


@pytest.mark.parametrize(("scratch", "timer"), [("held", "graph"), ("freed", "events")])
def test_a_call_may_use_over_half_of_the_memory_for_temporaries(run, scratch, timer):
    measured = run.cases[f"b.Scratch.track_time('{scratch}')"]
    assert (measured["verdict"], measured["timer"]) == ("unchanged", timer), measured


def test_the_report_has_the_ceiling_and_the_baseline(run):
    device = run.comparison["device"]
    assert device["kind"] == "gpu" and device["bandwidth_ceiling"] > 0
    assert case(run, "retiled")["head"]["speedups"].keys() == {"torch"}
