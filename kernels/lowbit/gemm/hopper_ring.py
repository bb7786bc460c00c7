"""The two ends of the Hopper kernel's pipeline, for one tile: loading stages, and multiplying them.

A stage holds one step along K: a slice of the weight for each consumer, and the rows of `a` in one
or two pieces. Its `filled` barrier counts bytes in; its `drained` barrier counts consumers out.
A cursor is (stage, phase), where the phase flips on each lap of the ring.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

# Renamed in later Tritons.
_tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared


@gluon.jit
def _advance(stage: gl.tensor, phase: gl.tensor, STAGES: gl.constexpr) -> gl.tuple:
    wraps = stage == STAGES - 1
    return gl.where(wraps, 0, stage + 1), gl.where(wraps, phase ^ 1, phase)


@gluon.jit
def load_steps(
    ring: gl.tuple, pieces: gl.tuple, tile: gl.tuple, cursor: gl.tuple, C: gl.constexpr
) -> gl.tuple:
    w_desc, weights, filled, drained = ring
    group, row, _, column, steps = tile
    stage, phase = cursor
    FIRST: gl.constexpr = pieces[0][1].shape[1]
    ROWS: gl.constexpr = FIRST if len(pieces) == 1 else C.block_m
    for step in range(steps):
        k = step * C.block_k
        done = filled.index(stage)
        # A fresh barrier counts as having just finished phase 1, so the first lap does not wait.
        mbarrier.wait(drained.index(stage), phase ^ 1)
        mbarrier.expect(done, (ROWS + C.block_n) * C.block_k * C.itemsize)
        for i in gl.static_range(C.consumers):
            corner = [group, column + i * C.slice_n, k]
            target = weights.index(stage * C.consumers + i)
            _tma_load(w_desc, corner, done, target)
        for i in gl.static_range(len(pieces)):
            desc, rows = pieces[i]
            _tma_load(desc, [row + i * FIRST, k], done, rows.index(stage))
        stage, phase = _advance(stage, phase, C.stages)
    return stage, phase


@gluon.jit
def zero_sum(ROWS: gl.constexpr, C: gl.constexpr) -> gl.tensor:
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, ROWS, 32 // C.itemsize])
    return gl.zeros([C.slice_n, ROWS], gl.float32, layout)


@gluon.jit
def _await(sums: gl.tuple, STEPS_IN_FLIGHT: gl.constexpr) -> gl.tuple:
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
def multiply_steps(
    ring: gl.tuple,
    pieces: gl.tuple,
    steps: gl.tensor,
    cursor: gl.tuple,
    CONSUMER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    """One (columns, rows) sum for each piece, and the cursor after them."""
    _, weights, filled, drained = ring
    stage, phase = cursor
    sums: gl.tuple = [zero_sum(piece[1].shape[1], C) for piece in pieces]
    for step in range(steps):
        mbarrier.wait(filled.index(stage), phase)
        w = weights.index(stage * C.consumers + CONSUMER)
        products: gl.tuple = ()
        for i in gl.static_range(len(pieces)):
            a = pieces[i][1].index(stage).permute((1, 0))
            products += (warpgroup_mma(w, a, sums[i], use_acc=C.fast_accum, is_async=True),)
        if C.overlap_steps:
            done = _await(products, 1)
            _release_previous(drained, stage, step > 0)
        else:
            done = _await(products, 0)
            mbarrier.arrive(drained.index(stage))
        totals: gl.tuple = ()
        for i in gl.static_range(len(pieces)):
            totals += (done[i] if C.fast_accum else sums[i] + done[i],)
        sums = totals
        stage, phase = _advance(stage, phase, C.stages)
    if C.overlap_steps:
        sums = _await(sums, 0)
        _release_previous(drained, stage, steps > 0)
    return sums, (stage, phase)
