"""The forward and backward passes, each routed to the kernels or the reference.

Under torch.compile each pass is one operator. Operators cannot return None, so a tensor of no
elements stands for whatever a call does not need.

Without `offs` the layer is dense: `a` is (..., K), `w` is (N, K), and there may be a bias.
"""

import math
from typing import Any

import torch
from torch import Tensor

from lowbit.common import layout
from lowbit.common.dispatch import route
from lowbit.training import reference


def keeps_quantized_input(a: Tensor, w: Tensor, recipe: str) -> bool:
    """Whether the backward pass takes `a` as the forward pass quantised it, at half the size."""
    return recipe != "bf16" and a.is_cuda and a.numel() > 0 and w.numel() > 0


def _forward(
    a: Tensor,
    w: Tensor,
    offs: Tensor | None,
    recipe: str,
    for_a: bool,
    for_w: bool,
    bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output; `a` quantised for w's gradient, and its scales; w's scales for a's gradient."""
    out = reference.output(*_grouped(a, w, offs), recipe, bias).view(*a.shape[:-1], w.shape[-2])
    return out, a.new_empty(0), a.new_empty(0), a.new_empty(0)


def _backward(
    grad: Tensor,
    w: Tensor,
    offs: Tensor | None,
    kept_a: Tensor,
    a_scales: Tensor,
    w_scales: Tensor,
    recipe: str,
    for_a: bool,
    for_w: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients of `a` and `w`."""
    rows, stack, ends = _grouped(grad, w, offs)
    grad_a, grad_w = w.new_empty(0), w.new_empty(0)
    if for_a:
        grad_a = reference.input_gradient(rows, stack, ends, recipe)
        grad_a = grad_a.view(*grad.shape[:-1], w.shape[-1])
    if for_w:
        grad_w = reference.weight_gradient(rows, layout.as_rows(kept_a), ends, recipe).view(w.shape)
    return grad_a, grad_w


def _grouped(a: Tensor, w: Tensor, offs: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    rows = layout.as_rows(a)
    return (
        (rows, w[None], torch.tensor([len(rows)], device="cpu")) if offs is None else (a, w, offs)
    )


def trace_forward(
    a: Tensor,
    w: Tensor,
    offs: Tensor | None,
    recipe: str,
    for_a: bool,
    for_w: bool,
    bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    kept_a, a_scales, w_scales = (a.new_empty(0) for _ in range(3))
    if keeps_quantized_input(a, w, recipe):
        groups, k = math.prod(w.shape[:-2]), w.shape[-1]
        if for_w:
            kept_a = layout.new_tiled(a, groups, (math.prod(a.shape[:-1]), k))
            if recipe == "mxfp8":
                a_scales = layout.new_block_scales(kept_a)
            elif recipe == "fp8_blockwise":
                a_scales = layout.new_tile_scales(kept_a)
            else:
                a_scales = layout.new_column_scales(a, groups, k)
        if for_a and recipe == "fp8_rowwise":
            w_scales = layout.new_column_scales(w, groups, k)
    return a.new_empty((*a.shape[:-1], w.shape[-2])), kept_a, a_scales, w_scales


def _trace_backward(grad: Tensor, w: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    *_, for_a, for_w = rest
    grad_a = w.new_empty((*grad.shape[:-1], w.shape[-1]) if for_a else (0,))
    return grad_a, w.new_empty(w.shape if for_w else (0,))


_RECIPES = "lowbit.training.recipes"
forward = route("grouped_linear", _forward, f"{_RECIPES}:forward", trace_forward)
backward = route("grouped_linear_backward", _backward, f"{_RECIPES}:backward", _trace_backward)
