"""The mxfp8 casts: x (M, K) to e4m3 data with a power-of-two scale for each block of 32.

dim0 runs blocks along K: row-major data, scales (M, K/32).
dim1 runs them along M: column-major data, scales (K, M/32).
Given bf16 for the data and no scales, the kernels write the values that the format holds.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts import outputs
from lowbit.casts.kernels.tiles import Tile, as_matrix, locate_tile, runs, store_scales
from lowbit.common import formats
from lowbit.common.numerics import MX_BLOCK, magnitude_bits, mx_scaling, mx_values, to_e4m3
from lowbit.common.replay import launch

_LINEAR_TILE = Tile(1, 4096, 8)
_SWIZZLED_TILE = Tile(8, 512, 8)
# Of the transposed output: its rows are columns of x.
_DIM1_TILE = Tile(64, 256, 8)


@triton.jit
def _dim0_kernel(
    x_ptr: tl.tensor,
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor | None,
    rows: tl.tensor,
    blocks: tl.tensor,
    row_stride: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    RCEIL: tl.constexpr,
    SWIZZLE: tl.constexpr,
) -> None:
    row, block = locate_tile(blocks, ROWS, COLS // MX_BLOCK, SWIZZLE)
    inside = ((row < rows) & (block < blocks))[:, None]
    x = tl.load(x_ptr + runs(row * row_stride + block * MX_BLOCK, MX_BLOCK), inside)
    multiplier, scales = mx_scaling(tl.max(magnitude_bits(x), axis=1), RCEIL)
    data = mx_values(to_e4m3(x, multiplier[:, None]), scales[:, None], data_ptr.dtype.element_ty)
    tl.store(data_ptr + runs((row * blocks + block) * MX_BLOCK, MX_BLOCK), data, inside)
    if scales_ptr is not None:
        store_scales(scales_ptr, scales, row, block, rows, blocks, SWIZZLE)


@triton.jit
def _dim1_kernel(
    x_ptr: tl.tensor,
    data_ptr: tl.tensor,
    scales_ptr: tl.tensor | None,
    rows: tl.tensor,
    blocks: tl.tensor,
    x_width: tl.tensor,
    x_row_stride: tl.tensor,
    x_batch_stride: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    BATCHED: tl.constexpr,
    RCEIL: tl.constexpr,
    SWIZZLE: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    """Rows and blocks are the output's: its rows are the columns of each matrix in x, in turn."""
    BLOCKS: tl.constexpr = COLS // MX_BLOCK
    # Consecutive programs read neighbouring parts of x.
    down = tl.num_programs(0) // ((blocks - 1) // BLOCKS + 1)
    place = (tl.program_id(0) // down).to(tl.int64)
    row = (tl.program_id(0) % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    block = place * BLOCKS + tl.arange(0, BLOCKS)

    # Triton deals threads to the last axis, then the first. Loads only RUN wide use them all up
    # there, so each block stays in one thread. Do not reshape before the reduction instead:
    # Triton 3.6 reduces some reshaped layouts wrongly, and its interpreter does not show it.
    x_col = row // x_width * x_batch_stride + row % x_width if BATCHED else row
    x_row = runs(block * MX_BLOCK, MX_BLOCK)
    pointers = x_ptr + x_row[:, :, None] * x_row_stride + x_col[None, None, :]
    inside = (block[:, None, None] < blocks) & (row[None, None, :] < rows)
    x = tl.load(tl.max_contiguous(pointers, (1, 1, RUN)), inside)
    multiplier, scales = mx_scaling(tl.max(magnitude_bits(x), axis=1), RCEIL)
    data = to_e4m3(x, multiplier[:, None, :])
    data = (
        mx_values(data, scales[:, None, :], data_ptr.dtype.element_ty).reshape(COLS, ROWS).trans()
    )

    row = row[:, None]
    cols = tl.cast(blocks, tl.int64) * MX_BLOCK
    col = place * COLS + tl.arange(0, COLS)[None, :]
    tl.store(data_ptr + row * cols + col, data, (row < rows) & (col < cols))
    if scales_ptr is not None:
        store_scales(scales_ptr, scales.trans(), row, block[None, :], rows, blocks, SWIZZLE)


def quantize_mxfp8(
    x: Tensor, along: str = "dim0", mode: str = "floor", swizzle: bool = False
) -> tuple[Tensor, Tensor]:
    data, scales = outputs.quantize_mxfp8(x, along, mode, swizzle)
    view = x if along == "dim0" else x.mT
    _launch(view, data, scales.view(torch.uint8), mode == "rceil", swizzle)
    return data, scales


def round_to_mxfp8(x: Tensor) -> Tensor:
    """What bf16 x becomes through a dim0 cast in the mode rceil and back, in one pass."""
    rounded = x.new_empty(x.shape)
    _launch(x, rounded, None, rceil=True, swizzle=False)
    return rounded


def _launch(view: Tensor, data: Tensor, scales: Tensor | None, rceil: bool, swizzle: bool) -> None:
    # dim1 is dim0 of the transpose, so the strides choose the kernel, whichever was asked for.
    transposed = view.dim() > 1 and view.stride(-1) != 1 and view.stride(-2) == 1
    (_launch_dim1 if transposed else _launch_dim0)(view, data, scales, rceil, swizzle)


def _launch_dim0(
    view: Tensor, data: Tensor, scales: Tensor | None, rceil: bool, swizzle: bool
) -> None:
    matrix = as_matrix(view, keep_rows=swizzle)
    rows, cols = matrix.shape
    tile = (_SWIZZLED_TILE if swizzle else _LINEAR_TILE).fitted(cols)
    launch(
        _dim0_kernel, tile.grid(rows, cols, swizzle),
        matrix, data, scales, rows, cols // formats.MX_BLOCK, matrix.stride(0),
        tile.rows, tile.cols, rceil, swizzle, num_warps=tile.warps,
    )  # fmt: skip


def _launch_dim1(
    view: Tensor, data: Tensor, scales: Tensor | None, rceil: bool, swizzle: bool
) -> None:
    width, cols = view.shape[-2:]
    x = view.mT.reshape(-1, cols, width)
    rows = len(x) * width
    batched = len(x) > 1
    # At an odd width, a pair of columns could straddle two matrices.
    run = 1 if batched and width % 2 else 2
    tile = _DIM1_TILE
    launch(
        _dim1_kernel, tile.grid(rows, cols, swizzle),
        x, data, scales, rows, cols // formats.MX_BLOCK, width, x.stride(1), x.stride(0),
        tile.rows, tile.cols, batched, rceil, swizzle, run, num_warps=tile.warps,
    )  # fmt: skip
