"""The kernels against the references: on a GPU, or on the CPU under TRITON_INTERPRET=1."""

import itertools
import math
import os

import pytest
import torch

from casts.samples import assert_same_values, hard_rows
from lowbit.casts import reference as casts
from lowbit.casts.kernels import grouped_blocks, grouped_columns, grouped_rows
from lowbit.casts.kernels.mxfp8 import round_to_mxfp8
from lowbit.casts.kernels.sources import Source
from lowbit.casts.kernels.visits import sort_visits
from lowbit.common.device import Gpu
from lowbit.common.groups import make_plan
from lowbit.training import fused, fused_passes, recipes, reference
from training.cases import (
    RAGGED,
    assert_exact,
    each_recipe,
    errors,
    make,
    make_block,
    oracle,
    run,
    spread,
    step,
    unfused_step,
)
from training.interpreting import mend_interpreter

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if INTERPRETED else "cuda"
pytestmark = (
    pytest.mark.filterwarnings("ignore::RuntimeWarning") if INTERPRETED else pytest.mark.gpu
)


@pytest.fixture(autouse=True)
def portable_kernels(monkeypatch, poisoned_outputs):
    """Hopper's own weight gradient is tested through `grouped_linear`."""
    monkeypatch.setattr(recipes, "gpu_of", lambda device: Gpu("other", 100, 148, hopper=False))
    if INTERPRETED:
        mend_interpreter(monkeypatch)


def same_bits(x, y):
    return torch.equal(x.contiguous().view(torch.uint8), y.contiguous().view(torch.uint8))


def tiled_groups(offs, tiled):
    """Each group that has rows: its number, its rows, and its tiles side by side."""
    tile = 0
    for group, (start, end) in enumerate(itertools.pairwise([0, *offs.tolist()])):
        count = math.ceil((end - start) / 128)
        if count:
            yield group, slice(start, end), tiled[tile : tile + count].transpose(0, 1).flatten(1)
        tile += count


def padded_transpose(x):
    return torch.nn.functional.pad(x.T, (0, -len(x) % 128))


def both_passes(a, w, offs, grad, recipe, for_a=True, for_w=True):
    out, kept_a, a_scales, w_scales = recipes.forward(a, w, offs, recipe, for_a, for_w)
    kept = a if recipe == "bf16" else kept_a
    return out, *recipes.backward(grad, w, offs, kept, a_scales, w_scales, recipe, for_a, for_w)


# One piece; two pieces, the second partly used; too long for one pass.
@pytest.mark.parametrize(("sizes", "k"), [(RAGGED, 80), ([11], 1296), ([3], 2064)])
def test_fp8_casts_match_the_reference_bit_for_bit_along_both_axes(sizes, k, monkeypatch):
    monkeypatch.setattr(grouped_rows, "LONGEST_FUSED_ROW", 2048)
    monkeypatch.setattr(grouped_rows, "_STRIP", 2048)
    x, _, offs, _ = make(sizes, 16, k, DEVICE, unused=5)
    x, used = spread(x), sum(sizes)
    x[used:] = math.nan
    plan = make_plan(offs, len(x))
    *by_row, scales, _ = grouped_rows.cast_rows_and_scale_columns(Source(x), plan)
    for ours, expected in zip(by_row, casts.quantize_fp8_rowwise(x[:used], True), strict=True):
        assert same_bits(ours[:used], expected)
    assert same_bits(grouped_rows.column_scales(x, plan), scales)

    tiled = grouped_columns.cast_columns_fp8(x, plan, scales).data
    for group, rows, data in tiled_groups(offs, tiled):
        expected_data, expected_scales = casts.quantize_fp8_rowwise(padded_transpose(x[rows]), True)
        assert same_bits(data, expected_data)
        assert same_bits(scales[group], expected_scales[:, 0])


def test_fp8_weight_casts_match_the_reference_bit_for_bit_along_both_axes():
    w = spread(make([1, 1], 144, 80, DEVICE)[1])
    *by_row, scales = grouped_rows.cast_weight_rows(w)
    ours = (*by_row, *grouped_columns.cast_weight_columns_fp8(w, scales))
    expected = (*casts.quantize_fp8_rowwise(w, True), *casts.quantize_fp8_rowwise(w.mT, True))
    assert all(map(same_bits, ours, expected))


def test_the_mxfp8_column_cast_starts_its_blocks_at_each_group():
    x, _, offs, _ = make(RAGGED, 32, 32, DEVICE, unused=5)
    x = spread(x)
    ours = grouped_columns.cast_columns_mxfp8(x, make_plan(offs, len(x)))
    groups = zip(tiled_groups(offs, ours.data), tiled_groups(offs, ours.scales), strict=True)
    for (_, rows, data), (_, _, scales) in groups:
        expected = casts.quantize_mxfp8(padded_transpose(x[rows]), mode="rceil")
        assert all(map(same_bits, (data, scales), expected))


def test_hoppers_mxfp8_casts_write_exactly_the_values_that_the_format_holds():
    def restored(x):
        quantized = casts.quantize_mxfp8(x, mode="rceil")
        values = casts.dequantize_mxfp8(*quantized)
        assert_same_values(values.bfloat16().float(), values)
        return values.bfloat16()

    rows = hard_rows(torch.bfloat16)
    x = torch.cat([rows[:-32:4] if INTERPRETED else rows[:-32], rows[-32:]]).to(DEVICE)
    columns = x.T.contiguous()
    for view in (x, columns.T):
        assert_same_values(round_to_mxfp8(view), restored(x))
    plan = make_plan(torch.tensor([128], dtype=torch.int32, device=DEVICE), 128)
    assert_same_values(grouped_columns.round_columns_to_mxfp8(columns, plan)[0], restored(x))


