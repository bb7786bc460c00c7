"""Head's output beside base's, and the shapes of their inputs."""

import dataclasses
import os
import re

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelwatch.checks.before_timing import check_output
from kernelwatch.checks.sketches import sketch
from kernelwatch.observations import Observation, TensorPath
from kernelwatch.tensors.walking import layouts_of
from kernelwatch.timing.workload import Workload
from kernelwatch.verdicts import outputs
from support import faulty_kernels as kernels
from support.checks import checked
from support.faulty_kernels import SHAPE, column_sums, honest, silent, store


def seen(call, device, *, closure=False, shape=SHAPE, dtype=torch.float32):
    def inputs():
        return (torch.randn(shape, device=device).to(dtype),)

    if not closure:
        check = checked(Workload(inputs, call, input_names=("x",)))
    else:
        held = Workload(inputs, call).first_inputs()
        options = {"rotate": False, "fixed_inputs": True, "input_names": ("x",)}
        check = checked(Workload(lambda: held, call, lambda x: None, **options))
    assert check.notes == []
    return check.seen


def unseeded(x):
    return torch.frombuffer(bytearray(os.urandom(64)), dtype=torch.uint8).to(x.device)


def padded(x):
    return store(x, x.new_empty(80, 96), x.numel())


def backward(x):
    x.requires_grad_().sin().sum().backward()


ALIKE = {
    "plain": honest,
    "in place": lambda x: x.mul_(1.001),
    "in place, returning nothing": silent(lambda x: x.neg_()),
    "seeded random numbers": lambda x: torch.nn.functional.dropout(x, 0.5),
    "accumulating a gradient": backward,
    "uninitialised padding": padded,
    "padding that is computed with": lambda x: padded(x) + 1,
    "padded integers": lambda x: padded(x).view(torch.int32),
    "NaN and infinity": lambda x: x.log() / x.round(),
    "fp8 and more": lambda x: {"q": x.to(torch.float8_e4m3fn), "n": 3, "rest": [x > 0, x[:0]]},
    "complex": lambda x: torch.complex(x, -x),
}


@pytest.mark.parametrize("closure", [False, True], ids=["inputs", "closure"])
@pytest.mark.parametrize("kind", ALIKE)
def test_the_same_code_has_the_same_output(device, kind, closure):
    base, head = (seen(ALIKE[kind], device, closure=closure) for _ in range(2))
    assert outputs.are_comparable(base, head) and outputs.output_difference(base, head) is None


@pytest.mark.parametrize(("dtype", "rows"), [(torch.float32, 1024), (torch.float16, 64)])
def test_sums_with_atomics_agree_and_a_lost_term_is_still_seen(device, dtype, rows):
    calls = column_sums, column_sums, lambda x: column_sums(x[1:])
    base, same, other = (seen(call, device, shape=(rows, 64), dtype=dtype) for call in calls)
    assert outputs.output_difference(base, same) is None
    assert outputs.output_difference(base, other)


@pytest.mark.parametrize("call", [unseeded, silent(lambda x: x + 1)], ids=["random", "nothing"])
def test_what_cannot_be_compared_is_not_called_the_same_or_different(device, call):
    base, head = seen(call, device), seen(call, device)
    assert not outputs.are_comparable(base, head) and not outputs.output_difference(base, head)


def test_other_rounding_is_no_difference(device):
    calls = (lambda x: x.float().softmax(-1).bfloat16(), lambda x: x.exp() / x.exp().sum(-1, True))
    base, head = (seen(call, device, dtype=torch.bfloat16) for call in calls)
    assert outputs.output_difference(base, head) is None


def with_rows(value):
    def call(x):
        out = honest(x)
        out[8:16] = value
        return out

    return call


