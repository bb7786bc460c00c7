"""The pipeline of every Hopper kernel: a producer warp loads stages, and consumers multiply them.

A stage holds one step along the summed axis: a slice of wgmma's left operand for each consumer
warpgroup, and the right operand in one or two pieces, which they share. Its `filled` barrier counts
bytes in, and its `drained` barrier counts consumers out. Each kernel supplies the functions that
load and multiply one stage. Block scales travel in the stage of the data that they belong to. C is
a `HopperTiling`.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

from lowbit.common.numerics import FP8_BLOCK
from lowbit.common.triton_internals import Descriptor, async_load, thread_barrier
from lowbit.gemm.config import Config, HopperTiling, hopper_tiling
from lowbit.gemm.problem import Problem, row_strides


class Staged(NamedTuple):
    """A tensor in global memory, and the shared-memory buffers that its blocks pass through."""

    desc: tma.tensor_descriptor
    buffers: gl.shared_memory_descriptor
    # For each buffer and each block along the summed axis: a scale for each row, or one for all.
    scales: gl.shared_memory_descriptor | gl.tuple


class Ring(NamedTuple):
    # A `Staged`, or several of them, as the kernel's steps need.
    left: gl.tuple
    filled: gl.shared_memory_descriptor
    drained: gl.shared_memory_descriptor


class Cursor(NamedTuple):
    stage: gl.tensor
    # Flips on each lap of the ring.
    phase: gl.tensor


@functools.cache
def shared_layout(itemsize: int, rank: int, swizzle_bytes: int = 128) -> Any:
    return gl.NVMMASharedLayout(swizzle_bytes, element_bitwidth=8 * itemsize, rank=rank)


def descriptor(tensor: Tensor, *block: int) -> Any:
    layout = shared_layout(tensor.itemsize, len(block), min(block[-1] * tensor.itemsize, 128))
    return Descriptor(tensor, tensor.shape, [*row_strides(tensor), 1], list(block), layout)


@functools.lru_cache(maxsize=4096)
def tilings(config: Config, problem: Problem, **changes: Any) -> tuple[HopperTiling, HopperTiling]:
    """The tiling for the host, and again with fields that Gluon takes as constants."""
    tiling = dataclasses.replace(hopper_tiling(config, problem), **changes)
    fields = {name: gl.constexpr(value) for name, value in vars(tiling).items()}
    return tiling, dataclasses.replace(tiling, **fields)


@gluon.jit
def staged(
    desc: tma.tensor_descriptor,
    COUNT: gl.constexpr,
    BLOCKS: gl.constexpr = 0,
    SHARING: gl.constexpr = 1,
) -> Staged:
    shape: gl.constexpr = [COUNT, desc.block_shape[-2], desc.block_shape[-1]]
    layout: gl.constexpr = gl.NVMMASharedLayout(
        desc.layout.swizzle_byte_width, desc.dtype.primitive_bitwidth
    )
    buffers = gl.allocate_shared_memory(desc.dtype, shape, layout)
    if BLOCKS:
        vectors: gl.constexpr = [COUNT * BLOCKS, (desc.block_shape[-2] + SHARING - 1) // SHARING]
        plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
        return Staged(desc, buffers, gl.allocate_shared_memory(gl.float32, vectors, plain))
    else:
        return Staged(desc, buffers, ())


@gluon.jit
def load_scales(
    into: gl.shared_memory_descriptor,
    scales: gl.tensor,
    stride: gl.tensor,
    first: gl.tensor,
    rows: gl.tensor,
    SHARING: gl.constexpr,
) -> None:
    """Those of the rows from `first` on. Past the last of `rows`, whose data is zero, its own."""
    row = first + gl.arange(0, into.shape[0], gl.BlockedLayout([1], [32], [1], [0]))
    row = gl.minimum(row, rows - 1).to(gl.uint32) // SHARING
    # Not by TMA, which would ask for aligned strides.
    async_load(into, scales + row.to(gl.int64) * stride)


@gluon.jit
def new_ring(left: gl.tuple, C: gl.constexpr) -> Ring:
    filled = gl.allocate_shared_memory(gl.int64, [C.stages, 1], mbarrier.MBarrierLayout())
    drained = gl.allocate_shared_memory(gl.int64, [C.stages, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(C.stages):
        # Each of the producer's threads arrives once its scales have.
        mbarrier.init(filled.index(stage), count=33 if C.blocks else 1)
        mbarrier.init(drained.index(stage), count=C.consumers)
    return Ring(left, filled, drained)


@gluon.jit
def _play(ROLE: gl.constexpr, work: gl.tuple, NUMBER: gl.constexpr, C: gl.constexpr) -> None:
    """warp_specialize takes a function only by its name, not as a constant."""
    ROLE(work, NUMBER, C)


@gluon.jit
def start_roles(
    PRODUCE: gl.constexpr, CONSUME: gl.constexpr, work: gl.tuple, C: gl.constexpr
) -> None:
    # The first role runs on the kernel's own four warps. The lists give the others' warps, and
    # their registers a thread: the producer gives up most of its share.
    if C.consumers == 1:
        gl.warp_specialize(
            [(_play, (CONSUME, work, 0, C)), (_play, (PRODUCE, work, 0, C))], [1], [40]
        )
    elif C.consumers == 2:
        gl.warp_specialize(
            [(_play, (CONSUME, work, 0, C)), (_play, (CONSUME, work, 1, C)),
             (_play, (PRODUCE, work, 0, C))],
            [4, 1], [232, 40],
        )  # fmt: skip
    else:
        gl.warp_specialize(
            [(_play, (CONSUME, work, 0, C)), (_play, (CONSUME, work, 1, C)),
             (_play, (CONSUME, work, 2, C)), (_play, (PRODUCE, work, 0, C))],
            [4, 4, 1], [160, 160, 32],
        )  # fmt: skip


@gluon.jit
def advance(cursor: Cursor, STAGES: gl.constexpr) -> Cursor:
    stage, phase = cursor
    wraps = stage == STAGES - 1
    return Cursor(gl.where(wraps, 0, stage + 1), gl.where(wraps, phase ^ 1, phase))


@gluon.jit
def load_steps(
    LOAD: gl.constexpr,
    work: gl.tuple,
    pieces: gl.tuple,
    tile: gl.tuple,
    cursor: Cursor,
    C: gl.constexpr,
) -> Cursor:
    FIRST: gl.constexpr = pieces[0].desc.block_type.nbytes
    BYTES: gl.constexpr = FIRST if len(pieces) == 1 else FIRST + pieces[1].desc.block_type.nbytes
    ring = work.ring
    for step in range(tile.steps):
        done = ring.filled.index(cursor.stage)
        # A fresh barrier counts as having just finished phase 1, so the first lap does not wait.
        mbarrier.wait(ring.drained.index(cursor.stage), cursor.phase ^ 1)
        mbarrier.expect(done, BYTES + C.left_bytes)
        LOAD(work, pieces, tile, step, cursor.stage, done, C)
        if C.blocks:
            async_copy.mbarrier_arrive(done, increment_count=False)
        cursor = advance(cursor, C.stages)
    return cursor


@gluon.jit
def zero_sum(piece: Staged, ROWS: gl.constexpr, C: gl.constexpr) -> gl.tensor:
    DEPTH: gl.constexpr = 256 // piece.desc.dtype.primitive_bitwidth
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, ROWS, DEPTH])
    return gl.zeros([C.slice_n, ROWS], gl.float32, layout)


@gluon.jit
def _operands(
    left: Staged,
    piece: Staged,
    stage: gl.tensor,
    BLOCK: gl.constexpr,
    CONSUMER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    own, right = left.buffers.index(stage * C.consumers + CONSUMER), piece.buffers.index(stage)
    if C.blocks > 1:
        own = own.slice(BLOCK * FP8_BLOCK, FP8_BLOCK, dim=1)
        right = right.slice(BLOCK * FP8_BLOCK, FP8_BLOCK, dim=1)
    return own, right.permute((1, 0))


@gluon.jit
def multiply_stage(
    left: Staged,
    pieces: gl.tuple,
    stage: gl.tensor,
    sums: gl.tuple,
    CONSUMER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    """Starts the products of operands that are contiguous along the summed axis.

    There is one for each piece, or under block scales one for each block of each piece.
    """
    products: gl.tuple = ()
    for i in gl.static_range(len(pieces)):
        for block in gl.static_range(max(C.blocks, 1)):
            own, right = _operands(left, pieces[i], stage, block, CONSUMER, C)
            products += (warpgroup_mma(own, right, sums[i], use_acc=C.fast_accum, is_async=True),)
    return products


@gluon.jit
def _read_scales(
    left: Staged,
    pieces: gl.tuple,
    stage: gl.tensor,
    sums: gl.tuple,
    CONSUMER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    """For each piece, and each of its blocks in this stage, the factors of its product."""
    every: gl.tuple = ()
    for i in gl.static_range(len(pieces)):
        blocks: gl.tuple = ()
        for block in gl.static_range(C.blocks):
            down = left.scales.index((stage * C.consumers + CONSUMER) * C.blocks + block)
            down = down.load(gl.SliceLayout(1, sums[i].type.layout))[:, None]
            across = pieces[i].scales.index(stage * C.blocks + block)
            across = across.load(gl.SliceLayout(0, sums[i].type.layout))[None, :]
            # Two vectors' product would take as many registers as the sum.
            blocks += ((down, across) if C.left_sharing == C.right_sharing else (down * across,),)
        every += (blocks,)
    return every


@gluon.jit
def _add(total: gl.tensor, products: gl.tuple, factors: gl.tuple) -> gl.tensor:
    """Moves one piece's products to fp32."""
    for block in gl.static_range(len(products)):
        product = products[block]
        if len(factors):
            for i in gl.static_range(len(factors[block])):
                product *= factors[block][i]
        total += product
    if len(factors):
        # LLVM would otherwise put this off until after the next product, and hold both at once.
        total = gl.inline_asm_elementwise("", "=f,0", [total], gl.float32, False, 1)
    return total


