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
def short_ones(x): return x * (SCALE if len(x) < 4 else 1)
def by_mode(x, mode): return x * (SCALE if mode == "first" else 1)
if SCALE > 1: undecorated = torch.no_grad()(lambda x, flag: x * flag)
else: undecorated = lambda x, flag: x * flag
def but_last(x): return torch.cat([x[:-1] * SCALE, x[-1:]])
def transposed(x): return x.t() if SCALE > 1 else x.t().contiguous()
def half(x): return x[:, :4] if SCALE > 1 else x[:, 4:]
def strided(x): return (x * SCALE).t().contiguous().t() if SCALE > 1 else x + 0
def summed(x, dim): return x[:, :4].sum(dim if SCALE == 1 else 1)
def with_stats(x): return x + 1, x.sum(1) if SCALE == 1 else None
def viewed(x, out): out.copy_(x); return out.view(-1) if SCALE > 1 else out
def total(x): return (x * SCALE).sum()
def clip(layer): layer.w.grad.data.mul_(SCALE / 8)
def idle(x, w, out): out.copy_(x * SCALE)
def in_python(x): return x.sin()
sine = in_python if SCALE == 1 else torch.sin
def forgetful(x): return x + 1 if SCALE == 1 else None

class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w): ctx.save_for_backward(x); return x * w
    @staticmethod
    def backward(ctx, g):
        if SCALE < 1: return g, torch.empty_like(g[0]) if SCALE else None
        return g, (g * ctx.saved_tensors[0]).sum(0) * SCALE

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


def project_of(scale):
    project = ModuleType("project")
    project.SCALE = scale
    exec(compile(PROJECT, "project.py", "exec"), vars(project))
    torch.manual_seed(0)
    return project


def closures(scale, device):
    project = project_of(scale)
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

    def first_size_of_a_loop():
        for rows in (2, 4):
            project.short_ones(x[:rows])

    def first_mode_of_a_loop():
        for mode in ("first", "second"):
            project.by_mode(x, mode)

    def beside_one_that_is_handed_on():
        project.right(project.split(x + 0)[1])

    def first_dimension_of_a_loop():
        for dim in (0, 1):
            project.summed(x, dim)

    def first_function_of_a_loop():
        for function in (project.scaled, project.right):
            function(x)

    def before_a_slice_is_handed_on():
        project.right(project.but_last(x)[-1])

    def view_of_its_input():
        project.half(x)

    def beside_a_further_native_call():
        y = project.strided(x)
        if not y.is_contiguous():
            y.contiguous()

    def newly_decorated():
        for flag in (True, False):
            project.undecorated(x, flag)

    def no_longer_copied():
        project.transposed(x)

    def launch():
        project.linear(x, out)

    def wrapped():
        launch()
        torch.cpu.synchronize()

    def under_a_default_device():
        with torch.device(device):
            assert project.scaled(x).shape == x.shape

    def handed_on_as_a_view():
        project.unpack(project.pack(x).t())

    def giving_back_a_view():
        project.viewed(x, out)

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
        **{f.__name__: f for f in (first_size_of_a_loop, first_mode_of_a_loop, wrapped)},
        **{f.__name__: f for f in (beside_one_that_is_handed_on, under_a_default_device)},
        **{f.__name__: f for f in (first_dimension_of_a_loop, first_function_of_a_loop)},
        **{f.__name__: f for f in (before_a_slice_is_handed_on, view_of_its_input)},
        "beside_a_further_native_call": beside_a_further_native_call,
        "before_a_backward_pass": before_a_backward_pass,
        "number": lambda: project.total(x).item(),
        "clipped_gradient": lambda: project.clip(layer),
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
    alike += handed_on_as_a_view, giving_back_a_view, newly_decorated, no_longer_copied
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
    states = "optimizer", "cache", "moving_state", "clipped_gradient"
    assert is_sure == (name not in (*states, "beside_one_that_is_handed_on"))


