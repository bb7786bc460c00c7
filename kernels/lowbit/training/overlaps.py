"""A weight's fp8 cast beside another layer's product, each on multiprocessors of its own.

The cast is bound by memory and the product by arithmetic. On Hopper a multiprocessor casts over
twice its share of the memory's bandwidth, so the two end sooner together than in turn.
Where the groups are short, the product is bound by memory too, and does the cast itself.
"""

from typing import NamedTuple

from torch import Tensor

from lowbit.casts import outputs
from lowbit.casts.kernels import grouped_columns, grouped_rows
from lowbit.casts.kernels.sources import Source
from lowbit.common.device import gpu_of
from lowbit.common.groups import Plan
from lowbit.common.layout import Scaled, new_transposed
from lowbit.common.replay import replayed, scratch
from lowbit.gemm.api import fp8_gemm, grouped_gemm
from lowbit.gemm.launch import run_tuned
from lowbit.gemm.problem import Operands
from lowbit.gemm.sm90.weight_gradient import hopper_weight_gradient

# Casting a weight, and storing its gradient, each take as long as multiplying it by this many
# rows. Fitted on an H100.
_CAST_ROWS, _STORE_ROWS = 300, 300
# Past this share of the multiprocessors, the two kernels together fill the memory bus.
_LARGEST_CAST_SHARE = 0.3
# Up to this many rows a group, rounding a weight anew for each tile costs less than one cast.
_FEW_ROWS = 1536


class Unsummed(NamedTuple):
    """The operands of a weight's gradient."""

    grad: Scaled
    a: Scaled
    plan: Plan
    rows: int


def multiply(a: Scaled, w: Scaled, offs: Tensor | None, bias: Tensor | None = None) -> Tensor:
    """a · wᵀ. Without `offs`, the stack holds one fp8 weight."""
    if offs is not None:
        return grouped_gemm(a.data, w.data, offs, a.scales, w.scales)
    assert a.scales is not None and w.scales is not None
    return fp8_gemm(a.data, w.data[0], a.scales, w.scales[0], bias=bias)


@replayed
def multiply_beside_row_cast(
    w: Tensor, a: Scaled, offs: Tensor, later: Tensor
) -> tuple[Tensor, ...]:
    """a · wᵀ and the scales of w's columns, then `cast_weight_rows` of the `later` weight."""
    rows, row_scales, column_scales = grouped_rows.cast_weight_rows(w)
    product = Operands("grouped_fp8", a.data, rows, offs, a.scales, row_scales)
    zeroed = grouped_rows.zeroed_column_scales(Source(later), None)
    cast = *outputs.quantize_fp8_rowwise(later), zeroed
    out = run_tuned(product, True, _spared(later, a.data.numel() * product.n))
    grouped_rows.cast_weight_rows_early(later, *cast)
    return out, column_scales, *cast


@replayed
def both_gradients(
    w: Tensor, w_scales: Tensor, grad: Scaled, offs: Tensor | None, unsummed: Unsummed
) -> tuple[Tensor, Tensor]:
    """grad · w, and the gradient of any weight, which is summed while `w` is cast."""
    left, right, plan, rows = unsummed
    transposed = scratch(new_transposed(w))
    products = left.data.shape[1] * right.data.shape[1] * (plan.groups * _STORE_ROWS + rows)
    every = gpu_of(w.device).multiprocessors
    grad_w = hopper_weight_gradient(*left, right, plan, every, _spared(w, products))
    grouped_columns.cast_weight_columns_early(w, w_scales, transposed)
    return multiply(grad, Scaled(transposed, w_scales[:, :, None]), offs), grad_w


def has_few_rows(grad: Scaled, w: Tensor) -> bool:
    return len(grad.data) <= _FEW_ROWS * len(w)


@replayed
def multiply_while_casting(w: Tensor, w_scales: Tensor, grad: Scaled, offs: Tensor) -> Tensor:
    """grad · w, with the bits that a cast of w's columns would give, but no copy of `w`."""
    scales = grad.scales, w_scales[:, :, None]
    return run_tuned(Operands("grouped_fp8_transposed", grad.data, w, offs, *scales), True)


def _spared(w: Tensor, products: int) -> int:
    """The multiprocessors on which the cast of `w` ends about when that many products do."""
    casting = w.numel() * _CAST_ROWS
    share = min(casting / (casting + products), _LARGEST_CAST_SHARE)
    return int(gpu_of(w.device).multiprocessors * share)
