"""out[rows of group g] = a[rows] · w[g]ᵀ in plain Triton, for GPUs other than Hopper.

One program makes one tile. The host cannot see the offsets, so it launches as many programs as
any offsets could need, and the spare ones return at once.
"""

import triton
import triton.language as tl

from lowbit.common.groups import find_group, read_groups, tile_corner
from lowbit.common.numerics import FP8_BLOCK, as_bits, as_float, pow2_multiplier, to_e4m3
from lowbit.gemm.decoding import TILE, decode, scale_pairs
from lowbit.gemm.epilogues import Terms


@triton.jit
def _times(codes: tl.tensor, scales: tl.tensor, LOWER: tl.constexpr) -> tl.tensor:
    factor = as_float(scales >> 16 << 16 if LOWER else scales << 16)
    even, odd = as_float(codes << 16) * factor, as_float(codes >> 16 << 16) * factor
    return tl.join(even.to(tl.bfloat16), odd.to(tl.bfloat16))


@triton.jit
def _load_nvfp4(
    codes: tl.tensor,
    scales: tl.tensor,
    group: tl.tensor,
    column: tl.tensor,
    k: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """(BLOCK_N, BLOCK_K) of a weight in the layout of `packing`, with zeros past its edges."""
    down, across = (N + TILE - 1) // TILE, (K + TILE - 1) // TILE
    line = (column // 2 + tl.arange(0, BLOCK_N // 2))[:, None]
    first_tile = (group * down + line // 32) * across + k // TILE
    # A line's words in each tile along K: two of scales, and four of codes for each lane.
    word = tl.arange(0, BLOCK_K // 32)[None, :]
    inside = (line // 32 < down) & (k // TILE + word // 2 < across)
    at = (first_tile + word // 2) * 64 + line % 32 * 2 + word % 2
    pairs = scale_pairs(tl.load(scales + at, inside, other=0))
    word = tl.arange(0, BLOCK_K // 16)[None, :]
    inside = (line // 32 < down) & (k // TILE + word // 4 < across)
    at = (first_tile + word // 4) * 512 + line % 32 * 16 + word % 4
    lanes = 4 * tl.arange(0, 4)[None, :, None]
    words = tl.load(codes + at[:, None, :] + lanes, inside[:, None, :], other=0)
    return decode(words, pairs[:, None, :], _times)


@triton.jit
def portable_gemm(
    a: tl.tensor,
    w: tl.tensor,
    a_stride: tl.tensor,
    w_group_stride: tl.tensor,
    w_stride: tl.tensor,
    out: tl.tensor,
    offs: tl.tensor,
    a_scale: tl.tensor,
    w_scale: tl.tensor,
    a_scale_stride: tl.tensor,
    a_scale_block_stride: tl.tensor,
    w_scale_group_stride: tl.tensor,
    w_scale_stride: tl.tensor,
    w_scale_block_stride: tl.tensor,
    G: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    bias: tl.tensor | None,
    block_scales: tl.tensor | None,
    K: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BAND: tl.constexpr,
    GROUP_SLOTS: tl.constexpr,
    BLOCKWISE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    FAST_ACCUM: tl.constexpr,
    EPILOGUE: tl.constexpr,
) -> None:
    tile = tl.program_id(0)
    column_tiles = tl.cdiv(N, BLOCK_N)
    group, start, end = 0, 0, M
    if GROUP_SLOTS:
        ends, tile_ends, row_tiles = read_groups(offs, tl.arange(0, GROUP_SLOTS), G, M, BLOCK_M)
        if tile >= row_tiles * column_tiles:
            return
        group, start, end, tile = find_group(tile, ends, tile_ends, column_tiles, M)
    row, column = tile_corner(tile, end - start, column_tiles, BLOCK_M, BLOCK_N, BAND)
    rows = (start + row + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
    columns = (column + tl.arange(0, BLOCK_N)).to(tl.int64)[None, :]

    group_index, used = tl.cast(group, tl.int64), group < G
    if w_scale is not None:
        w_rows = columns // FP8_BLOCK if BLOCKWISE else columns
        w_scales = w_scale + group_index * w_scale_group_stride + w_rows * w_scale_stride
    if a_scale is not None:
        a_scales = a_scale + rows * a_scale_stride

    acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    if used:
        ks = tl.arange(0, BLOCK_K)
        a_tile = a + rows * a_stride + ks[None, :]
        w_tile = w + group_index * w_group_stride + columns * w_stride + ks[:, None]
        for k in range(0, K, BLOCK_K):
            left = tl.load(a_tile + k, mask=(rows < end) & (ks[None, :] < K - k), other=0.0)
            if block_scales is None and TRANSPOSED:
                line = w + group_index * w_group_stride + (k + ks[:, None]).to(tl.int64) * w_stride
                wide = tl.load(
                    line + columns, mask=(columns < N) & (ks[:, None] < K - k), other=0.0
                )
                right = to_e4m3(wide, pow2_multiplier(as_bits(tl.load(w_scales, columns < N))))
            elif block_scales is None:
                right = tl.load(w_tile + k, mask=(columns < N) & (ks[:, None] < K - k), other=0.0)
            elif TRANSPOSED:
                right = _load_nvfp4(w, block_scales, group_index, k, column, K, N, BLOCK_K, BLOCK_N)
            else:
                right = _load_nvfp4(
                    w, block_scales, group_index, column, k, N, K, BLOCK_N, BLOCK_K
                ).T
            if BLOCKWISE:
                by_row = tl.load(a_scales + k // FP8_BLOCK * a_scale_block_stride, rows < end)
                by_column = tl.load(w_scales + k // FP8_BLOCK * w_scale_block_stride, columns < N)
                acc += tl.dot(left, right) * (by_row * by_column)
            else:
                acc = tl.dot(
                    left, right, acc, max_num_imprecise_acc=None if FAST_ACCUM else BLOCK_K
                )
    # Rows past the last offset must come out zero, whatever their scales hold.
    terms = Terms(
        None if w_scale is None or BLOCKWISE else tl.load(w_scales, used & (columns < N), 0.0),
        None if a_scale is None or BLOCKWISE else tl.load(a_scales, used & (rows < end), 0.0),
        None if bias is None else tl.load(bias + columns, columns < N, 0.0),
    )
    acc = EPILOGUE(acc, terms)
    tl.store(out + rows * N + columns, acc.to(tl.bfloat16), mask=(rows < end) & (columns < N))
