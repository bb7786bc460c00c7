"""`grouped_linear` as users call it, on the CPU and on a GPU."""

import math

import pytest
import torch

import lowbit
from gemm.cases import BAD_OFFSETS
from lowbit import grouped_linear
from training.cases import (
    QUANTIZED,
    RAGGED,
    assert_exact,
    each_device,
    each_recipe,
    errors,
    make,
    oracle,
    run,
    spread,
)

pytestmark = each_device
N, K = 160, 288


@each_recipe
def test_the_output_and_gradients_are_within_five_percent_of_bf16(recipe, device):
    inputs = make([200, 56, 300], N, K, device)
    found = errors(run(grouped_linear, *inputs, recipe=recipe), oracle(*inputs))
    # The lower bound shows that both operands of every product were quantised: one gives 2.7%.
    least, most = (0, 0.003) if recipe == "bf16" else (0.03, 0.05)
    assert all(least < error < most for error in found), found


def test_fp8_rowwise_stands_in_for_mxfp8_to_within_half_a_percent(device):
    inputs = make([200, 56, 300], N, K, device)
    rowwise, blockwise = (run(grouped_linear, *inputs, recipe=recipe) for recipe in QUANTIZED[:2])
    assert max(errors(rowwise, blockwise)) < 0.005


@pytest.mark.parametrize("recipe", QUANTIZED)
def test_each_product_scales_its_operands_along_the_contracted_axis(recipe, device):
    def rounded(x, block=(1, 128)):
        if recipe == "fp8_blockwise":
            quantized = lowbit.quantize_fp8_blockwise(x.cpu(), block, pow2=True)
            return lowbit.dequantize_fp8_blockwise(*quantized, block).double()
        if recipe == "mxfp8":
            return lowbit.dequantize_mxfp8(*lowbit.quantize_mxfp8(x.cpu(), mode="rceil")).double()
        return lowbit.dequantize_fp8_rowwise(
            *lowbit.quantize_fp8_rowwise(x.cpu(), pow2=True)
        ).double()

    a, w, offs, grad = make([5, 64], N, K, device)
    a, w, grad = spread(a, 24), spread(w, 24), spread(grad, 24)
    out, grad_a, grad_w = run(grouped_linear, a, w, offs, grad, recipe=recipe)
    a, w, grad = a[5:], w[1], grad[5:]
    for result, left, right in ((out[5:], a, w), (grad_a[5:], grad, w.T), (grad_w[1], grad.T, a.T)):
        left, right = rounded(left), rounded(right, (1 if len(result) == N else 128, 128))
        # Element by element, since a norm would see only the largest rows.
        assert ((result.cpu() - left @ right.T).abs() <= 0.008 * left.abs() @ right.abs().T).all()


@each_recipe
@pytest.mark.usefixtures("poisoned_outputs")
@pytest.mark.parametrize("sizes", [RAGGED, [0, 0, 0], [700], [3] * 40], ids=str)
def test_empty_and_unaligned_groups_and_unused_rows_come_out_exact(sizes, recipe, device):
    a, w, offs, grad = make(sizes, N, K, device, unused=130, exact=True)
    expected = oracle(a, w, offs, grad)
    a[-130:] = grad[-130:] = math.nan
    assert_exact(run(grouped_linear, a, w, offs, grad, recipe=recipe), expected)


@each_recipe
def test_offsets_are_forced_to_rise_and_to_stay_inside(recipe, device):
    a, w, offs, grad = make([25] * 4, N, K, device, exact=True)
    for given, ends in BAD_OFFSETS:
        results = run(grouped_linear, a, w, offs.new_tensor(given), grad, recipe=recipe)
        assert_exact(results, oracle(a, w, offs.new_tensor(ends), grad))


@each_recipe
@pytest.mark.parametrize(("sizes", "n", "k"), [([0, 0], 32, 64), ([2, 3], 0, 64), ([2, 3], 32, 0)])
def test_tensors_without_elements_give_zeros(sizes, n, k, recipe, device):
    inputs = make(sizes, n, k, device)
    assert_exact(run(grouped_linear, *inputs, recipe=recipe), oracle(*inputs))


@each_recipe
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_value_that_is_not_finite_reaches_its_own_results_and_no_others(value, recipe, device):
    a, w, offs, grad = make([40, 50], N, K, device)
    a[41, 7] = grad[3, 9] = value
    results = run(grouped_linear, a, w, offs, grad, recipe=recipe)
    for result, expected in zip(results, oracle(a, w, offs, grad), strict=True):
        assert torch.equal(result.isfinite(), expected.isfinite())


@each_recipe
def test_all_zero_operands_give_zeros(recipe, device):
    a, w, offs, grad = make([40, 50], N, K, device)
    results = run(grouped_linear, a * 0, w * 0, offs, grad * 0, recipe=recipe)
    assert not any(result.any() for result in results)


@each_recipe
def test_transposed_strided_misaligned_and_expanded_tensors_are_read_rightly(recipe, device):
    def misaligned(x):
        return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)

    def strided(x):
        return x.repeat_interleave(2, dim=-1)[..., ::2]

    def transposed(x):
        return x.mT.contiguous().mT if x.ndim > 1 else x

    a, w, offs, grad = inputs = make([40, 50], N, K, device, exact=True)
    for view in (misaligned, strided, transposed):
        assert_exact(run(grouped_linear, *map(view, inputs), recipe=recipe), oracle(*inputs))
    inputs = a, w[:1].expand_as(w), offs, grad.new_ones(()).expand_as(grad)
    assert_exact(run(grouped_linear, *inputs, recipe=recipe), oracle(*inputs))


@each_recipe
def test_a_weight_changed_in_place_is_quantised_anew(recipe, device):
    a, w, offs, grad = make([40, 50], N, K, device, exact=True)
    run(grouped_linear, a, w, offs, grad, recipe=recipe)
    # Through `data`, as some optimisers do, which leaves the tensor's version as it was.
    w.data.copy_(64 * w.flip(0))
    assert_exact(run(grouped_linear, a, w, offs, grad, recipe=recipe), oracle(a, w, offs, grad))


@each_recipe
def test_frozen_arguments_and_inference_give_the_same_values(recipe, device):
    a, w, offs, grad = make([40, 50], N, K, device)
    out, *gradients = run(grouped_linear, a, w, offs, grad, recipe=recipe)
    for trained, expected in zip((a, w), gradients, strict=True):
        trained.requires_grad_()
        grouped_linear(a, w, offs, recipe=recipe).backward(grad)
        assert torch.equal(trained.grad, expected)
        trained.requires_grad_(False)
    with torch.inference_mode():
        assert torch.equal(grouped_linear(a, w, offs, recipe=recipe), out)


@each_recipe
def test_torch_compile_traces_both_passes_in_one_graph(recipe, device):
    torch.compiler.reset()
    # Inductor on the CPU would spend the time in a C++ compiler, on none of our code.
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(grouped_linear, fullgraph=True, backend=backend)
    # The second size makes the number of rows symbolic.
    for sizes in ([40, 50], [130, 77]):
        inputs = make(sizes, N, K, device)
        expected = run(grouped_linear, *inputs, recipe=recipe)
        assert_exact(run(compiled, *inputs, recipe=recipe), expected)
