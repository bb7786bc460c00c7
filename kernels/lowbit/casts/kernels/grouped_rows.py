"""The fp8 rowwise cast, which on the same pass finds each group's scale for every column.

A program walks a few rows of one group, holding the columns' maxima in registers, and merges them
into the group's scales with one atomic a column. Rows past the last offset are left unwritten.
SwiGLU's values are written out too, for the cast of the columns to read. That cast gathers rows
for itself.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts.kernels.fp8_rowwise import cast_pieces, quantize_fp8_rowwise, row_pieces
from lowbit.casts.kernels.sources import Source, evaluate, read, tile_and_part
from lowbit.casts.kernels.tiles import await_earlier_launch
from lowbit.common import layout
from lowbit.common.formats import next_power_of_two
from lowbit.common.groups import Plan, rows_of_tile, tiling_of
from lowbit.common.numerics import pow2_scale_bits
from lowbit.common.replay import launch, replayed

# A longer row and its maxima do not fit in registers, and take a pass each.
LONGEST_FUSED_ROW = 16384
# SwiGLU holds two inputs for each value.
_LONGEST_FUSED_SWIGLU = 8192
_STRIP = 4096
_ROWS = tl.constexpr(16)
_PROGRAMS_A_TILE = tl.constexpr(layout.TILE_ROWS // _ROWS.value)
# Lets two programs of eight warps share a multiprocessor. One of a warp or two may have more.
_MAX_REGISTERS, _LONE_REGISTERS = 128, 168


@triton.jit
def _columns(first: tl.tensor, COUNT: tl.constexpr, RUN: tl.constexpr) -> tl.tensor:
    """RUN is how many neighbours a thread takes."""
    return tl.max_contiguous(first + tl.arange(0, COUNT), RUN)


@triton.jit
def _magnitude(x: tl.tensor) -> tl.tensor:
    """As `magnitude_bits`, but for bf16, with two to a register and to an instruction."""
    return x.to(tl.int16, bitcast=True) & 0x7FFF


@triton.jit
def _merge(scales: tl.tensor, maxima: tl.tensor, first: tl.tensor, cols: tl.tensor) -> None:
    # Integer atomics have no vector form, so neighbouring threads take neighbouring columns.
    col = _columns(first, maxima.shape[1], 1)
    amax_bits = tl.max(maxima, axis=0).to(tl.int32) << 16
    tl.atomic_max(scales + col, pow2_scale_bits(amax_bits), col < cols, sem="relaxed")


@triton.jit(do_not_specialize=["G", "group_rows"])
def _row_cast_kernel(
    x: tl.tensor,
    other: tl.tensor | None,
    order: tl.tensor | None,
    column_scales: tl.tensor,
    data: tl.tensor | None,
    row_scales: tl.tensor | None,
    values: tl.tensor | None,
    tiles: tl.tensor | None,
    G: tl.tensor,
    group_rows: tl.tensor,
    KIND: tl.constexpr,
    COLS: tl.constexpr,
    VISITS: tl.constexpr,
    HALVES: tl.constexpr,
    HEIGHT: tl.constexpr,
    HEAD: tl.constexpr,
    TAIL: tl.constexpr,
    EARLY: tl.constexpr,
) -> None:
    """HEIGHT rows at a time, each half in two power-of-two pieces. Without `data`, only scales."""
    if EARLY:
        await_earlier_launch()
    tile, part = tile_and_part(_PROGRAMS_A_TILE, VISITS)
    group, first, count = rows_of_tile(tiles, tile, G, group_rows)
    skipped = part * _ROWS
    count = tl.minimum(count - skipped, _ROWS)
    if count <= 0:
        return
    left = tl.program_id(1) * HEAD
    columns: tl.tuple = (_columns(left, HEAD, 8)[None, :],)
    if TAIL:
        columns += (_columns(HEAD, TAIL, 8)[None, :],)
    maxima: tl.tuple = ()
    for i in tl.static_range(len(columns) * HALVES):
        maxima += (tl.zeros((HEIGHT, columns[i // HALVES].shape[1]), tl.int16),)

    for step in tl.range(0, count, HEIGHT, num_stages=3):
        within = step + tl.arange(0, HEIGHT)[:, None]
        row, inside = first + skipped + within, within < count
        pieces: tl.tuple = ()
        for i in tl.static_range(len(columns)):
            pieces += read(x, other, order, row, inside, columns[i], KIND, COLS, VISITS)
        places: tl.tuple = ()
        masks: tl.tuple = ()
        larger: tl.tuple = ()
        for i in tl.static_range(len(pieces)):
            places += ((row * HALVES + i % HALVES) * COLS + columns[i // HALVES],)
            masks += (inside & (columns[i // HALVES] < COLS),)
            larger += (tl.maximum(maxima[i], _magnitude(pieces[i])),)
            if values is not None:
                tl.store(values + places[i], pieces[i], masks[i])
        maxima = larger
        if data is not None:
            tl.store(row_scales + row, cast_pieces(pieces, data, places, masks, True), inside)

    for i in tl.static_range(len(maxima)):
        scales = column_scales + (group * HALVES + i % HALVES) * COLS
        _merge(scales, maxima[i], left if i < HALVES else HEAD, COLS)


def _launch(
    source: Source,
    plan: Plan | None,
    scales: Tensor,
    results: tuple[Tensor | None, ...],
    head: int,
    tail: int,
    early: bool = False,
) -> None:
    tiles, tiling = tiling_of(source.x, plan)
    strips = -(-source.shape[-1] // source.halves // (head + tail))
    # A source that is worked out is bound by arithmetic, and the fewest warps share a row best.
    if source.kind == "stored":
        warps = max(head // 1024, 4)
    elif source.kind == "gathered":
        warps = 1 if head + tail <= 2048 and source.x.itemsize == 2 else max(head // 1024, 4)
    else:
        warps = max(head // 512, 1)
    height = min(max(512 * warps // head, 1), _ROWS.value)
    launch(
        _row_cast_kernel, (tiles * _PROGRAMS_A_TILE.value, strips),
        *source[:3], scales.view(torch.int32), *results, *tiling,
        *source.constants, source.halves, height, head, tail, early,
        num_warps=warps, maxnreg=_MAX_REGISTERS if warps > 2 else _LONE_REGISTERS, launch_pdl=early,
    )  # fmt: skip


@triton.jit
def _zero_kernel(x: tl.tensor, count: tl.tensor, STEP: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * STEP + tl.arange(0, STEP)
    tl.store(x + at, 0.0, at < count)


def zeroed_column_scales(source: Source, plan: Plan | None) -> Tensor:
    """By a kernel of ours, since a replay would leave out torch's. An empty group's stay zero."""
    groups = len(source.x) if plan is None else plan.groups
    scales = layout.new_column_scales(source.x, groups, source.shape[-1])
    launch(_zero_kernel, (-(-scales.numel() // _STRIP),), scales, scales.numel(), _STRIP)
    return scales


def column_scales(x: Tensor, plan: Plan | None) -> Tensor:
    """(G, columns). With no plan, x is a stack of weights, and each is a group."""
    scales = zeroed_column_scales(Source(x), plan)
    strip = min(next_power_of_two(x.shape[-1]), _STRIP)
    _launch(Source(x), plan, scales, (None, None, None), strip, 0)
    return scales


def cast_rows_and_scale_columns(
    source: Source, plan: Plan | None
) -> tuple[Tensor, Tensor, Tensor, Source]:
    """The cast rows, their scales, the columns' scales, and where to read the matrix again."""
    longest = _LONGEST_FUSED_SWIGLU if source.kind == "swiglu" else LONGEST_FUSED_ROW
    # Rows wait in shared memory, where those in fp32 take twice the room.
    if source.shape[-1] * source.x.itemsize > 2 * longest:
        source = Source(evaluate(source))
    x, shape, values = source.x, source.shape, None
    if shape[-1] > LONGEST_FUSED_ROW:
        return *quantize_fp8_rowwise(x, pow2=True), column_scales(x, plan), source
    if source.kind.startswith("swiglu"):
        values = x.new_empty(shape, dtype=torch.bfloat16)
    data = x.new_empty(shape, dtype=torch.float8_e4m3fn)
    row_scales = x.new_empty((*shape[:-1], 1), dtype=torch.float32)
    scales = zeroed_column_scales(source, plan)
    pieces = row_pieces(shape[-1] // source.halves, 1024 if values is None else 512)
    _launch(source, plan, scales, (data, row_scales, values), *pieces)
    return data, row_scales, scales, source if values is None else Source(values)


@replayed
def cast_weight_rows(w: Tensor) -> tuple[Tensor, ...]:
    """A stack of weights cast by rows, the rows' scales, and the columns' scales."""
    return cast_rows_and_scale_columns(Source(w), None)[:3]


def cast_weight_rows_early(w: Tensor, data: Tensor, row_scales: Tensor, zeroed: Tensor) -> None:
    """The same, as a kernel that may start early."""
    results = data, row_scales, None
    _launch(Source(w), None, zeroed, results, *row_pieces(w.shape[-1]), early=True)
