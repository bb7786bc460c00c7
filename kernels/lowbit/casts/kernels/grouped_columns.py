"""The transposing casts: scales run down each group's columns, which come out contiguous.

Activations and gradients come out in the tiles of `layout`; a stack of weights as (G, K, N).
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts.kernels.grouped_rows import cast_rows_and_scale_columns
from lowbit.casts.kernels.sources import Source, read, tile_and_part
from lowbit.casts.kernels.tiles import await_earlier_launch
from lowbit.common import layout
from lowbit.common.formats import MX_BLOCK
from lowbit.common.groups import TILE_ROWS, Plan, rows_of_tile, tiling_of
from lowbit.common.layout import Scaled
from lowbit.common.numerics import (
    as_bits,
    magnitude_bits,
    mx_scaling,
    mx_values,
    pow2_multiplier,
    to_e4m3,
)
from lowbit.common.replay import launch, replayed, scratch

# Columns a program, the neighbouring rows and columns that a thread holds, and warps.
_FP8_TILE, _GATHERED_TILE, _MX_TILE = (128, 16, 8, 4), (128, 8, 8, 8), (64, MX_BLOCK, 2, 4)


@triton.jit
def runs_of_rows(DOWN: tl.constexpr) -> tl.tensor:
    """A tile's rows, as (runs, DOWN, 1).

    Triton deals threads to the last axis, then the first, so each holds DOWN neighbouring rows.
    The transposition then moves whole words through shared memory, not single bytes.
    """
    return (tl.arange(0, TILE_ROWS // DOWN)[:, None] * DOWN + tl.arange(0, DOWN)[None, :])[
        :, :, None
    ]


@triton.jit
def store_transposed(
    data: tl.tensor,
    cast: tl.tensor,
    tiles: tl.tensor | None,
    tile: tl.tensor,
    group: tl.tensor,
    group_rows: tl.tensor,
    count: tl.tensor,
    col: tl.tensor,
    cols: tl.constexpr,
) -> None:
    """Into the tiles of `layout`, or without `tiles` into a transposed stack."""
    transposed = cast.reshape(TILE_ROWS, col.shape[0]).trans()
    row, col = tl.arange(0, TILE_ROWS)[None, :], col[:, None]
    if tiles is None:
        offsets = (group * cols + col) * group_rows + (group_rows - count) + row
        tl.store(data + offsets, transposed, (col < cols) & (row < count))
    else:
        tl.store(data + (tile.to(tl.int64) * cols + col) * TILE_ROWS + row, transposed, col < cols)


@triton.jit(do_not_specialize=["G"])
def _column_cast_kernel(
    x: tl.tensor,
    other: tl.tensor | None,
    order: tl.tensor | None,
    data: tl.tensor,
    scales: tl.tensor | None,
    KIND: tl.constexpr,
    cols: tl.constexpr,
    VISITS: tl.constexpr,
    tiles: tl.tensor | None,
    G: tl.tensor,
    group_rows: tl.tensor,
    MX: tl.constexpr,
    COLS: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """fp8 reads `scales`. mxfp8 writes them, or without them bf16 values. DOWN is its block."""
    if EARLY:
        await_earlier_launch()
    tile, strip = tile_and_part((cols + COLS - 1) // COLS, VISITS)
    group, first, count = rows_of_tile(tiles, tile, G, group_rows)
    if count <= 0:
        return
    col = tl.max_contiguous(strip * COLS + tl.arange(0, COLS), ACROSS)
    within = runs_of_rows(DOWN)
    (values,) = read(
        x, other, order, first + within, within < count, col[None, None, :], KIND, cols, VISITS
    )
    if MX:
        multiplier, exponents = mx_scaling(tl.max(magnitude_bits(values), axis=1), True)
        cast = to_e4m3(values, multiplier[:, None, :])
        cast = mx_values(cast, exponents[:, None, :], data.dtype.element_ty)
        if scales is not None:
            run = tl.arange(0, TILE_ROWS // DOWN)
            offsets = (tile.to(tl.int64) * cols + col[:, None]) * (TILE_ROWS // DOWN) + run[None, :]
            tl.store(scales + offsets, exponents.trans(), col[:, None] < cols)
    else:
        scale = tl.load(scales + group * cols + col, col < cols)
        cast = to_e4m3(values, pow2_multiplier(as_bits(scale))[None, None, :])
    store_transposed(data, cast, tiles, tile, group, group_rows, count, col, cols)


def _launch(
    source: Source, plan: Plan | None, data: Tensor, scales: Tensor | None, early: bool = False
) -> Tensor:
    blockwise = scales is None or scales.dtype == torch.uint8
    fp8_tile = _FP8_TILE if source.order is None else _GATHERED_TILE
    width, down, across, warps = _MX_TILE if blockwise else fp8_tile
    tiles, tiling = tiling_of(source.x, plan)
    launch(
        _column_cast_kernel, (tiles * -(-source.shape[-1] // width),),
        *source[:3], data, scales, *source.constants, *tiling,
        blockwise, width, down, across, early, num_warps=warps, launch_pdl=early,
    )  # fmt: skip
    return data


@replayed
def _cast_fp8(x: Tensor, plan: Plan | None, scales: Tensor) -> Tensor:
    data = layout.new_transposed(x) if plan is None else layout.new_tiled(x, plan.groups)
    return _launch(Source(x), plan, data, scales)


def cast_columns_fp8(x: Tensor, plan: Plan, scales: Tensor) -> Scaled:
    return Scaled(_cast_fp8(x, plan, scales), scales)


@replayed
def cast_both_ways(
    x: Tensor, other: Tensor | None, order: Tensor | None, kind: str, plan: Plan
) -> tuple[Tensor, ...]:
    """A `Source` in fp8: by rows and their scales, then by columns and theirs."""
    *rows, scales, again = cast_rows_and_scale_columns(Source(x, other, order, kind), plan)
    if again.x is not x:
        scratch(again.x)
    return (
        *rows,
        _launch(again, plan, layout.new_tiled(x, plan.groups, again.shape), scales),
        scales,
    )


def cast_columns_mxfp8(x: Tensor, plan: Plan) -> Scaled:
    data = layout.new_tiled(x, plan.groups)
    scales = layout.new_block_scales(data)
    return Scaled(_launch(Source(x), plan, data, scales), scales)


def round_columns_to_mxfp8(x: Tensor, plan: Plan) -> Tensor:
    """The values that `cast_columns_mxfp8` stands for, in the same tiles but in bf16."""
    return _launch(Source(x), plan, layout.new_tiled(x, plan.groups, dtype=torch.bfloat16), None)


def cast_weight_columns_fp8(w: Tensor, scales: Tensor) -> Scaled:
    return Scaled(_cast_fp8(w, None, scales), scales[:, :, None])


def cast_weight_columns_early(w: Tensor, scales: Tensor, into: Tensor) -> None:
    """The same, as a kernel that may start early."""
    _launch(Source(w), None, into, scales, early=True)
