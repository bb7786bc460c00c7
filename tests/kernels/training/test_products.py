"""The dense layers' arithmetic: what is fused, what is replayed, and what is left in bf16."""

import math

import pytest
import torch
from torch import nn

import lowbit
from lowbit.common import dispatch
from lowbit.gemm import packing
from lowbit.models.checkpoints.codes import BLOCKWISE, Codes
from lowbit.training import stacks
from lowbit.training.dense import stays_in_bf16
from lowbit.training.weights import WEIGHTS, frozen_linear
from training.cases import assert_exact, each_device, errors, make, oracle

each_fp8_recipe = pytest.mark.parametrize("recipe", ["fp8_rowwise", "fp8_blockwise"])


def normal(*shape, device="cuda"):
    return torch.randn(shape, dtype=torch.bfloat16, device=device)


def step(layer, x, grad):
    x = x.detach().requires_grad_()
    out = layer(x)
    return out.detach(), *torch.autograd.grad(out, [x, *layer.parameters()], grad)


@each_device
@each_fp8_recipe
def test_a_bias_is_added_before_rounding_and_every_call_reads_its_own_data(recipe, device):
    layer = lowbit.Linear(288, 160, recipe=recipe, device=device, dtype=torch.bfloat16)
    for turn in range(3):
        x, w, offs, grad = make([140], 160, 288, device, exact=True)
        x, w, grad = x.roll(turn, 0) * 4**turn, w.roll(turn, 1), grad * 2**turn
        layer.load_state_dict({"weight": w[0], "bias": torch.arange(160) / 8 - turn})
        out, grad_x, grad_w = oracle(x, w, offs, grad)
        expected = out + layer.bias.detach(), grad_x, grad_w[0], grad.double().sum(0)
        assert_exact(step(layer, x, grad), expected)


@each_device
@pytest.mark.parametrize("recipe", ["fp8_rowwise", *WEIGHTS])
def test_a_result_may_be_changed_in_place(recipe, device):
    layer = lowbit.convert(nn.Linear(32, 48, device=device, dtype=torch.bfloat16), recipe)
    x, grad = normal(2, 3, 32, device=device), normal(2, 3, 48, device=device)
    in_place = step(nn.Sequential(layer, nn.ReLU(inplace=True)), x, grad)
    assert_exact(in_place, step(nn.Sequential(layer, nn.ReLU()), x, grad))


@each_device
def test_a_checkpoints_blocks_are_held_and_multiplied_as_they_are(device):
    data = torch.randint(-2, 3, (144, 272), device=device).to(torch.float8_e4m3fn)
    scales = torch.tensor([[1, 3, 5], [7, 0.5, 2]], device=device)
    weight = Codes(BLOCKWISE, data, scales).hold()
    values = data.float() * torch.kron(scales, torch.ones(128, 128, device=device))[:144, :272]
    assert torch.equal(weight.dequantize(), values)
    assert_exact(
        [frozen_linear(448 * torch.eye(272).to(values).bfloat16(), weight, None)], [448 * values.T]
    )


@pytest.mark.usefixtures("default_sizes")
@pytest.mark.parametrize(
    ("m", "n", "k", "stays"),
    [(512, 4096, 4096, True), (2**20, 16, 4096, True), (8192, 4096, 4096, False)],
)
def test_only_layers_that_gain_are_rounded_unless_rounding_is_the_aim(m, n, k, stays):
    assert stays_in_bf16(m, n, k, "fp8_rowwise") == stays_in_bf16(m, k, n, "fp8_blockwise") == stays
    assert not stays_in_bf16(m, n, k, "mxfp8")


@pytest.mark.gpu
@pytest.mark.usefixtures("default_sizes")
@each_fp8_recipe
def test_a_gpu_gives_torchs_results_for_few_rows_and_rounds_many(recipe):
    plain = nn.Linear(4096, 4096, device="cuda", dtype=torch.bfloat16)
    ours = lowbit.Linear(4096, 4096, recipe=recipe, device="cuda", dtype=torch.bfloat16)
    ours.load_state_dict(plain.state_dict())
    for m, (least, most) in {64: (0, 0), 8192: (0.03, 0.045)}.items():
        x, grad = normal(2, m, 4096)
        found = errors(step(ours, x, grad), step(plain, x, grad))
        assert all(least <= error <= most for error in found[:3])


