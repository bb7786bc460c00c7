"""The rules that are the GEMMs' own: they read their operands in place, by TMA."""

import math

import torch
from torch import Tensor

from lowbit.common import checks
from lowbit.common.checks import WIDE_DTYPES, check_product, check_scale, check_tensor
from lowbit.common.formats import FP8_BLOCK, blocks_shape
from lowbit.gemm import packing
from lowbit.gemm.packing import Nvfp4Weight
from lowbit.gemm.problem import BF16, FP8, Operands, has_block_scales

_REMEDY = "quantize_fp8_rowwise makes float8 data and its scales"


def check_dense(
    a: Tensor,
    w: Tensor,
    offs: Tensor | None,
    a_scale: Tensor | None,
    w_scale: Tensor | None,
    bias: Tensor | None,
    grouped: bool,
) -> None:
    name = "w" if grouped else "b"
    check_tensor("a", a, (FP8.dtype, BF16.dtype) if grouped else (FP8.dtype,), remedy=_REMEDY)
    check_tensor(name, w, (a.dtype,), beside=a, remedy="it must be a's")
    if grouped:
        _check_offsets(offs, a)
    check_product(a.shape, name, w.shape, offs)
    _check_layout("a", a)
    _check_layout(name, w)
    _check_bias(bias, w.shape[-2], a)
    if a.dtype == BF16.dtype:
        if a_scale is not None or w_scale is not None:
            raise ValueError("bfloat16 inputs take no scales; leave out a_scale and w_scale")
    elif a_scale is None or w_scale is None:
        raise ValueError(f"float8_e4m3fn inputs need both a_scale and {name}_scale; {_REMEDY}")
    else:
        _check_scales(a, a_scale, f"{name}_scale", w, w_scale)


def check_packed(
    x: Tensor, weight: Nvfp4Weight, offs: Tensor | None, bias: Tensor | None, grouped: bool
) -> None:
    check_tensor("x", x, (BF16.dtype,), min_dims=1, remedy="pass x.bfloat16()")
    if not isinstance(weight, Nvfp4Weight):
        raise ValueError(
            f"weight must come from pack_nvfp4_weight, not be a {type(weight).__name__}"
        )
    if grouped:
        _check_offsets(offs, x)
    rows = x.shape if grouped else (math.prod(x.shape[:-1]), x.shape[-1])
    check_product(rows, "weight", weight.shape, offs, "x")
    _check_layout("x", x)
    _check_bias(bias, weight.shape[-2], x)
    tiles = packing.tiles_of(weight.shape)
    for name, part, dtype, shape in (
        ("weight.codes", weight.codes, torch.int32, (*tiles, packing.CODE_WORDS)),
        ("weight.scales", weight.scales, torch.int32, (*tiles, packing.SCALE_WORDS)),
        ("weight.tensor_scale", weight.tensor_scale, torch.float32, tiles[:-2]),
    ):
        check_tensor(name, part, (dtype,), beside=x)
        if tuple(part.shape) != shape or not part.is_contiguous():
            raise ValueError(
                f"{name} must be contiguous, of shape {shape}, as pack_nvfp4_weight makes it"
            )


def check_addresses(operands: Operands) -> None:
    """Apart from the other rules, because tensors have no address while they are being traced."""
    _, a, w, offs, _, _, _, block_scales, _ = operands
    named = {"a": a, "b" if offs is None else "w": w}
    if block_scales is not None:
        named = {"x": a, "weight.codes": w, "weight.scales": block_scales}
    for name, matrix in named.items():
        if matrix.data_ptr() % 16 and a.numel() and w.numel():
            raise ValueError(f"{name} must start on a 16-byte boundary; pass {name}.clone()")


def _check_offsets(offs: Tensor | None, a: Tensor) -> None:
    checks.check_offsets(offs, a)
    if offs is not None and not offs.is_contiguous():
        raise ValueError("offs must be contiguous; pass offs.contiguous()")


def _check_scales(a: Tensor, a_scale: Tensor, name: str, w: Tensor, w_scale: Tensor) -> None:
    check_tensor("a_scale", a_scale, (torch.float32,), beside=a)
    check_tensor(name, w_scale, (torch.float32,), beside=a)
    rows, squares = (*w.shape[:-1], 1), blocks_shape(w.shape, FP8_BLOCK)
    if w_scale.ndim and tuple(w_scale.shape) != rows and tuple(w_scale.shape) != squares:
        raise ValueError(
            f"{name} must have shape {rows}, not {tuple(w_scale.shape)}, or else {squares} as from "
            "quantize_fp8_blockwise with block=(128, 128)"
        )
    if a_scale.ndim == 0 or tuple(a_scale.shape) == (a.shape[0], 1):
        return
    strips = blocks_shape(a.shape, 1)
    if has_block_scales(w, w_scale) or w.shape[-2] == 0:
        check_scale("a_scale", a_scale, torch.float32, strips, a)
    else:
        raise ValueError(
            f"a_scale must have shape {(a.shape[0], 1)}, not {tuple(a_scale.shape)}. Block scales "
            f"for a need block scales in {name} too, of shape {squares}."
        )


def _check_bias(bias: Tensor | None, n: int, a: Tensor) -> None:
    if bias is not None:
        check_tensor("bias", bias, WIDE_DTYPES, beside=a)
        if bias.shape != (n,) or not bias.is_contiguous():
            raise ValueError(
                f"bias must be contiguous, of shape (N,) = ({n},), but has shape "
                f"{tuple(bias.shape)} and strides {bias.stride()}"
            )


def _check_layout(name: str, matrix: Tensor) -> None:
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
