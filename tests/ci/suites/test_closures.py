"""Telling a peer from the project's own code, and Inductor's timers."""

import json

from support.projects import Project

LIBRARY = """
import ctypes, torch

native, COUNT, ready = ctypes.CDLL(None).getpid, 2, torch.nn.Tanh()

def build():
    return torch.nn.Sequential(torch.nn.ReLU())

def convert(model):
    model.inplace = False

def noise():
    return torch.randn(4)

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
import copy, toy, triton
from toy import native, ready

x = torch.randn(4, requires_grad=True)
y = toy.Double.apply(x)
ours, theirs = (torch.compile(f, backend="eager") for f in (toy.double, torch.sin))

built, converted, own = copy.deepcopy(toy.build()), torch.nn.ReLU(), torch.nn.ReLU()
toy.convert(converted)
plain, torchs, data = toy.double(x), x * 2, toy.noise()

@triton.jit
def kernel():
    pass

def either(which):
    return toy.double(x) if which == "ours" else x + x

closures = {
    "torch": lambda: x + x,
    "compiled torch": lambda: theirs(x),
    "branch not taken": lambda: either("theirs"),
    "own model": lambda: own(data),
    "torch's backward": lambda: torchs.backward(x, retain_graph=True),
    "backward of plain operators": lambda: plain.backward(x, retain_graph=True),
    "built": lambda: built(x),
    "converted": lambda: converted(x),
    "imported": lambda: ready(x),
    "constant": lambda: x.topk(toy.COUNT),
    "native": lambda: native() and None,
    "script's kernel": lambda: kernel and None,
    "branch taken": lambda: either("ours"),
    "backward": lambda: y.backward(x, retain_graph=True),
    "compiled": lambda: ours(x),
    "operator": lambda: torch.ops.toy.negate(x),
}
for provider, closure in closures.items():
    if provider == "torch":
        assert benchmarker.benchmark(closure, (), {}) > 0
    elif provider == "backward":
        assert benchmarker.benchmark_gpu(closure, return_mode="all", grad_to_none=[x])[2] > 0
    else:
        assert do_bench_using_profiling(closure) > 0
"""


def test_only_calls_that_run_nothing_of_the_project_are_peers(tmp_path):
    project = Project(tmp_path)
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    project.commit({"toy/__init__.py": LIBRARY, "benchmarks/b.py": SCRIPT})
    run = project.report("table", "--processes", 1, "--script", "benchmarks/b.py")
    rows = json.loads((run.out / "table.json").read_text())["rows"]
    assert run.status == 0, run.stdout
    peers = ["torch", "compiled torch", "branch not taken", "own model", "torch's backward"]
    rivals = {name.strip('"') for row in rows for name in row["speedups"]}
    assert rivals == set(peers) and [bool(row["speedups"]) for row in rows] == [0] * 5 + [1] * 11
