"""The mxfp8 casts: x (M, K) to e4m3 data with a power-of-two scale for each block of 32.

dim0 runs blocks along K: row-major data, scales (M, K/32).
dim1 runs them along M: column-major data, scales (K, M/32).
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts import formats
from lowbit.casts.kernels.numerics import (
    E4M3_MAX,
    INFINITY_BITS,
    NAN_BITS,
    as_bits,
    as_float,
    magnitude_bits,
    to_e4m3,
)
from lowbit.casts.kernels.tiles import (
    Tile,
    as_matrix,
    empty_scales,
    locate_tile,
    span,
    store_scales,
)

_LINEAR_TILE = Tile(1, 2048, 4)
_SWIZZLED_TILE = Tile(8, 512, 4)
# Of the transposed output: its rows are columns of x.
_DIM1_TILE = Tile(64, 128, 4)

_BLOCK = tl.constexpr(formats.MX_BLOCK)
_MAX_EXPONENT = tl.constexpr(formats.E4M3_MAX_EXPONENT)
_NAN_SCALE = tl.constexpr(formats.MX_NAN_SCALE)


@triton.jit
def _mx_scaling(amax_bits: tl.tensor, RCEIL: tl.constexpr) -> tl.tuple:
    """The multiplier that quantises a block, and its scale byte."""
    if RCEIL:
        least = as_bits(as_float(amax_bits) * (1 / E4M3_MAX))
        # The smallest scale, 2^-127, is the subnormal with bits 1 << 22.
        exponent = tl.where(least > 1 << 22, (least + 0x7FFFFF) >> 23, 0)
    else:
        exponent = tl.maximum((amax_bits >> 23) - _MAX_EXPONENT, 0)
    finite = amax_bits < INFINITY_BITS
    multiplier = as_float(tl.where(finite, (254 - exponent) << 23, NAN_BITS))
    return multiplier, tl.where(finite, exponent, _NAN_SCALE).to(tl.uint8)


@triton.jit
def _dim0_kernel(
    x_ptr: tl.tensor,
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    row_stride: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    RCEIL: tl.constexpr,
    SWIZZLE: tl.constexpr,
) -> None:
    BLOCKS: tl.constexpr = COLS // _BLOCK
    row, place = locate_tile(cols, ROWS, COLS, SWIZZLE)
    col = span(place, COLS)
    inside = (row < rows) & (col < cols)
    x = tl.load(x_ptr + row * row_stride + col, inside, other=0.0).reshape(ROWS, BLOCKS, _BLOCK)
    multiplier, scales = _mx_scaling(tl.max(magnitude_bits(x), axis=2), RCEIL)
    data = to_e4m3(x, multiplier[:, :, None]).reshape(ROWS, COLS)
    tl.store(data_ptr + row * cols + col, data, inside)
    store_scales(scales_ptr, scales, row, span(place, BLOCKS), rows, cols // _BLOCK, SWIZZLE)


@triton.jit
def _dim1_kernel(
    x_ptr: tl.tensor,
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    x_width: tl.tensor,
    x_row_stride: tl.tensor,
    x_batch_stride: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    BATCHED: tl.constexpr,
    RCEIL: tl.constexpr,
    SWIZZLE: tl.constexpr,
    VEC: tl.constexpr,
    ORDER: tl.constexpr,
) -> None:
    """`rows` and `cols` are the output's: the columns of every matrix in x, by their length."""
    BLOCKS: tl.constexpr = COLS // _BLOCK
    across = (cols - 1) // COLS + 1
    down = tl.num_programs(0) // across
    if ORDER == 0:
        place = (tl.program_id(0) % across).to(tl.int64)
        band = (tl.program_id(0) // across).to(tl.int64)
    elif ORDER == 1:
        place = (tl.program_id(0) // down).to(tl.int64)
        band = (tl.program_id(0) % down).to(tl.int64)
    else:
        first = tl.program_id(0) // (ORDER * across) * ORDER
        size = tl.minimum(down - first, ORDER)
        rest = tl.program_id(0) % (ORDER * across)
        band = (first + rest % size).to(tl.int64)
        place = (rest // size).to(tl.int64)
    row = band * ROWS + tl.arange(0, ROWS)
    block = span(place, BLOCKS)

    # Shaped (32, blocks, rows): Triton deals threads to the last axes first, so a block's
    # elements stay within a thread or a few, and its amax needs little exchange between them.
    source = row // x_width * x_batch_stride + row % x_width if BATCHED else row
    x_row = block[:, :, None] * _BLOCK + tl.arange(0, _BLOCK)[:, None, None]
    inside = (block[:, :, None] < cols // _BLOCK) & (row[None, None, :] < rows)
    ptrs = x_ptr + x_row * x_row_stride + source[None, None, :]
    if VEC:
        ptrs = tl.max_contiguous(ptrs, (1, 1, VEC))
    x = tl.load(ptrs, inside, other=0.0)
    multiplier, scales = _mx_scaling(tl.max(magnitude_bits(x), axis=0), RCEIL)
    data = to_e4m3(x, multiplier[None, :, :]).permute(2, 1, 0).reshape(ROWS, COLS)

    row = row[:, None]
    col = span(place, COLS)
    tl.store(data_ptr + row * cols + col, data, (row < rows) & (col < cols))
    store_scales(scales_ptr, scales.trans(), row, block, rows, cols // _BLOCK, SWIZZLE)


_VEC = 0
_ORDER = 0


def quantize_mxfp8(
    x: Tensor, along: str = "dim0", mode: str = "floor", swizzle: bool = False
) -> tuple[Tensor, Tensor]:
    # Seen this way, blocks run along the last dimension and the data is contiguous.
    view = x if along == "dim0" else x.mT
    *leading, length = view.shape
    data = x.new_empty(view.shape, dtype=torch.float8_e4m3fn)
    scales = empty_scales(x, (*leading, length // formats.MX_BLOCK), swizzle)
    transposed = view.dim() > 1 and view.stride(-1) != 1 and view.stride(-2) == 1
    launch = _launch_dim1 if transposed else _launch_dim0
    launch(view, data, scales, mode == "rceil", swizzle)
    return data if along == "dim0" else data.mT, scales.view(torch.float8_e8m0fnu)


def _launch_dim0(view: Tensor, data: Tensor, scales: Tensor, rceil: bool, swizzle: bool) -> None:
    matrix = as_matrix(view, keep_rows=swizzle)
    rows, cols = matrix.shape
    tile = (_SWIZZLED_TILE if swizzle else _LINEAR_TILE).fitted(cols)
    _dim0_kernel[tile.grid(rows, cols, swizzle)](
        matrix, data, scales, rows, cols, matrix.stride(0),
        tile.rows, tile.cols, rceil, swizzle, num_warps=tile.warps,
    )  # fmt: skip


def _launch_dim1(view: Tensor, data: Tensor, scales: Tensor, rceil: bool, swizzle: bool) -> None:
    width, cols = view.shape[-2:]
    x = view.mT.reshape(-1, cols, width)
    rows = len(x) * width
    tile = _DIM1_TILE
    _dim1_kernel[tile.grid(rows, cols, swizzle)](
        x, data, scales, rows, cols, width, x.stride(1), x.stride(0),
        tile.rows, tile.cols, len(x) > 1, rceil, swizzle, _VEC, _ORDER, num_warps=tile.warps,
    )  # fmt: skip
