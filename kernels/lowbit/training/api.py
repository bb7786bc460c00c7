"""The public `grouped_linear`, and its place in autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lowbit.common import checks
from lowbit.common.dispatch import once_differentiable
from lowbit.common.formats import MX_BLOCK
from lowbit.common.layout import as_rows
from lowbit.training import operators

# Each recipe, and what N and K must be multiples of.
ALIGNMENTS = {"bf16": 16, "fp8_rowwise": 16, "fp8_blockwise": 16, "mxfp8": MX_BLOCK}


def grouped_linear(a: Tensor, w: Tensor, offs: Tensor, *, recipe: str) -> Tensor:
    """Each group of rows of `a` (M, K) times its own `w[g].T`, differentiable in `a` and `w`.

    `a`, `w` (G, N, K) and the result (M, N) are bfloat16. `offs` (G,) is int32 and holds each
    group's end. Groups may have any size; rows past the last end come out zero and get no gradient.

    `recipe` says how the operands of all three products are rounded, anew on every call: "bf16",
    "fp8_rowwise", "fp8_blockwise", or "mxfp8", which is emulated on Hopper. N and K are multiples
    of 16, or of 32 for "mxfp8".
    """
    checks.check_tensor("a", a, (torch.bfloat16,), remedy="pass a.bfloat16()")
    checks.check_tensor("w", w, (torch.bfloat16,), beside=a, remedy="pass w.bfloat16()")
    checks.check_offsets(offs, a)
    checks.check_product(a.shape, "w", w.shape, offs)
    check_recipe(recipe, {"N": w.shape[1], "K": w.shape[2]})
    return differentiable_product(a, w, offs, None, recipe)


def differentiable_product(
    a: Tensor, w: Tensor, offs: Tensor | None, bias: Tensor | None, recipe: str
) -> Tensor:
    """Of checked arguments. See `operators` for a dense one."""
    tracked = torch.is_grad_enabled()
    for_a, for_w = tracked and a.requires_grad, tracked and w.requires_grad
    apply: Callable[..., Tensor] = _GroupedLinear.apply
    return apply(a, w, offs, bias, recipe, for_a, for_w)


def check_recipe(recipe: str, sizes: dict[str, int]) -> None:
    checks.check_choice("recipe", recipe, tuple(ALIGNMENTS))
    for name, size in sizes.items():
        checks.check_multiple(f"for {recipe}, {name}", size, ALIGNMENTS[recipe])


class _GroupedLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        a: Tensor,
        w: Tensor,
        offs: Tensor | None,
        bias: Tensor | None,
        recipe: str,
        for_a: bool,
        for_w: bool,
    ) -> Tensor:
        out, kept_a, a_scales, w_scales = operators.forward(a, w, offs, recipe, for_a, for_w, bias)
        if for_w and not operators.keeps_quantized_input(a, w, recipe):
            kept_a = a
        ctx.save_for_backward(w, offs, kept_a, a_scales, w_scales)
        ctx.options = recipe, for_a, for_w
        ctx.bias_dtype = bias.dtype if bias is not None and bias.requires_grad else None
        # Autograd lets nobody change a custom function's result in place if that is a view.
        return out.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_a, grad_w = operators.backward(grad, *ctx.saved_tensors, *ctx.options)
        _, for_a, for_w = ctx.options
        grad_bias = None if ctx.bias_dtype is None else as_rows(grad).sum(0, dtype=ctx.bias_dtype)
        grads = grad_a if for_a else None, grad_w if for_w else None, None, grad_bias
        return *grads, None, None, None
