"""`convert`: turns a model's linear layers and experts into lowbit's, in place."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from lowbit.common.checks import MAX_GROUPS, WIDE_DTYPES, check_choice
from lowbit.common.device import gpu_of
from lowbit.common.formats import FP8_BLOCK
from lowbit.models import experts, meta, released, roles
from lowbit.models.parallel import Shards, make_shardable
from lowbit.training.api import ALIGNMENTS
from lowbit.training.linear import Linear, QuantizedLinear, change_class, freeze_linear, own_class
from lowbit.training.moe import MoeBlock
from lowbit.training.sharded import is_sharded
from lowbit.training.stacks import quantize
from lowbit.training.weight_view import Frozen
from lowbit.training.weights import WEIGHTS, QuantizedWeight

Model = TypeVar("Model", bound=nn.Module)
Filter = Callable[[str, Any], bool]

# A weight is large from this many values on, or from a hundredth of its model's.
_LARGE = 2**20
_LOAD_INSTEAD = "load its checkpoint with quantization_config=lowbit.LowbitConfig()"


def convert(model: Model, recipe: str, *, filter: Filter | None = None) -> Model:
    """Makes the linear layers and the experts of `model` compute by `recipe`, and returns `model`.

    The recipes that end in "_weights" are for inference, and replace the weights. The others are
    for training, and keep the parameters. `filter(name, layer)` chooses among the layers; without
    one, all are chosen but the heads and the routers. Adapters never are. A warning names each
    chosen layer that cannot be converted, and each large weight of any other kind of module.
    """
    if not isinstance(model, nn.Module):
        raise ValueError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    check_choice("recipe", recipe, (*ALIGNMENTS, *WEIGHTS))
    carry_out(make_plan(model, recipe, filter))
    return model


@dataclass(frozen=True)
class Plan:
    model: nn.Module
    recipe: str
    layers: dict[str, nn.Module]


def make_plan(
    model: nn.Module, recipe: str, filter: Filter | None, tied: dict[str, str] | None = None
) -> Plan:
    """Chooses the layers, and warns of what is left. It changes nothing, as warnings may raise.

    `tied` pairs the names of weights that will be tied later.
    """
    adapters, spared = roles.adapters(model), roles.heads(model) | roles.routers(model)
    offered = {
        name: layer
        for name, layer in model.named_modules()
        if (isinstance(layer, nn.Linear) or experts.is_experts(layer)) and layer not in adapters
    }
    if filter is None:
        chosen = {name: layer for name, layer in offered.items() if layer not in spared}
        if left := [name for name in offered if name not in chosen]:
            logging.getLogger("lowbit").info("Left the heads and routers: %s", ", ".join(left))
    else:
        chosen = {name: layer for name, layer in offered.items() if _asks(filter, name, layer)}
    obstacles = {name: why for name, layer in chosen.items() if (why := obstacle(layer, recipe))}
    if recipe in WEIGHTS:
        fit = {name: layer for name, layer in chosen.items() if name not in obstacles}
        obstacles |= _ties(model, fit) | Shards(model).obstacles(fit)
        for pair in (tied or {}).items():
            for one, other in (pair, pair[::-1]):
                if (name := one.rpartition(".")[0]) in fit and other.rpartition(".")[0] not in fit:
                    obstacles[name] = f"its weight is tied to {other}"

    said = []
    if obstacles:
        said.append(f"lowbit left {len(obstacles)} of {len(chosen)} linear layers as they were:")
        said += [f"  {name or 'the model'}: {why}" for name, why in obstacles.items()]
    elif not chosen:
        said.append("lowbit found no nn.Linear to convert")
    if others := _large_weights(model, recipe, {*offered.values(), *adapters, *spared}):
        said += ["lowbit cannot convert these large weights:", *others]
    if said:
        warnings.warn("\n".join(said), stacklevel=3)
    return Plan(model, recipe, {n: layer for n, layer in chosen.items() if n not in obstacles})


def carry_out(plan: Plan) -> None:
    model, recipe = plan.model, plan.recipe
    if recipe in WEIGHTS:
        shards = Shards(model)
        shards.release()
        for holders in _holders(plan.layers).values():
            _, layer, field = holders[0]
            wide = getattr(layer, field)
            parts = quantize_weight(layer, field, shards.gather(wide), recipe)
            for _, layer, field in holders:
                freeze(layer, field, {n: shards.spread(q, layer, wide) for n, q in parts.items()})
                shards.adopt(layer, field)
        released.accept_state_dicts(model)
    else:
        for layer in plan.layers.values():
            if experts.is_experts(layer):
                experts.set_recipe(layer, recipe)
            else:
                change_class(layer, Linear)
                layer.recipe = recipe  # type: ignore[assignment]
    finish(model)


def finish(model: nn.Module) -> None:
    """Fits the rest of a model to its converted layers."""
    experts.route_llama4(model)
    make_shardable(model)
    _keep_off_fused_paths(model)
    meta.complete_loads(model)


def weight_names(layer: nn.Module) -> tuple[str, ...]:
    return experts.stack_names(layer) if experts.is_experts(layer) else ("weight",)


def frozen_weights(model: nn.Module) -> dict[str, tuple[Frozen, str]]:
    """The layer and the field of each quantised weight, by the key that it had when it was wide."""
    return {
        f"{name}.{field}".lstrip("."): (layer, field)
        for name, layer in model.named_modules(remove_duplicate=False)
        if isinstance(layer, Frozen)
        for field in weight_names(layer)
        if layer.held(field)
    }


def as_matrices(layer: nn.Module, weight: Tensor) -> Tensor:
    """One of the layer's weights, as (N, K) or (G, N, K)."""
    return experts.as_stack(layer, weight) if experts.is_experts(layer) else weight


