"""What only a GPU can show: graphs, full sizes and memory."""

import math

import pytest
import torch

from lowbit import MoeBlock, grouped_linear
from lowbit.common import replay
from lowbit.training import operators, overlaps
from training.cases import QUANTIZED, assert_exact, each_recipe, errors, make, oracle, run, spread

pytestmark = pytest.mark.gpu


def normal(*shape):
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def ends(*values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


@each_recipe
def test_a_cuda_graph_follows_new_data_weights_and_offsets(recipe):
    static = make([100, 100, 100], 160, 288, "cuda", exact=True)
    run(grouped_linear, *static, recipe=recipe)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run(grouped_linear, *static, recipe=recipe)
    for sizes in ([0, 299, 1], [131, 0, 120]):
        fresh = make(sizes, 160, 288, "cuda", unused=300 - sum(sizes), exact=True)
        for target, source in zip(static, fresh, strict=True):
            target.copy_(source)
        graph.replay()
        assert_exact(results, oracle(*fresh))


@pytest.mark.parametrize("top_k", [1, 2])
def test_a_cuda_graph_of_the_block_follows_a_new_routing(top_k):
    def step():
        out = block(x)
        return out.detach(), *torch.autograd.grad(out, (x, block.gate_up), grad)

    torch.manual_seed(0)
    block = MoeBlock(64, 96, 4, recipe="fp8_rowwise", top_k=top_k, device="cuda")
    x, grad = normal(300, 64).requires_grad_(), normal(300, 64)
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()
    x.data.copy_(normal(300, 64))
    graph.replay()
    assert_exact(results, step())


@pytest.mark.parametrize(
    ("sizes", "n", "k"),
    [([3, 0, 20], 16, 48), ([700, 0, 1, 513, 255] * 8, 656, 1040), ([100] * 40, 400, 1024)],
    ids=["tiny", "long", "short"],
)
def test_a_weight_rounded_inside_the_product_has_the_bits_of_one_cast_before_it(
    sizes, n, k, monkeypatch
):
    a, w, offs, grad = make(sizes, n, k, "cuda", unused=70)
    w = spread(w, 24)
    w[0, 3, 5], w[1], w[2, 7, 9] = math.inf, math.nan, math.nan
    results = []
    replay.forget()
    # Each thread has its own replays.
    with torch.autograd.set_multithreading_enabled(False):
        for rows in (0, 10**6):
            monkeypatch.setattr(overlaps, "_FEW_ROWS", rows)
            results.append(run(grouped_linear, a, w, offs, grad, recipe="fp8_rowwise")[1])
            replay.forget()
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("k", [6144, 14336, 16400])
def test_long_rows_come_out_exact(k):
    inputs = make([40, 0, 150], 160, k, "cuda", exact=True)
    assert_exact(run(grouped_linear, *inputs, recipe="fp8_rowwise"), oracle(*inputs))


@each_recipe
def test_scout_sized_experts_are_within_five_percent_and_repeat_bit_for_bit(recipe):
    torch.manual_seed(0)
    inputs = normal(9300, 5120), normal(3, 8192, 5120), ends(1043, 1043, 9300), normal(9300, 8192)
    results = run(grouped_linear, *inputs, recipe=recipe)
    assert max(errors(results, oracle(*inputs))) < 0.05
    assert_exact(run(grouped_linear, *inputs, recipe=recipe), results)


@each_recipe
def test_a_long_sum_of_one_sign_stays_within_five_percent(recipe):
    """The tensor cores' fp8 accumulator truncates, and here the losses all add up."""
    torch.manual_seed(0)
    m = 131072
    inputs = normal(m, 288).abs(), normal(1, 160, 288), ends(m), normal(m, 160).abs()
    assert max(errors(run(grouped_linear, *inputs, recipe=recipe), oracle(*inputs))) < 0.05


@each_recipe
def test_the_last_group_of_an_input_past_two_billion_elements_is_right(recipe):
    m, k = 262400, 8192
    tail, w, _, grad_tail = make([0, 200], 160, k, "cuda", exact=True)
    a, grad = tail.new_zeros(m, k), tail.new_zeros(m, 160)
    a[-200:], grad[-200:] = tail, grad_tail
    out, grad_a, grad_w = run(grouped_linear, a, w, ends(m - 200, m), grad, recipe=recipe)
    assert_exact((out[-200:], grad_a[-200:], grad_w), oracle(tail, w, ends(0, 200), grad_tail))


@pytest.mark.parametrize("recipe", QUANTIZED)
def test_the_forward_pass_keeps_one_fp8_copy_of_the_input_and_none_of_the_weight(recipe):
    a, w, offs = normal(4096, 288), normal(2, 8192, 288), ends(2000, 4096)
    out = grouped_linear(a.requires_grad_(), w.requires_grad_(), offs, recipe=recipe)
    kept = [t for t in out.grad_fn.saved_tensors if t.data_ptr() != w.data_ptr()]
    assert sum(t.nbytes for t in kept) < 0.6 * a.nbytes


@each_recipe
@pytest.mark.parametrize("wanted", [(True, True), (True, False), (False, True)], ids=str)
def test_traced_shapes_are_the_real_ones(wanted, recipe):
    a, w, offs, grad = make([40, 150], 160, 288, "cuda")
    arguments = (a, w, offs, recipe, *wanted)
    torch.library.opcheck(torch.ops.lowbit.grouped_linear, arguments, test_utils="test_faketensor")
    _, kept_a, *scales = operators.forward(*arguments)
    arguments = (grad, w, offs, a if recipe == "bf16" else kept_a, *scales, recipe, *wanted)
    torch.library.opcheck(
        torch.ops.lowbit.grouped_linear_backward, arguments, test_utils="test_faketensor"
    )
