"""A weight's fp8 cast beside another layer's product, each on multiprocessors of its own.

The cast is bound by memory and the product by arithmetic. On Hopper a multiprocessor casts over
twice its share of the memory's bandwidth, so the two end sooner together than in turn.
"""

from torch import Tensor

from lowbit.casts import outputs
from lowbit.casts.kernels import grouped_columns, grouped_rows
from lowbit.common.device import gpu_of
from lowbit.common.groups import Plan
from lowbit.common.layout import Scaled, new_transposed
from lowbit.common.replay import replayed
from lowbit.gemm.launch import run_tuned
from lowbit.gemm.problem import Operands
from lowbit.gemm.sm90.weight_gradient import hopper_weight_gradient

# Casting a weight, and storing its gradient, each take as long as multiplying it by this many
# rows. Fitted on an H100.
_CAST_ROWS, _STORE_ROWS = 300, 300
# Past this share of the multiprocessors, the two kernels together fill the memory bus.
_LARGEST_CAST_SHARE = 0.3


@replayed
def multiply_beside_row_cast(
    w: Tensor, zeroed_scales: Tensor, product: Operands
) -> tuple[Tensor, Tensor, Tensor]:
    """The product, then `w` cast by rows and their scales. Fills in its columns' scales too."""
    room = outputs.quantize_fp8_rowwise(w)
    out = run_tuned(product, True, _spared(w, product.a.numel() * product.n))
    grouped_rows.cast_weight_rows_early(w, zeroed_scales, Scaled(*room))
    return out, *room


@replayed
def sum_beside_column_cast(
    w: Tensor, w_scales: Tensor, grad: Scaled, a: Scaled, plan: Plan, rows: int
) -> tuple[Tensor, Tensor]:
    """A weight's gradient over that many rows, and then `w` cast by columns and transposed."""
    room = new_transposed(w)
    spared = _spared(w, grad.data.shape[1] * a.data.shape[1] * (plan.groups * _STORE_ROWS + rows))
    grad_w = hopper_weight_gradient(*grad, a, plan, gpu_of(w.device).multiprocessors, spared)
    grouped_columns.cast_weight_columns_early(w, w_scales, room)
    return grad_w, room


def _spared(w: Tensor, products: int) -> int:
    """The multiprocessors on which the cast of `w` ends about when that many products do."""
    casting = w.numel() * _CAST_ROWS
    share = min(casting / (casting + products), _LARGEST_CAST_SHARE)
    return int(gpu_of(w.device).multiprocessors * share)
