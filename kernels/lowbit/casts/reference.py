"""What each cast computes, in plain torch. The kernels match these bit for bit.

They give the same bits on the CPU and, run eagerly, on a GPU. They check no arguments.
"""

import math

import torch
from torch import Tensor

from lowbit.common.formats import (
    E2M1_MAX,
    E4M3_MAX,
    E4M3_MAX_EXPONENT,
    E4M3_MIN_NORMAL,
    FP8_BLOCK,
    FP8_MIN_AMAX,
    FP32_MAX,
    MX_BLOCK,
    MX_NAN_SCALE,
    NVFP4_BLOCK,
    SWIZZLE_COLS,
    SWIZZLE_ROWS,
    blocks_shape,
    round_up,
)


def quantize_fp8_tensorwise(x: Tensor) -> tuple[Tensor, Tensor]:
    data, scale = quantize_fp8_rowwise(x.flatten())
    return data.view(x.shape), scale.view(())


def quantize_fp8_rowwise(x: Tensor, pow2: bool = False) -> tuple[Tensor, Tensor]:
    x = x.contiguous()
    multiplier = _divide(E4M3_MAX, _amax(x).double().clamp(min=FP8_MIN_AMAX)).float()
    if pow2:
        power = (multiplier.view(torch.int32) & 0x7F800000).view(torch.float32)
        multiplier = torch.where(multiplier.isnan(), multiplier, power)
    scale = torch.where(multiplier.isnan(), math.nan, _divide(1.0, multiplier))
    return _to_e4m3(x * multiplier), scale


def quantize_fp8_blockwise(x: Tensor, rows: int = 1, pow2: bool = False) -> tuple[Tensor, Tensor]:
    """A block is `rows` rows of 128."""
    if rows == 1:
        padded = torch.nn.functional.pad(x, (0, -x.shape[-1] % FP8_BLOCK))
        data, scales = quantize_fp8_rowwise(_split(padded, FP8_BLOCK), pow2)
        return data.flatten(-2)[..., : x.shape[-1]].contiguous(), scales.squeeze(-1)
    height, width = x.shape[-2:]
    padded = torch.nn.functional.pad(x, (0, -width % FP8_BLOCK, 0, -height % rows))
    *leading, down, across = blocks_shape(x.shape, rows)
    blocks = padded.reshape(*leading, down, rows, across, FP8_BLOCK).transpose(-3, -2)
    data, scales = quantize_fp8_rowwise(blocks.flatten(-2), pow2)
    data = data.view(blocks.shape).transpose(-3, -2).reshape(padded.shape)
    return data[..., :height, :width].contiguous(), scales.squeeze(-1)


def quantize_mxfp8(
    x: Tensor, along: str = "dim0", mode: str = "floor", swizzle: bool = False
) -> tuple[Tensor, Tensor]:
    if along == "dim1":
        data, scales = quantize_mxfp8(x.mT, "dim0", mode, swizzle)
        return data.mT, scales
    blocks = _split(x, MX_BLOCK)
    amax = _amax(blocks)
    if mode == "floor":
        exponent = ((amax.view(torch.int32) >> 23) - E4M3_MAX_EXPONENT).clamp(min=0)
    else:
        least = amax * (1 / E4M3_MAX)
        exponent = torch.where(least > 2.0**-127, (least.view(torch.int32) + 0x7FFFFF) >> 23, 0)
    finite = amax.isfinite()
    multiplier = torch.where(finite, _power_of_two(254 - exponent), math.nan)
    scales = torch.where(finite, exponent, MX_NAN_SCALE).to(torch.uint8).squeeze(-1)
    scales = swizzle_scales(scales) if swizzle else scales
    return _to_e4m3(blocks * multiplier).flatten(-2), scales.view(torch.float8_e8m0fnu)


def nvfp4_tensor_scale(x: Tensor) -> Tensor:
    amax = _amax(x.flatten()).view(())
    return amax / torch.full_like(amax, E4M3_MAX * E2M1_MAX)


def quantize_nvfp4(
    x: Tensor, tensor_scale: Tensor | None = None, swizzle: bool = False
) -> tuple[Tensor, Tensor]:
    blocks = _split(x, NVFP4_BLOCK)
    amax = _amax(blocks)
    outer = amax.new_ones(())
    if tensor_scale is not None:
        outer = torch.where(tensor_scale == 0, 1.0, tensor_scale).view(())
    wanted = amax / torch.full_like(amax, E2M1_MAX) / outer
    scales = _to_e4m3(wanted.clamp(min=E4M3_MIN_NORMAL))
    # Kept finite, or under a tiny tensor scale a zero would become 0 · inf.
    multiplier = (_divide(1.0, outer) / scales.float()).clamp(-FP32_MAX, FP32_MAX)
    codes = _to_e2m1(blocks * multiplier).masked_fill(wanted.isnan(), 0)
    data = (codes[..., 0::2] | codes[..., 1::2] << 4).flatten(-2)
    return data, swizzle_scales(scales.squeeze(-1)) if swizzle else scales.squeeze(-1)


