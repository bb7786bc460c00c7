"""Whole-tensor scaling: the fp8 tensorwise cast, and nvfp4's tensor scale.

Both start with a pass that finds the tensor's amax, so the cast reads its input twice. The
smaller the tensor, the fewer launches that takes.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lowbit.casts import outputs
from lowbit.casts.kernels.tiles import Tile
from lowbit.common.numerics import (
    E2M1_MAX,
    E4M3_MAX,
    as_float,
    fp8_scaling,
    magnitude_bits,
    to_e4m3,
)
from lowbit.common.replay import launch, scratch

_AMAX_TILE = Tile(1, 16384, 8)
_CAST_TILE = Tile(1, 4096, 8)
# Up to this many elements, each program of the cast finds the whole amax for itself.
_SMALL = 2**16
# Up to this many programs each leave their own amax, and nothing has to be cleared first.
_MOST_PARTS = 128


@triton.jit
def _clear_kernel(amax_ptr: tl.tensor) -> None:
    tl.store(amax_ptr, 0)


@triton.jit
def _amax_kernel(
    x_ptr: tl.tensor, amax_ptr: tl.tensor, size: tl.tensor, COLS: tl.constexpr, SHARED: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * COLS + tl.arange(0, COLS)
    amax = tl.max(magnitude_bits(tl.load(x_ptr + index, index < size, other=0.0)))
    if SHARED:
        tl.atomic_max(amax_ptr, amax, sem="relaxed")
    else:
        tl.store(amax_ptr + tl.program_id(0), amax)


@triton.jit
def _largest(source: tl.tensor, count: tl.tensor, SLOTS: tl.constexpr) -> tl.tensor:
    """The amax's bits, from `count` partial ones or from the tensor itself."""
    if SLOTS == 1:
        values = tl.load(source)
    else:
        values = tl.load(source + tl.arange(0, SLOTS), tl.arange(0, SLOTS) < count, other=0)
    bits = values if values.dtype == tl.int32 else magnitude_bits(values)
    return bits if SLOTS == 1 else tl.max(bits)


@triton.jit
def _tensorwise_kernel(
    x_ptr: tl.tensor,
    source: tl.tensor,
    data_ptr: tl.tensor,
    scale_ptr: tl.tensor,
    size: tl.tensor,
    count: tl.tensor,
    COLS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> None:
    # Backwards, to start on what the amax pass left in L2.
    place = tl.num_programs(0) - 1 - tl.program_id(0)
    index = place.to(tl.int64) * COLS + tl.arange(0, COLS)
    x = tl.load(x_ptr + index, index < size, eviction_policy="evict_first")
    multiplier, scale = fp8_scaling(_largest(source, count, SLOTS), False)
    tl.store(data_ptr + index, to_e4m3(x, multiplier), index < size)
    if place == 0:
        tl.store(scale_ptr, scale)


@triton.jit
def _tensor_scale_kernel(
    source: tl.tensor, scale_ptr: tl.tensor, count: tl.tensor, SLOTS: tl.constexpr
) -> None:
    tl.store(scale_ptr, tl.div_rn(as_float(_largest(source, count, SLOTS)), E4M3_MAX * E2M1_MAX))


def _amax_source(x: Tensor) -> tuple[Tensor, int, int]:
    """What `_largest` reads, its slots, and the warps to run it with."""
    if x.numel() <= _SMALL:
        return x, _SMALL, 32
    tile = _AMAX_TILE
    (programs,) = grid = tile.grid(1, x.numel())
    shared = programs > _MOST_PARTS
    amax = scratch(x.new_empty(1 if shared else programs, dtype=torch.int32))
    if shared:
        launch(_clear_kernel, (1,), amax, num_warps=1)
    launch(_amax_kernel, grid, x, amax, x.numel(), tile.cols, shared, num_warps=tile.warps)
    return amax, 1 if shared else _MOST_PARTS, _CAST_TILE.warps


def quantize_fp8_tensorwise(x: Tensor) -> tuple[Tensor, Tensor]:
    x = x.contiguous()
    data, scale = outputs.quantize_fp8_tensorwise(x)
    source, slots, warps = _amax_source(x)
    launch(
        _tensorwise_kernel, _CAST_TILE.grid(1, x.numel()),
        x, source, data, scale, x.numel(), source.numel(), _CAST_TILE.cols, slots, num_warps=warps,
    )  # fmt: skip
    return data, scale


def nvfp4_tensor_scale(x: Tensor) -> Tensor:
    source, slots, warps = _amax_source(x.contiguous())
    scale = outputs.nvfp4_tensor_scale(x)
    launch(_tensor_scale_kernel, (1,), source, scale, source.numel(), slots, num_warps=warps)
    return scale
