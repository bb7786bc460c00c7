"""The pipeline's steps for an nvfp4 weight, which the consumers decode on their way to wgmma.

wgmma takes its left operand from registers, and the weight is packed so that each thread loads
exactly its own share of a 64 × 64 tile. It decodes one tile while the one before is multiplied.
To multiply by the weight's transpose, a warp decodes 16 of a tile's columns and transposes them.
"""

from typing import Any, NamedTuple

from torch import Tensor
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import tma, warpgroup_mma

from lowbit.common.triton_internals import Descriptor, tma_load
from lowbit.gemm import decoding, packing
from lowbit.gemm.config import HopperTiling
from lowbit.gemm.decoding import TILE
from lowbit.gemm.sm90 import pipeline
from lowbit.gemm.sm90.pipeline import Staged
from lowbit.gemm.sm90.store import Tile

# TMA takes 256 words of a row at most, so a whole tile's codes go as rows of 128 bytes.
_ROW_WORDS = 32
_TILE_ROWS = gl.constexpr(packing.CODE_WORDS // _ROW_WORDS)

_TIMES_UPPER, _TIMES_LOWER = (
    gl.constexpr(f"""{{
.reg .b16 upper, lower;
.reg .b32 both, product;
mov.b32 {{upper, lower}}, $3;
mov.b32 both, {{{row}, {row}}};
mul.rn.bf16x2 product, $2, both;
mov.b32 {{$0, $1}}, product;
}}""")
    for row in ("upper", "lower")
)
_TRANSPOSE = gl.constexpr("""{
.reg .b32 pair;
mov.b32 pair, {$2, $3};
movmatrix.sync.aligned.m8n8.trans.b16 pair, pair;
mov.b32 {$0, $1}, pair;
}""")
_WORDS = gl.constexpr((packing.CODE_WORDS, packing.SCALE_WORDS))
_PREFETCH = gl.constexpr("""{
.reg .pred first;
mov.u32 $0, %tid.x;
setp.eq.u32 first, $0, 0;
@first cp.async.bulk.prefetch.L2.global [$1], $2;
}""")


class Packed(NamedTuple):
    codes: Staged
    scales: Staged


def descriptors(codes: Tensor, scales: Tensor, tiling: HopperTiling) -> tuple[Any, Any]:
    """The strips of 64 rows lie along the first axis, those of every group in turn."""
    across, tiles = codes.shape[-2], 1 if tiling.transposed else tiling.block_k // packing.TILE

    def plain(part: Tensor) -> Any:
        strips = part.view(-1, across, part.shape[-1])
        block = [1, tiles, part.shape[-1] * tiling.slice_n // packing.TILE]
        layout = pipeline.shared_layout(4, 3, swizzle_bytes=0)
        return Descriptor(strips, strips.shape, strips.stride(), block, layout)

    if tiling.slice_n < packing.TILE:
        return plain(codes), plain(scales)
    rows = codes.view(-1, across * _TILE_ROWS.value, _ROW_WORDS)
    return pipeline.descriptor(rows, 1, tiles * _TILE_ROWS.value, _ROW_WORDS), plain(scales)


@gluon.jit
def staged(codes: tma.tensor_descriptor, scales: tma.tensor_descriptor, C: gl.constexpr) -> Packed:
    # A transposed step's tiles lie in different strips, so each has a buffer of its own.
    COUNT: gl.constexpr = C.stages * C.consumers * (C.block_k // TILE if C.transposed else 1)
    return Packed(pipeline.staged(codes, COUNT), pipeline.staged(scales, COUNT))


@gluon.jit
def load_weight(
    w: Packed,
    tile: Tile,
    N: gl.tensor,
    K: gl.tensor,
    step: gl.tensor,
    stage: gl.tensor,
    done: gl.shared_memory_descriptor,
    C: gl.constexpr,
) -> None:
    first = step * (C.block_k // TILE)
    for i in gl.static_range(C.consumers):
        strip = tile.group * gl.cdiv(N, TILE) + tile.column // TILE + i
        slot = stage * C.consumers + i
        if C.transposed:
            for t in gl.static_range(C.block_k // TILE):
                along, own = tile.column // TILE + i, slot * (C.block_k // TILE) + t
                # Past the last strip `a` is zero, but the next group's weight may not be finite.
                strips = gl.cdiv(K, TILE)
                strip = tile.group * strips + gl.minimum(first + t, strips - 1)
                _load(w, [strip, along * _TILE_ROWS, 0], [strip, along, 0], own, done)
        elif C.slice_n < TILE:
            # A row has eight words of codes in a tile, and one of scales.
            row = tile.column % TILE
            _load(w, [strip, first, 8 * row], [strip, first, row], slot, done)
        else:
            _load(w, [strip, first * _TILE_ROWS, 0], [strip, first, 0], slot, done)


@gluon.jit
def _load(
    w: Packed,
    codes_at: gl.tuple,
    scales_at: gl.tuple,
    slot: gl.tensor,
    done: gl.shared_memory_descriptor,
) -> None:
    tma_load(w.codes.desc, codes_at, done, w.codes.buffers.index(slot))
    tma_load(w.scales.desc, scales_at, done, w.scales.buffers.index(slot))


@gluon.jit
def prefetch(parts: gl.tuple, M: gl.tensor, K: gl.tensor, C: gl.constexpr) -> None:
    """Asks L2 for the start of this program's first strip of codes and of scales.

    The programs that share a strip each ask for their own run of tiles. Unlike a load, this is
    safe while an earlier kernel may still write the weight. A branch here would cost dearly: ptxas
    would no longer take the producer's addresses for uniform.
    """
    across, sharers = gl.cdiv(K, TILE), gl.cdiv(M, C.block_m) * (TILE // C.block_n)
    first = gl.minimum(gl.program_id(0) % sharers * C.prefetched, across - 1)
    tiles = gl.minimum(across - first, C.prefetched)
    start = gl.cast(gl.program_id(0) // sharers, gl.int64) * across + first
    for i in gl.static_range(len(parts)):
        place = [parts[i] + start * _WORDS[i], tiles * (4 * _WORDS[i])]
        gl.inline_asm_elementwise(_PREFETCH, "=r,l,r", place, gl.int32, False, 1)


@gluon.jit
def times(codes: gl.tensor, scales: gl.tensor, LOWER: gl.constexpr) -> gl.tensor:
    even, odd = gl.inline_asm_elementwise(
        _TIMES_LOWER if LOWER else _TIMES_UPPER,
        "=h,=h,r,r", [codes, scales], (gl.bfloat16, gl.bfloat16), True, 1,
    )  # fmt: skip
    return gl.join(even, odd)


@gluon.jit
def _times_transposed(codes: gl.tensor, scales: gl.tensor, LOWER: gl.constexpr) -> gl.tensor:
    even, odd = times(codes, scales, LOWER).split()
    even, odd = gl.inline_asm_elementwise(
        _TRANSPOSE, "=h,=h,h,h", [even, odd], (gl.bfloat16, gl.bfloat16), True, 1
    )
    return gl.join(even, odd)


@gluon.jit
def _cut(x: gl.tensor, PARTS: gl.constexpr) -> gl.tuple:
    """Equal runs of rows. Each thread must hold a share of every run, so that no data moves."""
    if PARTS == 1:
        return (x,)
    else:
        first, second = x.reshape(2, x.shape[0] // 2, x.shape[1]).permute(1, 2, 0).split()
        return _cut(first, PARTS // 2) + _cut(second, PARTS // 2)


@gluon.constexpr_function
def _scale_layout(tiles: int) -> Any:
    """A thread holds two words of each tile, and the four lanes of a line hold the same."""
    registers = [[0, 1]] + [[1 << bit, 0] for bit in range(tiles.bit_length() - 1)]
    lanes = [[0, 0], [0, 0], [0, 2], [0, 4], [0, 8]]
    return gl.DistributedLinearLayout(registers, lanes, [[0, 16], [0, 32]], [], [tiles, 64])


@gluon.jit
def _read_columns(w: Packed, slot: gl.tensor) -> gl.tuple:
    """A tile's words and scales, with the roles of `packing`'s warp and block exchanged."""
    BY_BLOCK: gl.constexpr = gl.DistributedLinearLayout(
        [[4, 0], [8, 0]], [[0, 4], [0, 8], [0, 16], [1, 0], [2, 0]], [[0, 1], [0, 2]], [], [16, 32]
    )
    words = w.codes.buffers.index(slot).load(BY_BLOCK).reshape(4, 8, 4, 4).permute(3, 1, 2, 0)
    # Two warps share each word of scales, and take different bytes of it.
    BY_HALF: gl.constexpr = gl.DistributedLinearLayout(
        [[0, 16], [0, 32]], [[0, 0], [0, 0], [0, 2], [0, 4], [0, 8]], [[0, 0], [0, 1]], [], [1, 64]
    )
    OWN: gl.constexpr = gl.SliceLayout(
        3, gl.BlockedLayout([1, 1, 1, 1, 4], [1, 1, 8, 4, 1], [2, 2, 1, 1, 1], [4, 3, 2, 1, 0])
    )
    shared = w.scales.buffers.index(slot).load(BY_HALF).reshape(4, 8, 2).permute(2, 1, 0)
    shared = gl.convert_layout(shared, gl.SliceLayout(1, OWN), assert_trivial=True)[:, None, :, :]
    odd = gl.arange(0, 2, gl.SliceLayout(0, gl.SliceLayout(2, gl.SliceLayout(3, OWN))))
    scales = decoding.scale_pair(shared >> 8 * odd[None, :, None, None] << 4).to(gl.uint32)
    return words, scales.reshape(32, 4)


@gluon.jit
def multiply_stage(
    w: Packed,
    pieces: gl.tuple,
    stage: gl.tensor,
    sums: gl.tuple,
    CONSUMER: gl.constexpr,
    C: gl.constexpr,
) -> gl.tuple:
    TILES: gl.constexpr = C.block_k // TILE
    OWN_WORDS: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    LANES: gl.constexpr = gl.BlockedLayout([1, 1, 4], [8, 4, 1], [4, 1, 1], [2, 1, 0])
    slot = stage * C.consumers + CONSUMER
    if not C.transposed:
        words = _cut(w.codes.buffers.index(slot).load(OWN_WORDS), TILES)
        scale_words = _cut(w.scales.buffers.index(slot).load(_scale_layout(TILES)), TILES)
    for t in gl.static_range(TILES):
        if C.transposed:
            own, scales = _read_columns(w, slot * TILES + t)
        else:
            own, scales = words[t], decoding.scale_pairs(scale_words[t].reshape(32, 2))
        own = gl.convert_layout(own.reshape(32, 4, 4), LANES, assert_trivial=True)
        scales = gl.convert_layout(scales, gl.SliceLayout(1, LANES), assert_trivial=True)
        values = decoding.decode(
            own, scales[:, None, :], _times_transposed if C.transposed else times, C.transposed
        )
        products: gl.tuple = ()
        for i in gl.static_range(len(pieces)):
            left = gl.convert_layout(
                values, gl.DotOperandLayout(0, sums[i].type.layout, 2), assert_trivial=True
            )
            right = pieces[i].buffers.index(stage).slice(t * TILE, TILE, dim=1).permute((1, 0))
            products += (warpgroup_mma(left, right, sums[i], is_async=True),)
        if t < TILES - 1:
            # The tile before this one is done, which frees its registers for the next.
            sums = pipeline.await_products(products, 1)
    return products