@pytest.mark.gpu
@each_fp8_recipe
def test_a_repeated_step_runs_no_launcher(recipe, monkeypatch):
    layer = lowbit.Linear(288, 160, recipe=recipe, device="cuda", dtype=torch.bfloat16)
    x, grad = normal(2, 70, 288), normal(2, 70, 160)
    first = step(layer, x, grad)
    monkeypatch.delattr(dispatch, "gpu_of")
    assert_exact(step(layer, x, grad), first)


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", WEIGHTS)
def test_a_graph_holds_the_backward_pass_through_a_frozen_weight(recipe):
    layer = lowbit.convert(nn.Linear(288, 160, False, "cuda"), recipe)
    x, grad = normal(70, 288), normal(70, 160)
    step(layer, x, grad)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        _, grad_x = step(layer, x, grad)
    grad.normal_()
    graph.replay()
    assert errors([grad_x], [grad.double() @ layer.quantized.dequantize().double()])[0] < 0.003


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "k"), [(48, 16), (9008, 8208), (1024, 17408)])
def test_a_lone_row_has_the_bits_of_its_cast_and_product_apart(n, k):
    layer = lowbit.convert(nn.Linear(k, n, n > 48, "cuda", torch.bfloat16), "fp8_weights")
    w, w_scales = layer.quantized._floats()
    rows = normal(7, k) * normal(7, 1).mul(5).exp()
    rows[1], rows[2, -1], rows[3, 0], rows[4, -1] = 0, math.nan, math.inf, 1e9
    with torch.no_grad():
        for x in (*rows[:, None], normal(1, k + 1)[:, 1:], normal(1, 2 * k)[:, ::2]):
            a, a_scale = lowbit.quantize_fp8_rowwise(x)
            expected = lowbit.fp8_gemm(a, w, a_scale, w_scales, bias=layer.bias)
            torch.testing.assert_close(layer(x), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.gpu
def test_a_lone_row_is_cast_only_once_the_layer_before_has_written_it():
    """Each kernel may launch while the one before it runs. A graph leaves no gap between them."""
    layer = nn.Linear(4096, 4096, False, "cuda", torch.bfloat16)
    layer.weight.data.copy_(448 * torch.eye(4096).roll(1, 0) / 512)
    model = nn.Sequential(*[lowbit.convert(layer, "fp8_weights")] * 40)
    x, graph = normal(1, 4096), torch.cuda.CUDAGraph()
    model(x)
    with torch.cuda.graph(graph):
        out = model(x)
    for _ in range(5):
        x.normal_()
        graph.replay()
        assert torch.equal(out, model(x.repeat(2, 1))[:1])


@each_device
@pytest.mark.parametrize("recipe", WEIGHTS)
def test_frozen_experts_pass_the_gradient_through_their_own_values(recipe, device):
    a, w, offs, grad = make([40, 0, 150], 160, 288, device, unused=3)
    stack = stacks.quantize(w, recipe)
    results = torch.autograd.grad(stack.multiply_groups(a.requires_grad_(), offs), a, grad)
    assert errors(results, [oracle(a, stack.dequantize(), offs, grad)[1]])[0] < 0.003


@each_device
@pytest.mark.parametrize("recipe", WEIGHTS)
@pytest.mark.parametrize("at_once", [1, 2, 5])
def test_each_matrix_of_a_stack_is_rounded_as_it_is_alone(recipe, device, at_once, monkeypatch):
    for name in ("_CPU_BATCH", "_GPU_BATCH"):
        monkeypatch.setattr(packing, name, at_once * 144 * 176)
    sizes = torch.arange(5, device=device)[:, None, None]
    w = torch.randn(5, 144, 176, device=device, dtype=torch.bfloat16) * sizes
    stack, alone = stacks.quantize(w, recipe), [stacks.quantize(each, recipe) for each in w]
    for name, tensor in stack.state_dict().items():
        assert torch.equal(tensor, torch.stack([each.state_dict()[name] for each in alone]))
    assert torch.equal(stack.dequantize(), torch.stack([each.dequantize() for each in alone]))


@pytest.mark.gpu
def test_the_backward_pass_makes_no_wide_copy_of_an_nvfp4_weight():
    layer = lowbit.convert(nn.Linear(4096, 12288, False, "cuda"), "nvfp4_weights")
    x, grad = normal(512, 4096), normal(512, 12288)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step(layer, x, grad)
    assert torch.cuda.max_memory_allocated() - before < 32 * 2**20
