"""out[rows of group g] = a[rows] · w[g]ᵀ on Hopper: a persistent, warp-specialised Gluon kernel.

One to three consumers each multiply their own slice of the weight by the shared tile of `a`. The
weight is wgmma's left operand, which comes in 64s, so that a tile can have as few as 16 rows.
Gluon's tensors are powers of two, so a tile of 160 rows is two pieces: a head of 128, a tail of 32.
Large tiles under block scales have the two operands the other way round.

Nothing is atomic, so each element is summed in one order and results repeat bit for bit.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from lowbit.common.groups import find_group, read_groups, tile_corner
from lowbit.common.numerics import FP8_BLOCK
from lowbit.common.triton_internals import tma_load
from lowbit.gemm.epilogues import Terms
from lowbit.gemm.sm90 import few_rows, nvfp4, pipeline, rounding, splits, store
from lowbit.gemm.sm90.pipeline import Cursor, Ring, Staged
from lowbit.gemm.sm90.store import Output, Scales, Tile


class Work(NamedTuple):
    ring: Ring
    pieces: gl.tuple
    offs: gl.tensor
    G: gl.tensor
    M: gl.tensor
    K: gl.tensor
    parts: gl.tensor
    scales: Scales
    bias: gl.tensor
    out: Output
    epilogue: gl.constexpr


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
    part, first_step = 0, 0
    if C.split:
        each = gl.cdiv(M, C.block_m) * column_tiles
        part, number = number // each, number % each
        first_step = steps * part // work.parts
        steps = steps * (part + 1) // work.parts - first_step
    row, column = tile_corner(number, end - start, column_tiles, C.block_m, C.block_n, C.band)
    # TMA fills a row outside the tensor more slowly than it loads one. So a tile at the edge backs
    # up over its neighbour, and both write the same values there.
    if not C.packed and not C.blocks:
        column = gl.maximum(gl.minimum(column, N - C.block_n), 0)
    if not C.group_slots:
        row = gl.maximum(gl.minimum(row, M - C.block_m), 0)
    return Tile(group, start + row, end, column, steps, part, first_step)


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
    if C.split:
        tiles *= work.parts
    for number in range(gl.program_id(0), tiles, gl.num_programs(0)):
        tile = _locate(number, groups, work, C)
        if C.group_slots and C.tail and not C.a_left:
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
def _load_rows(
    work: Work,
    into: Staged,
    slot: gl.tensor,
    tile: Tile,
    skipped: gl.constexpr,
    step: gl.tensor,
    done: gl.shared_memory_descriptor,
    C: gl.constexpr,
) -> None:
    """A slice or a piece, which starts `skipped` rows into the tile's share of its operand."""
    scales, k = work.scales, step * C.block_k
    OF_WEIGHT: gl.constexpr = len(into.desc.block_shape) == 3
    first = (tile.column if OF_WEIGHT else tile.row) + skipped
    if not OF_WEIGHT:
        corner = [first, k]
    else:
        corner = [tile.group, k, first] if C.transposed else [tile.group, first, k]
    tma_load(into.desc, corner, done, into.buffers.index(slot))
    for i in gl.static_range(C.blocks):
        block = (
            step if C.blocks == 1 else gl.minimum(step * C.blocks + i, (work.K - 1) // FP8_BLOCK)
        )
        vector = into.scales.index(slot * C.blocks + i)
        if OF_WEIGHT:
            source = scales.w + tile.group * scales.w_group_stride + block * scales.w_block_stride
            pipeline.load_scales(vector, source, scales.w_stride, first, work.out.width, FP8_BLOCK)
        else:
            source = scales.a + block * scales.a_block_stride
            pipeline.load_scales(vector, source, scales.a_stride, first, work.M, 1)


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
    left, step = work.ring.left, tile.first_step + step
    if C.packed:
        nvfp4.load_weight(left, tile, work.out.width, work.K, step, stage, done, C)
    else:
        for i in gl.static_range(C.consumers):
            _load_rows(work, left, stage * C.consumers + i, tile, i * C.slice_n, step, done, C)
    for i in gl.static_range(len(pieces)):
        _load_rows(work, pieces[i], stage, tile, i * C.head, step, done, C)


@gluon.jit
def _load_tile(
    _: gl.tuple, work: Work, pieces: gl.tuple, tile: Tile, cursor: Cursor, C: gl.constexpr
) -> gl.tuple:
    if C.rounded:
        rounding.prefetch_scales(work.scales, tile, work.out.width, C)
    return pipeline.load_steps(_load_stage, work, pieces, tile, cursor, C)


@gluon.jit
def _load_terms(
    work: Work, tile: Tile, SKIPPED: gl.constexpr, like: gl.tensor, C: gl.constexpr
) -> gl.tuple:
    """The epilogue's, for the piece that starts SKIPPED into the tile. An absent one is 0."""
    scales, N = work.scales, work.out.width
    row = tile.row if C.a_left else tile.row + SKIPPED
    column = tile.column + SKIPPED if C.a_left else tile.column
    # Rows past the last offset take no steps. They must come out zero, whatever their scales hold.
    used = tile.steps > 0
    by_column, by_row, bias = 0, 0, 0
    if C.w_scaled:
        of_group = scales.w + tile.group * scales.w_group_stride
        by_column = store.load_vector(of_group, scales.w_stride, column, N * used, like, 0)
    if C.a_scaled:
        by_row = store.load_vector(scales.a, scales.a_stride, row, tile.end * used, like, 1)
    if work.bias is not None:
        bias = store.load_vector(work.bias, 1, column, N, like, 1 if C.a_left else 0)
    return by_column, by_row, bias


@gluon.jit
def _finish_tile(
    me: Consumer, work: Work, pieces: gl.tuple, tile: Tile, cursor: Cursor, C: gl.constexpr
) -> Cursor:
    group, row, end, column, steps, part, first_step = tile
    if C.a_left:
        row += me.number * C.slice_n
    else:
        column += me.number * C.slice_n
    tile = Tile(group, row, end, column, steps, part, first_step)
    if C.few_rows:
        sums = [few_rows.zero_sum(C)]
    else:
        sums = [pipeline.zero_sum(piece, piece.buffers.shape[1], C) for piece in pieces]
    # These loads fly during the main loop.
    loaded: gl.tuple = ()
    for i in gl.static_range(len(pieces)):
        loaded += (_load_terms(work, tile, i * C.head, sums[i], C),)
    if C.few_rows:
        only, cursor = few_rows.multiply_steps(work.ring, pieces[0], sums[0], tile.steps, cursor, C)
        sums = [only]
    elif C.in_turn:
        sums, cursor = pipeline.multiply_in_turn(
            work.ring, pieces, sums, tile.steps, cursor, me.number, C
        )
    elif C.rounded:
        sums, cursor = pipeline.multiply_steps(
            rounding.multiply_stage, rounding.with_scales(work.ring, loaded[0][0]),
            pieces, sums, tile.steps, cursor, me.number, C,
        )  # fmt: skip
    else:
        sums, cursor = pipeline.multiply_steps(
            nvfp4.multiply_stage if C.packed else pipeline.multiply_stage,
            work.ring, pieces, sums, tile.steps, cursor, me.number, C,
        )  # fmt: skip
    if C.split:
        for i in gl.static_range(len(pieces)):
            splits.store_part(sums[i], work.out, tile, i * C.head)
    else:
        _store_tile(sums, loaded, me, work, tile, C)
    return cursor


@gluon.jit
def _store_tile(
    sums: gl.tuple, loaded: gl.tuple, me: Consumer, work: Work, tile: Tile, C: gl.constexpr
) -> None:
    chunks = ()
    for i in gl.static_range(len(sums)):
        w_scale, a_scale, bias = loaded[i]
        terms = Terms(
            store.along(w_scale, sums[i], 0) if C.w_scaled else None,
            store.along(a_scale, sums[i], 1) if C.a_scaled else None,
            None if work.bias is None else store.along(bias, sums[i], 1 if C.a_left else 0),
        )
        chunks += store.cut_rows(work.epilogue(sums[i], terms).to(gl.bfloat16), C.store_rows)
    store.store_chunks(chunks, me.buffers, work.out, tile, C)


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
    left_desc: tma.tensor_descriptor,
    head_desc: tma.tensor_descriptor,
    tail_desc: tma.tensor_descriptor,
    out_desc: tma.tensor_descriptor,
    out: gl.tensor,
    offs: gl.tensor,
    a_scale: gl.tensor,
    w_scale: gl.tensor,
    a_scale_stride: gl.tensor,
    a_scale_block_stride: gl.tensor,
    w_scale_group_stride: gl.tensor,
    w_scale_stride: gl.tensor,
    w_scale_block_stride: gl.tensor,
    G: gl.tensor,
    M: gl.tensor,
    N: gl.tensor,
    K: gl.tensor,
    parts: gl.tensor,
    bias: gl.tensor | None,
    block_scales_desc: tma.tensor_descriptor | None,
    codes: gl.tensor | None,
    block_scales: gl.tensor | None,
    uncast: gl.tensor | None,
    a: gl.tensor | None,
    EPILOGUE: gl.constexpr,
    C: gl.constexpr,
) -> None:
    if uncast is not None and codes is not None:
        rounding.prefetch_weight(codes, N, K, C)
    if C.prefetched:
        nvfp4.prefetch((codes, block_scales), M, K, C)
    if C.packed:
        left = nvfp4.staged(left_desc, block_scales_desc, C)
    else:
        left = pipeline.staged(left_desc, C.stages * C.consumers, C.blocks, C.left_sharing)
    head = pipeline.staged(head_desc, C.stages, C.blocks, C.right_sharing)
    if C.tail:
        tail = pipeline.staged(tail_desc, C.stages, C.blocks, C.right_sharing)
    # Not by adding tuples, which makes Triton forget the names of their members' fields.
    pieces = (head, tail) if C.tail else (head,)
    ring = pipeline.new_ring(left, C)
    if uncast is not None:
        rounding.cast_row(uncast, a, a_scale, K)
    scales = Scales(
        a_scale, a_scale_stride, a_scale_block_stride,
        w_scale, w_scale_group_stride, w_scale_stride, w_scale_block_stride,
    )  # fmt: skip
    output = Output(out_desc, out, N)
    # Not assigned to a name, which would ask for a run-time value of the constant.
    pipeline.start_roles(
        _produce, _consume,
        Work(ring, pieces, offs, G, M, K, parts, scales, bias, output, EPILOGUE), C,
    )  # fmt: skip
