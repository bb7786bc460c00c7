"""The Hopper kernel's epilogue: scale a transposed accumulator and write it out as bf16.

The accumulator is (columns, rows). It leaves in chunks of rows, through shared-memory buffers,
so that TMA writes one tile while the tensor cores start on the next. TMA clips at the
tensor's edge but not at a group's, so a chunk that crosses one takes masked stores instead.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import fence_async_shared, tma

# Renamed in later Tritons.
_tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@gluon.jit
def fetch_scales(
    scales: gl.tuple, tile: gl.tuple, OFFSET: gl.constexpr, N: gl.tensor, like: gl.tensor
) -> gl.tuple:
    """For a sum shaped `like`, OFFSET rows into the tile. The loads fly during the main loop."""
    a_scale, row_stride, w_scale, group_stride, column_stride = scales
    group, row, end, column, steps = tile
    # Rows past the last offset must come out zero, whatever their scales hold.
    used = steps > 0
    columns = column + gl.arange(0, like.shape[0], gl.SliceLayout(1, like.type.layout))
    w_scale += gl.cast(group, gl.int64) * group_stride + columns.to(gl.int64) * column_stride
    # Spread over the threads for now: in the sum's layout they would take up to 64 registers.
    rows = row + OFFSET + gl.arange(0, like.shape[1], gl.BlockedLayout([1], [32], [4], [0]))
    return (
        gl.load(w_scale, mask=(columns < N) & used, other=0.0),
        gl.load(a_scale + rows.to(gl.int64) * row_stride, mask=(rows < end) & used, other=0.0),
    )


@gluon.jit
def apply_scales(sums: gl.tensor, factors: gl.tuple) -> gl.tensor:
    row_scales = gl.convert_layout(factors[1], gl.SliceLayout(0, sums.type.layout))
    return sums * factors[0][:, None] * row_scales[None, :]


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
    out: gl.tensor,
    row: gl.tensor,
    end: gl.tensor,
    column: gl.tensor,
    N: gl.tensor,
) -> None:
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    rows = row + gl.arange(0, buffer.shape[0], gl.SliceLayout(1, layout))[:, None]
    columns = column + gl.arange(0, buffer.shape[1], gl.SliceLayout(0, layout))[None, :]
    pointers = out + rows.to(gl.int64) * N + columns
    gl.store(pointers, buffer.load(layout), mask=(rows < end) & (columns < N))


@gluon.jit
def store_chunks(chunks: gl.tuple, output: gl.tuple, tile: gl.tuple, GROUPED: gl.constexpr) -> None:
    out_desc, out, buffers, N = output
    row, end, column = tile[1], tile[2], tile[3]
    BUFFERS: gl.constexpr = buffers.shape[0]
    ROWS: gl.constexpr = buffers.shape[1]
    tma.store_wait(0)
    for i in gl.static_range(len(chunks)):
        first = row + i * ROWS
        if not GROUPED or first < end:
            if i >= BUFFERS:
                tma.store_wait(BUFFERS - 1)
            buffer = buffers.index(i % BUFFERS)
            buffer.store(chunks[i])
            if not GROUPED or first + ROWS <= end:
                fence_async_shared()
                _tma_store(out_desc, [first, column], buffer)
            else:
                _store_masked(buffer, out, first, end, column, N)
