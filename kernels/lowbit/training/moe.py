"""Llama 4 Scout's mixture-of-experts block."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lowbit.common.checks import MAX_GROUPS
from lowbit.training import fused
from lowbit.training.api import check_recipe, grouped_linear

# Takes `grouped_linear`'s a, w and offs.
Linear = Callable[[Tensor, Tensor, Tensor], Tensor]


class MoeBlock(nn.Module):
    """A router, SwiGLU experts that each token visits `top_k` of, and a shared one that all do.

    As in Llama 4, the sigmoid of a chosen expert's logit scales that expert's input. The default
    sizes are Scout's. Maps (..., width) to the same shape and dtype. The experts compute by
    `recipe`, from bfloat16 copies if the parameters are wider. The router is never quantised.
    """

    # For a block that was pickled without one.
    top_k = 1

    def __init__(
        self,
        width: int = 5120,
        expert_width: int = 8192,
        experts: int = 16,
        *,
        recipe: str,
        top_k: int = 1,
        device: torch.device | str | None = None,
        dtype: torch.dtype = torch.bfloat16,
    ) -> None:
        super().__init__()
        if min(width, expert_width) < 1 or not 1 <= experts <= MAX_GROUPS:
            raise ValueError(
                f"the widths must be positive and experts from 1 to {MAX_GROUPS}, "
                f"not {width}, {expert_width} and {experts}"
            )
        check_recipe(recipe, {"width": width, "expert_width": expert_width})
        if not isinstance(top_k, int) or not 1 <= top_k <= experts:
            raise ValueError(f"top_k must be a whole number from 1 to {experts=}, not {top_k!r}")
        self.recipe, self.top_k = recipe, top_k

        def weight(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape, device=device, dtype=dtype))

        self.router = weight(experts, width)
        # The gate's rows, then the up projection's: one product, so the input is quantised once.
        self.gate_up = weight(experts, 2 * expert_width, width)
        self.down = weight(experts, width, expert_width)
        self.shared_gate_up = weight(1, 2 * expert_width, width)
        self.shared_down = weight(1, width, expert_width)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        return run_block(self, x)

    def extra_repr(self) -> str:
        experts, width, expert_width = self.down.shape
        routing = f", top_k={self.top_k}" if self.top_k > 1 else ""
        return f"{width=}, {expert_width=}, {experts=}, recipe={self.recipe!r}{routing}"


def run_block(block: MoeBlock, x: Tensor, linear: Linear | None = None) -> Tensor:
    """The block. Given any grouped product, it runs on that, with torch's operators in between."""
    experts, width = block.router.shape
    if x.ndim == 0 or x.shape[-1] != width or not x.is_floating_point():
        raise ValueError(
            f"x must be floating-point, of shape (..., {width}), not {x.dtype} {tuple(x.shape)}"
        )
    tokens, top_k = x.reshape(-1, width), block.top_k
    logits = nn.functional.linear(tokens.to(block.router.dtype), block.router)
    # Not topk for one expert, since it breaks ties in another way than max.
    logit, choices = logits.topk(top_k) if top_k > 1 else logits.max(dim=1, keepdim=True)
    gates = logit.sigmoid()
    parameters = block.gate_up, block.down, block.shared_gate_up, block.shared_down
    weights = [weight.bfloat16() for weight in parameters]
    if linear is None and fused.can_fuse(tokens, gates, weights, experts):
        check_recipe(block.recipe, {"width": width, "expert_width": block.down.shape[2]})
        out = fused.run_experts(tokens, gates, choices, weights, block.recipe)
    else:
        linear = linear or functools.partial(grouped_linear, recipe=block.recipe)
        out = _run_experts(tokens, gates, choices, weights, linear)
    return out.to(x.dtype).view(x.shape)


def _run_experts(
    tokens: Tensor, gates: Tensor, choices: Tensor, weights: list[Tensor], linear: Linear
) -> Tensor:
    top_k, device = choices.shape[1], choices.device
    # Each visit of a token to an expert is a row of its own, so nothing needs an atomic add.
    sorted_choices, order = choices.flatten().sort(stable=True)
    inverse = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=device))
    every_expert = torch.arange(len(weights[0]), device=device)
    offs = torch.searchsorted(sorted_choices, every_expert, right=True, out_int32=True)

    permute: Callable[..., Tensor] = _Permute.apply
    gated = (tokens[:, None] * gates[:, :, None]).bfloat16().flatten(0, 1)
    routed = _swiglu(permute(gated, order, inverse), weights[0], weights[1], offs, linear)
    # The last offset is the number of visits, which gives one group of all the tokens.
    whole = offs[-1:] // top_k if top_k > 1 else offs[-1:]
    shared = _swiglu(tokens.bfloat16(), weights[2], weights[3], whole, linear)
    routed = permute(routed, inverse, order)
    if top_k > 1:
        routed = routed.unflatten(0, (-1, top_k)).sum(1, dtype=routed.dtype)
    return shared + routed


def _swiglu(x: Tensor, gate_up: Tensor, down: Tensor, offs: Tensor, linear: Linear) -> Tensor:
    gate, up = linear(x, gate_up, offs).chunk(2, dim=1)
    return linear(nn.functional.silu(gate) * up, down, offs)


class _Permute(torch.autograd.Function):
    """x[order]. Autograd would scatter the gradient with atomic adds; a permutation needs none."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
        ctx.save_for_backward(inverse)
        return x.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(0, ctx.saved_tensors[0]), None, None