def test_scales_match_the_reference_at_every_exponent_and_around_each_carry():
    bits = torch.arange(256)[:, None] * 128 + torch.tensor([0, 0x5F, 0x60, 0x61])
    x = bits.to(torch.int16).view(torch.bfloat16).view(1, -1).to(DEVICE)
    plan = make_plan(torch.ones(1, dtype=torch.int32, device=DEVICE), 1)
    mx = casts.quantize_mxfp8(padded_transpose(x), mode="rceil")
    assert all(map(same_bits, (t[0] for t in grouped_columns.cast_columns_mxfp8(x, plan)), mx))

    assert same_bits(
        grouped_rows.column_scales(x, plan), casts.quantize_fp8_rowwise(x.T, True)[1].T
    )


@each_recipe
def test_ragged_groups_of_small_integers_come_out_exact(recipe):
    inputs = make([3, 0, 130], 32, 160, DEVICE, unused=5, exact=True)
    assert_exact(both_passes(*inputs, recipe), oracle(*inputs))


@each_recipe
def test_the_passes_round_as_the_reference_does(recipe):
    a, w, offs, grad = make([45], 288, 32, DEVICE)
    inputs = spread(a, 3), spread(w, 3), offs, spread(grad, 3)
    expected = run(reference.grouped_linear, *inputs, recipe=recipe)
    assert max(errors(both_passes(*inputs, recipe), expected)) < 0.004


@each_recipe
def test_either_gradient_can_be_had_alone(recipe):
    inputs = make([5], 32, 32, DEVICE, exact=True)
    out, grad_a, grad_w = oracle(*inputs)
    *only_a, skipped_w = both_passes(*inputs, recipe, for_w=False)
    only_out, skipped_a, only_w = both_passes(*inputs, recipe, for_a=False)
    assert skipped_a.numel() == skipped_w.numel() == 0
    assert_exact((*only_a, only_out, only_w), (out, grad_a, out, grad_w))


@pytest.mark.parametrize("recipe", ["fp8_rowwise", "fp8_blockwise"])
def test_a_dense_layer_takes_leading_dimensions_and_a_bias(recipe):
    a, w, _, grad = inputs = make([6], 32, 48, DEVICE, exact=True)
    a, grad, bias = a.view(2, 3, -1), grad.view(2, 3, -1), torch.arange(32.0, device=DEVICE) / 8
    out, *kept = recipes.forward(a, w[0], None, recipe, True, True, bias)
    results = out, *recipes.backward(grad, w[0], None, *kept, recipe, True, True)
    out, grad_a, grad_w = oracle(*inputs)
    assert_exact(results, (out.view(2, 3, -1) + bias, grad_a.view(2, 3, -1), grad_w[0]))


def test_blockwise_casts_match_the_reference_bit_for_bit_along_both_axes():
    x, w, offs, _ = make([3, 0, 130], 144, 144, DEVICE, unused=5)
    x, w = spread(x), spread(w[:2])
    *by_column, data, scales = grouped_blocks.cast_both_ways(*Source(x), make_plan(offs, 138), True)
    expected = casts.quantize_fp8_blockwise(x[:133], 1, True)
    assert all(map(same_bits, (data[:133], scales[:133]), expected))
    groups = tiled_groups(offs, by_column[0]), tiled_groups(offs, by_column[1][..., None])
    for (_, rows, data), (_, _, scales) in zip(*groups, strict=True):
        expected = casts.quantize_fp8_blockwise(padded_transpose(x[rows]), 1, True)
        assert all(map(same_bits, (data, scales), expected))
    expected = casts.quantize_fp8_blockwise(w.mT, 128, True)
    assert all(map(same_bits, grouped_blocks.cast_weight_transposed(w), expected))


@pytest.mark.parametrize(
    ("tokens", "top_k", "experts", "used"),
    # The first expert and the last get none; the last slot is an expert's; many runs of visits.
    [(1, 1, 5, (1, 4)), (500, 3, 32, (29, 32)), (1100, 8, 1000, (0, 1000))],
    ids=str,
)
def test_visits_are_sorted_as_torchs_stable_sort_has_them(tokens, top_k, experts, used):
    choices = torch.randint(*used, (tokens, top_k), generator=torch.Generator().manual_seed(0))
    order, inverse, offs, whole = (x.cpu() for x in sort_visits(choices.to(DEVICE), experts))
    assert torch.equal(order, choices.flatten().argsort(stable=True))
    assert torch.equal(inverse, order.argsort())
    assert offs.tolist() == choices.flatten().bincount(minlength=experts).cumsum(0).tolist()
    assert whole.tolist() == [tokens]


@pytest.mark.parametrize(
    ("recipe", "top_k", "frozen"),
    [
        ("fp8_rowwise", 3, []),
        ("bf16", 1, ["down"]),
        ("mxfp8", 1, ["x", "router", "gate_up"]),
        ("fp8_blockwise", 2, []),
    ],
)
def test_the_fused_passes_match_the_block_on_torchs_operators(recipe, top_k, frozen, monkeypatch):
    widths = 32, 128 if recipe == "fp8_blockwise" else 96
    block, x, grad = make_block(recipe, widths, tokens=6, top_k=top_k, device=DEVICE)
    for name, tensor in [("x", x), *block.named_parameters()]:
        tensor.requires_grad_(name not in frozen)
    expected = unfused_step(block, x, grad)
    monkeypatch.setattr(fused, "can_fuse", lambda *_: True)
    monkeypatch.setattr(fused, "_forward", fused_passes.forward)
    monkeypatch.setattr(fused, "_backward", fused_passes.backward)
    assert max(errors(step(block, x, grad).values(), expected.values())) < 0.002