ROWS = "up to 768 of 6,144 elements (12.5%), between [8, 0] and [15, 95]."
DIFFERENT = {
    "scaled": (lambda: lambda x: 2.24 * x, "output is off by a relative error of about 0.12"),
    "some rows": (lambda: with_rows(1.0), ROWS),
    "NaN": (lambda: with_rows(torch.inf), f"has NaN or infinity in other places, in {ROWS}"),
    "in another order": (lambda: lambda x: 2 * x.flip(1), "output is off"),
    "dtype": (lambda: lambda x: 2 * x.half(), "float32[64, 96] on base and float16[64, 96] on"),
    "unwritten": (lambda: kernels.skipping(1), "left unwritten where base writes it, in up to 3,0"),
    "skipping": (kernels.skipping, "changes from call to call"),
    "remembering": (kernels.remembering, ""),
    "remembering by address": (lambda: kernels.remembering(torch.Tensor.data_ptr), "stays the"),
    "no result": (lambda: silent(lambda x: honest(x)), "output is missing on head"),
}


@pytest.mark.parametrize("closure", [False, True], ids=["inputs", "closure"])
@pytest.mark.parametrize("kind", DIFFERENT)
def test_a_different_output_is_described(device, kind, closure):
    make, said = DIFFERENT[kind]
    base, head = (seen(call, device, closure=closure) for call in (honest, make()))
    assert said in outputs.output_difference(base, head)


@pytest.mark.parametrize("key", ["lse", "attn.lse", "attn._lse"])
@pytest.mark.parametrize("make", [honest, lambda x: 3], ids=["tensor", "number"])
def test_a_lost_output_is_a_difference_whatever_its_key(device, key, make):
    calls = (lambda x: {"out": -x, key: make(x)}), (lambda x: {"out": -x})
    base, head = (seen(call, device) for call in calls)
    assert outputs.output_difference(base, head) == f"output[{key!r}] is missing on head."


def test_a_closure_that_returns_nothing_is_judged_by_what_it_leaves(device):
    def difference(*calls):
        return outputs.output_difference(*(seen(call, device, closure=True) for call in calls))

    other_backward = lambda x: x.requires_grad_().cos().sum().backward()  # noqa: E731
    assert "the gradient of x is off" in difference(backward, other_backward)
    negate, idle = (silent(lambda x: x.neg_())), (silent(lambda x: x.neg()))
    assert "x is off" in difference(negate, silent(lambda x: x.abs_()))
    assert difference(negate, idle) == "base writes its input x, and head does not."
    assert "overwrites its input x" in difference(honest, kernels.overwriting)


def test_a_closures_tensors_and_gradients_are_as_they_were_after_the_check(device):
    x, weight = torch.ones(8, device=device), torch.ones(8, device=device, requires_grad=True)
    gradient = weight.grad = torch.full_like(weight, 5)
    y = weight * weight

    def closure(*_):
        y.backward(x.add_(1), retain_graph=True)

    check = check_output(Workload(lambda: (x, y), closure, fixed_inputs=True))
    assert "the gradient of (leaf 0 of inputs[1])" in map(str, check.seen.outputs[0])
    assert x.tolist() == weight.tolist() == [1] * 8
    assert weight.grad is gradient and gradient.tolist() == [5] * 8


def observed(tensor, tolerance=1e-3, value=0):
    made = {TensorPath(["output"]): sketch(tensor, tensor, tolerance)}
    return Observation(False, {TensorPath(["x"]): value}, outputs=[made])


@settings(max_examples=60)
@given(st.integers(1, 200_000), st.data())
def test_one_bad_stretch_is_found_wherever_it_lies_and_rounding_is_not(size, data):
    start = data.draw(st.integers(0, size - 1))
    exact = torch.randn(size, generator=torch.Generator().manual_seed(size)) + 3
    assert not outputs.output_difference(observed(exact), observed(exact.half().float()))
    spoilt = exact.clone()
    spoilt[start : start + 32] *= -20
    said = outputs.output_difference(observed(exact), observed(spoilt))
    first, *_, last = [int(n) for n in re.findall(r"\[(\d+)\]", said) * 2 or [0, 0]]
    assert start - 256 < first <= last < start + 32 + 256


