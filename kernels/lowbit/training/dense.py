"""The arithmetic of a dense layer that trains."""

import math

import torch
from torch import Tensor

from lowbit.common.checks import WIDE_DTYPES, check_product, check_tensor
from lowbit.common.device import gpu_of
from lowbit.common.layout import as_rows
from lowbit.training.api import check_recipe, differentiable_product, grouped_linear

# fp8 gains where the products take longer than the casts and the launches. Fitted on an H100: the
# least M·N·K, and the least M·N·K for each element of the three matrices.
_LEAST_PRODUCTS = 40 * 10**9
_LEAST_REUSE = {"fp8_rowwise": 800, "fp8_blockwise": 1100}


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, recipe: str) -> Tensor:
    """x @ weight.T + bias, in x's dtype or autocast's."""
    n, k = weight.shape
    dtype = result_dtype(x, k)
    if not x.dtype == weight.dtype == torch.bfloat16:
        x, weight = x.bfloat16(), weight.bfloat16()
    m = x.numel() // k if k else math.prod(x.shape[:-1])
    # A wider result takes its bias afterwards, so that neither it nor its gradient is rounded.
    fused = bias if dtype == torch.bfloat16 else None
    if x.is_cuda and stays_in_bf16(m, n, k, recipe):
        if not torch.compiler.is_compiling():
            # Now, and not once a batch is large enough.
            gpu_of(x.device).require(90, "Linear")
        out = torch.nn.functional.linear(x, weight, None if fused is None else fused.bfloat16())
    elif recipe in ("bf16", "mxfp8"):
        offs, fused = torch.full((1,), m, dtype=torch.int32, device=x.device), None
        out = grouped_linear(as_rows(x), weight[None], offs, recipe=recipe).view(*x.shape[:-1], n)
    else:
        check_tensor("the weight", weight, WIDE_DTYPES, beside=x)
        check_recipe(recipe, {})
        check_product((m, k), "the weight", (n, k), None)
        out = differentiable_product(x, weight, None, fused, recipe)
    if dtype != out.dtype:
        out = out.to(dtype)
    return out if bias is None or fused is not None else out + bias.to(dtype)


def stays_in_bf16(m: int, n: int, k: int, recipe: str) -> bool:
    """Whether a GPU leaves the layer to torch. mxfp8 is chosen for its rounding, so never."""
    if recipe not in _LEAST_REUSE:
        return recipe == "bf16"
    products = m * n * k
    return products < _LEAST_PRODUCTS or products < _LEAST_REUSE[recipe] * (m * n + m * k + n * k)


def result_dtype(x: Tensor, width: int) -> torch.dtype:
    # Small layers wait for the host, so the usual input is told apart in the fewest steps.
    usual = type(x) is Tensor and x.dtype == torch.bfloat16 and x.is_cuda and x.ndim
    if usual and x.shape[-1] == width and not torch.is_autocast_enabled("cuda"):
        return torch.bfloat16
    check_tensor("the input", x, WIDE_DTYPES, min_dims=1)
    if x.shape[-1] != width:
        raise ValueError(f"the input must have shape (..., {width}), not {tuple(x.shape)}")
    kind = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype
