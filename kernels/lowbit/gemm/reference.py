"""The GEMMs in plain torch: what CPU tensors run, and what the kernels are checked against.

They work in float64, which neither autocast nor TF32 touches, and on one group at a time, so that
they fit beside weights that fill most of a GPU.
"""

import torch

from lowbit.common.layout import group_rows
from lowbit.gemm.problem import Operands


def fp8_gemm(
    a: torch.Tensor, b: torch.Tensor, a_scale: torch.Tensor, b_scale: torch.Tensor
) -> torch.Tensor:
    product = a.double() @ b.double().T
    return product.mul_(a_scale).mul_(b_scale.T).bfloat16()


def grouped_gemm(
    a: torch.Tensor,
    w: torch.Tensor,
    offs: torch.Tensor,
    a_scale: torch.Tensor | None = None,
    w_scale: torch.Tensor | None = None,
) -> torch.Tensor:
    """Reads the offsets on the host, and clamps them as the kernels do."""
    out = a.new_zeros((a.shape[0], w.shape[1]), dtype=torch.bfloat16)
    for group, rows in group_rows(offs, a.shape[0]):
        if a_scale is None or w_scale is None:
            out[rows] = a[rows].double() @ w[group].double().T
        else:
            out[rows] = fp8_gemm(a[rows], w[group], a_scale[rows], w_scale[group])
    return out


def evaluate(operands: Operands) -> torch.Tensor:
    a, w, offs, a_scale, w_scale = operands
    if offs is not None:
        return grouped_gemm(a, w, offs, a_scale, w_scale)
    assert a_scale is not None and w_scale is not None
    return fp8_gemm(a, w, a_scale, w_scale)
