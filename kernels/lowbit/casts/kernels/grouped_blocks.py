"""Blockwise fp8 for training: a tile of 128 × 128 is read once, and cast both ways.

Each row of the tile has a scale, and so has each column, unless the tile is a weight's and has one
in all. Every scale is a power of two.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts.kernels.grouped_columns import runs_of_rows, store_transposed
from lowbit.casts.kernels.sources import Source, evaluate, read
from lowbit.common import formats, layout
from lowbit.common.groups import Plan, rows_of_tile, tiling_of
from lowbit.common.numerics import FP8_BLOCK, fp8_scaling, magnitude_bits, to_e4m3
from lowbit.common.replay import launch, replayed

# Warps and their threads' registers, so that one program loads while another stores. SwiGLU holds
# two or three inputs for each value.
_SHAPE, _SWIGLU_SHAPE, _WEIGHT_SHAPE = (8, 128), (16, 128), (4, 168)


@triton.jit(do_not_specialize=["G"])
def _block_cast_kernel(
    x: tl.tensor,
    other: tl.tensor | None,
    order: tl.tensor | None,
    rows: tl.tensor | None,
    row_scales: tl.tensor | None,
    columns: tl.tensor,
    column_scales: tl.tensor,
    tiles: tl.tensor | None,
    G: tl.tensor,
    group_rows: tl.tensor,
    KIND: tl.constexpr,
    COLS: tl.constexpr,
    VISITS: tl.constexpr,
    DOWN: tl.constexpr,
) -> None:
    ACROSS: tl.constexpr = (COLS + FP8_BLOCK - 1) // FP8_BLOCK
    tile, block = tl.program_id(0) // ACROSS, tl.program_id(0) % ACROSS
    group, first, count = rows_of_tile(tiles, tile, G, group_rows)
    if count <= 0:
        return
    within = runs_of_rows(DOWN)
    row, inside = first + within, within < count
    own = tl.max_contiguous(block * FP8_BLOCK + tl.arange(0, FP8_BLOCK), 8)
    halves = read(x, other, order, row, inside, own[None, None, :], KIND, COLS, VISITS)
    WIDTH: tl.constexpr = len(halves) * COLS
    for half in tl.static_range(len(halves)):
        values, col = halves[half], half * COLS + own
        magnitudes = magnitude_bits(values)
        if rows is not None:
            multiplier, scale = fp8_scaling(tl.max(magnitudes, axis=2, keep_dims=True), True)
            tl.store(row_scales + (row * len(halves) + half) * ACROSS + block, scale, inside)
            mask = inside & (own < COLS)[None, None, :]
            tl.store(rows + row * WIDTH + col[None, None, :], to_e4m3(values, multiplier), mask)
        amax = tl.max(tl.max(magnitudes, axis=1), axis=0)
        if tiles is None:
            multiplier, scale = fp8_scaling(tl.max(amax), True)
            tl.store(column_scales + tl.program_id(0), scale)
        else:
            multiplier, scale = fp8_scaling(amax[None, None, :], True)
            places = tile.to(tl.int64) * WIDTH + col[None, None, :]
            tl.store(column_scales + places, scale, (own < COLS)[None, None, :])
        cast = to_e4m3(values, multiplier)
        store_transposed(columns, cast, tiles, tile, group, group_rows, count, col, WIDTH)


def _launch(source: Source, plan: Plan | None, *results: Tensor | None) -> None:
    tiles, tiling = tiling_of(source.x, plan)
    across = -(-source.shape[-1] // source.halves // formats.FP8_BLOCK)
    shape = _SWIGLU_SHAPE if source.kind.startswith("swiglu") else _SHAPE
    warps, registers = _WEIGHT_SHAPE if plan is None else shape
    launch(
        _block_cast_kernel, (tiles * across,),
        *source[:3], *results, *tiling, *source.constants, 64 // warps,
        num_warps=warps, maxnreg=registers,
    )  # fmt: skip


@replayed
def cast_both_ways(
    x: Tensor, other: Tensor | None, order: Tensor | None, kind: str, plan: Plan, rows: bool
) -> tuple[Tensor, ...]:
    """A `Source` by columns and their scales, and then, if asked, by rows and theirs."""
    source = Source(x, other, order, kind)
    if source.halves > 1 and source.shape[-1] % (2 * formats.FP8_BLOCK):
        # A block would span the two halves.
        source = Source(evaluate(source))
    columns = layout.new_tiled(x, plan.groups, source.shape)
    by_column = columns, layout.new_tile_scales(columns)
    by_row: tuple[Tensor, ...] = ()
    if rows:
        scales = x.new_empty(formats.blocks_shape(source.shape, 1), dtype=torch.float32)
        by_row = x.new_empty(source.shape, dtype=columns.dtype), scales
    _launch(source, plan, *(by_row or (None, None)), *by_column)
    return *by_column, *by_row


@replayed
def cast_weight_transposed(w: Tensor) -> tuple[Tensor, Tensor]:
    """A stack of weights as (G, K, N), and its blocks' scales."""
    data = layout.new_transposed(w)
    scales = w.new_empty(formats.blocks_shape(w.shape, formats.FP8_BLOCK), dtype=torch.float32)
    _launch(Source(w), None, None, None, data, scales)
    return data, scales.mT
