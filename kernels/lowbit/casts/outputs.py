"""Each cast's outputs, allocated but not filled. Launchers fill them; torch.compile traces them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lowbit.common.formats import MX_BLOCK, NVFP4_BLOCK, blocks_shape, swizzled_size

_E4M3 = torch.float8_e4m3fn


def block_scales_shape(shape: Sequence[int], block: int, swizzle: bool) -> tuple[int, ...]:
    """The shape of the scales of a tensor whose blocks run along its last dimension."""
    *leading, length = shape
    if swizzle:
        return (swizzled_size(math.prod(leading), length // block),)
    return (*leading, length // block)


def quantize_fp8_tensorwise(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=_E4M3), x.new_empty((), dtype=torch.float32)


def quantize_fp8_rowwise(x: Tensor, pow2: bool = False) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape, dtype=_E4M3), x.new_empty((*x.shape[:-1], 1), dtype=torch.float32)


def quantize_fp8_blockwise(x: Tensor, rows: int = 1, pow2: bool = False) -> tuple[Tensor, Tensor]:
    scales = x.new_empty(blocks_shape(x.shape, rows), dtype=torch.float32)
    return x.new_empty(x.shape, dtype=_E4M3), scales


def quantize_mxfp8(
    x: Tensor, along: str = "dim0", mode: str = "floor", swizzle: bool = False
) -> tuple[Tensor, Tensor]:
    if along == "dim1":
        data, scales = quantize_mxfp8(x.mT, "dim0", mode, swizzle)
        return data.mT, scales
    shape = block_scales_shape(x.shape, MX_BLOCK, swizzle)
    return x.new_empty(x.shape, dtype=_E4M3), x.new_empty(shape, dtype=torch.float8_e8m0fnu)


def nvfp4_tensor_scale(x: Tensor) -> Tensor:
    return x.new_empty((), dtype=torch.float32)


def quantize_nvfp4(
    x: Tensor, tensor_scale: Tensor | None = None, swizzle: bool = False
) -> tuple[Tensor, Tensor]:
    data = x.new_empty((*x.shape[:-1], x.shape[-1] // 2), dtype=torch.uint8)
    return data, x.new_empty(block_scales_shape(x.shape, NVFP4_BLOCK, swizzle), dtype=_E4M3)


def dequantize_fp8(data: Tensor, scale: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return data.new_empty(data.shape, dtype=dtype)


def dequantize_fp8_blockwise(
    data: Tensor, scales: Tensor, rows: int = 1, dtype: torch.dtype = torch.float32
) -> Tensor:
    return data.new_empty(data.shape, dtype=dtype)


def dequantize_mxfp8(
    data: Tensor,
    scales: Tensor,
    along: str = "dim0",
    swizzle: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    if along == "dim1":
        return data.new_empty(data.mT.shape, dtype=dtype).mT
    return data.new_empty(data.shape, dtype=dtype)


def dequantize_nvfp4(
    data: Tensor,
    scales: Tensor,
    tensor_scale: Tensor | None = None,
    swizzle: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    return data.new_empty((*data.shape[:-1], 2 * data.shape[-1]), dtype=dtype)
