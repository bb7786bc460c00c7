"""out[rows of group g] = a[rows] · w[g]ᵀ on Hopper: a persistent, warp-specialised Gluon kernel.

One to three consumers each multiply their own slice of the weight by the shared tile of `a`. The
weight is wgmma's left operand, which comes in 64s, so that a tile can have as few as 16 rows.
Gluon's tensors are powers of two, so a tile of 160 rows is two pieces: a head of 128, a tail of 32.

Programs never share a sum, so each element is summed in one order and results repeat bit for bit.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from lowbit.common.groups import find_group, read_groups, tile_corner
from lowbit.common.triton_internals import tma_load
from lowbit.gemm.decoding import GAIN
from lowbit.gemm.sm90 import few_rows, nvfp4, pipeline, store
from lowbit.gemm.sm90.pipeline import Cursor, Ring
from lowbit.gemm.sm90.store import Output, Scales, Tile


class Work(NamedTuple):
    ring: Ring
    pieces: gl.tuple
    offs: gl.tensor
    G: gl.tensor
    M: gl.tensor
    K: gl.tensor
    scales: Scales
    bias: gl.tensor
    out: Output


class Consumer(NamedTuple):
    number: gl.constexpr
    buffers: gl.shared_memory_descriptor


@gluon.jit
def _locate(number: gl.tensor, groups: gl.tuple, work: Work, C: gl.constexpr) -> Tile:
    M, N = work.M, work.out.width
    column_tiles = gl.cdiv(N, C.block_n)
    group, start, end, steps = 0, 0, M, gl.cdiv(work.K, C.block_k)
    if C.group_slots:
        ends, tile_ends = groups
        group, start, end, number = find_group(number, ends, tile_ends, column_tiles, M)
        steps = gl.where(group < work.G, steps, 0)
    row, column = tile_corner(number, end - start, column_tiles, C.block_m, C.block_n, C.band)
    # TMA fills a row outside the tensor more slowly than it loads one. So a tile at the edge backs
    # up over its neighbour, and both write the same values there.
    if not C.packed:
        column = gl.maximum(gl.minimum(column, N - C.block_n), 0)
    if not C.group_slots:
        row = gl.maximum(gl.minimum(row, M - C.block_m), 0)
    return Tile(group, start + row, end, column, steps)


@gluon.jit
def _for_each_tile(STEP: gl.constexpr, role: gl.tuple, work: Work, C: gl.constexpr) -> None:
    """The producer and the consumers all walk this loop, so they agree on tiles and pieces."""
    # The kernel may start while the one before it runs. It reads no tensor before this wait.
    gdc_wait()
    # Only after it, since a cast that runs beside this kernel relies on the earlier one's end.
    gdc_launch_dependents()
    groups: gl.tuple = ()
    row_tiles = gl.cdiv(work.M, C.block_m)
    if C.group_slots:
        # Every warp holds all groups, so that looking one up needs no shared memory.
        whole: gl.constexpr = gl.BlockedLayout([C.group_slots // 32], [32], [gl.num_warps()], [0])
        slots = gl.arange(0, C.group_slots, whole)
        ends, tile_ends, row_tiles = read_groups(work.offs, slots, work.G, work.M, C.block_m)
        groups = (ends, tile_ends)
    cursor = Cursor(0, 0)
    tiles = row_tiles * gl.cdiv(work.out.width, C.block_n)
    for number in range(gl.program_id(0), tiles, gl.num_programs(0)):
        tile = _locate(number, groups, work, C)
        if C.group_slots and C.tail:
            # A group's last tile is often short, and one piece covers it.
            head, tail = work.pieces
            if tile.end - tile.row <= C.tail:
                cursor = STEP(role, work, (tail,), tile, cursor, C)
            elif C.tail < C.head and tile.end - tile.row <= C.head:
                cursor = STEP(role, work, (head,), tile, cursor, C)
            else:
                cursor = STEP(role, work, work.pieces, tile, cursor, C)
        else:
            cursor = STEP(role, work, work.pieces, tile, cursor, C)


@gluon.jit
def _load_stage(
    work: Work,
    pieces: gl.tuple,
    tile: Tile,
    step: gl.tensor,
    stage: gl.tensor,
    done: gl.shared_memory_descriptor,
    C: gl.constexpr,
) -> None:
    w, k = work.ring.left, step * C.block_k
    if C.packed:
        nvfp4.load_weight(w, tile, work.out.width, step, stage, done, C)
    else:
        for i in gl.static_range(C.consumers):
            corner = [tile.group, tile.column + i * C.slice_n, k]
            tma_load(w.desc, corner, done, w.buffers.index(stage * C.consumers + i))
    for i in gl.static_range(len(pieces)):
        tma_load(pieces[i].desc, [tile.row + i * C.head, k], done, pieces[i].buffers.index(stage))


@gluon.jit
def _load_tile(
    _: gl.tuple, work: Work, pieces: gl.tuple, tile: Tile, cursor: Cursor, C: gl.constexpr
) -> gl.tuple:
    return pipeline.load_steps(_load_stage, work, pieces, tile, cursor, C)


@gluon.jit
def _finish_tile(
    me: Consumer, work: Work, pieces: gl.tuple, tile: Tile, cursor: Cursor, C: gl.constexpr
) -> Cursor:
    tile = Tile(tile.group, tile.row, tile.end, tile.column + me.number * C.slice_n, tile.steps)
    if C.few_rows:
        sums = [few_rows.zero_sum(C)]
    else:
        sums = [pipeline.zero_sum(piece, piece.buffers.shape[1], C) for piece in pieces]
    # These loads fly during the main loop.
    by_column: gl.tuple = ()
    by_row: gl.tuple = ()
    biases: gl.tuple = ()
    for i in gl.static_range(len(pieces)):
        if C.w_scaled:
            by_column += (store.column_scales(work.scales, tile, work.out.width, sums[i]),)
        if C.a_scaled:
            by_row += (store.row_scales(work.scales, tile, i * C.head, sums[i]),)
        if work.bias is not None:
            biases += (store.column_bias(work.bias, tile, work.out.width, sums[i]),)
    if C.few_rows:
        only, cursor = few_rows.multiply_steps(work.ring, pieces[0], sums[0], tile.steps, cursor, C)
        sums = [only]
    elif C.in_turn:
        sums, cursor = pipeline.multiply_in_turn(
            work.ring, pieces, sums, tile.steps, cursor, me.number, C
        )
    else:
        sums, cursor = pipeline.multiply_steps(
            nvfp4.multiply_stage if C.packed else pipeline.multiply_stage,
            work.ring, pieces, sums, tile.steps, cursor, me.number, C,
        )  # fmt: skip
    chunks = ()
    for i in gl.static_range(len(pieces)):
        values = sums[i]
        if C.w_scaled:
            values *= (by_column[i] * GAIN if C.packed else by_column[i])[:, None]
        values = store.scale_rows(values, by_row[i]) if C.a_scaled else values
        if work.bias is not None:
            values += biases[i].to(gl.float32)[:, None]
        chunks += store.cut_rows(values.to(gl.bfloat16), C.store_rows)
    store.store_chunks(chunks, me.buffers, work.out, tile, C.group_slots > 0)
    return cursor


@gluon.jit
def _produce(work: Work, _: gl.constexpr, C: gl.constexpr) -> None:
    _for_each_tile(_load_tile, (), work, C)


@gluon.jit
def _consume(work: Work, CONSUMER: gl.constexpr, C: gl.constexpr) -> None:
    shape: gl.constexpr = [C.store_buffers, C.store_rows, C.slice_n]
    buffers = gl.allocate_shared_memory(gl.bfloat16, shape, work.out.desc.layout)
    _for_each_tile(_finish_tile, Consumer(CONSUMER, buffers), work, C)
    tma.store_wait(0)


@gluon.jit
def hopper_gemm(
    w_desc: tma.tensor_descriptor,
    head_desc: tma.tensor_descriptor,
    tail_desc: tma.tensor_descriptor,
    out_desc: tma.tensor_descriptor,
    out: gl.tensor,
    offs: gl.tensor,
    a_scale: gl.tensor,
    w_scale: gl.tensor,
    a_scale_stride: gl.tensor,
    w_scale_group_stride: gl.tensor,
    w_scale_stride: gl.tensor,
    G: gl.tensor,
    M: gl.tensor,
    N: gl.tensor,
    K: gl.tensor,
    bias: gl.tensor | None,
    block_scales_desc: tma.tensor_descriptor | None,
    codes: gl.tensor | None,
    block_scales: gl.tensor | None,
    C: gl.constexpr,
) -> None:
    if C.prefetched:
        nvfp4.prefetch((codes, block_scales), M, K, C)
    if C.packed:
        weights = nvfp4.staged(w_desc, block_scales_desc, C)
    else:
        weights = pipeline.staged(w_desc, C.stages * C.consumers)
    head = pipeline.staged(head_desc, C.stages)
    # Not by adding tuples, which makes Triton forget the names of their members' fields.
    pieces = (head, pipeline.staged(tail_desc, C.stages)) if C.tail else (head,)
    ring = pipeline.new_ring(weights, C)
    scales = Scales(a_scale, a_scale_stride, w_scale, w_scale_group_stride, w_scale_stride)
    work = Work(ring, pieces, offs, G, M, K, scales, bias, Output(out_desc, out, N))
    pipeline.start_roles(_produce, _consume, work, C)
