"""The fp8 rowwise cast, which on the same pass finds each group's scale for every column.

A program walks a few rows of one group, holding the columns' maxima in registers, and merges them
into the group's scales with one atomic a column. Rows past the last offset are left unwritten.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts import outputs
from lowbit.casts.kernels.fp8_rowwise import cast_rows, quantize_fp8_rowwise, row_pieces
from lowbit.common import layout
from lowbit.common.formats import next_power_of_two
from lowbit.common.groups import Plan, rows_of_tile, tiling_of
from lowbit.common.layout import Scaled
from lowbit.common.numerics import magnitude_bits, pow2_scale_bits

# A longer row and its maxima do not fit in registers, and take a pass each.
_LONGEST_FUSED_ROW = 16384
_STRIP = 4096
_ROWS = tl.constexpr(16)
_PROGRAMS_A_TILE = tl.constexpr(layout.TILE_ROWS // _ROWS.value)
# Lets two programs of eight warps share a multiprocessor.
_MAX_REGISTERS = 128


@triton.jit
def _columns(first: tl.tensor, COUNT: tl.constexpr, RUN: tl.constexpr) -> tl.tensor:
    """RUN is how many neighbours a thread takes."""
    return tl.max_contiguous(first + tl.arange(0, COUNT), RUN)


@triton.jit
def _merge(
    scales: tl.tensor, maxima: tl.tensor, first: tl.tensor, cols: tl.tensor, COUNT: tl.constexpr
) -> None:
    # Integer atomics have no vector form, so neighbouring threads take neighbouring columns.
    col = _columns(first, COUNT, 1)
    tl.atomic_max(scales + col, pow2_scale_bits(tl.max(maxima, axis=0)), col < cols, sem="relaxed")


@triton.jit(do_not_specialize=["G", "group_rows"])
def _row_cast_kernel(
    x: tl.tensor,
    data: tl.tensor | None,
    row_scales: tl.tensor | None,
    column_scales: tl.tensor,
    cols: tl.constexpr,
    tiles: tl.tensor | None,
    G: tl.tensor,
    group_rows: tl.tensor,
    HEIGHT: tl.constexpr,
    HEAD: tl.constexpr,
    TAIL: tl.constexpr,
) -> None:
    """HEIGHT rows at a time, each in two power-of-two pieces. Without `data`, only the scales."""
    group, first, count = rows_of_tile(tiles, tl.program_id(0) // _PROGRAMS_A_TILE, G, group_rows)
    skipped = tl.program_id(0) % _PROGRAMS_A_TILE * _ROWS
    count = tl.minimum(count - skipped, _ROWS)
    if count <= 0:
        return
    left = tl.program_id(1) * HEAD
    columns: tl.tuple = (_columns(left, HEAD, 8)[None, :],)
    if TAIL:
        columns += (_columns(HEAD, TAIL, 8)[None, :],)
    maxima: tl.tuple = [tl.zeros((HEIGHT, col.shape[1]), tl.int32) for col in columns]

    for step in tl.range(0, count, HEIGHT, num_stages=3):
        within = step + tl.arange(0, HEIGHT)[:, None]
        row, inside = first + skipped + within, within < count
        at = row * cols
        if data is None:
            pieces = (tl.load(x + at + columns[0], inside & (columns[0] < cols), other=0.0),)
        else:
            pieces = cast_rows(x + at, data + at, row_scales + row, inside, columns, cols, True)
        larger: tl.tuple = ()
        for i in tl.static_range(len(pieces)):
            larger += (tl.maximum(maxima[i], magnitude_bits(pieces[i])),)
        maxima = larger

    _merge(column_scales + group * cols, maxima[0], left, cols, HEAD)
    if TAIL:
        _merge(column_scales + group * cols, maxima[1], HEAD, cols, TAIL)


def _launch(x: Tensor, plan: Plan | None, out: Scaled | None, head: int, tail: int) -> Tensor:
    cols = x.shape[-1]
    tiles, tiling = tiling_of(x, plan)
    scales = layout.new_column_scales(x, tiling[1])
    height = min(max(2048 // head, 1), _ROWS.value)
    _row_cast_kernel[tiles * _PROGRAMS_A_TILE.value, -(-cols // (head + tail))](
        x, *(out or (None, None)), scales.view(torch.int32), cols, *tiling, height, head, tail,
        num_warps=max(head // 1024, 4), maxnreg=_MAX_REGISTERS,
    )  # fmt: skip
    return scales


def column_scales(x: Tensor, plan: Plan | None) -> Tensor:
    """(G, columns). With no plan, x is a stack of weights, and each is a group."""
    return _launch(x, plan, None, min(next_power_of_two(x.shape[-1]), _STRIP), 0)


def cast_rows_and_scale_columns(x: Tensor, plan: Plan | None) -> tuple[Scaled, Tensor]:
    if x.shape[-1] > _LONGEST_FUSED_ROW:
        return Scaled(*quantize_fp8_rowwise(x, pow2=True)), column_scales(x, plan)
    out = Scaled(*outputs.quantize_fp8_rowwise(x))
    return out, _launch(x, plan, out, *row_pieces(x.shape[-1]))
