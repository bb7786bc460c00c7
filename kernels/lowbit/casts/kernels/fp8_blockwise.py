"""The fp8 blockwise cast and its inverse: an fp32 scale for each 128 columns of 1 or 128 rows."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts import outputs
from lowbit.casts.kernels.tiles import as_matrix
from lowbit.common import formats
from lowbit.common.numerics import FP8_BLOCK, fp8_scaling, magnitude_bits, to_e4m3
from lowbit.common.replay import launch

# How many blocks of one row a program takes.
_STRIPS = tl.constexpr(16)


@triton.jit
def _locate(
    matrices: tl.tensor, rows: tl.tensor, cols: tl.tensor, SQUARE: tl.constexpr, ALIGN: tl.constexpr
) -> tl.tuple:
    """A program's lines of 128 elements: rows, columns and masks, then their scales' too."""
    cols = cols // ALIGN * ALIGN
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(cols, FP8_BLOCK)
    if SQUARE:
        block, down = program, tl.cdiv(rows, FP8_BLOCK)
        within = block // across % down * FP8_BLOCK + tl.arange(0, FP8_BLOCK)[:, None]
        row, inside, left = block // across // down * rows + within, within < rows, block % across
    else:
        block = program * _STRIPS + tl.arange(0, _STRIPS)[:, None]
        # One division in 64 bits for the program, and a short one for each line.
        first = program * _STRIPS // across
        beyond = (block - first * across).to(tl.int32)
        row, left = first + beyond // across, beyond % across
        inside = row < matrices.to(tl.int64) * rows
    col = left * FP8_BLOCK + tl.arange(0, FP8_BLOCK)[None, :]
    return row, col, inside & (col < cols), block, inside


@triton.jit(do_not_specialize=["matrices", "rows"])
def _quantize_blocks_kernel(
    x_ptr: tl.tensor,
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    row_stride: tl.tensor,
    matrices: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    SQUARE: tl.constexpr,
    ALIGN: tl.constexpr,
    POW2: tl.constexpr,
) -> None:
    row, col, mask, block, inside = _locate(matrices, rows, cols, SQUARE, ALIGN)
    x = tl.load(x_ptr + row * (row_stride // ALIGN * ALIGN) + col, mask, other=0.0)
    if SQUARE:
        multiplier, scale = fp8_scaling(tl.max(magnitude_bits(x)), POW2)
        tl.store(scales_ptr + block, scale)
    else:
        multiplier, scale = fp8_scaling(tl.max(magnitude_bits(x), axis=1, keep_dims=True), POW2)
        tl.store(scales_ptr + block, scale, inside)
    tl.store(data_ptr + row * (cols // ALIGN * ALIGN) + col, to_e4m3(x, multiplier), mask)


@triton.jit(do_not_specialize=["matrices", "rows"])
def _dequantize_blocks_kernel(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    out_ptr: tl.tensor,
    matrices: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    SQUARE: tl.constexpr,
    ALIGN: tl.constexpr,
) -> None:
    row, col, mask, block, inside = _locate(matrices, rows, cols, SQUARE, ALIGN)
    places = row * (cols // ALIGN * ALIGN) + col
    scale = tl.load(scales_ptr + block, None if SQUARE else inside)
    tl.store(out_ptr + places, tl.load(data_ptr + places, mask).to(tl.float32) * scale, mask)


def _geometry(
    x: Tensor, scales: Tensor, block_rows: int
) -> tuple[tuple[int], tuple[int, ...], int]:
    """The grid, the first arguments of `_locate`, and the warps."""
    square = block_rows == formats.FP8_BLOCK
    rows, cols = (1, *x.shape)[-2:]
    programs = scales.numel() if square else -(-scales.numel() // _STRIPS.value)
    return (programs,), (x.numel() // (rows * cols), rows, cols, square), 8 if square else 4


def quantize_fp8_blockwise(x: Tensor, rows: int = 1, pow2: bool = False) -> tuple[Tensor, Tensor]:
    matrix = as_matrix(x)
    data, scales = outputs.quantize_fp8_blockwise(x, rows)
    grid, sizes, warps = _geometry(x, scales, rows)
    stride = matrix.stride(0)
    align = math.gcd(x.shape[-1], stride, 16)
    launch(
        _quantize_blocks_kernel, grid, matrix, data, scales, stride, *sizes, align, pow2,
        num_warps=warps,
    )  # fmt: skip
    return data, scales


def dequantize_fp8_blockwise(
    data: Tensor, scales: Tensor, rows: int = 1, dtype: torch.dtype = torch.float32
) -> Tensor:
    out = outputs.dequantize_fp8_blockwise(data, scales, rows, dtype)
    grid, sizes, warps = _geometry(data, scales, rows)
    launch(
        _dequantize_blocks_kernel, grid, data.contiguous(), scales.contiguous(), out, *sizes,
        math.gcd(data.shape[-1], 16), num_warps=warps,
    )  # fmt: skip
    return out
