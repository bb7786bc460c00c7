"""The consumer's loop for an nvfp4 weight and up to 32 rows of `a`, as in decoding.

wgmma takes about as long over 8 rows as over 32, and needs 64 columns, which leaves most
multiprocessors idle under a narrow weight. These tiles use mma.sync instead. There each warp reads
both operands for itself, so the warps divide a step along K rather than all read the same part of
`a`. Their sums are added once a tile, in a fixed order.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.ampere import mma_v2
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from lowbit.gemm import decoding
from lowbit.gemm.decoding import TILE
from lowbit.gemm.sm90 import nvfp4, pipeline
from lowbit.gemm.sm90.pipeline import Cursor, Ring, Staged


@gluon.jit
def zero_sum(C: gl.constexpr) -> gl.tensor:
    layout: gl.constexpr = gl.BlockedLayout([C.block_n // 32, 1], [32, 1], [1, C.warps], [0, 1])
    return gl.zeros([C.block_n, C.block_m], gl.float32, layout)


@gluon.jit
def _multiply_stage(
    w: nvfp4.Packed, a: Staged, stage: gl.tensor, parts: gl.tensor, C: gl.constexpr
) -> gl.tensor:
    """Every layout follows from the product's, so that no value moves between threads."""
    DEPTH: gl.constexpr = C.block_k // C.warps
    LINES: gl.constexpr = C.block_k // TILE * C.block_n // 2
    words = w.codes.buffers.index(stage).load(gl.AutoLayout()).reshape(LINES, 4, 4)
    scales = w.scales.buffers.index(stage).load(gl.AutoLayout()).reshape(LINES, 2)
    left = decoding.decode(words, decoding.scale_pairs(scales).reshape(LINES, 1, 4), nvfp4.times)
    left = left.reshape(C.warps, DEPTH // TILE, C.block_n, TILE).permute(0, 2, 1, 3)
    left = left.reshape(C.warps, C.block_n, DEPTH)
    right = a.buffers.index(stage).load(gl.AutoLayout()).reshape(C.block_m, C.warps, DEPTH)
    return mma_v2(
        gl.set_auto_layout(left, gl.DotOperandLayout(0, parts.type.layout, 2)),
        gl.set_auto_layout(right.permute(1, 2, 0), gl.DotOperandLayout(1, parts.type.layout, 2)),
        parts,
    )


@gluon.jit
def multiply_steps(
    ring: Ring, a: Staged, like: gl.tensor, steps: gl.tensor, cursor: Cursor, C: gl.constexpr
) -> gl.tuple:
    """Returns the sum, in the layout of `like`, and the cursor after the last step."""
    BY_WARP: gl.constexpr = gl.NVMMADistributedLayout([2, 0], [C.warps, 1, 1], [1, 16, 8])
    BY_THREAD: gl.constexpr = gl.BlockedLayout(
        [C.warps, C.block_n // 32, 1], [1, 32, 1], [1, 1, C.warps], [1, 2, 0]
    )
    parts = gl.zeros([C.warps, C.block_n, C.block_m], gl.float32, BY_WARP)
    for _ in range(steps):
        mbarrier.wait(ring.filled.index(cursor.stage), cursor.phase)
        parts = _multiply_stage(ring.left, a, cursor.stage, parts, C)
        mbarrier.arrive(ring.drained.index(cursor.stage))
        cursor = pipeline.advance(cursor, C.stages)
    total = gl.sum(gl.convert_layout(parts, BY_THREAD), 0)
    return gl.convert_layout(total, like.type.layout, assert_trivial=True), cursor