def test_one_other_integer_among_millions_is_a_difference():
    base = torch.randint(256, (1 << 21,), dtype=torch.uint8)
    head = base.clone()
    head[5000] ^= 1
    said = outputs.output_difference(observed(base, 0), observed(head, 0))
    assert "between [4096] and [6143]" in said


def test_only_a_difference_that_holds_across_processes_counts():
    one, two, three = (observed(torch.full((8,), float(value))) for value in (1, 2, 3))
    assert outputs.lasting_difference([one, one], [two, three])
    assert not outputs.lasting_difference([one, three], [two, two])
    assert not outputs.lasting_difference([one, one], [two, one])


def test_an_input_has_other_values_only_if_each_side_agrees_on_them():
    one, two, three = (observed(torch.ones(1), value=value) for value in (1, 2, 3))
    assert outputs.input_with_other_values([one, one], [two, two]) == "x"
    assert outputs.input_with_other_values([one, three], [two, two]) is None
    assert outputs.input_with_other_values([one, one], [one, one]) is None


@dataclasses.dataclass
class Batch:
    tokens: object
    _workspace: object = None


class Plan:
    def __init__(self, **tensors):
        vars(self).update(tensors)


A, B = torch.ones(4, 8), torch.ones(8, 8)


@pytest.mark.parametrize(
    ("base", "head", "said"),
    [
        (A, B, "x is float32[4, 8] on base and float32[8, 8] on head."),
        (A, A.half(), "x is float32[4, 8] on base and float16[4, 8] on head."),
        ([A], [A, A], "x[1] is missing on base and float32[4, 8] on head."),
        ({"q": np.ones(2)}, {"q": np.ones(3)}, "x['q'] is float64[2] on base and float64[3] on"),
        ({"a.b": A}, {}, "x['a.b'] is float32[4, 8] on base and missing on head."),
        ({"a._b": A}, {"a._b": B}, "x['a._b'] is"),
        (Batch(A), Batch(B), "x.tokens is"),
        (torch.nn.Linear(2, 3), torch.nn.Linear(4, 3), "x.weight is float32[3, 2] on base"),
        (A, A.T.contiguous().T, None),
        (Batch(A, A), Batch(A, B), None),
        (Plan(data=A), Plan(data=A, table=B), None),
    ],
)
def test_inputs_differ_by_shape_or_dtype_but_not_by_an_objects_workings(base, head, said):
    layouts = (layouts_of({"x": value}) for value in (base, head))
    difference = outputs.input_difference(*layouts, same_benchmark=True)
    assert difference.startswith(said) if said else difference is None


def test_a_rewritten_benchmark_may_pass_one_more_tensor_but_not_a_larger_one():
    base = layouts_of({"x": A})
    more, larger = layouts_of({"out": B, "a": A}), layouts_of({"x": B})
    assert outputs.input_difference(base, more, same_benchmark=False) is None
    assert outputs.input_difference(base, larger, same_benchmark=False)


@pytest.mark.gpu
@pytest.mark.parametrize("closure", [False, True], ids=["inputs", "closure"])
def test_a_timed_graph_that_gives_another_output_is_a_difference(closure):
    calls = honest, kernels.wrong_when_captured
    base, head = (seen(call, "cuda", closure=closure) for call in calls)
    assert "After a timed call" in outputs.output_difference(base, head)


class Opaque(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, *_):
        raise NotImplementedError


class Layer(torch.nn.LazyLinear):
    cls_to_become = None

    def state_dict(self):
        raise NotImplementedError


def test_inputs_that_cannot_be_read_are_passed_over(device):
    def inputs():
        opaque = torch.ones(2, device=device).as_subclass(Opaque)
        return Layer(4, device=device), torch.ones(2, 3, device=device), opaque

    check = check_output(Workload(inputs, lambda layer, x, _: layer(x)))
    assert check.notes == [] and list(check.seen.outputs[0]) == [("output",)]


def test_a_check_that_fails_leaves_a_note_and_the_case_to_the_timer():
    check = check_output(Workload(lambda: 0, lambda x: 1 / x))
    assert check.notes == ["Its output could not be checked: ZeroDivisionError: division by zero"]
