"""The rules that `grouped_linear`'s arguments must keep. They read only metadata."""

import torch
from torch import Tensor

from lowbit.casts.checks import check_choice
from lowbit.casts.formats import MX_BLOCK
from lowbit.gemm.checks import MAX_GROUPS, MAX_SIZE

# Each recipe, and what N and K must be multiples of.
ALIGNMENTS = {"bf16": 16, "fp8_rowwise": 16, "mxfp8": MX_BLOCK}


def check_recipe(recipe: str, sizes: dict[str, int]) -> None:
    check_choice("recipe", recipe, tuple(ALIGNMENTS))
    for name, size in sizes.items():
        if size % ALIGNMENTS[recipe]:
            raise ValueError(
                f"{name} must be a multiple of {ALIGNMENTS[recipe]} for {recipe}, not {size}; "
                "pad it"
            )


def check_arguments(a: Tensor, w: Tensor, offs: Tensor, recipe: str) -> None:
    wanted = (("a", a, torch.bfloat16), ("w", w, torch.bfloat16), ("offs", offs, torch.int32))
    for name, tensor, dtype in wanted:
        if not isinstance(tensor, Tensor):
            raise ValueError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.dtype != dtype:
            raise ValueError(f"{name} must be {dtype}, not {tensor.dtype}; pass {name}.to({dtype})")
        if tensor.device != a.device:
            raise ValueError(
                f"all tensors must be on one device: a is on {a.device}, {name} on {tensor.device}"
            )
    if a.ndim != 2:
        raise ValueError(f"a must have shape (M, K), not {tuple(a.shape)}; flatten leading axes")
    if w.ndim != 3 or w.shape[2] != a.shape[1]:
        raise ValueError(
            f"w must have shape (G, N, K) with K = {a.shape[1]} as in a, not {tuple(w.shape)}; "
            "the product is a @ w[g].T"
        )
    groups, n, k = w.shape
    if offs.shape != (groups,):
        raise ValueError(
            f"offs must have shape (G,) = ({groups},), not {tuple(offs.shape)}: "
            "each group's end, with no leading 0"
        )
    if groups > MAX_GROUPS:
        raise ValueError(f"G must be at most {MAX_GROUPS}, not {groups}; split the call")
    if a.shape[0] > MAX_SIZE or n > MAX_SIZE or k > MAX_SIZE:
        raise ValueError(
            f"M, N and K must be at most 2**30, not {a.shape[0]}, {n} and {k}; split the call"
        )
    check_recipe(recipe, {"N": n, "K": k})