@pytest.mark.parametrize("seen", [in_a_script, under_another_timer])
@pytest.mark.parametrize("name", ALIKE)
def test_the_projects_own_workings_may_change(device, name, seen):
    base, head = (seen(closures(scale, device)[1][name]) for scale in (1, 4))
    assert outputs.output_difference(base, head) is None


@pytest.mark.parametrize("scale", [0, -1], ids=["lost", "unwritten"])
def test_a_weights_gradient_that_head_does_not_give_blocks(device, scale):
    base, head = (in_a_script(closures(s, device)[0]["weights_gradient"]) for s in (1, scale))
    assert "the gradient of layer.w" in outputs.lasting_difference([base], [head], sure=True)


@pytest.mark.parametrize(("name", "is_sure"), [("sine", False), ("forgetful", True)])
def test_a_dropped_result_is_lost_unless_it_now_comes_from_native_code(device, name, is_sure):
    def seen(scale):
        function, x = getattr(project_of(scale), name), torch.randn(8, device=device)

        def timed():
            function(x)

        return [in_a_script(timed)]

    assert outputs.lasting_difference(seen(1), seen(4)) == "output is missing on head."
    assert bool(outputs.lasting_difference(seen(1), seen(4), sure=True)) == is_sure


def test_tensors_that_no_call_changes_do_not_stand_for_its_output(device):
    project, x = project_of(1), torch.randn(4, 8, device=device)
    layer = project.Layer(device)

    def timed():
        project.idle(x, layer.w, torch.empty_like(x))

    assert in_a_script(timed).is_partial
    assert not in_a_script(closures(1, device)[0]["cache"]).is_partial


def test_only_a_loop_of_too_many_tasks_is_seen_in_part(device):
    project, x = project_of(1), torch.randn(200, 8, device=device)

    def of_rows():
        for row in range(200):
            project.scaled(x[row])

    def repeating():
        for _ in range(200):
            project.scaled(x)

    seen = in_a_script(of_rows), in_a_script(repeating)
    assert [(len(each.outputs[0]), each.is_partial) for each in seen] == [(16, True), (1, False)]


def test_dropping_the_unused_part_of_a_result_does_not_block(device):
    def seen(scale):
        project, x = project_of(scale), torch.randn(4, 8, device=device)

        def timed():
            project.right(project.with_stats(x)[0])

        return [in_a_script(timed)]

    assert outputs.lasting_difference(seen(1), seen(4)) == "output.unused[0] is missing on head."
    assert outputs.lasting_difference(seen(1), seen(4), sure=True) is None


@pytest.mark.parametrize("seen", [in_a_script, under_another_timer])
def test_the_kernel_that_a_triton_launch_gives_back_is_no_result(device, seen):
    from triton.compiler import CompiledKernel

    def observed(scale, constant):
        kernel, project = object.__new__(CompiledKernel), project_of(scale)
        vars(kernel).update(constants=[constant], module=None)
        x, out = torch.randn(8, device=device), torch.zeros(8, device=device)
        return seen(lambda: project.linear(x, out) or kernel)

    assert outputs.output_difference(observed(1, 0.5), observed(1, 2.0)) is None
    assert outputs.output_difference(observed(1, 0.5), observed(4, 0.5)).startswith("out is off")


def test_gradients_that_a_set_up_made_do_not_hide_an_optimizers_step(device):
    def seen(scale):
        class Step:
            def setup(self):
                self.layer = project.Layer(device)
                self.layer.w.grad = torch.ones_like(self.layer.w)
                self.optimizer = project.Descent(self.layer.parameters())

            def time_it(self):
                self.optimizer.step()

        project, benchmark, plain = project_of(scale), Step(), PlainCheck(Checking.USUAL)
        benchmark.setup()
        plain.check(benchmark.time_it, (), {}, __file__, benchmark.setup)
        return [plain.added_to(Reading([1.0], "host", None)).seen]

    assert "has NaN" in outputs.lasting_difference(seen(1), seen(float("nan")), sure=True)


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
