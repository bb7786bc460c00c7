"""Drop-in replacements for `nn.Linear`: one that trains, and one that holds a quantised weight."""

from typing import Any

import torch
from torch import Tensor, nn

from lowbit.training.api import check_recipe
from lowbit.training.dense import linear
from lowbit.training.sharded import is_sharded, sharded_frozen_linear, sharded_linear
from lowbit.training.weight_view import Frozen, WeightView
from lowbit.training.weights import QuantizedWeight, frozen_linear


class Linear(nn.Linear):
    """`nn.Linear`, with its three products rounded by one of `grouped_linear`'s recipes.

    The parameters keep their dtype, and are rounded anew on every call. The result has the input's
    dtype, or autocast's.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        recipe: str,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        check_recipe(recipe, {"in_features": in_features, "out_features": out_features})
        super().__init__(in_features, out_features, bias, device, dtype)
        self.recipe = recipe

    def forward(self, input: Tensor) -> Tensor:
        if is_sharded(input):
            return sharded_linear(input, self.weight, self.bias, self.recipe)
        return linear(input, self.weight, self.bias, self.recipe)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, recipe={self.recipe!r}"


class QuantizedLinear(Frozen, nn.Linear):
    """What `convert` makes of an `nn.Linear` for inference. Its `weight` is a `WeightView`."""

    quantized: QuantizedWeight

    def forward(self, input: Tensor) -> Tensor:
        # Much quicker than the attributes.
        quantized: Any = self._modules["quantized"]
        bias = self._parameters["bias"] if "bias" in self._parameters else self.bias  # noqa: SIM401
        if type(input) is not Tensor and is_sharded(input):
            return sharded_frozen_linear(input, quantized, bias)
        return frozen_linear(input, quantized, bias)

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.view_of("weight")

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
        elif isinstance(value, WeightView) and value.source.owner is self and value.part is None:
            pass  # peft assigns a layer its own weight when it unwraps it
        elif isinstance(value, nn.Parameter):
            self.widen(name, value)
        else:
            raise TypeError(f"weight must be an nn.Parameter, not a {type(value).__name__}")

    def held(self, name: str) -> list[QuantizedWeight]:
        return [self.quantized] if name == "weight" else []

    def widen(self, name: str, weight: nn.Parameter) -> None:
        del self.quantized, self.weight_dtype
        change_class(self, nn.Linear)
        self.register_parameter(name, weight)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, recipe={self.quantized.recipe!r}"


def freeze_linear(layer: Any, quantized: QuantizedWeight) -> None:
    dtype = layer.weight.dtype
    del layer.weight
    vars(layer).pop("recipe", None)
    change_class(layer, QuantizedLinear)
    layer.weight_dtype, layer.quantized = dtype, quantized.train(layer.training)


def own_class(module: nn.Module) -> type:
    """The module's class, without the one that FSDP wraps around it."""
    kind = type(module)
    return kind.__bases__[1] if kind.__bases__[0].__name__ == "FSDPModule" else kind


def change_class(module: nn.Module, new: type) -> None:
    """In place, so that the module's hooks and every reference to it still hold."""
    kind = type(module)
    if kind is not own_class(module):
        new = type(f"FSDP{new.__name__}", (kind.__bases__[0], new), dict(vars(kind)))
    module.__class__ = new
    # accelerate's hooks call the method that they found.
    if getattr(vars(module).get("_old_forward"), "__func__", None) is kind.forward:
        vars(module)["_old_forward"] = module.__class__.forward.__get__(module)
