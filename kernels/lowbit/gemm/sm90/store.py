"""The Hopper kernel's epilogue: scale a transposed accumulator and write it out as bf16.

The accumulator is (columns, rows). It leaves in chunks of rows, through shared-memory buffers,
so that TMA writes one tile while the tensor cores start on the next. TMA clips at the
tensor's edge but not at a group's, so a chunk that crosses one takes masked stores instead.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma

from lowbit.common.triton_internals import tma_store


class Tile(NamedTuple):
    group: gl.tensor
    row: gl.tensor
    # Where the group's rows end.
    end: gl.tensor
    column: gl.tensor
    steps: gl.tensor


class Scales(NamedTuple):
    a: gl.tensor
    a_stride: gl.tensor
    w: gl.tensor
    w_group_stride: gl.tensor
    w_stride: gl.tensor


class Output(NamedTuple):
    desc: tma.tensor_descriptor
    pointer: gl.tensor
    width: gl.tensor


@gluon.jit
def column_scales(scales: Scales, tile: Tile, N: gl.tensor, like: gl.tensor) -> gl.tensor:
    columns = tile.column + gl.arange(0, like.shape[0], gl.SliceLayout(1, like.type.layout))
    group = gl.cast(tile.group, gl.int64)
    pointers = scales.w + (group * scales.w_group_stride + columns.to(gl.int64) * scales.w_stride)
    # Rows past the last offset take no steps. They must come out zero, whatever their scales hold.
    return gl.load(pointers, mask=(columns < N) & (tile.steps > 0), other=0.0)


@gluon.jit
def column_bias(bias: gl.tensor, tile: Tile, N: gl.tensor, like: gl.tensor) -> gl.tensor:
    columns = tile.column + gl.arange(0, like.shape[0], gl.SliceLayout(1, like.type.layout))
    return gl.load(bias + columns, mask=columns < N, other=0.0)


@gluon.jit
def row_scales(scales: Scales, tile: Tile, OFFSET: gl.constexpr, like: gl.tensor) -> gl.tensor:
    # Spread over the threads for now: in the sum's layout they would take up to 64 registers.
    rows = tile.row + OFFSET + gl.arange(0, like.shape[1], gl.BlockedLayout([1], [32], [4], [0]))
    used = (rows < tile.end) & (tile.steps > 0)
    return gl.load(scales.a + rows.to(gl.int64) * scales.a_stride, mask=used, other=0.0)


@gluon.jit
def scale_rows(sums: gl.tensor, factors: gl.tensor) -> gl.tensor:
    return sums * gl.convert_layout(factors, gl.SliceLayout(0, sums.type.layout))[None, :]


@gluon.jit
def cut_rows(values: gl.tensor, ROWS: gl.constexpr) -> gl.tuple:
    """(columns, rows) as a tuple of (ROWS, columns) chunks. No data moves between threads."""
    if values.shape[1] == ROWS:
        return (values.permute(1, 0),)
    else:
        halves = values.reshape(values.shape[0], 2, values.shape[1] // 2)
        upper, lower = halves.permute(0, 2, 1).split()
        return cut_rows(upper, ROWS) + cut_rows(lower, ROWS)


@gluon.jit
def _store_masked(
    buffer: gl.shared_memory_descriptor, out: Output, row: gl.tensor, tile: Tile
) -> None:
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    rows = row + gl.arange(0, buffer.shape[0], gl.SliceLayout(1, layout))[:, None]
    columns = tile.column + gl.arange(0, buffer.shape[1], gl.SliceLayout(0, layout))[None, :]
    pointers = out.pointer + rows.to(gl.int64) * out.width + columns
    gl.store(pointers, buffer.load(layout), mask=(rows < tile.end) & (columns < out.width))


@gluon.jit
def store_chunks(
    chunks: gl.tuple,
    buffers: gl.shared_memory_descriptor,
    out: Output,
    tile: Tile,
    GROUPED: gl.constexpr,
) -> None:
    BUFFERS: gl.constexpr = buffers.shape[0]
    ROWS: gl.constexpr = buffers.shape[1]
    tma.store_wait(0)
    for i in gl.static_range(len(chunks)):
        first = tile.row + i * ROWS
        if not GROUPED or first < tile.end:
            if i >= BUFFERS:
                tma.store_wait(BUFFERS - 1)
            buffer = buffers.index(i % BUFFERS)
            buffer.store(chunks[i])
            if not GROUPED or first + ROWS <= tile.end:
                fence_async_shared()
                tma_store(out.desc, [first, tile.column], buffer)
            else:
                _store_masked(buffer, out, first, tile)