@gluon.jit
def await_products(sums: gl.tuple, STEPS_IN_FLIGHT: gl.constexpr) -> gl.tuple:
    done = warpgroup_mma_wait(STEPS_IN_FLIGHT * len(sums), deps=sums)
    return (done,) if len(sums) == 1 else done


@gluon.jit
def _release_previous(
    drained: gl.shared_memory_descriptor, stage: gl.tensor, was_used: gl.tensor
) -> None:
    # Not a variable carried round the loop: Triton 3.6 drops one that starts as a copy of `stage`.
    previous = gl.where(stage == 0, drained.shape[0], stage) - 1
    mbarrier.arrive(drained.index(previous), pred=was_used)


@gluon.jit
def multiply_in_turn(
    ring: Ring,
    pieces: gl.tuple,
    sums: gl.tuple,
    steps: gl.tensor,
    cursor: Cursor,
    CONSUMER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    """Adds each piece's product in fp32 before the next starts, so that they share registers.

    Whatever comes between two products keeps the tensor cores waiting. So the last stage is
    released, and the next one awaited, while a product runs.
    """
    mbarrier.wait(ring.filled.index(cursor.stage), cursor.phase, pred=steps > 0)
    # Triton would otherwise put this barrier, and the one below, between two products.
    thread_barrier()
    for step in range(steps):
        following = advance(cursor, C.stages)
        totals: gl.tuple = ()
        done: gl.tuple = ()
        for i in gl.static_range(len(pieces)):
            if i and C.blocks:
                # It takes the last product as its sum, under a condition that never holds. ptxas
                # would otherwise start it early in other registers, and spill.
                own, right = _operands(ring.left, pieces[i], cursor.stage, 0, CONSUMER, C)
                never = cursor.stage < 0
                product = (warpgroup_mma(own, right, done[0], use_acc=never, is_async=True),)
            else:
                product = multiply_stage(
                    ring.left, (pieces[i],), cursor.stage, (sums[i],), CONSUMER, C
                )
            if i == 0:
                factors = _read_scales(ring.left, pieces, cursor.stage, sums, CONSUMER, C)
                _release_previous(ring.drained, cursor.stage, step > 0)
                thread_barrier()
            if i == len(pieces) - 1:
                filled = ring.filled.index(following.stage)
                mbarrier.wait(filled, following.phase, pred=step + 1 < steps)
            done = await_products(product, 0)
            totals += (_add(sums[i], done, factors[i]),)
        sums, cursor = totals, following
    _release_previous(ring.drained, cursor.stage, steps > 0)
    return sums, cursor


@gluon.jit
def multiply_steps(
    MULTIPLY: gl.constexpr,
    ring: Ring,
    pieces: gl.tuple,
    sums: gl.tuple,
    steps: gl.tensor,
    cursor: Cursor,
    CONSUMER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    """Adds to `sums`, one for each piece. Returns them, and the cursor after the last step."""
    EACH: gl.constexpr = max(C.blocks, 1)
    for step in range(steps):
        mbarrier.wait(ring.filled.index(cursor.stage), cursor.phase)
        products = MULTIPLY(ring.left, pieces, cursor.stage, sums, CONSUMER, C)
        factors = _read_scales(ring.left, pieces, cursor.stage, sums, CONSUMER, C)
        if C.overlap_steps:
            done = await_products(products, 1)
            _release_previous(ring.drained, cursor.stage, step > 0)
        else:
            done = await_products(products, 0)
            mbarrier.arrive(ring.drained.index(cursor.stage))
        totals: gl.tuple = ()
        for i in gl.static_range(len(pieces)):
            if C.fast_accum:
                totals += (done[i],)
            else:
                totals += (_add(sums[i], done[i * EACH : (i + 1) * EACH], factors[i]),)
        sums = totals
        cursor = advance(cursor, C.stages)
    if C.overlap_steps:
        sums = await_products(sums, 0)
        _release_previous(ring.drained, cursor.stage, steps > 0)
    return sums, cursor
