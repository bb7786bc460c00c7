"""The nvfp4 cast: x (M, K) to e2m1 pairs (M, K/2) and an e4m3 scale for each block of 16."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts import formats
from lowbit.casts.kernels.numerics import E2M1_MAX, as_bits, as_float, magnitude_bits
from lowbit.casts.kernels.tiles import (
    Tile,
    as_matrix,
    empty_scales,
    locate_tile,
    span,
    store_scales,
)

_LINEAR_TILE = Tile(1, 4096, 4)
_SWIZZLED_TILE = Tile(8, 512, 4)

_BLOCK = tl.constexpr(formats.NVFP4_BLOCK)
_MIN_SCALE = tl.constexpr(formats.E4M3_MIN_NORMAL)
_FP32_MAX = tl.constexpr(formats.FP32_MAX)
# Adding 2^23 rounds a small number to an integer, ties to even, and leaves it in the low bits.
_ROUNDER = tl.constexpr(2.0**23)


@triton.jit
def _to_e2m1(x: tl.tensor) -> tl.tensor:
    """Four-bit codes. As a function of |x|, the code is the least of three lines and 7."""
    magnitude = tl.abs(x)
    halves = magnitude * 2.0 + _ROUNDER
    ones = magnitude + (_ROUNDER + 2)
    twos = magnitude * 0.5 + (_ROUNDER + 4)
    code = tl.minimum(tl.minimum(halves, ones), tl.minimum(twos, _ROUNDER + 7))
    return (as_bits(code) & 7) | ((as_bits(x) >> 28) & 8)


@triton.jit
def _nvfp4_kernel(
    x_ptr: tl.tensor,
    tensor_scale_ptr: tl.tensor,
    words_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    row_stride: tl.tensor,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    SWIZZLE: tl.constexpr,
) -> None:
    BLOCKS: tl.constexpr = COLS // _BLOCK
    row, place = locate_tile(cols, ROWS, COLS, SWIZZLE)
    col = span(place, COLS)
    x = tl.load(x_ptr + row * row_stride + col, (row < rows) & (col < cols), other=0.0)
    x = x.to(tl.float32).reshape(ROWS, BLOCKS, _BLOCK)

    wanted = tl.div_rn(as_float(tl.max(magnitude_bits(x), axis=2)), E2M1_MAX)
    inverse = 1.0
    if tensor_scale_ptr is not None:
        outer = tl.load(tensor_scale_ptr)
        outer = tl.where(outer == 0, 1.0, outer)
        wanted = tl.div_rn(wanted, outer)
        inverse = tl.div_rn(1.0, outer)
    scales = tl.maximum(wanted, _MIN_SCALE, tl.PropagateNan.ALL).to(tl.float8e4nv)
    multiplier = tl.clamp(tl.div_rn(inverse, scales.to(tl.float32)), -_FP32_MAX, _FP32_MAX)

    # Eight codes make a 32-bit word, and a block two words.
    codes = _to_e2m1(x * multiplier[:, :, None]).reshape(ROWS, BLOCKS, 2, 8)
    words = tl.sum(codes << (4 * tl.arange(0, 8)), axis=3)
    words = tl.where((wanted == wanted)[:, :, None], words, 0).reshape(ROWS, COLS // 8)
    word = span(place, COLS // 8)
    tl.store(words_ptr + row * (cols // 8) + word, words, (row < rows) & (word < cols // 8))
    scales = scales.to(tl.uint8, bitcast=True)
    store_scales(scales_ptr, scales, row, span(place, BLOCKS), rows, cols // _BLOCK, SWIZZLE)


def quantize_nvfp4(
    x: Tensor, tensor_scale: Tensor | None = None, swizzle: bool = False
) -> tuple[Tensor, Tensor]:
    *leading, length = x.shape
    words = x.new_empty((*leading, length // 8), dtype=torch.int32)
    scales = empty_scales(x, (*leading, length // formats.NVFP4_BLOCK), swizzle)
    matrix = as_matrix(x, keep_rows=swizzle)
    rows, cols = matrix.shape
    tile = (_SWIZZLED_TILE if swizzle else _LINEAR_TILE).fitted(cols)
    _nvfp4_kernel[tile.grid(rows, cols, swizzle)](
        matrix, tensor_scale, words, scales, rows, cols, matrix.stride(0),
        tile.rows, tile.cols, swizzle, num_warps=tile.warps,
    )  # fmt: skip
    return words.view(torch.uint8), scales.view(torch.float8_e4m3fn)
