"""The public GEMMs."""

import torch

from lowbit.gemm import reference
from lowbit.gemm.checks import check_addresses, check_grouped, check_rowwise
from lowbit.gemm.problem import Operands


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
    check_rowwise(a, b, a_scale, b_scale)
    return _call(Operands(a, b, None, a_scale, b_scale), fast_accum)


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
    check_grouped(a, w, offs, a_scale, w_scale)
    return _call(Operands(a, w, offs, a_scale, w_scale), fast_accum)


def _call(operands: Operands, fast_accum: bool) -> torch.Tensor:
    # The custom op adds launch time, and its first call imports torch._dynamo. It is for tracing,
    # and for autograd, so that backward() fails instead of skipping these gradients in silence.
    traced = torch.compiler.is_compiling() or type(operands.a) is not torch.Tensor
    if traced or operands.a.is_meta or _wants_gradient(operands):
        out: torch.Tensor = torch.ops.lowbit.gemm(*operands, fast_accum)
        return out
    return _compute(*operands, fast_accum)


def _wants_gradient(operands: Operands) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in operands)


def _compute(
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
    if not a.is_cuda:
        return reference.evaluate(operands)
    # Imported here because Triton takes a while to load, and CPU builds of torch come without it.
    from lowbit.gemm.launch import run_tuned

    return run_tuned(operands, bool(fast_accum))


_op = torch.library.custom_op("lowbit::gemm", _compute, mutates_args=())


@_op.register_fake
def _trace(
    a: torch.Tensor,
    w: torch.Tensor,
    offs: torch.Tensor | None,
    a_scale: torch.Tensor | None,
    w_scale: torch.Tensor | None,
    fast_accum: bool,
) -> torch.Tensor:
    return Operands(a, w, offs, a_scale, w_scale).new_output()
