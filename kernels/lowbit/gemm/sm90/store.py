"""The end of a Hopper tile: the vectors that its epilogue takes, and writing it out as bf16.

The accumulator is (columns, rows), unless `a` is the left operand. It leaves in chunks, through
shared-memory buffers, so that TMA writes one tile while the tensor cores start on the next. TMA
clips at the tensor's edge but not at a group's, so a chunk that crosses one takes masked stores.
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
    # Which part of a split sum it is, and the step that it starts at.
    part: gl.tensor
    first_step: gl.tensor


class Scales(NamedTuple):
    a: gl.tensor
    a_stride: gl.tensor
    a_block_stride: gl.tensor
    w: gl.tensor
    w_group_stride: gl.tensor
    w_stride: gl.tensor
    w_block_stride: gl.tensor


class Output(NamedTuple):
    desc: tma.tensor_descriptor
    pointer: gl.tensor
    width: gl.tensor


@gluon.jit
def load_vector(
    vector: gl.tensor,
    stride: gl.tensor,
    first: gl.tensor,
    end: gl.tensor,
    like: gl.tensor,
    AXIS: gl.constexpr,
) -> gl.tensor:
    """A value for each place along one axis of the sum, from `first` on, and zeros from `end`."""
    # Spread over the threads for now: along the sum's second axis they would take 64 registers.
    SPREAD: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    layout: gl.constexpr = SPREAD if AXIS else gl.SliceLayout(1, like.type.layout)
    places = first + gl.arange(0, like.shape[AXIS], layout)
    return gl.load(vector + places.to(gl.int64) * stride, mask=places < end, other=0.0)


@gluon.jit
def along(vector: gl.tensor, like: gl.tensor, AXIS: gl.constexpr) -> gl.tensor:
    """What `load_vector` gave, to broadcast over the sum."""
    return gl.convert_layout(vector, gl.SliceLayout(1 - AXIS, like.type.layout)).expand_dims(
        1 - AXIS
    )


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
    buffer: gl.shared_memory_descriptor,
    out: Output,
    row: gl.tensor,
    column: gl.tensor,
    end: gl.tensor,
) -> None:
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    rows = row + gl.arange(0, buffer.shape[0], gl.SliceLayout(1, layout))[:, None]
    columns = column + gl.arange(0, buffer.shape[1], gl.SliceLayout(0, layout))[None, :]
    pointers = out.pointer + rows.to(gl.int64) * out.width + columns
    gl.store(pointers, buffer.load(layout), mask=(rows < end) & (columns < out.width))


@gluon.jit
def store_chunks(
    chunks: gl.tuple,
    buffers: gl.shared_memory_descriptor,
    out: Output,
    tile: Tile,
    C: gl.constexpr,
) -> None:
    GROUPED: gl.constexpr = C.group_slots > 0
    BUFFERS: gl.constexpr = buffers.shape[0]
    ROWS: gl.constexpr = buffers.shape[1]
    tma.store_wait(0)
    for i in gl.static_range(len(chunks)):
        first = tile.row if C.a_left else tile.row + i * ROWS
        column = tile.column + i * ROWS if C.a_left else tile.column
        if not GROUPED or first < tile.end:
            if i >= BUFFERS:
                tma.store_wait(BUFFERS - 1)
            buffer = buffers.index(i % BUFFERS)
            buffer.store(chunks[i].permute(1, 0) if C.a_left else chunks[i])
            if not GROUPED or first + ROWS <= tile.end:
                fence_async_shared()
                tma_store(out.desc, [first, column], buffer)
            else:
                _store_masked(buffer, out, first, column, tile.end)
