"""The experts of transformers' MoE models, on lowbit's grouped GEMMs.

Such a module holds two stacks of weights, and looks up its forward pass in transformers' registry
by a name in its config. Llama 4's experts are not in that registry, so they get a subclass.
"""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lowbit.training.api import grouped_linear
from lowbit.training.dense import result_dtype
from lowbit.training.linear import change_class, own_class
from lowbit.training.sharded import is_sharded
from lowbit.training.weight_view import Frozen
from lowbit.training.weights import QuantizedWeight

IMPLEMENTATION = "lowbit"
# Where `quantized` holds each projection: not under its name, which peft would take for a layer.
PARTS = {f"{part}_proj": f"{part}_stack" for part in ("gate_up", "gate", "up", "down")}
_REGISTERED = ("config", "has_gate", "has_bias", "is_transposed")
_LLAMA4 = {"has_gate": True, "has_bias": False, "is_transposed": True, "is_concatenated": True}


def is_experts(module: nn.Module) -> bool:
    return is_llama4(module) or all(name in vars(module) for name in _REGISTERED)


def is_llama4(module: nn.Module, name: str = "Llama4TextExperts") -> bool:
    # peft parametrizes a stack while it adds its update, which renames the class.
    return own_class(module).__name__.removeprefix("Parametrized") == name


def trait(experts: nn.Module, name: str) -> bool:
    return bool(_LLAMA4.get(name) if is_llama4(experts) else getattr(experts, name, False))


def stack_names(experts: nn.Module) -> tuple[str, str]:
    return "gate_up_proj" if trait(experts, "has_gate") else "up_proj", "down_proj"


def as_stack(experts: nn.Module, weight: Tensor) -> Tensor:
    """Between the module's own layout and (G, N, K), either way."""
    return weight.mT if trait(experts, "is_transposed") else weight


def set_recipe(experts: Any, recipe: str) -> None:
    """Makes `run_experts` the forward pass. The stacks that are parameters compute by `recipe`."""
    if is_llama4(experts):
        _extend(experts, _Llama4Experts)
    elif "recipe" not in vars(experts):
        # The config is shared with layers that were not chosen, and perhaps with other models.
        experts.shared_config, experts.config = experts.config, copy.copy(experts.config)
        experts.config._experts_implementation_internal = IMPLEMENTATION
    experts.recipe = recipe


def route_llama4(model: nn.Module) -> None:
    """Makes Llama 4's blocks send each token to its own experts, and not to all of them."""
    for block in model.modules():
        converted = (isinstance(module, _Llama4Experts) for module in block.modules())
        if is_llama4(block, "Llama4TextMoe") and any(converted):
            _extend(block, _Llama4Block)


def freeze_stack(experts: Any, name: str, parts: dict[str, QuantizedWeight]) -> None:
    """`parts` has the stack under its name, or apart as "gate_proj" and "up_proj"."""
    dtype = getattr(experts, name).dtype
    delattr(experts, name)
    set_recipe(experts, "bf16")
    if not isinstance(experts, FrozenExperts):
        _extend(experts, FrozenExperts)
        experts.weight_dtype, experts.quantized = dtype, nn.ModuleDict()
    experts.quantized.update({PARTS[part]: stack for part, stack in parts.items()})
    experts.quantized.train(experts.training)


def registered_forward(experts: Any, *args: Tensor, **kwargs: Tensor) -> Tensor:
    """Models name the three arguments in their own ways, but agree on their order."""
    if "recipe" not in vars(experts):
        raise ValueError("lowbit's experts need a recipe; call lowbit.convert(model, recipe)")
    names = list(inspect.signature(type(experts).forward).parameters) if kwargs else []
    return run_experts(experts, *args, *(kwargs[name] for name in names if name in kwargs))


def run_experts(experts: Any, tokens: Tensor, choices: Tensor, gates: Tensor | None) -> Tensor:
    """The sum of each token's chosen experts, weighted by `gates`. Both are (tokens, top k).

    A choice past the last expert, which expert parallelism makes, adds nothing.
    """
    first, down = stack_names(experts)
    groups, top_k = _groups(experts), choices.shape[-1]
    dtype = result_dtype(tokens, tokens.shape[-1])
    # Each visit of a token to an expert is a row of its own, so nothing needs an atomic add.
    owners, order = choices.flatten().sort(stable=True)
    visits = torch.arange(len(order), device=order.device)
    inverse = torch.empty_like(order).scatter_(0, order, visits)
    every = torch.arange(groups, device=order.device)
    offs = torch.searchsorted(owners, every, right=True, out_int32=True)
    move: Callable[..., Tensor] = _Move.apply if torch.is_grad_enabled() else _move
    places = order // top_k, inverse.view(-1, top_k)

    rows = _project(experts, first, move(tokens.bfloat16(), *places, True), offs, owners)
    rows = _activate(experts, rows)
    weights = None if gates is None else gates.flatten().index_select(0, order)[:, None]
    normed = trait(experts, "has_post_expert_norm")
    if weights is not None and not normed and not trait(experts, "has_bias"):
        # The rest is linear, and the rows are usually narrowest here.
        rows, weights = rows * weights, None
    rows = _project(experts, down, rows.bfloat16(), offs, owners)
    if normed:
        rows = experts._apply_post_expert_norm(rows.to(tokens.dtype), owners.clamp(max=groups - 1))
    if weights is not None:
        rows = rows * weights.masked_fill(owners[:, None] >= groups, 0)
    return move(rows, *places, False).to(dtype)


