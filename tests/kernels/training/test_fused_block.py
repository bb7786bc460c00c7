"""The block's fused passes against the same block on `grouped_linear` and torch's operators."""

import functools
import itertools

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from triton import JITFunction

from lowbit import MoeBlock
from lowbit.casts.kernels import sources
from lowbit.common import replay
from training.cases import each_recipe, errors, make_block, step, unfused_step

pytestmark = pytest.mark.gpu


def assert_as_unfused(block, x, grad, run=None):
    expected = unfused_step(block, x, grad)
    for name, result in step(block, x, grad, run).items():
        assert result.dtype == expected[name].dtype
        if name in ("x", "router"):
            # A gate's gradient sums a row, in another order than torch's.
            assert errors([result], [expected[name]])[0] < 0.001, name
        else:
            assert torch.equal(result, expected[name]), name


@each_recipe
@pytest.mark.usefixtures("poisoned_outputs")
@pytest.mark.parametrize(("top_k", "dtype"), [(1, torch.bfloat16), (3, torch.float32)], ids=str)
def test_the_output_and_the_experts_gradients_keep_their_bits(recipe, top_k, dtype):
    block, x, grad = make_block(recipe, top_k=top_k, dtype=dtype)
    # The second step is replayed, and has another routing.
    for tokens in (x, x.detach().flip(1).requires_grad_()):
        assert_as_unfused(block, tokens, grad)


# Short rows in two pieces, and long ones; the longest that are fused; longer ones.
@pytest.mark.parametrize("widths", [(2048, 720), (1296, 2320), (5120, 8192), (160, 8208)], ids=str)
def test_rows_of_any_length_keep_their_bits(widths):
    block, x, grad = make_block("fp8_rowwise", widths, top_k=2)
    # The second step is replayed, and its scales are smaller than those left in memory.
    for factor in (1, 1 / 64):
        assert_as_unfused(block, (x.detach() * factor).requires_grad_(), grad * factor)


@each_recipe
def test_any_of_the_input_and_the_parameters_may_be_frozen(recipe):
    block, x, grad = make_block(recipe)
    tensors = [x, *block.parameters()]
    for trains in list(itertools.product((False, True), repeat=len(tensors)))[1:]:
        for tensor, wanted in zip(tensors, trains, strict=True):
            tensor.requires_grad_(wanted)
        assert_as_unfused(block, x, grad)
    with torch.inference_mode():
        inferred = block(x)
    assert torch.equal(inferred, block(x))


def test_a_retained_graph_and_a_checkpoint_give_the_same_gradients():
    block, x, grad = make_block("fp8_rowwise")
    out = block(x)
    first, second = (torch.autograd.grad(out, x, grad, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    assert_as_unfused(block, x, grad, lambda x: checkpoint(block, x, use_reentrant=False))


def test_strided_tensors_autocast_and_half_precision_give_the_same_results():
    block, x, grad = make_block("fp8_rowwise")
    assert_as_unfused(block, x.T.contiguous().T, grad[:1].expand_as(grad))
    with torch.autocast("cuda", torch.bfloat16):
        assert_as_unfused(block.float(), x.float(), grad.float())
    assert_as_unfused(block.half(), x.half(), grad.half())


@each_recipe
@pytest.mark.parametrize("wanted", ["11111", "01010", "00101"])
def test_traced_shapes_are_the_real_ones(recipe, wanted):
    block, x, grad = make_block(recipe)
    choices = torch.randint(5, (300, 2), device="cuda")
    weights = [weight.detach() for weight in block.parameters()][1:]
    inputs = x.detach(), x.new_ones(300, 2), choices, weights
    options = recipe, [digit == "1" for digit in wanted]
    check = functools.partial(torch.library.opcheck, test_utils="test_faketensor")
    check(torch.ops.lowbit.moe_experts, (*inputs, *options))
    _, *kept = torch.ops.lowbit.moe_experts(*inputs, *options)
    check(torch.ops.lowbit.moe_experts_backward, (grad, *inputs, kept, *options))


def test_with_all_of_scouts_experts_fp8_takes_no_more_memory_than_bf16():
    block = MoeBlock(recipe="bf16", device="cuda")
    x, grad = torch.randn(2, 8192, 5120, dtype=torch.bfloat16, device="cuda")

    def peak(recipe):
        block.recipe = recipe
        torch.cuda.reset_peak_memory_stats()
        step(block, x.requires_grad_(), grad)
        return torch.cuda.max_memory_allocated()

    assert peak("bf16") >= peak("fp8_rowwise")


def test_swiglu_and_its_derivative_keep_torchs_bits_for_every_gate():
    gate = torch.arange(2**16, device="cuda").to(torch.int16).view(torch.bfloat16).view(64, -1)
    up, grad = torch.randn(2, *gate.shape, dtype=torch.bfloat16, device="cuda")
    gate_up = torch.cat([gate, up], dim=1).requires_grad_()
    gate, up = gate_up.chunk(2, dim=1)
    hidden = torch.nn.functional.silu(gate) * up
    expected = hidden, *torch.autograd.grad(hidden, gate_up, grad)
    computed = sources.swiglu(gate_up.detach()), sources.swiglu_gradient(gate_up.detach(), grad)
    for source, wanted in zip(computed, expected, strict=True):
        torch.testing.assert_close(sources.evaluate(source), wanted, rtol=0, atol=0, equal_nan=True)


def test_weights_cast_beside_long_products_give_the_same_bits_in_a_graph():
    block, x, grad = make_block("fp8_rowwise", (2048, 4096), tokens=4096)
    expected = step(block, x, grad)
    assert_as_unfused(block, x, grad)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step(block, x, grad)
    for _ in range(10):
        graph.replay()
        assert all(torch.equal(results[name], expected[name]) for name in expected)


def test_a_repeated_step_is_replayed_and_gives_the_bits_of_one_run_in_full(monkeypatch):
    block, x, grad = make_block("fp8_rowwise", top_k=2)
    # Each thread has its own replays.
    with torch.autograd.set_multithreading_enabled(False):
        replay.forget()
        expected = step(block, x, grad)
        step(block, (x.detach().flip(1) * 64).requires_grad_(), grad * 64)
        monkeypatch.delattr(JITFunction, "run")
        results = step(block, x, grad)
    assert all(torch.equal(results[name], expected[name]) for name in expected)
