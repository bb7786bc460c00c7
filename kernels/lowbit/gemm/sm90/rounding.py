"""Operands that a Hopper GEMM rounds to e4m3 itself, where a cast would cost more than the product.

An input's gradient sums down the weight's columns, and fp8 tensor cores cannot transpose. So the
consumers transpose and round a bf16 weight on its way to wgmma, and no copy of it goes to memory.

A single row of `a` takes the GPU less time to cast than the host takes to launch a cast.
"""

from typing import NamedTuple

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import warpgroup_mma
from triton.language.extra.cuda import gdc_wait

from lowbit.common.numerics import as_bits, fp8_scaling, magnitude_bits, pow2_multiplier, to_e4m3
from lowbit.common.triton_internals import thread_barrier
from lowbit.gemm.sm90.pipeline import Ring, Staged, await_products
from lowbit.gemm.sm90.store import Scales, Tile

# How much of a step is rounded while the part before it is multiplied.
_DEPTH = gl.constexpr(64)
# How much of a row is in flight at once.
_STRIP = gl.constexpr(8192)
# How much of each row of the weight memory can deliver meanwhile.
_AHEAD = gl.constexpr(1024)
# Without this, TMA's loads are not ordered after plain stores.
_PUBLISH = gl.constexpr("fence.acq_rel.gpu; fence.proxy.async.global;")
# As `to_e4m3` for four values, in two thirds of the instructions. A power of two multiplies bf16
# exactly, except where e4m3 rounds to zero.
_ROUND = gl.constexpr("""{
.reg .b32 x, y, x0, x1, y0, y1;
.reg .b16 low, high;
mul.rn.bf16x2 x, $1, $3;
mul.rn.bf16x2 y, $2, $4;
shl.b32 x0, x, 16; and.b32 x1, x, 0xffff0000;
shl.b32 y0, y, 16; and.b32 y1, y, 0xffff0000;
cvt.rn.satfinite.e4m3x2.f32 low, x1, x0;
cvt.rn.satfinite.e4m3x2.f32 high, y1, y0;
mov.b32 $0, {low, high};
}""")


class Unrounded(NamedTuple):
    weight: Staged
    multipliers: gl.tensor


@gluon.jit
def _prefetch(pointers: gl.tensor, CACHE: gl.constexpr) -> None:
    ASK: gl.constexpr = "prefetch.global." + CACHE + " [$1];"
    gl.inline_asm_elementwise(ASK, "=r,l", [pointers], gl.int32, False, 1)


@gluon.jit
def prefetch_scales(scales: Scales, tile: Tile, N: gl.tensor, C: gl.constexpr) -> None:
    """The consumers cannot start a tile without them, and the producer gets there first."""
    lane = gl.arange(0, 32, gl.BlockedLayout([1], [32], [1], [0]))
    columns = gl.minimum(tile.column + lane * (C.block_n // 32), N - 1)
    group = gl.where(tile.steps > 0, tile.group, 0)
    _prefetch(scales.w + group * scales.w_group_stride + columns * scales.w_stride, "L1")


@gluon.jit
def prefetch_weight(w: gl.tensor, N: gl.tensor, K: gl.tensor, C: gl.constexpr) -> None:
    """The start of this program's first rows, which memory then delivers during `cast_row`."""
    # A request brings 64 bytes, so these cover 64 rows.
    at = gl.arange(0, _AHEAD, gl.BlockedLayout([1], [32], [gl.num_warps()], [0])) * 64
    row = gl.minimum(gl.program_id(0) * C.block_n + at // _AHEAD, N - 1)
    _prefetch(w + row.to(gl.int64) * K + gl.minimum(at % _AHEAD, K - 1), "L2")


@gluon.jit
def with_scales(ring: Ring, scales: gl.tensor) -> Ring:
    """The ring, as `multiply_stage` needs it for one tile. The scales are powers of two."""
    return Ring(Unrounded(ring.left, pow2_multiplier(as_bits(scales))), ring.filled, ring.drained)


@gluon.jit
def multiply_stage(
    left: Unrounded,
    pieces: gl.tuple,
    stage: gl.tensor,
    sums: gl.tuple,
    CONSUMER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    LAYOUT: gl.constexpr = gl.DotOperandLayout(0, sums[0].type.layout, 4)
    own = left.weight.buffers.index(stage * C.consumers + CONSUMER)
    multipliers = gl.convert_layout(left.multipliers, gl.SliceLayout(1, LAYOUT), True)[:, None]
    for first in gl.static_range(0, C.block_k, _DEPTH):
        wide = own.slice(first, _DEPTH).permute((1, 0)).load(LAYOUT)
        values = gl.inline_asm_elementwise(
            _ROUND, "=r,r,r,r,r", [wide, multipliers.to(gl.bfloat16)], gl.float8e4nv, True, 4
        )
        products: gl.tuple = ()
        for i in gl.static_range(len(pieces)):
            values = gl.convert_layout(values, gl.DotOperandLayout(0, sums[i].type.layout, 4), True)
            right = pieces[i].buffers.index(stage).slice(first, _DEPTH, dim=1).permute((1, 0))
            products += (warpgroup_mma(values, right, sums[i], is_async=True),)
        if first + _DEPTH < C.block_k:
            sums = await_products(products, 1)
    return products


@gluon.jit
def cast_row(x: gl.tensor, data: gl.tensor, scale: gl.tensor, K: gl.tensor) -> None:
    """As `quantize_fp8_rowwise`. Every program writes the same bytes, so none waits for another."""
    gdc_wait()
    columns = gl.arange(0, _STRIP, gl.BlockedLayout([16], [32], [gl.num_warps()], [0]))
    width, amax = K // 16 * 16, 0
    for first in range(0, width, _STRIP):
        values = gl.load(x + first + columns, first + columns < width, 0.0)
        amax = gl.maximum(amax, gl.max(magnitude_bits(values), 0))
    multiplier, inverse = fp8_scaling(amax, False)
    gl.store(scale, inverse)
    for first in range(0, width, _STRIP):
        inside = first + columns < width
        values = gl.load(x + first + columns, inside, 0.0)
        gl.store(data + first + columns, to_e4m3(values, multiplier), inside)
    gl.inline_asm_elementwise(_PUBLISH, "=r", [], gl.int32, False, 1)
    thread_barrier()