def quantize_weight(
    layer: nn.Module, field: str, wide: Tensor, recipe: str
) -> dict[str, QuantizedWeight]:
    """The weight under its field, or as halves if a block would span an expert's projections."""
    matrices = as_matrices(layer, wide)
    fused = field == "gate_up_proj" and experts.trait(layer, "is_concatenated")
    if fused and recipe == "fp8_blockwise_weights":
        gate, up = matrices.chunk(2, -2)
        if gate.shape[-2] % FP8_BLOCK:
            return {"gate_proj": quantize(gate, recipe), "up_proj": quantize(up, recipe)}
    return {field: quantize(matrices, recipe)}


def freeze(layer: nn.Module, field: str, parts: dict[str, QuantizedWeight]) -> None:
    if experts.is_experts(layer):
        experts.freeze_stack(layer, field, parts)
    else:
        freeze_linear(layer, parts[field])


def obstacle(layer: nn.Module, recipe: str) -> str | None:
    """Why the layer cannot take the recipe."""
    fields = _wide_names(layer)
    if isinstance(layer, Frozen) and not fields:
        return f"it is already {layer.held(weight_names(layer)[0])[0].recipe}"
    if any("scale" in name for name, _ in layer.named_parameters(recurse=False)):
        return f"another library has quantised it; {_LOAD_INSTEAD}"
    if not experts.is_experts(layer) and own_class(layer) not in (nn.Linear, Linear):
        return f"it is a {type(layer).__name__}, which may compute something else"
    for field in fields:
        weight = getattr(layer, field, None)
        plain = type(weight) is nn.Parameter or is_sharded(weight)
        if weight is None or not plain or not _has_own_forward(layer):
            return "something else has replaced its weight or its forward method"
        if recipe in WEIGHTS and weight.is_meta and "_hf_hook" in vars(layer):
            return "it is offloaded; load it with quantization_config=lowbit.LowbitConfig(recipe)"
        if weight.dtype not in WIDE_DTYPES:
            return f"its weight is {weight.dtype}"
        if weight.is_cuda:
            gpu_of(weight.device)
        multiple = ALIGNMENTS.get(recipe, 16)
        if any(size % multiple for size in weight.shape[-2:]):
            return f"its weight is {tuple(weight.shape)}, not in multiples of {multiple}"
        if experts.is_experts(layer) and (weight.ndim != 3 or len(weight) > MAX_GROUPS):
            return f"its weight is {tuple(weight.shape)}, not at most {MAX_GROUPS} matrices"
    return None


def _has_own_forward(layer: nn.Module) -> bool:
    """The hooks that a `device_map` adds only move tensors before they call it."""
    hooked = type(getattr(layer, "_hf_hook", None)).__name__ == "AlignDevicesHook"
    forward = layer._old_forward if hooked else layer.forward
    return getattr(forward, "__func__", None) is type(layer).forward


def _wide_names(layer: nn.Module) -> list[str]:
    return [f for f in weight_names(layer) if not (isinstance(layer, Frozen) and layer.held(f))]


def _asks(filter: Filter, name: str, layer: nn.Module) -> bool:
    try:
        return filter(name, layer)
    except AttributeError:
        if not experts.is_experts(layer):
            raise
    # It reads what only linear layers have, so it is asked about one expert's first product.
    n, k = as_matrices(layer, getattr(layer, weight_names(layer)[0])).shape[-2:]
    return filter(name, nn.Linear(k, n, experts.trait(layer, "has_bias"), torch.device("meta")))


def _holders(layers: dict[str, nn.Module]) -> dict[int, list[tuple[str, nn.Module, str]]]:
    """The layers that hold each weight, by its id: more than one, where they are tied."""
    holders = defaultdict(list)
    for name, layer in layers.items():
        for field in _wide_names(layer):
            holders[id(getattr(layer, field))].append((name, layer, field))
    return holders


def _ties(model: nn.Module, layers: dict[str, nn.Module]) -> dict[str, str]:
    """The layers whose weight another module needs, since quantising would untie them."""
    holders = _holders(layers)
    obstacles: dict[str, str] = {}
    for name, module in model.named_modules():
        for field, parameter in module.named_parameters(name, recurse=False):
            names = [holder for holder, *_ in holders.get(id(parameter), ())]
            if name not in names:
                obstacles |= dict.fromkeys(names, f"its weight is tied to {field}")
    return obstacles


def _large_weights(model: nn.Module, recipe: str, known: set[nn.Module]) -> list[str]:
    large = min(_LARGE, sum(parameter.numel() for parameter in model.parameters()) / 100)
    skipped = (nn.Embedding, QuantizedWeight, *(() if recipe in WEIGHTS else (MoeBlock,)))
    return [
        f"  {field}: {tuple(weight.shape)}, in a {type(module).__name__}"
        for name, module in model.named_modules()
        if module not in known and not isinstance(module, skipped)
        if not isinstance(module, nn.utils.parametrize.ParametrizationList)
        for field, weight in module.named_parameters(name, recurse=False)
        if weight.ndim > 1 and weight.numel() >= large
    ]


def _keep_off_fused_paths(model: nn.Module) -> None:
    """In evaluation, torch's encoders would read their layers' weights instead of calling them."""
    for module in model.modules():
        fusible = isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer)
        if fusible and any(isinstance(m, Linear | QuantizedLinear) for m in module.modules()):
            if isinstance(module, nn.TransformerEncoder):
                module.use_nested_tensor = False
            elif isinstance(module, nn.TransformerEncoderLayer):
                module.activation_relu_or_gelu = 0
