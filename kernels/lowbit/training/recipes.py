"""The kernels of each recipe's forward and backward pass, in order.

Every matrix enters two products, and is scaled along a different axis for each:

    out    = a · wᵀ       rows of a       rows of w
    grad_a = grad · w     rows of grad    columns of w
    grad_w = gradᵀ · a    columns of grad and of a, within each group

The forward pass casts `a` both ways and keeps only the columns, which take half of `a`'s memory.
Of `w` it keeps at most the columns' scales: the backward pass casts the weight itself again.
Blockwise scales cover 128 elements along those axes, and a weight's cover 128 of the other too.

Hopper has no block-scaled tensor cores. There, mxfp8's casts write the values that the format
holds, which are exact in bf16, and the bf16 kernels multiply them. Only the kept `a` is in mxfp8.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lowbit.casts.api import (
    dequantize_mxfp8,
    quantize_fp8_blockwise,
    quantize_fp8_rowwise,
    quantize_mxfp8,
)
from lowbit.casts.kernels import grouped_blocks, grouped_columns, grouped_rows
from lowbit.casts.kernels.mxfp8 import round_to_mxfp8
from lowbit.casts.kernels.sources import Source, evaluate
from lowbit.common.device import gpu_of
from lowbit.common.formats import FP8_BLOCK
from lowbit.common.groups import Plan, make_plan, whole_plan
from lowbit.common.layout import Scaled, aligned, as_rows
from lowbit.gemm.api import grouped_gemm
from lowbit.gemm.portable.planned_rows import multiply_mxfp8, multiply_untransposed
from lowbit.gemm.portable.weight_gradient import portable_weight_gradient
from lowbit.gemm.sm90.weight_gradient import hopper_weight_gradient
from lowbit.training import overlaps
from lowbit.training.overlaps import Unsummed, multiply

# An output, and what the backward pass takes: `a`, its scales, and the scales of `w`'s columns.
Output = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]


class Layer(NamedTuple):
    """A product with a stack of weights, and which of its gradients are wanted."""

    w: Tensor
    # None for a dense fp8 layer, which has one weight and may have a bias.
    offs: Tensor | None
    plan: Plan
    recipe: str
    for_a: bool
    for_w: bool
    bias: Tensor | None = None


def forward(
    a: Tensor,
    w: Tensor,
    offs: Tensor | None,
    recipe: str,
    for_a: bool,
    for_w: bool,
    bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    rows, w = as_rows(aligned(a)), aligned(w)
    if recipe == "bf16" and offs is not None:
        return filled(a, grouped_gemm(rows, w, offs.contiguous()), None, None, None)
    bias = None if bias is None else bias.contiguous()
    out, *kept = output(Source(rows), Layer(*_groups(rows, w, offs), recipe, for_a, for_w, bias))
    return filled(a, out.view(*a.shape[:-1], -1), *kept)


def backward(
    grad: Tensor,
    w: Tensor,
    offs: Tensor | None,
    kept_a: Tensor,
    a_scales: Tensor,
    w_scales: Tensor,
    recipe: str,
    for_a: bool,
    for_w: bool,
) -> tuple[Tensor, ...]:
    matrix = as_rows(aligned(grad))
    layer = Layer(*_groups(matrix, aligned(w) if for_a else w, offs), recipe, for_a, for_w)
    rows, unsummed = cast_gradient(Source(matrix), layer, kept_a, a_scales)
    grad_a, grad_w = gradients(rows, layer, w_scales, unsummed)
    grad_a = None if grad_a is None else grad_a.view(*grad.shape[:-1], -1)
    return filled(w, grad_a, None if grad_w is None else grad_w.view(w.shape))


def _groups(x: Tensor, w: Tensor, offs: Tensor | None) -> tuple[Tensor, Tensor | None, Plan]:
    if offs is None:
        return w[None], None, whole_plan(x)
    offs = offs.contiguous()
    return w, offs, make_plan(offs, len(x))


def output(a: Source, layer: Layer, w: tuple[Scaled, Tensor] | None = None) -> Output:
    """`w` is the weight's rows and its columns' scales, if it has been cast already."""
    rows, kept_a, a_scales = _cast_input(a, layer)
    w_rows, w_scales = w or _cast_weight(layer)
    return _multiply(rows, w_rows, layer), kept_a, a_scales, w_scales


def two_outputs(a: Source, layer: Layer, b: Source, later: Layer) -> tuple[Output, Output]:
    """As two calls of `output`, with the later weight cast during the first product."""
    is_one_pass = later.w.shape[2] <= grouped_rows.LONGEST_FUSED_ROW
    if layer.offs is None or not (
        _may_overlap(later) and layer.for_a and later.for_a and is_one_pass
    ):
        return output(a, layer), output(b, later)
    rows, kept_a, a_scales = _cast_input(a, layer)
    out, w_scales, *cast = overlaps.multiply_beside_row_cast(layer.w, rows, layer.offs, later.w)
    del rows
    return (out, kept_a, a_scales, w_scales), output(b, later, (Scaled(*cast[:2]), cast[2]))


def cast_gradient(
    grad: Source, layer: Layer, kept_a: Tensor, a_scales: Tensor
) -> tuple[Scaled | None, Unsummed | None]:
    """The operands that `grad` gives the input's gradient and the weight's."""
    rows, columns = _cast(grad, layer, rows=layer.for_a, keep=False)
    if columns is None:
        return rows, None
    a = Scaled(aligned(kept_a)) if layer.recipe == "bf16" else Scaled(kept_a, a_scales)
    return rows, Unsummed(columns, a, layer.plan, grad.shape[0])


def gradients(
    grad: Scaled | None, layer: Layer, w_scales: Tensor, unsummed: Unsummed | None
) -> tuple[Tensor | None, Tensor | None]:
    """The gradient of `layer`'s input, and that of any weight, which may be another layer's."""
    # The input's comes first, so that the quantised weight is freed before the other is made.
    if grad is None:
        grad_a = None
    elif _may_overlap(layer) and layer.offs is not None and overlaps.has_few_rows(grad, layer.w):
        grad_a = overlaps.multiply_while_casting(layer.w, w_scales, grad, layer.offs)
    elif _may_overlap(layer) and unsummed:
        return overlaps.both_gradients(layer.w, w_scales, grad, layer.offs, unsummed)
    else:
        grad_a = _input_gradient(grad, layer, w_scales)
    return grad_a, None if unsummed is None else weight_gradient(unsummed, layer.recipe)


def weight_gradient(unsummed: Unsummed, recipe: str) -> Tensor:
    grad, a, plan, _ = unsummed
    gpu = gpu_of(a.data.device)
    if not gpu.hopper:
        return portable_weight_gradient(grad, a, plan, recipe)
    if recipe == "mxfp8" and a.scales is not None:
        scales = a.scales.view(torch.float8_e8m0fnu)
        a = Scaled(dequantize_mxfp8(a.data, scales, dtype=torch.bfloat16))
    return hopper_weight_gradient(*grad, a, plan, gpu.multiprocessors, 0, recipe == "fp8_blockwise")


def filled(like: Tensor, *results: Tensor | None) -> tuple[Tensor, ...]:
    return tuple(like.new_empty(0) if result is None else result for result in results)


def _may_overlap(layer: Layer) -> bool:
    return layer.recipe == "fp8_rowwise" and gpu_of(layer.w.device).hopper


def _cast_input(a: Source, layer: Layer) -> tuple[Scaled, Tensor | None, Tensor | None]:
    """Its rows, then what the backward pass takes of it."""
    rows, columns = _cast(a, layer, rows=True, keep=True)
    assert rows is not None
    return (rows, *columns) if columns else (rows, None, None)


def _cast_weight(layer: Layer) -> tuple[Scaled, Tensor | None]:
    if layer.recipe == "fp8_rowwise" and layer.for_a:
        *rows, column_scales = grouped_rows.cast_weight_rows(layer.w)
        return Scaled(*rows), column_scales
    return _cast_rows(layer.w, layer.recipe, FP8_BLOCK), None


def _cast(
    source: Source, layer: Layer, *, rows: bool, keep: bool
) -> tuple[Scaled | None, Scaled | None]:
    """Scaled along its rows if asked, and along each group's columns if the weight trains."""
    plan, recipe = layer.plan, layer.recipe
    if recipe == "fp8_rowwise" and rows and layer.for_w:
        cast = grouped_columns.cast_both_ways(*source, plan)
        return Scaled(*cast[:2]), Scaled(*cast[2:])
    if recipe == "fp8_blockwise" and layer.for_w:
        cast = grouped_blocks.cast_both_ways(*source, plan, rows)
        return Scaled(*cast[2:]) if rows else None, Scaled(*cast[:2])
    x = evaluate(source)
    columns = _cast_columns(x, plan, recipe, keep) if layer.for_w else None
    return _cast_rows(x, recipe) if rows else None, columns


