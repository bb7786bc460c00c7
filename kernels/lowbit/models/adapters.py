"""peft's LoRA on quantised experts. Linear layers need nothing: their `weight` serves peft.

peft finds a stack among a module's parameters, and adds its update to the whole stack on each call.
A quantised stack is neither a parameter nor fit to add to, so the update runs beside it.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from lowbit.models.conversion import frozen_weights
from lowbit.models.experts import FrozenExperts, is_llama4, stack_names
from lowbit.models.patches import wrap


def teach_tuners(tuners_utils: Any) -> None:
    wrap(tuners_utils.BaseTuner, "inject_adapter", _inject)


def teach_lora(layer: Any) -> None:
    wrap(layer.ParamWrapper, "_activate_lora", _activate)


def teach_copies(other: Any) -> None:
    wrap(other.ModulesToSaveWrapper, "update", _copy_to_train)


def _copy_to_train(
    original: Callable[..., None], wrapper: Any, adapter_name: str, *args: Any, **kwargs: Any
) -> None:
    """peft trains a copy of each of its `modules_to_save`, so that needs wide weights."""
    original(wrapper, adapter_name, *args, **kwargs)
    active = adapter_name == wrapper.active_adapter
    for layer, field in set(frozen_weights(wrapper.modules_to_save[adapter_name]).values()):
        layer.widen(field, nn.Parameter(layer.dequantized(field), requires_grad=active))


def _inject(
    original: Callable[..., Any], tuner: Any, model: nn.Module, *args: Any, **kwargs: Any
) -> Any:
    frozen: list[Any] = [module for module in model.modules() if isinstance(module, FrozenExperts)]
    stacks = [(m, name) for m in frozen for name in stack_names(m) if m.held(name)]
    for module, name in stacks:
        module._parameters[name] = module.view_of(name)
    try:
        return original(tuner, model, *args, **kwargs)
    finally:
        for module, name in stacks:
            del module._parameters[name]


def _activate(original: Callable[..., Any], wrapper: Any, adapters: list[str]) -> Any:
    base = wrapper.get_base_layer()
    if isinstance(base, FrozenExperts) and base.held(wrapper.parameter_name):
        factors = [_factors(wrapper, name) for name in adapters if name in wrapper.lora_A]
        return _beside(base, wrapper.parameter_name, factors)
    return original(wrapper, adapters)


def _factors(wrapper: Any, adapter: str) -> tuple[Tensor, Tensor]:
    """(G, R, K) and (G, N, R), whose product is the update. The GEMMs want R a multiple of 16."""
    groups, rank = wrapper.num_experts, wrapper.r[adapter]
    inner = wrapper.lora_A[adapter].weight.unflatten(0, (groups, rank))
    outer = wrapper.lora_B[adapter].weight.unflatten(1, (rank, groups)).permute(2, 0, 1)
    outer = outer * wrapper.scaling[adapter]
    if is_llama4(wrapper.get_base_layer()):
        # peft does not know that these stacks are transposed, and so has its factors reversed.
        inner, outer = outer.mT, inner.mT
    padding = -rank % 16
    inner, outer = (
        nn.functional.pad(inner, (0, 0, 0, padding)),
        nn.functional.pad(outer, (0, padding)),
    )
    return inner.bfloat16(), outer.bfloat16()


@contextlib.contextmanager
def _beside(experts: nn.Module, name: str, factors: list[tuple[Tensor, Tensor]]) -> Iterator[None]:
    updates = vars(experts).setdefault("low_rank", {})
    updates[name] = factors
    try:
        yield
    finally:
        del updates[name]
