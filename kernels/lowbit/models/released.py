"""Loads the state dicts of version 0.1.0, which quantised heads and routers, and left experts."""

from typing import Any

from torch import nn

from lowbit.models import experts, roles
from lowbit.training.linear import freeze_linear
from lowbit.training.stacks import quantize


def accept_state_dicts(model: nn.Module) -> None:
    if not any(getattr(h, "hook", h) is _follow for h in model._load_state_dict_pre_hooks.values()):
        model.register_load_state_dict_pre_hook(_follow)


def _follow(model: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Makes those layers hold their weights in the way that the state dict does."""
    if not any(key.endswith("quantized.codes") for key in state):
        return
    spared = roles.heads(model) | roles.routers(model)
    for name, layer in list(model.named_modules()):
        path = f"{prefix}{name}." if name else prefix
        if isinstance(layer, experts.FrozenExperts):
            for field in [f for f in experts.stack_names(layer) if layer.held(f)]:
                if path + field in state and state[path + field].ndim == 3:
                    layer.widen(field, nn.Parameter(layer.dequantized(field)))
        elif type(layer) is nn.Linear and layer in spared and f"{path}quantized.codes" in state:
            recipe = "nvfp4_weights" if f"{path}quantized.tensor_scale" in state else "fp8_weights"
            freeze_linear(layer, quantize(layer.weight, recipe))
