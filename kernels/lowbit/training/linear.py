"""Drop-in replacements for `nn.Linear`: one that trains, and one that holds a quantised weight."""

import torch
from torch import Tensor, nn

from lowbit.training.api import check_recipe
from lowbit.training.dense import linear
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
        return linear(input, self.weight, self.bias, self.recipe)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, recipe={self.recipe!r}"


class QuantizedLinear(nn.Module):
    """What `convert` makes of an `nn.Linear` for inference. It has no `weight` to train."""

    in_features: int
    out_features: int
    quantized: QuantizedWeight
    bias: Tensor | None

    def forward(self, input: Tensor) -> Tensor:
        return frozen_linear(input, self.quantized, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, recipe={self.quantized.recipe!r}"
