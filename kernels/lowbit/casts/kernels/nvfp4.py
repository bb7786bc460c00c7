"""The nvfp4 cast: x (M, K) to e2m1 pairs (M, K/2) and an e4m3 scale for each block of 16."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts import outputs
from lowbit.casts.kernels.tiles import Tile, as_matrix, locate_tile, runs, store_scales
from lowbit.common import formats
from lowbit.common.numerics import E2M1_MAX, as_bits, as_float
from lowbit.common.replay import launch

_LINEAR_TILE = Tile(1, 4096, 4)
_SWIZZLED_TILE = Tile(8, 512, 4)
# One block a thread finishes sooner; two do less work, which pays from about this many elements.
_SMALL_TILE = Tile(1, 2048, 4)
_LARGE = 2**26

_BLOCK = tl.constexpr(formats.NVFP4_BLOCK)
_MIN_SCALE = tl.constexpr(formats.E4M3_MIN_NORMAL)
_FP32_MAX = tl.constexpr(formats.FP32_MAX)
# Adding 2^23 rounds a small number to an integer, ties to even, and leaves it in the low bits.
_ROUNDER = tl.constexpr(2.0**23)
_ROUNDER_BITS = tl.constexpr(0x4B000000)


@triton.jit
def _pack_e2m1(x: tl.tensor) -> tl.tensor:
    """Eight values on the last axis, as the four-bit codes of one 32-bit word."""
    # As a function of |x|, the code is the least of three lines and 7.
    magnitude = tl.abs(x)
    halves = as_bits(magnitude * 2.0 + _ROUNDER)
    ones = as_bits(magnitude + (_ROUNDER + 2))
    twos = as_bits(magnitude * 0.5 + (_ROUNDER + 4))
    codes = tl.minimum(tl.minimum(tl.minimum(halves, ones), twos), _ROUNDER_BITS + 7)
    codes |= (as_bits(x) >> 28) & 8
    return tl.sum((codes - _ROUNDER_BITS) << (4 * tl.arange(0, 8)), axis=1)


@triton.jit
def _nvfp4_kernel(
    x_ptr: tl.tensor,
    tensor_scale_ptr: tl.tensor,
    words_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    rows: tl.tensor,
    blocks: tl.tensor,
    row_stride: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    SWIZZLE: tl.constexpr,
) -> None:
    row, block = locate_tile(blocks, ROWS, COLS // _BLOCK, SWIZZLE)
    inside = (row < rows) & (block < blocks)
    if tensor_scale_ptr is not None:
        outer = tl.load(tensor_scale_ptr)

    # Loading a block in halves gives it to one thread, which then does its divisions alone.
    x_ptr += runs(row * row_stride + block * _BLOCK, 8)
    low = tl.load(x_ptr, inside[:, None]).to(tl.float32)
    high = tl.load(x_ptr + 8, inside[:, None]).to(tl.float32)
    larger = tl.maximum(tl.abs(low), tl.abs(high), tl.PropagateNan.ALL)
    amax = as_float(tl.max(as_bits(larger), axis=1))

    wanted = tl.div_rn(amax, E2M1_MAX)
    inverse = 1.0
    if tensor_scale_ptr is not None:
        outer = tl.where(outer == 0, 1.0, outer)
        wanted = tl.div_rn(wanted, outer)
        inverse = tl.div_rn(1.0, outer)
    scales = tl.maximum(wanted, _MIN_SCALE, tl.PropagateNan.ALL).to(tl.float8e4nv)
    multiplier = tl.clamp(tl.div_rn(inverse, scales.to(tl.float32)), -_FP32_MAX, _FP32_MAX)

    low_word = _pack_e2m1(low * multiplier[:, None]).to(tl.uint32).to(tl.int64)
    high_word = _pack_e2m1(high * multiplier[:, None]).to(tl.int64)
    words = tl.where(wanted == wanted, high_word << 32 | low_word, 0)
    tl.store(words_ptr + row * blocks + block, words, inside)
    scales = scales.to(tl.uint8, bitcast=True)
    store_scales(scales_ptr, scales, row, block, rows, blocks, SWIZZLE)


def quantize_nvfp4(
    x: Tensor, tensor_scale: Tensor | None = None, swizzle: bool = False
) -> tuple[Tensor, Tensor]:
    data, scales = outputs.quantize_nvfp4(x, swizzle=swizzle)
    matrix = as_matrix(x, keep_rows=swizzle)
    rows, cols = matrix.shape
    linear = _LINEAR_TILE if x.numel() >= _LARGE else _SMALL_TILE
    tile = (_SWIZZLED_TILE if swizzle else linear).fitted(cols)
    launch(
        _nvfp4_kernel, tile.grid(rows, cols, swizzle),
        matrix, tensor_scale, data.view(torch.int64), scales.view(torch.uint8),
        rows, cols // formats.NVFP4_BLOCK, matrix.stride(0),
        tile.rows, tile.cols, swizzle, num_warps=tile.warps,
    )  # fmt: skip
    return data, scales
