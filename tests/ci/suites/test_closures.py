"""Telling a peer from the project's own code, and Inductor's timers."""

import json

from support.projects import Project

LIBRARY = """
import torch

def double(x):
    return x * 2

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2

operators = torch.library.Library("toy", "DEF")
operators.define("negate(Tensor x) -> Tensor")
operators.impl("negate", torch.neg, "CPU")
"""
SCRIPT = """
import torch
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.utils import do_bench_using_profiling
import toy

x = torch.randn(4, requires_grad=True)
y = toy.Double.apply(x)
ours, theirs = (torch.compile(f, backend="eager") for f in (toy.double, torch.sin))

def either(which):
    return toy.double(x) if which == "ours" else x + x

closures = {
    "torch": lambda: x + x,
    "compiled torch": lambda: theirs(x),
    "branch not taken": lambda: either("theirs"),
    "branch taken": lambda: either("ours"),
    "backward": lambda: y.backward(x, retain_graph=True),
    "compiled": lambda: ours(x),
    "operator": lambda: torch.ops.toy.negate(x),
}
for provider, closure in closures.items():
    if provider == "torch":
        assert benchmarker.benchmark(closure, (), {}) == 1.0
    elif provider == "backward":
        assert benchmarker.benchmark_gpu(closure) == 1.0
    else:
        assert do_bench_using_profiling(closure) == 1.0
"""


def test_only_calls_that_run_nothing_of_the_project_are_peers(tmp_path):
    project = Project(tmp_path)
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    project.commit({"toy/__init__.py": LIBRARY, "benchmarks/b.py": SCRIPT})
    run = project.report("table", "--processes", 1, "--script", "benchmarks/b.py")
    rows = json.loads((run.out / "table.json").read_text())["rows"]
    assert run.status == 0, run.stdout
    peers = ["torch", "compiled torch", "branch not taken"]
    assert [list(row["speedups"]) for row in rows] == [[]] * 3 + [peers] * 4