def _groups(experts: Any) -> int:
    held = experts.held("down_proj") if isinstance(experts, FrozenExperts) else []
    return int((held[0] if held else experts.down_proj).shape[0])


def _activate(experts: Any, rows: Tensor) -> Tensor:
    out: Tensor = (experts._apply_gate if trait(experts, "has_gate") else experts.act_fn)(rows)
    return out


def _project(experts: Any, name: str, rows: Tensor, offs: Tensor, owners: Tensor) -> Tensor:
    held: list[Any] = experts.held(name) if isinstance(experts, FrozenExperts) else []
    if held:
        parts = [stack.multiply_groups(rows, offs) for stack in held]
        out: Tensor = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        for inner, outer in vars(experts).get("low_rank", {}).get(name, ()):
            narrow = grouped_linear(rows, inner, offs, recipe="bf16")
            out = out + grouped_linear(narrow, outer, offs, recipe="bf16")
    else:
        weight = getattr(experts, name)
        if is_sharded(weight):
            raise RuntimeError(f"{name} is still sharded; call the module that FSDP wraps")
        out = grouped_linear(
            rows, as_stack(experts, weight.bfloat16()), offs, recipe=experts.recipe
        )
    if trait(experts, "has_bias"):
        # Gathered in fp32, in which its gradient is then summed.
        bias = getattr(experts, f"{name}_bias").float()
        out = out + nn.functional.embedding(owners.clamp(max=len(bias) - 1), bias).to(out.dtype)
    return out


class _Move(torch.autograd.Function):
    """Copies tokens to their visits, or sums visits into tokens. Each is the other's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, tokens: Tensor, visits: Tensor, outwards: bool) -> Tensor:
        ctx.save_for_backward(tokens, visits)
        ctx.outwards = outwards
        return _move(x, tokens, visits, outwards)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        tokens, visits = ctx.saved_tensors
        return _move(grad, tokens, visits, not ctx.outwards), None, None, None


def _move(x: Tensor, tokens: Tensor, visits: Tensor, outwards: bool) -> Tensor:
    if outwards:
        return x.index_select(0, tokens)
    return x.index_select(0, visits.flatten()).view(*visits.shape, x.shape[1]).sum(1, dtype=x.dtype)


class _Extension(nn.Module):
    """Is mixed into a model's own class. pickle cannot find the result by name, so remakes it."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        kind, mixins = type(self), []
        while issubclass(kind, _Extension):
            mixin, kind = kind.__bases__
            mixins.append(mixin)
        return _remake, (kind, mixins[::-1]), self.__getstate__()


def _remake(kind: type, mixins: list[type]) -> Any:
    return object.__new__(functools.reduce(_mixed, mixins, kind))


@functools.cache
def _mixed(kind: type, mixin: type) -> type:
    # transformers and accelerate know modules by the names of their classes.
    return type(kind.__name__, (mixin, kind), {})


def _extend(module: nn.Module, mixin: type) -> None:
    if not isinstance(module, mixin):
        change_class(module, _mixed(own_class(module), mixin))


class FrozenExperts(_Extension, Frozen):
    quantized: nn.ModuleDict

    def held(self, name: str) -> list[QuantizedWeight]:
        if name not in stack_names(self):
            return []
        apart = name == "gate_up_proj" and PARTS["gate_proj"] in self.quantized
        keys = [PARTS[part] for part in (("gate_proj", "up_proj") if apart else (name,))]
        stacks: list[Any] = [self.quantized[key] for key in keys if key in self.quantized]
        return stacks

    def orient(self, weight: Tensor) -> Tensor:
        return as_stack(self, weight)

    def widen(self, name: str, weight: nn.Parameter) -> None:
        held = self.held(name)
        for key in [key for key, stack in self.quantized.items() if stack in held]:
            del self.quantized[key]
        self.register_parameter(name, weight)
        if not self.quantized:
            del self.quantized, self.weight_dtype
            change_class(self, own_class(self).__bases__[1])
            if "shared_config" in vars(self):
                self.config = vars(self).pop("shared_config")
                del self.recipe

    def __getattr__(self, name: str) -> Any:
        if name in PARTS and self.held(name):
            return self.view_of(name)
        return super().__getattr__(name)


class _Llama4Experts(_Extension):
    act_fn: Callable[[Tensor], Tensor]

    def forward(self, hidden_states: Tensor, choices: Tensor | None = None) -> Tensor:
        """With no `choices`, the rows are in one equal run for each expert, as in transformers."""
        rows = hidden_states.flatten(0, -2)
        if choices is None:
            run = max(len(rows) // _groups(self), 1)
            choices = torch.arange(len(rows), device=rows.device)[:, None] // run
        return run_experts(self, rows, choices, None)

    def _apply_gate(self, gate_up: Tensor) -> Tensor:
        gate, up = gate_up.chunk(2, dim=-1)
        return self.act_fn(gate) * up


class _Llama4Block(_Extension):
    def forward(self: Any, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
        tokens = hidden_states.reshape(-1, self.hidden_dim)
        scores, logits = self.router(tokens)
        # Llama 4 weights an expert's input, so the experts that score zero add nothing.
        gates, choices = scores.topk(self.top_k, dim=1)
        visits = (tokens[:, None] * gates[:, :, None]).flatten(0, 1)
        routed = self.experts(visits, choices.view(-1, 1)).unflatten(0, choices.shape)
        return self.shared_expert(tokens) + routed.sum(1, dtype=routed.dtype), logits
