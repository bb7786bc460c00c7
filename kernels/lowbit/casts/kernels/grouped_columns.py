"""The transposing casts: scales run down each group's columns, which come out contiguous.

Activations and gradients come out in the tiles of `layout`; a stack of weights as (G, K, N).
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_wait

from lowbit.common import layout
from lowbit.common.formats import MX_BLOCK
from lowbit.common.groups import TILE_ROWS, Plan, rows_of_tile, tiling_of
from lowbit.common.layout import Scaled
from lowbit.common.numerics import as_bits, magnitude_bits, mx_scaling, pow2_multiplier, to_e4m3

# Columns a program, then the neighbouring rows and columns that a thread holds.
_FP8_TILE, _MX_TILE = (128, 16, 8), (64, MX_BLOCK, 2)


@triton.jit(do_not_specialize=["G"])
def _column_cast_kernel(
    x: tl.tensor,
    data: tl.tensor,
    scales: tl.tensor,
    cols: tl.constexpr,
    tiles: tl.tensor | None,
    G: tl.tensor,
    group_rows: tl.tensor,
    MX: tl.constexpr,
    COLS: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """mxfp8 writes `scales`, and DOWN is its block. fp8 reads them."""
    strips = tl.cdiv(cols, COLS)
    tile = tl.program_id(0) // strips
    group, first, count = rows_of_tile(tiles, tile, G, group_rows)
    if count <= 0:
        return
    col = tl.program_id(0) % strips * COLS + tl.arange(0, COLS)

    # Triton deals threads to the last axis, then the first, so each holds DOWN neighbouring rows.
    # The transposition then moves whole words through shared memory, not single bytes.
    run = tl.arange(0, TILE_ROWS // DOWN)
    within = (run[:, None] * DOWN + tl.arange(0, DOWN)[None, :])[:, :, None]
    pointers = x + first * cols + col[None, None, :] + within.to(tl.int64) * cols
    inside = (within < count) & (col < cols)[None, None, :]
    values = tl.load(tl.max_contiguous(pointers, (1, 1, ACROSS)), inside, other=0.0)
    column = tile.to(tl.int64) * cols + col[:, None]
    if MX:
        multiplier, exponents = mx_scaling(tl.max(magnitude_bits(values), axis=1), True)
        offsets = column * (TILE_ROWS // DOWN) + run[None, :]
        tl.store(scales + offsets, exponents.trans(), col[:, None] < cols)
    else:
        scale = tl.load(scales + group * cols + col, col < cols)
        multiplier = pow2_multiplier(as_bits(scale))[None, :]
    transposed = to_e4m3(values, multiplier[:, None, :]).reshape(TILE_ROWS, COLS).trans()

    row = tl.arange(0, TILE_ROWS)[None, :]
    if tiles is None:
        offsets = (group * cols + col[:, None]) * group_rows + (group_rows - count) + row
        tl.store(data + offsets, transposed, (col[:, None] < cols) & (row < count))
    else:
        tl.store(data + column * TILE_ROWS + row, transposed, col[:, None] < cols)
    if EARLY and tl.program_id(0) == tl.num_programs(0) - 1:
        # Whatever waits for this kernel must have waited for the one before it too.
        gdc_wait()


def _launch(
    x: Tensor, plan: Plan | None, data: Tensor, scales: Tensor, early: bool = False
) -> Scaled:
    blockwise = scales.dtype == torch.uint8
    width, down, across = _MX_TILE if blockwise else _FP8_TILE
    cols = x.shape[-1]
    tiles, tiling = tiling_of(x, plan)
    _column_cast_kernel[(tiles * -(-cols // width),)](
        x, data, scales, cols, *tiling, blockwise, width, down, across, early, launch_pdl=early
    )
    return Scaled(data, scales)


def cast_columns_fp8(x: Tensor, plan: Plan, scales: Tensor) -> Scaled:
    return _launch(x, plan, layout.new_tiled(x, plan.groups), scales)


def cast_columns_mxfp8(x: Tensor, plan: Plan) -> Scaled:
    data = layout.new_tiled(x, plan.groups)
    return _launch(x, plan, data, layout.new_block_scales(data))


def cast_weight_columns_fp8(w: Tensor, scales: Tensor, into: Tensor | None = None) -> Scaled:
    """Given `into`, it may start while the kernel before it runs, if that one allows it.

    That kernel must write neither input, and `into` must have been allocated before its launch.
    """
    data = layout.new_transposed(w) if into is None else into
    return _launch(w, None, data, scales[:, :, None], early=into is not None)
