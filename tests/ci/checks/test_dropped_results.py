"""Outputs that a benchmark's function neither returns nor names."""

from types import ModuleType, SimpleNamespace

import pytest
import torch

from kernelwatch.checks import Checking
from kernelwatch.checks.before_timing import check_output
from kernelwatch.measuring.plain_calls import PlainCheck
from kernelwatch.measuring.reading import Reading
from kernelwatch.suites.script.current import CurrentCall
from kernelwatch.suites.script.takeover import Timed
from kernelwatch.verdicts import outputs

PROJECT = """
import torch
def right(x): return x + 1
def scaled(x): return x * SCALE
def scale_(x): x.copy_(torch.full_like(x, SCALE))
def into(x, out): out.copy_(x); return out if SCALE > 1 else None
def linear(x, out): out.copy_(x * SCALE)
def split(x): return x * SCALE, x
def pack(x): return x * SCALE
def unpack(x): return x / SCALE

class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w): ctx.save_for_backward(x); return x * w
    @staticmethod
    def backward(ctx, g): return g, (g * ctx.saved_tensors[0]).sum(0) * SCALE

class Layer(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.w = torch.nn.Parameter(torch.ones(8, device=device))
    def forward(self, x): return Product.apply(x, self.w)

class Descent(torch.optim.Optimizer):
    def __init__(self, parameters): super().__init__(parameters, {})
    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]: p.sub_(p.grad * 1e-3 * SCALE)

class Cache:
    def __init__(self, x): self.keys, self._scratch = torch.zeros_like(x), torch.zeros_like(x)
    def update(self, x): self.keys.copy_(x * SCALE)
    def shift(self, x): self.keys = torch.cat([self.keys[1:], (2 - SCALE + x[:1] * 0).sqrt()])
    def fill(self, x, out): self.keys.copy_(x * SCALE); out.copy_(x)
    def lazily(self, x):
        if not hasattr(self, "is_filled"): self.keys.fill_(SCALE); self.is_filled = True
        return x * self.keys
    def average(self, x): self.keys.lerp_(x.roll(SCALE), 0.1)
    def attend(self, x): self.keys.copy_(x * SCALE); return x + 1
    def refresh(self, x): self._scratch.copy_(x * SCALE)
"""


def closures(scale, device):
    project = ModuleType("project")
    project.SCALE = scale
    exec(compile(PROJECT, "project.py", "exec"), vars(project))
    torch.manual_seed(0)
    x = torch.randn(4, 8, device=device)
    layer, cache = project.Layer(device), project.Cache(x)
    out, layer.w.grad = torch.zeros_like(x), torch.randn_like(layer.w)
    optimizer = project.Descent(layer.parameters())

    def dropped():
        project.scaled(x)

    def stored():
        _ = project.scaled(x)

    def first_of_two():
        project.scaled(x)
        project.right(x)

    def through_a_helper():
        for _ in range(3):
            dropped()

    def before_a_backward_pass():
        y = project.scaled(x.detach().requires_grad_())
        y.backward(x)

    def handed_on():
        project.unpack(project.pack(x))

    def unpacked_and_handed_on():
        project.unpack(project.split(x)[0])

    def giving_back_its_input():
        project.into(x, out)

    def forward_alone():
        layer(x)

    def beside_a_workspace():
        cache.attend(x)

    harmed = {
        **{f.__name__: f for f in (dropped, stored, first_of_two, through_a_helper)},
        "before_a_backward_pass": before_a_backward_pass,
        "in_place": lambda: project.scale_(x),
        "weights_gradient": lambda: layer(x).backward(x),
        "optimizer": optimizer.step,
        "cache": lambda: cache.update(x),
        "into_a_buffer": lambda: project.linear(x, out),
        "moving_state": lambda: cache.average(x),
        "rebound": lambda: cache.shift(x),
        "filled_once": lambda: cache.lazily(x),
    }
    alike = handed_on, unpacked_and_handed_on, giving_back_its_input, forward_alone
    others = {"private": lambda: cache.refresh(x), "beside_an_input": lambda: cache.fill(x, out)}
    return harmed, {f.__name__: f for f in (*alike, beside_a_workspace)} | others


def in_a_script(closure):
    tree = SimpleNamespace(is_benchmark=__file__.__eq__, is_project="project.py".__eq__)
    check = check_output(CurrentCall(Timed(closure), tree).workload)
    assert check.notes == []
    return check.seen


def under_another_timer(closure):
    plain = PlainCheck(Checking.USUAL)
    plain.check(closure, (), {}, __file__)
    reading = plain.added_to(Reading([1.0], "host", None))
    assert reading.notes == []
    return reading.seen


HARMED, ALIKE = map(list, closures(1, "cpu"))


@pytest.mark.parametrize("seen", [in_a_script, under_another_timer])
@pytest.mark.parametrize("name", HARMED)
def test_a_wrong_result_is_seen_wherever_it_is_left(device, name, seen):
    base, same, head = (seen(closures(scale, device)[0][name]) for scale in (1, 1, 4))
    assert not outputs.output_difference(base, same) and outputs.lasting_difference([base], [head])
    is_sure = bool(outputs.lasting_difference([base], [head], sure=True))
    assert is_sure == (name not in ("optimizer", "cache", "moving_state"))


@pytest.mark.parametrize("seen", [in_a_script, under_another_timer])
@pytest.mark.parametrize("name", ALIKE)
def test_the_projects_own_workings_may_change(device, name, seen):
    base, head = (seen(closures(scale, device)[1][name]) for scale in (1, 4))
    assert outputs.output_difference(base, head) is None


def test_a_benchmark_that_needs_its_set_up_gets_it_before_each_call():
    class Decoding:
        def setup(self):
            self.slots, self.place = torch.zeros(1, 4), 0

        def time_it(self):
            self.slots[self.place] = 1
            self.place += 1

    benchmark, plain = Decoding(), PlainCheck(Checking.THOROUGH)
    benchmark.setup()
    plain.check(benchmark.time_it, (), {}, __file__, benchmark.setup)
    reading = plain.added_to(Reading([1.0], "host", None))
    assert reading.notes == [] and list(map(str, reading.seen.outputs[0])) == ["self.slots"]


def test_the_dropped_result_of_a_compiled_function_is_seen(device):
    x = torch.ones(4, device=device)
    compiled = torch.compile(torch.nn.Tanh(), backend="eager", fullgraph=True)

    def step():
        compiled(x)

    assert list(map(str, in_a_script(step).outputs[0])) == ["output"]


def test_the_graphs_of_a_compiled_function_give_no_results(device):
    x = torch.ones(4, device=device, requires_grad=True)

    @torch.compile(backend="eager")
    def step():
        x.sin().sum().backward()

    assert not any(name[0] == "output" for name in in_a_script(lambda: step()).outputs[0])
