"""The public casts. Every scale is a multiplier that dequantises; no result carries a gradient."""

from collections.abc import Callable
from typing import Any, Literal, cast

import torch
from torch import Tensor

from lowbit.casts import outputs, reference
from lowbit.casts.outputs import block_scales_shape
from lowbit.common.checks import (
    WIDE_DTYPES,
    as_tensor_scale,
    check_choice,
    check_multiple,
    check_scale,
    check_tensor,
)
from lowbit.common.dispatch import route
from lowbit.common.formats import FP8_BLOCK, MX_BLOCK, NVFP4_BLOCK, blocks_shape
from lowbit.common.replay import P, R, replayed


def _route(function: Callable[P, R]) -> Callable[P, R]:
    """Pairs a reference with its namesakes in `kernels` and `outputs`."""
    name = function.__name__
    # Ada has e4m3 too, but converts to it through fp16, which rounds twice.
    routed: Callable[..., R] = route(
        name, function, f"lowbit.casts.kernels:{name}", getattr(outputs, name), oldest=90
    )

    def call(*args: Any) -> R:
        plain = [a.detach() if isinstance(a, Tensor) and a.requires_grad else a for a in args]
        return routed(*plain)

    return cast("Callable[P, R]", call)


_quantize_fp8_tensorwise = _route(reference.quantize_fp8_tensorwise)
_quantize_fp8_rowwise = _route(reference.quantize_fp8_rowwise)
_quantize_fp8_blockwise = _route(reference.quantize_fp8_blockwise)
_quantize_mxfp8 = _route(reference.quantize_mxfp8)
_quantize_nvfp4 = _route(reference.quantize_nvfp4)
_nvfp4_tensor_scale = _route(reference.nvfp4_tensor_scale)
_dequantize_fp8 = _route(reference.dequantize_fp8)
_dequantize_fp8_blockwise = _route(reference.dequantize_fp8_blockwise)
_dequantize_mxfp8 = _route(reference.dequantize_mxfp8)
_dequantize_nvfp4 = _route(reference.dequantize_nvfp4)

_E4M3 = torch.float8_e4m3fn


@replayed
def quantize_fp8_tensorwise(x: Tensor) -> tuple[Tensor, Tensor]:
    """Cast x to e4m3 under one scale. Returns the data and an fp32 scale of shape ()."""
    check_tensor("x", x, WIDE_DTYPES)
    return _quantize_fp8_tensorwise(x)


@replayed
def quantize_fp8_rowwise(x: Tensor, *, pow2: bool = False) -> tuple[Tensor, Tensor]:
    """Cast x (..., K) to e4m3 row by row. Returns the data and fp32 scales (..., 1).

    With `pow2`, each scale is rounded up to a power of two.
    """
    check_tensor("x", x, WIDE_DTYPES, min_dims=1)
    return _quantize_fp8_rowwise(x, bool(pow2))


@replayed
def quantize_fp8_blockwise(
    x: Tensor, block: tuple[int, int] = (1, FP8_BLOCK), *, pow2: bool = False
) -> tuple[Tensor, Tensor]:
    """Cast x (..., M, K) to e4m3 with an fp32 scale for each block, as DeepSeek-V3 does.

    A `block` of (1, 128), for activations, gives scales (..., M, K/128). One of (128, 128), for
    weights, gives (..., M/128, K/128). Both round up: a block at the far edge may be partial.
    With `pow2`, each scale is rounded up to a power of two.
    """
    rows = _block_rows(block)
    check_tensor("x", x, WIDE_DTYPES, min_dims=1 if rows == 1 else 2)
    return _quantize_fp8_blockwise(x, rows, bool(pow2))


@replayed
def quantize_mxfp8(
    x: Tensor,
    *,
    along: Literal["dim0", "dim1"] = "dim0",
    mode: Literal["floor", "rceil"] = "floor",
    swizzle: bool = False,
) -> tuple[Tensor, Tensor]:
    """Cast x (..., M, K) to e4m3 with an e8m0 scale for each block of 32.

    `dim0` runs blocks along K, with scales (..., M, K/32). `dim1` runs them along M, with
    column-major data and scales (..., K, M/32). `floor` scales may clip a block's largest values;
    `rceil` scales do not. With `swizzle`, the scales come flat, in Blackwell's tiled layout.
    """
    _check_mx_blocks("x", x, WIDE_DTYPES, along)
    check_choice("mode", mode, ("floor", "rceil"))
    return _quantize_mxfp8(x, along, mode, bool(swizzle))


@replayed
def quantize_nvfp4(
    x: Tensor, *, tensor_scale: Tensor | float | None = None, swizzle: bool = False
) -> tuple[Tensor, Tensor]:
    """Cast x (..., K) to e2m1 with an e4m3 scale for each block of 16.

    Returns uint8 data (..., K/2), even elements in the low nibbles, and scales (..., K/16).
    `tensor_scale` is a second, outer scale: see `nvfp4_tensor_scale`. With `swizzle`, the scales
    come flat, in Blackwell's tiled layout.
    """
    check_tensor("x", x, WIDE_DTYPES, min_dims=1)
    check_multiple("the last dimension of x", x.shape[-1], NVFP4_BLOCK)
    return _quantize_nvfp4(x, as_tensor_scale(tensor_scale, x), bool(swizzle))


@replayed
def nvfp4_tensor_scale(x: Tensor) -> Tensor:
    """The tensor scale that fits x to nvfp4's whole range: max|x| / 2688, in fp32, of shape ()."""
    check_tensor("x", x, WIDE_DTYPES)
    return _nvfp4_tensor_scale(x)


@replayed
def dequantize_fp8_tensorwise(
    data: Tensor, scale: Tensor, *, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Undo `quantize_fp8_tensorwise`."""
    check_tensor("data", data, (_E4M3,))
    check_scale("scale", scale, torch.float32, (), data)
    check_choice("dtype", dtype, WIDE_DTYPES)
    return _dequantize_fp8(data, scale, dtype)


@replayed
def dequantize_fp8_rowwise(
    data: Tensor, scale: Tensor, *, dtype: torch.dtype = torch.float32
) -> Tensor:
    """Undo `quantize_fp8_rowwise`."""
    check_tensor("data", data, (_E4M3,), min_dims=1)
    check_scale("scale", scale, torch.float32, (*data.shape[:-1], 1), data)
    check_choice("dtype", dtype, WIDE_DTYPES)
    return _dequantize_fp8(data, scale, dtype)


@replayed
def dequantize_fp8_blockwise(
    data: Tensor,
    scales: Tensor,
    block: tuple[int, int] = (1, FP8_BLOCK),
    *,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Undo `quantize_fp8_blockwise`, given the same `block`."""
    rows = _block_rows(block)
    check_tensor("data", data, (_E4M3,), min_dims=1 if rows == 1 else 2)
    check_scale("scales", scales, torch.float32, blocks_shape(data.shape, rows), data)
    check_choice("dtype", dtype, WIDE_DTYPES)
    return _dequantize_fp8_blockwise(data, scales, rows, dtype)


@replayed
def dequantize_mxfp8(
    data: Tensor,
    scales: Tensor,
    *,
    along: Literal["dim0", "dim1"] = "dim0",
    swizzle: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Undo `quantize_mxfp8`, given the same `along` and `swizzle`. `dim1` stays column-major."""
    _check_mx_blocks("data", data, (_E4M3,), along)
    shape = block_scales_shape(data.shape if along == "dim0" else data.mT.shape, MX_BLOCK, swizzle)
    check_scale("scales", scales, torch.float8_e8m0fnu, shape, data)
    check_choice("dtype", dtype, WIDE_DTYPES)
    return _dequantize_mxfp8(data, scales, along, bool(swizzle), dtype)


@replayed
def dequantize_nvfp4(
    data: Tensor,
    scales: Tensor,
    *,
    tensor_scale: Tensor | float | None = None,
    swizzle: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """Undo `quantize_nvfp4`, given the same `tensor_scale` and `swizzle`."""
    block_bytes = NVFP4_BLOCK // 2
    check_tensor("data", data, (torch.uint8,), min_dims=1)
    check_multiple("the last dimension of data", data.shape[-1], block_bytes)
    check_scale("scales", scales, _E4M3, block_scales_shape(data.shape, block_bytes, swizzle), data)
    check_choice("dtype", dtype, WIDE_DTYPES)
    outer = as_tensor_scale(tensor_scale, data)
    return _dequantize_nvfp4(data, scales, outer, bool(swizzle), dtype)


def _block_rows(block: tuple[int, int]) -> int:
    # A checkpoint's config gives it as a list.
    given = tuple(block) if isinstance(block, list) else block
    check_choice("block", given, ((1, FP8_BLOCK), (FP8_BLOCK, FP8_BLOCK)))
    return 1 if block[0] == 1 else FP8_BLOCK


def _check_mx_blocks(name: str, x: Tensor, dtypes: tuple[torch.dtype, ...], along: str) -> None:
    check_choice("along", along, ("dim0", "dim1"))
    dim, which = (-1, "last") if along == "dim0" else (-2, "second-to-last")
    check_tensor(name, x, dtypes, min_dims=-dim)
    check_multiple(f"the {which} dimension of {name}", x.shape[dim], MX_BLOCK)
