"""`grouped_linear` in plain torch: what CPU tensors run, and what the kernels are checked against.

Each of the three products rounds both operands along its contracted axis, then sums in float64.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from lowbit.casts import reference as casts
from lowbit.common.formats import FP8_BLOCK, MX_BLOCK
from lowbit.common.layout import group_rows


def output(a: Tensor, w: Tensor, offs: Tensor, recipe: str, bias: Tensor | None = None) -> Tensor:
    out = a.new_zeros((a.shape[0], w.shape[1]))
    if bias is not None:
        out += bias
    for group, rows in _groups(offs, a, out):
        out[rows] = _product(a[rows], w[group], recipe, FP8_BLOCK) + (0 if bias is None else bias)
    return out


def input_gradient(grad: Tensor, w: Tensor, offs: Tensor, recipe: str) -> Tensor:
    return output(grad, w.mT, offs, recipe)


def weight_gradient(grad: Tensor, a: Tensor, offs: Tensor, recipe: str) -> Tensor:
    out = a.new_zeros((offs.shape[0], grad.shape[1], a.shape[1]))
    for group, rows in _groups(offs, a, out):
        out[group] = _product(grad[rows].T, a[rows].T, recipe, 1)
    return out


def grouped_linear(a: Tensor, w: Tensor, offs: Tensor, *, recipe: str) -> Tensor:
    """Differentiable, on any device. It reads the offsets on the host."""
    return _apply(a, w, offs, recipe)


class _GroupedLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, w: Tensor, offs: Tensor, recipe: str) -> Tensor:
        ctx.save_for_backward(a, w, offs)
        ctx.recipe = recipe
        return output(a, w, offs, recipe)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        a, w, offs = ctx.saved_tensors
        grad_a = input_gradient(grad, w, offs, ctx.recipe)
        return grad_a, weight_gradient(grad, a, offs, ctx.recipe), None, None


_apply: Callable[..., Tensor] = _GroupedLinear.apply


def _groups(offs: Tensor, a: Tensor, out: Tensor) -> Iterable[tuple[int, slice]]:
    # With nothing to sum the offsets go unread, so that a CUDA graph can hold such a call.
    return group_rows(offs, a.shape[0]) if a.numel() and out.numel() else ()


def _product(left: Tensor, right: Tensor, recipe: str, block_rows: int) -> Tensor:
    return _rounded(left, recipe, 1).double() @ _rounded(right, recipe, block_rows).double().T


def _rounded(x: Tensor, recipe: str, block_rows: int) -> Tensor:
    """The values that the recipe's format holds for x, scaled along the last axis."""
    if recipe == "fp8_rowwise":
        return casts.dequantize_fp8(*casts.quantize_fp8_rowwise(x, pow2=True))
    if recipe == "fp8_blockwise":
        quantized = casts.quantize_fp8_blockwise(x, block_rows, pow2=True)
        return casts.dequantize_fp8_blockwise(*quantized, block_rows)
    if recipe == "mxfp8":
        length = x.shape[-1]
        padded = torch.nn.functional.pad(x, (0, -length % MX_BLOCK))
        return casts.dequantize_mxfp8(*casts.quantize_mxfp8(padded, mode="rceil"))[:, :length]
    return x
