"""The arithmetic of a dense layer that trains."""

import math

import torch
from torch import Tensor

from lowbit.common.checks import WIDE_DTYPES, check_tensor
from lowbit.training.api import grouped_linear


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, recipe: str) -> Tensor:
    """x @ weight.T + bias, in x's dtype or autocast's."""
    dtype = result_dtype(x, weight.shape[1])
    rows = as_rows(x).bfloat16()
    offs = torch.full((1,), rows.shape[0], dtype=torch.int32, device=rows.device)
    out = grouped_linear(rows, weight.bfloat16()[None], offs, recipe=recipe).to(dtype)
    if bias is not None:
        out = out + bias.to(dtype)
    return out.reshape(*x.shape[:-1], weight.shape[0])


def result_dtype(x: Tensor, width: int) -> torch.dtype:
    check_tensor("the input", x, WIDE_DTYPES, min_dims=1)
    if x.shape[-1] != width:
        raise ValueError(f"the input must have shape (..., {width}), not {tuple(x.shape)}")
    kind = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def as_rows(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
