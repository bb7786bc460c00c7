"""The forward and backward passes, each routed to the kernels or the reference.

Under torch.compile each pass is one operator. Operators cannot return None, so a tensor of no
elements stands for whatever a call does not need.
"""

from typing import Any

from torch import Tensor

from lowbit.common import layout
from lowbit.common.dispatch import route
from lowbit.training import reference


def keeps_quantized_input(a: Tensor, w: Tensor, recipe: str) -> bool:
    """Whether the backward pass takes `a` as the forward pass quantised it, at half the size."""
    return recipe != "bf16" and a.is_cuda and a.numel() > 0 and w.numel() > 0


def _forward(
    a: Tensor, w: Tensor, offs: Tensor, recipe: str, for_a: bool, for_w: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output; `a` quantised for w's gradient, and its scales; w's scales for a's gradient."""
    return reference.output(a, w, offs, recipe), a.new_empty(0), a.new_empty(0), a.new_empty(0)


def _backward(
    grad: Tensor,
    w: Tensor,
    offs: Tensor,
    kept_a: Tensor,
    a_scales: Tensor,
    w_scales: Tensor,
    recipe: str,
    for_a: bool,
    for_w: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients of `a` and `w`."""
    return (
        reference.input_gradient(grad, w, offs, recipe) if for_a else w.new_empty(0),
        reference.weight_gradient(grad, kept_a, offs, recipe) if for_w else w.new_empty(0),
    )


def trace_forward(
    a: Tensor, w: Tensor, offs: Tensor, recipe: str, for_a: bool, for_w: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    kept_a, a_scales, w_scales = (a.new_empty(0) for _ in range(3))
    if keeps_quantized_input(a, w, recipe):
        if for_w:
            kept_a = layout.new_tiled(a, w.shape[0])
            a_scales = layout.new_column_scales(a, w.shape[0], w.shape[2])
        if for_w and recipe == "mxfp8":
            a_scales = layout.new_block_scales(kept_a)
        if for_a and recipe != "mxfp8":
            w_scales = layout.new_column_scales(w, w.shape[0], w.shape[2])
    return a.new_empty((a.shape[0], w.shape[1])), kept_a, a_scales, w_scales


def _trace_backward(grad: Tensor, w: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    *_, for_a, for_w = rest
    grad_a = w.new_empty((grad.shape[0], w.shape[2]) if for_a else (0,))
    return grad_a, w.new_empty(w.shape if for_w else (0,))


_RECIPES = "lowbit.training.recipes"
forward = route("grouped_linear", _forward, f"{_RECIPES}:forward", trace_forward, replay=False)
backward = route(
    "grouped_linear_backward", _backward, f"{_RECIPES}:backward", _trace_backward, replay=False
)
