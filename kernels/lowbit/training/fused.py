"""The MoE block's experts as one node of autograd, and as one operator a pass when traced."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lowbit.common.device import gpu_of
from lowbit.common.dispatch import as_operator
from lowbit.training.operators import trace_forward

_DTYPES = (torch.bfloat16, torch.float32)


def can_fuse(tokens: Tensor, gates: Tensor, weights: list[Tensor], experts: int) -> bool:
    """Whatever the kernels do not take goes through `grouped_linear`, and meets its checks."""
    width, hidden = tokens.shape[1], weights[1].shape[-1]
    shapes = [(g, *size) for g in (experts, 1) for size in ((2 * hidden, width), (width, hidden))]
    return (
        tokens.is_cuda
        and tokens.numel() > 0
        and tokens.dtype in _DTYPES
        and gates.dtype in _DTYPES
        and all(w.device == tokens.device and w.shape == shapes[i] for i, w in enumerate(weights))
    )


def run_experts(
    tokens: Tensor, gates: Tensor, choices: Tensor, weights: list[Tensor], recipe: str
) -> Tensor:
    """The shared expert's output plus the routed ones', in bfloat16."""
    needs = [tokens.requires_grad or gates.requires_grad, *(w.requires_grad for w in weights)]
    wanted = tuple(torch.is_grad_enabled() and need for need in needs)
    apply: Callable[..., Tensor] = _Experts.apply
    return apply(recipe, wanted, tokens, gates, choices, *weights)


class _Experts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recipe: str, wanted: tuple[bool, ...], *tensors: Tensor) -> Tensor:
        tokens, gates, choices, *weights = tensors
        out, *kept = _forward(tokens, gates, choices, weights, recipe, list(wanted))
        ctx.save_for_backward(*tensors, *kept)
        ctx.options = recipe, wanted
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tokens, gates, choices, *kept = ctx.saved_tensors
        weights, kept = kept[:4], kept[4:]
        if not torch.compiler.is_compiling():
            # Unless the graph is retained, `kept` now holds the last reference to each tensor.
            ctx.maybe_clear_saved_tensors()
        recipe, wanted = ctx.options
        grads = _backward(grad, tokens, gates, choices, weights, kept, recipe, list(wanted))
        needed = zip(grads, (wanted[0], *wanted), strict=True)
        of_tokens, of_gates, *of_weights = [grad if need else None for grad, need in needed]
        return None, None, of_tokens, of_gates, None, *of_weights


def _launch_forward(
    tokens: Tensor,
    gates: Tensor,
    choices: Tensor,
    weights: list[Tensor],
    recipe: str,
    wanted: list[bool],
) -> list[Tensor]:
    gpu_of(tokens.device).require(90, "MoeBlock")
    # Imported late, because Triton is slow to load and CPU builds of torch come without it.
    from lowbit.training.fused_passes import forward

    with torch.cuda.device(tokens.get_device()):
        return forward(tokens, gates, choices, weights, recipe, wanted)


def _launch_backward(
    grad: Tensor,
    tokens: Tensor,
    gates: Tensor,
    choices: Tensor,
    weights: list[Tensor],
    kept: list[Tensor],
    recipe: str,
    wanted: list[bool],
) -> list[Tensor]:
    from lowbit.training.fused_passes import backward

    with torch.cuda.device(tokens.get_device()):
        return backward(grad, tokens, gates, choices, weights, kept, recipe, wanted)


def _trace_forward(
    tokens: Tensor,
    gates: Tensor,
    choices: Tensor,
    weights: list[Tensor],
    recipe: str,
    wanted: list[bool],
) -> list[Tensor]:
    new = weights[0].new_empty
    results = [new(tokens.shape)]
    for i, rows in (0, choices.numel()), (2, tokens.shape[0]):
        for_x, for_first, for_second = wanted[0], wanted[i + 1], wanted[i + 2]
        x, hidden = new((rows, tokens.shape[1])), new((rows, weights[i + 1].shape[2]))
        gate_up, *first = trace_forward(x, weights[i], new(0), recipe, for_x, for_first)
        for_hidden = for_x or for_first
        _, *second = trace_forward(hidden, weights[i + 1], new(0), recipe, for_hidden, for_second)
        if recipe == "bf16":
            first[0] = x if for_first and i == 0 else first[0]
            second[0] = hidden if for_second else second[0]
        results += *first, gate_up if for_hidden else new(0), *second
    return results


def _trace_backward(
    grad: Tensor, tokens: Tensor, gates: Tensor, _: Any, weights: list[Tensor], *rest: Any
) -> list[Tensor]:
    wanted = rest[-1]
    needed = zip((tokens, gates, *weights), (wanted[0], *wanted), strict=True)
    return [x.new_empty(x.shape) if need else grad.new_empty(0) for x, need in needed]


_forward = as_operator("moe_experts", _launch_forward, _trace_forward)
_backward = as_operator("moe_experts_backward", _launch_backward, _trace_backward)
