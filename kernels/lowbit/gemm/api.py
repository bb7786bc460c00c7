"""The public GEMMs."""

from typing import Any

import torch
from torch import Tensor

from lowbit.common.dispatch import refusing_gradients, route
from lowbit.common.replay import replayed
from lowbit.gemm import reference
from lowbit.gemm.checks import check_addresses, check_dense, check_packed
from lowbit.gemm.packing import Nvfp4Weight
from lowbit.gemm.problem import BF16, dense_operands, packed_operands


@replayed
def fp8_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    *,
    bias: Tensor | None = None,
    fast_accum: bool = True,
) -> Tensor:
    """(a · a_scale) @ (b · b_scale).T + bias, as bfloat16 of shape (M, N).

    `a` (M, K) and `b` (N, K) are float8_e4m3fn, contiguous along K; N and K are multiples of 16.
    The scales are float32, of shapes (M, 1) and (N, 1), or () for a tensorwise one. `bias` (N,) is
    added before the result is rounded. With `fast_accum` the whole sum stays in the tensor cores'
    short accumulator; without, it moves to float32 every 128 products.

    The scales may also be `quantize_fp8_blockwise`'s: of 1 × 128 blocks for `a`, and of 128 × 128
    for `b`. The sum then always moves to float32.
    """
    check_dense(a, b, None, a_scale, b_scale, bias, grouped=False)
    return _dense(a, b, None, a_scale, b_scale, bias, bool(fast_accum))


@replayed
def grouped_gemm(
    a: Tensor,
    w: Tensor,
    offs: Tensor,
    a_scale: Tensor | None = None,
    w_scale: Tensor | None = None,
    *,
    fast_accum: bool = True,
) -> Tensor:
    """Each group of rows of `a` (M, K) times its own `w[g].T`, as bfloat16 of shape (M, N).

    `w` is (G, N, K). `offs` (G,) is int32 and holds each group's end; it stays on the device, and
    rows past the last end come out zero. `a` and `w` are both bfloat16, or both float8_e4m3fn with
    float32 `a_scale` (M, 1) and `w_scale` (G, N, 1). Layouts, block scales and `fast_accum`, which
    only affects fp8, are as in `fp8_gemm`.
    """
    check_dense(a, w, offs, a_scale, w_scale, None, grouped=True)
    return _dense(a, w, offs, a_scale, w_scale, None, bool(fast_accum))


@replayed
def nvfp4_gemm(x: Tensor, weight: Nvfp4Weight, *, bias: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias: bfloat16 (..., K) to bfloat16 (..., N), summed in float32.

    `weight` is `pack_nvfp4_weight`'s result for an (N, K) matrix. `x` is not quantised.
    """
    check_packed(x, weight, None, bias, grouped=False)
    codes, scales, tensor_scale, shape = weight
    return _packed(x, codes, scales, tensor_scale, None, bias, shape[-2], False)


@replayed
def nvfp4_grouped_gemm(x: Tensor, weight: Nvfp4Weight, offs: Tensor) -> Tensor:
    """As `grouped_gemm`, for bfloat16 `x` (M, K) and `pack_nvfp4_weight`'s result for (G, N, K)."""
    check_packed(x, weight, offs, None, grouped=True)
    codes, scales, tensor_scale, shape = weight
    return _packed(x, codes, scales, tensor_scale, offs, None, shape[-2], False)


def nvfp4_input_gradient(grad: Tensor, weight: Nvfp4Weight, offs: Tensor | None = None) -> Tensor:
    """grad @ weight, for a contiguous bfloat16 `grad` of either nvfp4 GEMM's result."""
    codes, scales, tensor_scale, shape = weight
    return _packed(grad, codes, scales, tensor_scale, offs, None, shape[-1], True)


def _dense_in_plain_torch(
    a: Tensor,
    w: Tensor,
    offs: Tensor | None,
    a_scale: Tensor | None,
    w_scale: Tensor | None,
    bias: Tensor | None,
    fast_accum: bool,
) -> Tensor:
    operands = dense_operands(a, w, offs, a_scale, w_scale, bias)
    check_addresses(operands)
    return reference.evaluate(operands)


def _packed_in_plain_torch(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    tensor_scale: Tensor,
    offs: Tensor | None,
    bias: Tensor | None,
    n: int,
    transposed: bool,
) -> Tensor:
    operands = packed_operands(x, codes, scales, tensor_scale, offs, bias, n, transposed)
    check_addresses(operands)
    return reference.evaluate(operands).view(*x.shape[:-1], n)


def _trace_dense(a: Tensor, w: Tensor, *_: Any) -> Tensor:
    return a.new_empty((a.shape[0], w.shape[-2]), dtype=torch.bfloat16)


def _trace_packed(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], rest[-2]))


_LAUNCH = "lowbit.gemm.launch"
_dense = refusing_gradients(
    route("gemm", _dense_in_plain_torch, f"{_LAUNCH}:dense", _trace_dense, BF16.oldest)
)
_packed = refusing_gradients(
    route("nvfp4_gemm", _packed_in_plain_torch, f"{_LAUNCH}:packed", _trace_packed, BF16.oldest)
)