def _cast_columns(x: Tensor, plan: Plan, recipe: str, keep: bool) -> Scaled:
    if recipe == "bf16":
        return Scaled(x)
    if recipe == "fp8_rowwise":
        return grouped_columns.cast_columns_fp8(x, plan, grouped_rows.column_scales(x, plan))
    if gpu_of(x.device).hopper and not keep:
        return Scaled(grouped_columns.round_columns_to_mxfp8(x, plan))
    return grouped_columns.cast_columns_mxfp8(x, plan)


def _cast_rows(x: Tensor, recipe: str, block_rows: int = 1) -> Scaled:
    if recipe == "bf16":
        return Scaled(x)
    if recipe == "fp8_rowwise":
        return Scaled(*quantize_fp8_rowwise(x, pow2=True))
    if recipe == "fp8_blockwise":
        return Scaled(*quantize_fp8_blockwise(x, (block_rows, FP8_BLOCK), pow2=True))
    if gpu_of(x.device).hopper:
        return Scaled(round_to_mxfp8(x))
    data, scales = quantize_mxfp8(x, mode="rceil")
    return Scaled(data, scales.view(torch.uint8))


def _multiply(a: Scaled, w: Scaled, layer: Layer) -> Tensor:
    if layer.recipe == "mxfp8" and a.scales is not None:
        return multiply_mxfp8(a, w, layer.plan)
    return multiply(a, w, layer.offs, layer.bias)


def _input_gradient(grad: Scaled, layer: Layer, w_scales: Tensor) -> Tensor:
    if layer.recipe == "bf16":
        return multiply_untransposed(grad.data, layer.w, layer.plan)
    if layer.recipe == "mxfp8":
        transposed = _cast_rows(layer.w.mT, layer.recipe)
    elif layer.recipe == "fp8_blockwise":
        transposed = Scaled(*grouped_blocks.cast_weight_transposed(layer.w))
    else:
        transposed = grouped_columns.cast_weight_columns_fp8(layer.w, w_scales)
    return _multiply(grad, transposed, layer)
