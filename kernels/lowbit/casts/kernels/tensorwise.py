"""Whole-tensor scaling: the fp8 tensorwise cast, and nvfp4's tensor scale.

Both start with a pass that finds the tensor's amax, so the cast reads its input twice.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts import outputs
from lowbit.casts.kernels.tiles import Tile
from lowbit.common.formats import E2M1_MAX, E4M3_MAX
from lowbit.common.numerics import fp8_scaling, magnitude_bits, to_e4m3

_AMAX_TILE = Tile(1, 16384, 8)
_CAST_TILE = Tile(1, 4096, 8)


@triton.jit
def _amax_kernel(
    x_ptr: tl.tensor, amax_ptr: tl.tensor, size: tl.tensor, COLS: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * COLS + tl.arange(0, COLS)
    x = tl.load(x_ptr + index, index < size, other=0.0)
    tl.atomic_max(amax_ptr, tl.max(magnitude_bits(x)), sem="relaxed")


@triton.jit
def _tensorwise_kernel(
    x_ptr: tl.tensor,
    amax_ptr: tl.tensor,
    data_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    size: tl.tensor,
    COLS: tl.constexpr,
) -> None:
    # Backwards, to start on what the amax pass left in L2.
    place = tl.num_programs(0) - 1 - tl.program_id(0)
    index = place.to(tl.int64) * COLS + tl.arange(0, COLS)
    x = tl.load(x_ptr + index, index < size, eviction_policy="evict_first")
    multiplier, scale = fp8_scaling(tl.load(amax_ptr), False)
    tl.store(data_ptr + index, to_e4m3(x, multiplier), index < size)
    if place == 0:
        tl.store(scale_ptr, scale)


def _amax_bits(x: Tensor) -> Tensor:
    amax = x.new_zeros((), dtype=torch.int32)
    tile = _AMAX_TILE
    _amax_kernel[tile.grid(1, x.numel())](x, amax, x.numel(), tile.cols, num_warps=tile.warps)
    return amax


def quantize_fp8_tensorwise(x: Tensor) -> tuple[Tensor, Tensor]:
    x = x.contiguous()
    data, scale = outputs.quantize_fp8_tensorwise(x)
    tile = _CAST_TILE
    _tensorwise_kernel[tile.grid(1, x.numel())](
        x, _amax_bits(x), data, scale, x.numel(), tile.cols, num_warps=tile.warps
    )
    return data, scale


def nvfp4_tensor_scale(x: Tensor) -> Tensor:
    amax = _amax_bits(x.contiguous()).view(torch.float32)
    return amax / torch.full_like(amax, E4M3_MAX * E2M1_MAX)
