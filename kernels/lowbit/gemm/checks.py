"""The rules that are the GEMMs' own: they read their operands in place, by TMA."""

import torch

from lowbit.common.checks import check_offsets, check_product, check_scale, check_tensor
from lowbit.gemm.problem import BF16, FP8, Operands

_REMEDY = "quantize_fp8_rowwise makes float8 data and its scales"


def check_operands(operands: Operands, grouped: bool) -> None:
    a, w, offs, a_scale, w_scale = operands
    name = "w" if grouped else "b"
    check_tensor("a", a, (FP8.dtype, BF16.dtype) if grouped else (FP8.dtype,), remedy=_REMEDY)
    check_tensor(name, w, (a.dtype,), beside=a, remedy="it must be a's")
    if grouped:
        check_offsets(offs, a)
    check_product(a, name, w.shape, offs)
    if offs is not None and not offs.is_contiguous():
        raise ValueError("offs must be contiguous; pass offs.contiguous()")
    _check_layout("a", a)
    _check_layout(name, w)
    if a.dtype == BF16.dtype:
        if a_scale is not None or w_scale is not None:
            raise ValueError("bfloat16 inputs take no scales; leave out a_scale and w_scale")
    elif a_scale is None or w_scale is None:
        raise ValueError(f"float8_e4m3fn inputs need both a_scale and {name}_scale; {_REMEDY}")
    else:
        check_scale("a_scale", a_scale, torch.float32, (a.shape[0], 1), a)
        check_scale(f"{name}_scale", w_scale, torch.float32, (*w.shape[:-1], 1), w)


def check_addresses(operands: Operands) -> None:
    """Apart from the other rules, because tensors have no address while they are being traced."""
    for name, matrix in (("a", operands.a), ("b" if operands.offs is None else "w", operands.w)):
        if matrix.data_ptr() % 16:
            raise ValueError(f"{name} must start on a 16-byte boundary; pass {name}.clone()")


def _check_layout(name: str, matrix: torch.Tensor) -> None:
    if matrix.numel() == 0:
        return
    strides = matrix.stride()
    if strides[-1] != 1:
        raise ValueError(
            f"{name} must be contiguous along K, but has strides {strides}; "
            f"pass {name}.contiguous()"
        )
    for axis in range(matrix.ndim - 1):
        if strides[axis] * matrix.element_size() % 16 and matrix.shape[axis] > 1:
            raise ValueError(
                f"the rows of {name} must be a multiple of 16 bytes apart, but it has strides "
                f"{strides}; pass {name}.contiguous()"
            )
