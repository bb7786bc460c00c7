"""Dequantisation of every format: multiply in fp32, then round once to the output's dtype."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts import outputs
from lowbit.casts.kernels.tiles import Tile, as_matrix, locate_tile, runs, scale_offsets
from lowbit.common import formats
from lowbit.common.numerics import MX_NAN_SCALE, NAN_BITS, as_float
from lowbit.common.replay import launch

# Widths are in units: the elements of one 16-byte store, whatever the output's dtype.
_UNIT_BYTES = 16
_FP8_TILE = Tile(1, 256, 4)
_LINEAR_TILE = Tile(1, 128, 4)
_SWIZZLED_TILE = Tile(4, 64, 4)


@triton.jit
def _fp8_kernel(
    data_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    units: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    UNIT: tl.constexpr,
) -> None:
    row, unit = locate_tile(units, ROWS, COLS // UNIT, False)
    inside = ((row < rows) & (unit < units))[:, None]
    offsets = runs((row * units + unit) * UNIT, UNIT)
    values = tl.load(data_ptr + offsets, inside).to(tl.float32)
    tl.store(out_ptr + offsets, values * tl.load(scale_ptr + row[:, None], inside), inside)


@triton.jit
def _from_e2m1(codes: tl.tensor) -> tl.tensor:
    """The codes' values over 2^14: their bits read as fp16, whose exponent bias is 14 greater."""
    bits = ((codes & 8) << 12) | ((codes & 7) << 9)
    return bits.to(tl.uint16).to(tl.float16, bitcast=True).to(tl.float32)


@triton.jit
def _block_scaled_kernel(
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    tensor_scale_ptr: tl.tensor,
    out_ptr: tl.tensor,
    rows: tl.tensor,
    units: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    UNIT: tl.constexpr,
    BLOCK: tl.constexpr,
    NVFP4: tl.constexpr,
    SWIZZLE: tl.constexpr,
) -> None:
    row, unit = locate_tile(units, ROWS, COLS // UNIT, SWIZZLE)
    inside = ((row < rows) & (unit < units))[:, None]
    index = row * units + unit
    UNITS_A_BLOCK: tl.constexpr = BLOCK // UNIT
    offsets = scale_offsets(row, unit // UNITS_A_BLOCK, units // UNITS_A_BLOCK, SWIZZLE)
    scales = tl.load(scales_ptr + offsets[:, None], inside)
    if NVFP4:
        pairs = tl.load(data_ptr + runs(index * (UNIT // 2), UNIT // 2), inside).to(tl.int32)
        values = _from_e2m1(tl.interleave(pairs, pairs >> 4))
        values *= scales.to(tl.float8e4nv, bitcast=True).to(tl.float32) * 2.0**14
    else:
        values = tl.load(data_ptr + runs(index * UNIT, UNIT), inside).to(tl.float32)
        # 2^-127 is subnormal in fp32: its one bit lies in the mantissa.
        power = tl.maximum(scales.to(tl.int32) << 23, 1 << 22)
        values *= as_float(tl.where(scales == MX_NAN_SCALE, NAN_BITS, power))
    if tensor_scale_ptr is not None:
        values *= tl.load(tensor_scale_ptr)
    tl.store(out_ptr + runs(index * UNIT, UNIT), values, inside)


def dequantize_fp8(data: Tensor, scale: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    out = outputs.dequantize_fp8(data, scale, dtype)
    # A tensorwise scale is the scale of one long row.
    rows = scale.numel()
    cols = data.numel() // rows
    unit = math.gcd(cols, _UNIT_BYTES // out.element_size())
    tile = _FP8_TILE._replace(cols=_FP8_TILE.cols * unit).fitted(cols)
    launch(
        _fp8_kernel, tile.grid(rows, cols),
        data.contiguous(), scale.contiguous(), out, rows, cols // unit,
        tile.rows, tile.cols, unit, num_warps=tile.warps,
    )  # fmt: skip
    return out


def dequantize_mxfp8(
    data: Tensor,
    scales: Tensor,
    along: str = "dim0",
    swizzle: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    if along == "dim1":
        return dequantize_mxfp8(data.mT, scales, "dim0", swizzle, dtype).mT
    out = outputs.dequantize_mxfp8(data, scales, dtype=dtype)
    return _launch_block_scaled(data, scales, None, out, swizzle)


def dequantize_nvfp4(
    data: Tensor,
    scales: Tensor,
    tensor_scale: Tensor | None = None,
    swizzle: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    out = outputs.dequantize_nvfp4(data, scales, dtype=dtype)
    return _launch_block_scaled(data, scales, tensor_scale, out, swizzle)


def _launch_block_scaled(
    data: Tensor, scales: Tensor, tensor_scale: Tensor | None, out: Tensor, swizzle: bool
) -> Tensor:
    nvfp4 = data.dtype == torch.uint8
    block = formats.NVFP4_BLOCK if nvfp4 else formats.MX_BLOCK
    unit = _UNIT_BYTES // out.element_size()
    rows, cols = as_matrix(out, keep_rows=swizzle).shape
    tile = _SWIZZLED_TILE if swizzle else _LINEAR_TILE
    tile = tile._replace(cols=tile.cols * unit).fitted(cols)
    launch(
        _block_scaled_kernel, tile.grid(rows, cols, swizzle),
        data.contiguous(), scales.view(torch.uint8).contiguous(), tensor_scale, out,
        rows, cols // unit, tile.rows, tile.cols, unit, block, nvfp4, swizzle, num_warps=tile.warps,
    )  # fmt: skip
    return out
