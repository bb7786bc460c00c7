"""The public GEMMs."""

from typing import Any

import torch

from lowbit.common.dispatch import route
from lowbit.gemm import reference
from lowbit.gemm.checks import check_addresses, check_operands
from lowbit.gemm.problem import BF16, Operands


def fp8_gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    a_scale: torch.Tensor,
    b_scale: torch.Tensor,
    *,
    fast_accum: bool = True,
) -> torch.Tensor:
    """(a · a_scale) @ (b · b_scale).T, as bfloat16 of shape (M, N).

    `a` (M, K) and `b` (N, K) are float8_e4m3fn, contiguous along K; N and K are multiples of 16.
    `a_scale` (M, 1) and `b_scale` (N, 1) are float32. With `fast_accum` the whole sum stays in the
    tensor cores' short accumulator; without, it moves to float32 every 128 products.
    """
    operands = Operands(a, b, None, a_scale, b_scale)
    check_operands(operands, grouped=False)
    return _gemm(*operands, bool(fast_accum))


def grouped_gemm(
    a: torch.Tensor,
    w: torch.Tensor,
    offs: torch.Tensor,
    a_scale: torch.Tensor | None = None,
    w_scale: torch.Tensor | None = None,
    *,
    fast_accum: bool = True,
) -> torch.Tensor:
    """Each group of rows of `a` (M, K) times its own `w[g].T`, as bfloat16 of shape (M, N).

    `w` is (G, N, K). `offs` (G,) is int32 and holds each group's end; it stays on the device, and
    rows past the last end come out zero. `a` and `w` are both bfloat16, or both float8_e4m3fn with
    float32 `a_scale` (M, 1) and `w_scale` (G, N, 1). Layouts and `fast_accum`, which only affects
    fp8, are as in `fp8_gemm`.
    """
    operands = Operands(a, w, offs, a_scale, w_scale)
    check_operands(operands, grouped=True)
    return _gemm(*operands, bool(fast_accum))


def _in_plain_torch(
    a: torch.Tensor,
    w: torch.Tensor,
    offs: torch.Tensor | None,
    a_scale: torch.Tensor | None,
    w_scale: torch.Tensor | None,
    fast_accum: bool,
) -> torch.Tensor:
    operands = Operands(a, w, offs, a_scale, w_scale)
    if a.numel() == 0 or w.numel() == 0:
        return operands.new_output().zero_()
    check_addresses(operands)
    return reference.evaluate(operands)


def _trace(*args: Any) -> torch.Tensor:
    return Operands(*args[:-1]).new_output()


_gemm = route("gemm", _in_plain_torch, "lowbit.gemm.launch:run_tuned", _trace, BF16.oldest)
