"""The rules that arguments must keep. They read only metadata, and raise ValueError."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowbit.common.formats import FP32_MAX

WIDE_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
# The GEMMs keep every group's offset in registers, and count rows and columns in int32.
MAX_GROUPS = 1024
MAX_SIZE = 2**30


def check_choice(name: str, value: object, choices: Sequence[object], remedy: str = "") -> None:
    if value not in choices:
        allowed = " or ".join(repr(choice) for choice in choices)
        raise ValueError(f"{name} must be {allowed}, not {value!r}" + (remedy and f"; {remedy}"))


def check_tensor(
    name: str,
    tensor: object,
    dtypes: Sequence[torch.dtype],
    *,
    min_dims: int = 0,
    beside: Tensor | None = None,
    remedy: str = "",
) -> None:
    """The tensor must share the device of `beside`. `remedy` says how to get the right dtype."""
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    check_choice(f"the dtype of {name}", tensor.dtype, dtypes, remedy)
    if not (tensor.is_cuda or tensor.is_cpu or tensor.is_meta):
        raise ValueError(f"{name} must be on a CUDA device or the CPU, not on {tensor.device}")
    if beside is not None and tensor.device != beside.device:
        raise ValueError(f"{name} must be on {beside.device} with the data, not on {tensor.device}")
    # torch.compile takes only dense tensors, and cannot read a layout inside a backward pass.
    if tensor.is_nested or not (torch.compiler.is_compiling() or tensor.layout == torch.strided):
        raise ValueError(f"{name} must be a dense tensor, not a sparse or nested one")
    if tensor.dim() < min_dims:
        raise ValueError(
            f"{name} must have {min_dims} or more dimensions, but has shape {tuple(tensor.shape)}"
        )


def check_multiple(name: str, size: int, multiple: int) -> None:
    if size % multiple:
        raise ValueError(f"{name} must be a multiple of {multiple}, not {size}; pad it with zeros")


def check_scale(
    name: str, scale: Tensor, dtype: torch.dtype, shape: Sequence[int], data: Tensor
) -> None:
    check_tensor(name, scale, (dtype,), beside=data)
    if tuple(scale.shape) != tuple(shape):
        raise ValueError(
            f"{name} must have shape {tuple(shape)}, not {tuple(scale.shape)}, for data of shape "
            f"{tuple(data.shape)}. Use the format and options that the data was quantised with."
        )


def check_product(
    rows: Sequence[int], name: str, shape: Sequence[int], offs: Tensor | None, input_name: str = "a"
) -> None:
    """The shapes of a @ w.mT: a's is `rows`, and w's has a group axis if there are offsets."""
    if len(rows) != 2:
        raise ValueError(
            f"{input_name} must have shape (M, K), not {tuple(rows)}; flatten leading axes"
        )
    axes, dims = ("(N, K)", 2) if offs is None else ("(G, N, K)", 3)
    m, k = rows
    if len(shape) != dims or shape[-1] != k:
        raise ValueError(
            f"{name} must have shape {axes} with K = {k} as in {input_name}, not {tuple(shape)}; "
            "the product takes its transpose"
        )
    n = shape[-2]
    check_multiple("N", n, 16)
    check_multiple("K", k, 16)
    if m > MAX_SIZE or n > MAX_SIZE or k > MAX_SIZE:
        raise ValueError(f"M, N and K must be at most 2**30, not {m}, {n} and {k}; split the call")
    if offs is not None and shape[0] > MAX_GROUPS:
        raise ValueError(f"G must be at most {MAX_GROUPS}, not {shape[0]}; split the call")
    if offs is not None and offs.shape != (shape[0],):
        raise ValueError(
            f"offs must have shape (G,) = ({shape[0]},), not {tuple(offs.shape)}: "
            "each group's end, with no leading 0"
        )


def check_offsets(offs: Tensor | None, a: Tensor) -> None:
    check_tensor("offs", offs, (torch.int32,), beside=a, remedy="cumsum takes dtype=torch.int32")


def as_tensor_scale(value: Tensor | float | None, data: Tensor) -> Tensor | None:
    """An fp32 scalar beside `data`. A tensor's value goes unchecked: reading it stalls the GPU."""
    if value is None:
        return None
    if isinstance(value, (int, float)) and not isinstance(value, bool):
        if not 0 <= value <= FP32_MAX:
            raise ValueError(f"tensor_scale must be finite in fp32 and not negative, not {value}")
        return torch.full((), value, dtype=torch.float32, device=data.device)
    if not isinstance(value, Tensor) or value.numel() != 1:
        raise ValueError(
            "tensor_scale must be a number or a tensor of one element, "
            "such as lowbit.nvfp4_tensor_scale(x)"
        )
    check_tensor("tensor_scale", value, (torch.float32,), beside=data)
    return value.view(()) if value.dim() else value
