"""The kernels of each recipe's forward and backward pass, in order.

Every matrix enters two products, and is scaled along a different axis for each:

    out    = a · wᵀ       rows of a       rows of w
    grad_a = grad · w     rows of grad    columns of w
    grad_w = gradᵀ · a    columns of grad and of a, within each group

The forward pass casts `a` both ways and keeps only the columns, which take half of `a`'s memory.
Of `w` it keeps at most the columns' scales: the backward pass casts the weight itself again.
"""

import torch
from torch import Tensor

from lowbit.casts.api import quantize_fp8_rowwise, quantize_mxfp8
from lowbit.casts.kernels import grouped_columns, grouped_rows
from lowbit.common.device import gpu_of
from lowbit.common.groups import Plan, make_plan
from lowbit.common.layout import Scaled, new_transposed
from lowbit.gemm.api import grouped_gemm
from lowbit.gemm.launch import weight_gradient
from lowbit.gemm.portable.planned_rows import multiply_mxfp8, multiply_untransposed

# Casting a weight, and storing its gradient, each take as long as summing this many rows into that
# gradient. Fitted on an H100.
_CAST_ROWS, _STORE_ROWS = 300, 300
# Past this share of an H100, 24 of 132, the two kernels together fill the memory bus.
_LARGEST_CAST_SHARE = 0.185


def forward(
    a: Tensor, w: Tensor, offs: Tensor, recipe: str, for_a: bool, for_w: bool
) -> tuple[Tensor, ...]:
    a, w, offs = _dense(a), _dense(w), offs.contiguous()
    if recipe == "bf16":
        return _filled(a, grouped_gemm(a, w, offs), None, None, None)
    plan = make_plan(offs, len(a))
    a_rows, a_columns = _cast(a, plan, recipe, rows=True, columns=for_w)
    assert a_rows is not None
    w_scales = None
    if recipe == "fp8_rowwise" and for_a:
        w_rows, w_scales = grouped_rows.cast_rows_and_scale_columns(w, None)
    else:
        w_rows = _cast_rows(w, recipe)
    kept_a, a_scales = a_columns or (None, None)
    return _filled(a, _multiply(a_rows, w_rows, offs, plan, recipe), kept_a, a_scales, w_scales)


def backward(
    grad: Tensor,
    w: Tensor,
    offs: Tensor,
    kept_a: Tensor,
    a_scales: Tensor,
    w_scales: Tensor,
    recipe: str,
    for_a: bool,
    for_w: bool,
) -> tuple[Tensor, ...]:
    grad, offs = _dense(grad), offs.contiguous()
    plan = make_plan(offs, len(grad))
    rows, columns = _cast(grad, plan, recipe, rows=for_a, columns=for_w)
    a = Scaled(_dense(kept_a)) if recipe == "bf16" else Scaled(kept_a, a_scales)
    gpu = gpu_of(grad.device)
    if rows is not None and columns is not None and recipe == "fp8_rowwise" and gpu.hopper:
        # The cast is bound by memory and the product by arithmetic, so they run side by side.
        w, room = _dense(w), new_transposed(w)
        spared = _share_for_cast(len(grad) / len(w), gpu.multiprocessors)
        rest = gpu._replace(multiprocessors=gpu.multiprocessors - spared)
        product = weight_gradient(columns, a, plan, recipe, rest)
        transposed = grouped_columns.cast_weight_columns_fp8(w, w_scales, into=room)
        del columns
        return _multiply(rows, transposed, offs, plan, recipe), product

    # In this order, so that the quantised weight is freed before the weight's gradient is made.
    grad_a = (
        None if rows is None else _input_gradient(rows, _dense(w), w_scales, offs, plan, recipe)
    )
    del rows
    return _filled(w, grad_a, columns and weight_gradient(columns, a, plan, recipe, gpu))


def _filled(like: Tensor, *results: Tensor | None) -> tuple[Tensor, ...]:
    return tuple(like.new_empty(0) if result is None else result for result in results)


def _share_for_cast(rows_per_group: float, multiprocessors: int) -> int:
    """The multiprocessors on which the weight's cast ends about when its gradient does."""
    share = _CAST_ROWS / (_CAST_ROWS + _STORE_ROWS + rows_per_group)
    return int(multiprocessors * min(share, _LARGEST_CAST_SHARE))


def _dense(x: Tensor) -> Tensor:
    """The kernels take only contiguous tensors that start on 16 bytes."""
    x = x.contiguous()
    return x.clone() if x.data_ptr() % 16 else x


def _cast(
    x: Tensor, plan: Plan, recipe: str, *, rows: bool, columns: bool
) -> tuple[Scaled | None, Scaled | None]:
    """x scaled along its rows, and along each group's columns, as far as either is asked for."""
    if recipe == "fp8_rowwise" and columns:
        if rows:
            by_row, scales = grouped_rows.cast_rows_and_scale_columns(x, plan)
            return by_row, grouped_columns.cast_columns_fp8(x, plan, scales)
        return None, grouped_columns.cast_columns_fp8(x, plan, grouped_rows.column_scales(x, plan))
    by_column = None
    if columns:
        by_column = Scaled(x) if recipe == "bf16" else grouped_columns.cast_columns_mxfp8(x, plan)
    return _cast_rows(x, recipe) if rows else None, by_column


def _cast_rows(x: Tensor, recipe: str) -> Scaled:
    if recipe == "fp8_rowwise":
        return Scaled(*quantize_fp8_rowwise(x, pow2=True))
    if recipe == "mxfp8":
        data, scales = quantize_mxfp8(x, mode="rceil")
        return Scaled(data, scales.view(torch.uint8))
    return Scaled(x)


def _multiply(a: Scaled, w: Scaled, offs: Tensor, plan: Plan, recipe: str) -> Tensor:
    if recipe == "mxfp8":
        return multiply_mxfp8(a, w, plan, emulated=gpu_of(a.data.device).hopper)
    return grouped_gemm(a.data, w.data, offs, a.scales, w.scales)


def _input_gradient(
    grad: Scaled, w: Tensor, w_scales: Tensor, offs: Tensor, plan: Plan, recipe: str
) -> Tensor:
    if recipe == "bf16":
        return multiply_untransposed(grad.data, w, plan)
    if recipe == "mxfp8":
        transposed = _cast_rows(w.mT, recipe)
    else:
        transposed = grouped_columns.cast_weight_columns_fp8(w, w_scales)
    return _multiply(grad, transposed, offs, plan, recipe)