def dequantize_fp8(data: Tensor, scale: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return (data.contiguous().float() * scale).to(dtype)


def dequantize_fp8_blockwise(
    data: Tensor, scales: Tensor, rows: int = 1, dtype: torch.dtype = torch.float32
) -> Tensor:
    if rows > 1:
        scales = scales.repeat_interleave(rows, -2)[..., : data.shape[-2], :]
    scales = scales.repeat_interleave(FP8_BLOCK, -1)[..., : data.shape[-1]]
    return dequantize_fp8(data, scales, dtype)


def dequantize_mxfp8(
    data: Tensor,
    scales: Tensor,
    along: str = "dim0",
    swizzle: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    if along == "dim1":
        return dequantize_mxfp8(data.mT, scales, "dim0", swizzle, dtype).mT
    blocks = _split(data, MX_BLOCK).float()
    exponent = _scale_of_each_block(scales, blocks, swizzle).int()
    scale = torch.where(exponent == MX_NAN_SCALE, math.nan, _power_of_two(exponent))
    return (blocks * scale).flatten(-2).to(dtype)


def dequantize_nvfp4(
    data: Tensor,
    scales: Tensor,
    tensor_scale: Tensor | None = None,
    swizzle: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    codes = _split(torch.stack((data & 15, data >> 4), dim=-1).flatten(-2), NVFP4_BLOCK)
    step = (codes & 7).float()
    # The values are 0.5 apart up to 2, then 1 apart up to 4, then 6.
    magnitude = torch.maximum(torch.maximum(step / 2, step - 2), 2 * step - 8)
    scale = _scale_of_each_block(scales, codes, swizzle).view(torch.float8_e4m3fn).float()
    values = torch.where(codes > 7, magnitude * -1.0, magnitude) * scale
    if tensor_scale is not None:
        values = values * tensor_scale.view(())
    return values.flatten(-2).to(dtype)


def swizzle_scales(scales: Tensor) -> Tensor:
    """Linear one-byte scales, all leading dimensions taken as rows, in the swizzled layout."""
    rows, cols = math.prod(scales.shape[:-1]), scales.shape[-1]
    height, width = round_up(rows, SWIZZLE_ROWS), round_up(cols, SWIZZLE_COLS)
    padded = scales.new_zeros((height, width), dtype=torch.uint8)
    padded[:rows, :cols] = scales.view(torch.uint8).reshape(rows, cols)
    tiles = padded.view(height // SWIZZLE_ROWS, 4, 32, width // SWIZZLE_COLS, SWIZZLE_COLS)
    return tiles.transpose(1, 3).flatten().view(scales.dtype)


def _scale_of_each_block(scales: Tensor, blocks: Tensor, swizzle: bool) -> Tensor:
    """The scales' bytes, shaped to broadcast over `blocks`."""
    scales = scales.view(torch.uint8)
    if swizzle:
        rows, cols = math.prod(blocks.shape[:-2]), blocks.shape[-2]
        height, width = round_up(rows, SWIZZLE_ROWS), round_up(cols, SWIZZLE_COLS)
        tiles = scales.reshape(height // SWIZZLE_ROWS, width // SWIZZLE_COLS, 32, 4, SWIZZLE_COLS)
        scales = tiles.transpose(1, 3).reshape(height, width)[:rows, :cols]
    return scales.contiguous().view(*blocks.shape[:-1], 1)


def _split(x: Tensor, block: int) -> Tensor:
    return x.contiguous().view(*x.shape[:-1], x.shape[-1] // block, block)


def _amax(x: Tensor) -> Tensor:
    if x.shape[-1] == 0:
        return x.new_zeros((*x.shape[:-1], 1), dtype=torch.float32)
    return x.abs().amax(dim=-1, keepdim=True).float()


def _divide(numerator: float, denominator: Tensor) -> Tensor:
    # With a Python number on either side, torch may multiply by a reciprocal and round twice.
    return torch.full_like(denominator, numerator) / denominator


def _power_of_two(biased_exponent: Tensor) -> Tensor:
    # 2^-127 is subnormal in fp32: its one bit lies in the mantissa.
    return (biased_exponent << 23).clamp(min=1 << 22).view(torch.float32)


def _to_e4m3(x: Tensor) -> Tensor:
    # Processors disagree on the sign of a computed NaN, so give every NaN the same one.
    return torch.where(x.isnan(), math.nan, x.clamp(-E4M3_MAX, E4M3_MAX)).to(torch.float8_e4m3fn)


def _to_e2m1(x: Tensor) -> Tensor:
    """Count the midpoints that |x| has passed. A tie passes when the next code is even."""
    magnitude = x.abs()
    codes = (x.view(torch.int32) < 0).to(torch.uint8) << 3
    for code, midpoint in enumerate((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0), start=1):
        codes += magnitude > midpoint if code % 2 else magnitude >= midpoint
    return codes
