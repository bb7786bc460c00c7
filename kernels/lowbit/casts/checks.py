"""The rules that the casts' arguments must meet. Each failure is a ValueError naming its rule."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lowbit.casts.formats import FP32_MAX

WIDE_DTYPES = (torch.bfloat16, torch.float16, torch.float32)


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        allowed = " or ".join(repr(choice) for choice in choices)
        raise ValueError(f"{name} must be {allowed}, not {value!r}")


def check_tensor(
    name: str, tensor: Tensor, dtypes: Sequence[torch.dtype], *, min_dims: int = 0
) -> None:
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}")
    if tensor.dtype not in dtypes:
        check_choice(f"the dtype of {name}", tensor.dtype, dtypes)
    if not (tensor.is_cuda or tensor.is_cpu):
        raise ValueError(f"{name} must be on a CUDA device or the CPU, not on {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise ValueError(f"{name} must be a dense tensor, not a sparse or nested one")
    if tensor.dim() < min_dims:
        raise ValueError(
            f"{name} must have {min_dims} or more dimensions, but has shape {tuple(tensor.shape)}"
        )


def check_blocks(name: str, tensor: Tensor, dim: int, block: int) -> None:
    if tensor.shape[dim] % block:
        which = "last" if dim == -1 else "second-to-last"
        raise ValueError(
            f"the {which} dimension of {name} must be a multiple of {block}, to hold whole "
            f"blocks, but {name} has shape {tuple(tensor.shape)}. Pad it with zeros."
        )


def check_scale(
    name: str, scale: Tensor, dtype: torch.dtype, shape: Sequence[int], data: Tensor
) -> None:
    check_tensor(name, scale, (dtype,))
    if scale.device != data.device:
        raise ValueError(f"{name} must be on the data's device, {data.device}, not {scale.device}")
    if tuple(scale.shape) != tuple(shape):
        raise ValueError(
            f"{name} must have shape {tuple(shape)}, not {tuple(scale.shape)}, for data of shape "
            f"{tuple(data.shape)}. Use the format and options that the data was quantised with."
        )


def as_tensor_scale(value: Tensor | float | None, data: Tensor) -> Tensor | None:
    """nvfp4's tensor scale as an fp32 scalar beside `data`.

    The value inside a tensor goes unchecked: reading it would stall the GPU.
    """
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
    scalar = value.view(()) if value.dim() else value
    check_scale("tensor_scale", scalar, torch.float32, (), data)
    return scalar
