"""Every private name of torch's that the kernels and their launchers depend on."""

from collections.abc import Callable, Sequence

import torch

# What Inductor's own launchers use, at a fraction of the public functions' cost. A CPU build of
# torch lacks some, and never calls them.
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
current_stream: Callable[[int], int] = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda index: torch.cuda.current_stream(index).cuda_stream,
)
empty_on_gpu: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor] = (
    torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
)


def matcher(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Tells whether others have these tensors' types, dtypes, devices, layouts and flags."""
    guards = torch._C._dynamo.guards.TensorGuards(
        *tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None
    )
    return guards.check
