"""Which of a test's calls become cases, and under which names."""

import ast
import runpy
import textwrap

import pytest

from kernelwatch.runner.execute.tests.choice import candidates_of
from kernelwatch.suites.tests import observing
from kernelwatch.suites.tests.found import Surveyed, Test
from kernelwatch.suites.tests.hook import hooked, listening
from kernelwatch.tracing.tracer import Tracer
from kernelwatch.worker.protocol import BenchmarkInfo, Entry

PROJECT = """
import functools, torch

def op(x, twice=False):
    return inner(x) * 2 if twice else inner(x)

def inner(x):
    return x + 1

def fill_(x):
    x.zero_()

def assert_close(a, b):
    assert (a - b).abs().max() < 1e9

def settings(n):
    return n * 2

def refuse(x):
    raise ValueError

def apply(function, *args, **kwargs):
    return function(*args, **kwargs)

def bench(function):
    return function()

@torch.no_grad()
def decorated(x):
    return x + 1

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2

class OneWay(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

class InPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.add_(1)

    @staticmethod
    def backward(ctx, gradient):
        return gradient

MODE = [0]

def modal(x):
    if MODE[0] == 1:
        return x + 1
    if MODE[0] == 2:
        return x + 2
    return x + 3

def neg(x):
    return -x

class Layer(torch.nn.Module):
    def forward(self, x):
        return inner(x)

def step_(x):
    x.data.add_(1)

def parts(x):
    while True:
        yield x + 1

class Packed:
    def __init__(self, x, keep=False):
        self.x = x if keep else x.char()

class Planner:
    def run(self, x):
        return inner(x)

alias, bound = Double.apply, functools.partial(op, twice=True)
"""
START = """
import pytest, torch
x, leaf = torch.randn(2, 3), torch.randn(4, dtype=torch.float64, requires_grad=True)
"""
CALLS = {
    "op(x)": ["op, 2x3"],
    "op(op(x).T)": ["op, 2x3", "op, 3x2"],
    "op(x); op(x, twice=True); op(x.half())": [
        "op, 2x3",
        "op twice=True, 2x3",
        "op args[0]=float16[2, 3], 2x3",
    ],
    "for _ in range(50): op(x)": ["op, 2x3"],
    "for MODE[0] in (0, 0, 1, 2): modal(x)": ["modal, 2x3", "modal #3, 2x3", "modal #4, 2x3"],
    "for each in (torch.neg, neg): each(x)": ["neg, 2x3"],
    "for each in (torch.nn.ReLU(), Layer()): torch.nn.Sequential(each)(x)": ["Sequential, 2x3"],
    "InPlace.apply(leaf.clone())": ["InPlace.apply with backward, 4"],
    "torch.fx.symbolic_trace(lambda y: y.relu())": [],
    "[op(x[:n]) for n in (1, 2)]": ["op, 1x3", "op, 2x3"],
    "bound(x); decorated(x); Planner().run(x)": ["op, 2x3", "decorated, 2x3", "Planner.run, 2x3"],
    "alias(leaf)": ["Double.apply with backward, 4"],
    "OneWay.apply(leaf)": ["OneWay.apply, 4"],
    "with torch.no_grad(): alias(leaf)": ["Double.apply, 4"],
    "torch.autograd.gradcheck(Double.apply, (leaf,))": ["Double.apply with backward, 4"],
    "Layer()(x); torch.nn.Sequential(Layer())(x)": ["Layer, 2x3", "Sequential, 2x3"],
    "fill_(x); step_(x)": ["fill_, 2x3", "step_, 2x3"],
    "with torch.inference_mode(): fill_(x + 1)": ["fill_, 2x3"],
    "next(parts(x))": ["parts, 2x3"],
    "Packed(x, True); assert isinstance(Packed(x), Packed)": ["Packed, 2x3"],
    """
    class BenchmarkFixture:
        __call__ = staticmethod(apply)
    BenchmarkFixture()(op, x, twice=True)
    """: ["op, 2x3"],
    "bench(lambda: op(x))": ["op, 2x3"],
    "torch.ops.observed.triple(x)": ["triple, 2x3"],
    "torch.compile(op, backend='eager')(x)": ["compiled op, 2x3"],
    """
    class Mine(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = Layer()
        def forward(self, x):
            return self.layer(x)
    Mine()(x)
    """: ["Layer, 2x3"],
    "assert_close(x, x); settings(3); torch.nn.ReLU()(x); x.sum(); op(x.to('meta'))": [],
    "with pytest.raises(ValueError): refuse(x)": [],
    "assert 'x' in locals()": [],
}


@pytest.fixture(scope="module", autouse=True)
def custom_operator():
    import torch

    library = torch.library.Library("observed", "DEF")
    library.define("triple(Tensor x) -> Tensor")
    library.impl("triple", lambda x: x * 3, "CPU")
    return library


@pytest.mark.parametrize("code", CALLS)
def test_the_outermost_calls_that_leave_a_tensor_are_cases(code, tmp_path, monkeypatch):
    (tmp_path / "project.py").write_text(PROJECT)
    test, tracer = str(tmp_path / "test_it.py"), Tracer()
    tracer.start(str(tmp_path), [str(tmp_path)])
    monkeypatch.setattr(observing, "TRACER", tracer)
    syntax = hooked(ast.parse(START + textwrap.dedent(code)), "test_it.py")
    observer = observing.Observer(lambda file: file.endswith("test_it.py"))
    names = runpy.run_path(str(tmp_path / "project.py"), run_name="project")
    with listening(observer):
        exec(compile(syntax, test, "exec"), names)
    info = BenchmarkInfo(name="test_it.py::test", entry=Entry("", "", ""), version="")
    found = candidates_of([Test(info, info.name)], [Surveyed(observer.found)], [])
    assert [", ".join(each.head.case.params.values()) for each in found] == CALLS[code]
