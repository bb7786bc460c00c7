"""`warm_up`: compiles a model's kernels before it meets its first input."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lowbit.common.device import Gpu, gpu_of
from lowbit.gemm.choice import telling_sizes
from lowbit.models import experts
from lowbit.training.linear import Linear, QuantizedLinear
from lowbit.training.moe import MoeBlock
from lowbit.training.sharded import is_sharded

# For experts whose config does not say how many a token visits.
_MOST_VISITS = 8


class _Use(NamedTuple):
    """How to call a layer: on rows of `width`, of which each token makes up to `visits`."""

    call: Callable[[Tensor], Tensor]
    like: Tensor
    width: int
    visits: int = 1


def warm_up(model: nn.Module, max_tokens: int) -> None:
    """Compiles every kernel that lowbit's layers in `model` need for 1 to `max_tokens` tokens.

    Call it once the model is on its GPU and has its dtype. If the model is in training mode and
    gradients are on, the backward passes are compiled too. It changes nothing in the model, and
    has nothing to do for layers on the CPU.
    """
    if not isinstance(model, nn.Module):
        raise ValueError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(max_tokens, int) or max_tokens < 1:
        raise ValueError(f"max_tokens must be a whole number of at least 1, not {max_tokens!r}")
    backward = model.training and torch.is_grad_enabled()
    for layer in {_kind(layer): layer for layer in model.modules() if _is_ours(layer)}.values():
        if any(map(is_sharded, (*layer.parameters(), *layer.buffers()))):
            raise ValueError("warm_up cannot call sharded layers; call it before sharding them")
        use = _use_of(layer)
        if gpu := _gpu_of(use.like):
            _exercise(layer, use, gpu, max_tokens, backward)


def _gpu_of(x: Tensor) -> Gpu | None:
    return gpu_of(x.device) if x.is_cuda else None


def _is_ours(layer: nn.Module) -> bool:
    converted = experts.is_experts(layer) and "recipe" in vars(layer)
    return converted or isinstance(layer, Linear | QuantizedLinear | MoeBlock)


def _kind(layer: nn.Module) -> tuple[object, ...]:
    """Equal for layers that launch the same kernels."""
    tensors = (*layer.parameters(), *layer.buffers())
    return (
        repr(layer),
        vars(layer).get("recipe"),
        *((x.shape, x.dtype, x.device, x.requires_grad) for x in tensors),
    )


def _use_of(layer: Any) -> _Use:
    if isinstance(layer, MoeBlock):
        return _Use(layer.forward, layer.router, layer.router.shape[1])
    if isinstance(layer, nn.Linear):
        return _Use(layer.forward, layer.weight, layer.in_features)
    down = layer.down_proj
    width = down.shape[2 if experts.trait(layer, "is_transposed") else 1]
    visits = getattr(getattr(layer, "config", None), "num_experts_per_tok", None) or _MOST_VISITS
    return _Use(functools.partial(_call_experts, layer), down, width, visits)


def _call_experts(layer: nn.Module, rows: Tensor) -> Tensor:
    # The kernels depend on how many rows there are, and not on where they go.
    return experts.run_experts(layer, rows, rows.new_zeros((len(rows), 1), dtype=torch.int64), None)


def _exercise(layer: nn.Module, use: _Use, gpu: Gpu, max_tokens: int, backward: bool) -> None:
    most, device = max_tokens * use.visits, use.like.device
    sizes = telling_sizes(most, gpu)
    if isinstance(layer, MoeBlock):
        # Its routed experts get top_k rows for each token.
        routed = telling_sizes(most * layer.top_k, gpu)
        sizes = sorted({*sizes, *(max(size // layer.top_k, 1) for size in routed)})
    zeros = torch.zeros((most, use.width), dtype=use.like.dtype, device=device)
    trained = [parameter for parameter in layer.parameters() if parameter.requires_grad]
    for size in sizes:
        with torch.no_grad():
            use.call(zeros[:size])
        if backward:
            x = zeros[:size].requires_grad_()
            out = use.call(x)
            torch.autograd.grad(out, [x, *trained], torch.zeros_like(out), allow_unused=True)
