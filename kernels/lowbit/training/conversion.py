"""`convert`: turns a model's linear layers into lowbit's, in place."""

import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

from lowbit.common.checks import WIDE_DTYPES, check_choice
from lowbit.common.device import gpu_of
from lowbit.training.api import ALIGNMENTS
from lowbit.training.linear import Linear, QuantizedLinear
from lowbit.training.weights import WEIGHTS

Model = TypeVar("Model", bound=nn.Module)


def convert(
    model: Model, recipe: str, *, filter: Callable[[str, nn.Linear], bool] | None = None
) -> Model:
    """Makes each `nn.Linear` of `model` compute by `recipe`, and returns `model`.

    "bf16", "fp8_rowwise" and "mxfp8" are for training, and keep the parameters. "fp8_weights" and
    "nvfp4_weights" are for inference, and replace the weights. `filter(name, layer)` chooses among
    the layers. One that is chosen and cannot be converted is left alone, and a warning names it.
    """
    if not isinstance(model, nn.Module):
        raise ValueError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    check_choice("recipe", recipe, (*ALIGNMENTS, *WEIGHTS))
    chosen = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | QuantizedLinear)
        if filter is None or filter(name, layer)  # type: ignore[arg-type]
    }
    obstacles = {name: why for name, layer in chosen.items() if (why := _obstacle(layer, recipe))}
    # The layers that hold each weight: more than one, where they are tied.
    sharers: dict[int, dict[str, nn.Module]] = defaultdict(dict)
    for name, layer in chosen.items():
        if name not in obstacles:
            sharers[id(layer.weight)][name] = layer
    if recipe in WEIGHTS:
        obstacles |= _set_aside_ties(model, sharers)

    if obstacles:
        # Before anything changes, in case warnings are errors.
        lines = "".join(f"\n  {name or 'the model'}: {why}" for name, why in obstacles.items())
        count = f"{len(obstacles)} of {len(chosen)}"
        warnings.warn(f"lowbit left {count} linear layers as they were:{lines}", stacklevel=2)
    elif not chosen:
        warnings.warn("lowbit found no nn.Linear to convert", stacklevel=2)
    for layers in sharers.values():
        _change(list(layers.values()), recipe)
    _keep_off_fused_paths(model)
    return model


def _obstacle(layer: nn.Module, recipe: str) -> str | None:
    if isinstance(layer, QuantizedLinear):
        return f"it is already {layer.quantized.recipe}"
    if type(layer) not in (nn.Linear, Linear):
        return f"it is a {type(layer).__name__}, which may compute something else"
    weight = layer.weight
    if type(weight) is not nn.Parameter or "forward" in vars(layer):
        return "something else has replaced its weight or its forward method"
    if weight.dtype not in WIDE_DTYPES:
        return f"its weight is {weight.dtype}"
    if weight.is_cuda:
        gpu_of(weight.device)
    multiple = ALIGNMENTS.get(recipe, 16)
    if any(size % multiple for size in weight.shape):
        return f"its weight is {tuple(weight.shape)}, not in multiples of {multiple}"
    return None


def _set_aside_ties(model: nn.Module, sharers: dict[int, dict[str, nn.Module]]) -> dict[str, str]:
    """Removes the layers whose weight another module needs, since quantising would untie them."""
    obstacles: dict[str, str] = {}
    for name, module in model.named_modules():
        for field, parameter in module.named_parameters(name, recurse=False):
            if id(parameter) in sharers and name not in sharers[id(parameter)]:
                why = f"its weight is tied to {field}"
                obstacles |= dict.fromkeys(sharers.pop(id(parameter)), why)
    return obstacles


def _change(layers: list[Any], recipe: str) -> None:
    """Changes the layers' class, so that their hooks and every reference to them still hold."""
    quantized = WEIGHTS[recipe](layers[0].weight) if recipe in WEIGHTS else None
    for layer in layers:
        if quantized is None:
            layer.__class__, layer.recipe = Linear, recipe
        else:
            del layer.weight
            vars(layer).pop("recipe", None)
            layer.__class__, layer.quantized = QuantizedLinear, quantized.train(layer.training)


def _keep_off_fused_paths(model: nn.Module) -> None:
    """In evaluation, torch's encoders would read their layers' weights instead of calling them."""
    for module in model.modules():
        fusible = isinstance(module, nn.TransformerEncoder | nn.TransformerEncoderLayer)
        if fusible and any(isinstance(m, Linear | QuantizedLinear) for m in module.modules()):
            if isinstance(module, nn.TransformerEncoder):
                module.use_nested_tensor = False
            elif isinstance(module, nn.TransformerEncoderLayer):
                module.activation_relu_or_gelu = 0
