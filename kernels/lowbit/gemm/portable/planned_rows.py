"""out[rows of group g] = a[rows] · w[g]ᵀ, for the operands that `grouped_gemm` does not take.

Those are mxfp8, and a bf16 weight read transposed, which spares the input's gradient a copy.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.common.groups import TILE_ROWS, Plan, read_tile, tile_corner
from lowbit.common.layout import Scaled
from lowbit.common.numerics import MX_BLOCK
from lowbit.common.replay import launch

# Row tiles that run together, so that they share the weight in L2.
_BAND = tl.constexpr(8)
# Columns a tile, the step along K, and warps. Blackwell reads scales four blocks at a time.
_BF16_TILE, _MX_TILE = (256, 64, 8), (128, 128, 4)


@triton.jit(do_not_specialize=["G", "row_tiles"])
def _rows_gemm_kernel(
    a: tl.tensor,
    a_scales: tl.tensor | None,
    w: tl.tensor,
    w_scales: tl.tensor | None,
    out: tl.tensor,
    tiles: tl.tensor,
    row_tiles: tl.tensor,
    G: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """With scales, w is (G, N, K) in memory; without, (G, K, N)."""
    tile, left = tile_corner(tl.program_id(0), row_tiles, tl.cdiv(N, BLOCK_N), 1, BLOCK_N, _BAND)
    group, first, end = read_tile(tiles, tile)
    if first >= end:
        return
    rows, columns = first + tl.arange(0, TILE_ROWS), left + tl.arange(0, BLOCK_N)
    # Past an edge, read something valid and discard the result: that needs no masks in the loop.
    a_row = tl.minimum(rows, end - 1).to(tl.int64)[:, None]
    column = columns % N
    w_row = (group.to(tl.int64) * N + column)[:, None]
    ks, blocks = tl.arange(0, BLOCK_K), tl.arange(0, BLOCK_K // MX_BLOCK)[None, :]

    total = tl.zeros((TILE_ROWS, BLOCK_N), tl.float32)
    for k in range(0, tl.where(group < G, K, 0), BLOCK_K):
        inside = (ks < K - k) | (K % BLOCK_K == 0)
        x = tl.load(a + a_row * K + k + ks[None, :], inside[None, :], other=0.0)
        if a_scales is None:
            offsets = (group.to(tl.int64) * K + k + ks[:, None]) * N + column[None, :]
            y = tl.load(w + offsets, inside[:, None], other=0.0)
            total = tl.dot(x, y, total)
        else:
            y = tl.load(w + w_row * K + k + ks[None, :], inside[None, :], other=0.0)
            BLOCKS: tl.constexpr = K // MX_BLOCK
            block = tl.multiple_of(k // MX_BLOCK, BLOCK_K // MX_BLOCK) + blocks
            scaled = (block < BLOCKS) | (K % BLOCK_K == 0)
            x_scales = tl.load(a_scales + a_row * BLOCKS + block, scaled, other=0)
            y_scales = tl.load(w_scales + w_row * BLOCKS + block, scaled, other=0)
            total = tl.dot_scaled(x, x_scales, "e4m3", y.T, y_scales, "e4m3", total)
    pointers = out + rows.to(tl.int64)[:, None] * N + columns[None, :]
    tl.store(pointers, total.to(tl.bfloat16), (rows[:, None] < end) & (columns[None, :] < N))


def _launch(a: Scaled, w: Scaled, plan: Plan, n: int, tile: tuple[int, int, int]) -> Tensor:
    m, k = a.data.shape
    out = a.data.new_empty((m, n), dtype=torch.bfloat16)
    block_n, block_k, warps = tile
    tiles = len(plan.tiles)
    launch(
        _rows_gemm_kernel, (tiles * -(-n // block_n),),
        *a, *w, out, plan.tiles, tiles, plan.groups, n, k, block_n, block_k,
        num_warps=warps, num_stages=3,
    )  # fmt: skip
    return out


def multiply_mxfp8(a: Scaled, w: Scaled, plan: Plan) -> Tensor:
    """a[rows] · w[g]ᵀ."""
    return _launch(a, w, plan, w.data.shape[1], _MX_TILE)


def multiply_untransposed(a: Tensor, w: Tensor, plan: Plan) -> Tensor:
    """a[rows] · w[g], in bf16."""
    return _launch(Scaled(a), Scaled(w), plan, w.shape[2], _BF16_TILE)
