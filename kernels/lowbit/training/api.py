"""The public `grouped_linear`, and its place in autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lowbit.training import operators
from lowbit.training.checks import check_arguments


def grouped_linear(a: Tensor, w: Tensor, offs: Tensor, *, recipe: str) -> Tensor:
    """Each group of rows of `a` (M, K) times its own `w[g].T`, differentiable in `a` and `w`.

    `a`, `w` (G, N, K) and the result (M, N) are bfloat16. `offs` (G,) is int32 and holds each
    group's end. Groups may have any size; rows past the last end come out zero and get no gradient.

    `recipe` says how the operands of all three products are rounded, anew on every call: "bf16",
    "fp8_rowwise", or "mxfp8", which is emulated on Hopper. N and K are multiples of 16, or of 32
    for "mxfp8".
    """
    check_arguments(a, w, offs, recipe)
    tracked = torch.is_grad_enabled()
    for_a, for_w = tracked and a.requires_grad, tracked and w.requires_grad
    apply: Callable[..., Tensor] = _GroupedLinear.apply
    return apply(a, w, offs, recipe, for_a, for_w)


def _is_traced(x: Tensor) -> bool:
    # Eager calls avoid the operators: they add host time, and their first call imports dynamo.
    return torch.compiler.is_compiling() or x.is_meta or type(x) not in (Tensor, torch.nn.Parameter)


class _GroupedLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, a: Tensor, w: Tensor, offs: Tensor, recipe: str, for_a: bool, for_w: bool
    ) -> Tensor:
        run = operators.forward_operator if _is_traced(a) else operators.forward
        out: Tensor
        out, kept_a, a_scales, w_scales = run(a, w, offs, recipe, for_a, for_w)
        if for_w and not operators.keeps_quantized_input(a, w, recipe):
            kept_a = a
        ctx.save_for_backward(w, offs, kept_a, a_scales, w_scales)
        ctx.options = recipe, for_a, for_w
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        run = operators.backward_operator if _is_traced(grad) else operators.backward
        grad_a, grad_w = run(grad, *ctx.saved_tensors, *ctx.options)
        _, for_a, for_w = ctx.options
        return grad_a if for_a else None, grad_w if for_w else None, None, None, None, None
