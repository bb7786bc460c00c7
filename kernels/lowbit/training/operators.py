"""The forward and backward passes, each routed to the kernels or the reference.

Under torch.compile each pass is one operator. Operators cannot return None, so a tensor of no
elements stands for whatever a call does not need.
"""

from types import ModuleType

import torch
from torch import Tensor

from lowbit.training import layout, reference

_OLDEST_GPU = (9, 0)


def uses_kernels(a: Tensor, w: Tensor) -> bool:
    return a.is_cuda and a.numel() > 0 and w.numel() > 0


def keeps_quantized_input(a: Tensor, w: Tensor, recipe: str) -> bool:
    """Whether the backward pass takes `a` as the forward pass quantised it, at half the size."""
    return recipe != "bf16" and uses_kernels(a, w)


def forward(
    a: Tensor, w: Tensor, offs: Tensor, recipe: str, for_a: bool, for_w: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The output; `a` quantised for w's gradient, and its scales; w's scales for a's gradient."""
    results: tuple[Tensor | None, ...]
    if uses_kernels(a, w):
        with torch.cuda.device(a.device):
            results = _passes(a).forward(a, w, offs, recipe, for_a, for_w)
    elif a.numel() and w.numel():
        results = reference.output(a, w, offs, recipe), None, None, None
    else:
        results = a.new_zeros((a.shape[0], w.shape[1])), None, None, None
    out, kept_a, a_scales, w_scales = (a.new_empty(0) if t is None else t for t in results)
    return out, kept_a, a_scales, w_scales


def backward(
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
    if uses_kernels(grad, w):
        kept = layout.Scaled(kept_a, None if recipe == "bf16" else a_scales)
        with torch.cuda.device(grad.device):
            grad_a, grad_w = _passes(grad).backward(
                grad, w, offs, kept, w_scales, recipe, for_a, for_w
            )
    elif grad.numel() and w.numel():
        grad_a = reference.input_gradient(grad, w, offs, recipe) if for_a else None
        grad_w = reference.weight_gradient(grad, kept_a, offs, recipe) if for_w else None
    else:
        grad_a, grad_w = w.new_zeros((grad.shape[0], w.shape[2])), w.new_zeros(w.shape)
    return grad_a if for_a else w.new_empty(0), grad_w if for_w else w.new_empty(0)


def _passes(x: Tensor) -> ModuleType:
    if torch.version.hip or torch.cuda.get_device_capability(x.device) < _OLDEST_GPU:
        raise ValueError(
            "grouped_linear needs an NVIDIA GPU of compute capability 9.0 or newer, but the "
            f"tensors are on {torch.cuda.get_device_name(x.device)}. Move them to the CPU."
        )
    # Imported late, so that the CPU path needs no Triton.
    from lowbit.training.kernels import passes

    return passes


forward_operator = torch.library.custom_op("lowbit::grouped_linear", forward, mutates_args=())
backward_operator = torch.library.custom_op(
    "lowbit::grouped_linear_backward", backward, mutates_args=()
)


@forward_operator.register_fake
def _trace_forward(
    a: Tensor, w: Tensor, offs: Tensor, recipe: str, for_a: bool, for_w: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    kept_a, a_scales, w_scales = (a.new_empty(0) for _ in range(3))
    if keeps_quantized_input(a, w, recipe):
        groups, blockwise = w.shape[0], recipe == "mxfp8"
        if for_w:
            kept_a = layout.new_tiled(a, groups)
            a_scales = (
                layout.new_block_scales(kept_a)
                if blockwise
                else layout.new_column_scales(a, groups)
            )
        if for_a and not blockwise:
            w_scales = layout.new_column_scales(w, groups)
    return a.new_empty((a.shape[0], w.shape[1])), kept_a, a_scales, w_scales


@backward_operator.register_fake
def _trace_backward(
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
    grad_a = w.new_empty((grad.shape[0], w.shape[2]) if for_a else (0,))
    return grad_a, w.new_empty(w.shape if for_w else (0,))
