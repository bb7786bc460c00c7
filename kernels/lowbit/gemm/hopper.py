"""out[rows of group g] = a[rows] · w[g]ᵀ on Hopper: a persistent, warp-specialised Gluon kernel.

A producer warp feeds a ring of shared-memory stages by TMA. One to three consumer warpgroups each
multiply their own slice of the weight tile by the shared tile of `a`. The weight is wgmma's left
operand, which comes in 64s, so that the rows of `a` fall on the side that can be as narrow as 16.
Gluon's tensors are powers of two, so a tile of 160 rows is two pieces: a head of 128, a tail of 32.

K is never split, so each element is summed in one order and results repeat bit for bit.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from lowbit.gemm.hopper_ring import load_steps, multiply_steps, zero_sum
from lowbit.gemm.hopper_store import apply_scales, cut_rows, fetch_scales, store_chunks
from lowbit.gemm.schedule import find_group, read_groups, tile_corner


@gluon.jit
def _locate(number: gl.tensor, groups: gl.tuple, sizes: gl.tuple, C: gl.constexpr) -> gl.tuple:
    """A tile: its group, first row, group's end, first column and steps along K."""
    _, G, M, N, K = sizes
    column_tiles = gl.cdiv(N, C.block_n)
    group, start, end, steps = 0, 0, M, gl.cdiv(K, C.block_k)
    if C.group_slots:
        group, start, end, number = find_group(number, groups[0], groups[1], column_tiles, M)
        steps = gl.where(group < G, steps, 0)
    row, column = tile_corner(number, end - start, column_tiles, C.block_m, C.block_n, C.band)
    # TMA fills a row outside the tensor more slowly than it loads one. So a tile at the edge backs
    # up over its neighbour, and both write the same values there.
    column = gl.maximum(gl.minimum(column, N - C.block_n), 0)
    if not C.group_slots:
        row = gl.maximum(gl.minimum(row, M - C.block_m), 0)
    return group, start + row, end, column, steps


@gluon.jit
def _for_each_tile(
    STEP: gl.constexpr, context: gl.tuple, pieces: gl.tuple, sizes: gl.tuple, C: gl.constexpr
) -> None:
    """The producer and the consumers all walk this loop, so they agree on tiles and pieces."""
    offs, G, M, N, _ = sizes
    # The kernel may start while the one before it runs. It touches no tensor before this wait.
    gdc_wait()
    gdc_launch_dependents()
    groups: gl.tuple = ()
    row_tiles = gl.cdiv(M, C.block_m)
    if C.group_slots:
        # Every warp holds all groups, so that looking one up needs no shared memory.
        whole: gl.constexpr = gl.BlockedLayout([C.group_slots // 32], [32], [gl.num_warps()], [0])
        slots = gl.arange(0, C.group_slots, whole)
        ends, tile_ends, row_tiles = read_groups(offs, slots, G, M, C.block_m)
        groups = (ends, tile_ends)
    cursor = (gl.to_tensor(0), gl.to_tensor(0))
    for number in range(gl.program_id(0), row_tiles * gl.cdiv(N, C.block_n), gl.num_programs(0)):
        tile = _locate(number, groups, sizes, C)
        if C.group_slots and C.tail:
            # A group's last tile is often short, and one piece covers it.
            rows = tile[2] - tile[1]
            if rows <= C.tail:
                cursor = STEP(context, (pieces[1],), tile, cursor, C)
            elif rows <= C.head:
                cursor = STEP(context, (pieces[0],), tile, cursor, C)
            else:
                cursor = STEP(context, pieces, tile, cursor, C)
        else:
            cursor = STEP(context, pieces, tile, cursor, C)


@gluon.jit
def _finish_tile(
    context: gl.tuple, pieces: gl.tuple, tile: gl.tuple, cursor: gl.tuple, C: gl.constexpr
) -> gl.tuple:
    ring, scales, output = context[0], context[1], context[2]
    CONSUMER: gl.constexpr = context[3]
    group, row, end, column, steps = tile
    tile = (group, row, end, column + CONSUMER * C.slice_n, steps)
    FIRST: gl.constexpr = pieces[0][1].shape[1]
    factors: gl.tuple = ()
    if C.itemsize == 1:
        for i in gl.static_range(len(pieces)):
            like = zero_sum(pieces[i][1].shape[1], C)
            factors += (fetch_scales(scales, tile, i * FIRST, output[3], like),)
    sums, cursor = multiply_steps(ring, pieces, steps, cursor, CONSUMER, C)
    chunks = ()
    for i in gl.static_range(len(pieces)):
        values = apply_scales(sums[i], factors[i]) if C.itemsize == 1 else sums[i]
        chunks += cut_rows(values.to(gl.bfloat16), C.store_rows)
    store_chunks(chunks, output, tile, C.group_slots > 0)
    return cursor


@gluon.jit
def _produce(work: gl.tuple, C: gl.constexpr) -> None:
    _for_each_tile(load_steps, work[0], work[1], work[2], C)


@gluon.jit
def _consume(work: gl.tuple, CONSUMER: gl.constexpr, C: gl.constexpr) -> None:
    ring, pieces, sizes, scales, out_desc, out = work
    shape: gl.constexpr = [C.store_buffers, C.store_rows, C.slice_n]
    buffers = gl.allocate_shared_memory(gl.bfloat16, shape, out_desc.layout)
    output = (out_desc, out, buffers, sizes[3])
    _for_each_tile(_finish_tile, (ring, scales, output, CONSUMER), pieces, sizes, C)
    tma.store_wait(0)


@gluon.jit
def _with_stages(desc: tma.tensor_descriptor, C: gl.constexpr) -> gl.tuple:
    shape: gl.constexpr = [C.stages, desc.block_shape[0], C.block_k]
    return desc, gl.allocate_shared_memory(desc.dtype, shape, desc.layout)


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
    C: gl.constexpr,
) -> None:
    slices: gl.constexpr = [C.stages * C.consumers, C.slice_n, C.block_k]
    weights = gl.allocate_shared_memory(head_desc.dtype, slices, head_desc.layout)
    pieces: gl.tuple = (_with_stages(head_desc, C),)
    if C.tail:
        pieces += (_with_stages(tail_desc, C),)
    filled = gl.allocate_shared_memory(gl.int64, [C.stages, 1], mbarrier.MBarrierLayout())
    drained = gl.allocate_shared_memory(gl.int64, [C.stages, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(C.stages):
        mbarrier.init(filled.index(stage), count=1)
        mbarrier.init(drained.index(stage), count=C.consumers)

    ring = (w_desc, weights, filled, drained)
    scales = (a_scale, a_scale_stride, w_scale, w_scale_group_stride, w_scale_stride)
    work = (ring, pieces, (offs, G, M, N, K), scales, out_desc, out)
    # The first function runs on the kernel's own four warps. The lists give the others' warps,
    # and their registers a thread: the producer gives up most of its share.
    if C.consumers == 1:
        gl.warp_specialize([(_consume, (work, 0, C)), (_produce, (work, C))], [1], [40])
    elif C.consumers == 2:
        gl.warp_specialize(
            [(_consume, (work, 0, C)), (_consume, (work, 1, C)), (_produce, (work, C))],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (work, 0, C)),
                (_consume, (work, 1, C)),
                (_consume, (work, 2, C)),
                (_produce, (work, C)),
            ],
            [4, 4, 1],
            [160, 160, 32],
        )
