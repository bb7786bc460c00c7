"""Routes a cast to its kernel or its reference, and makes it one node under torch.compile."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import torch
from torch import Tensor

from lowbit.casts import outputs

P = ParamSpec("P")
R = TypeVar("R")

# Ada has e4m3 too, but converts to it through fp16, which rounds twice.
_OLDEST_GPU = (9, 0)


def route(reference: Callable[P, R]) -> Callable[P, R]:
    """Pair a reference with its namesakes in `kernels` and `outputs`. Takes no keywords."""
    name = reference.__name__
    on_cpu: Callable[..., Any] = reference

    def run(x: Tensor, *args: Any) -> Any:
        if not x.is_cuda or x.numel() == 0:
            return on_cpu(x, *args)
        index = x.get_device()
        with torch.cuda.device(index):
            return _launcher(name, index)(x, *args)

    # Opaque to Inductor, which would otherwise trade the reference's exact divisions for speed.
    schema = torch.library.infer_schema(reference, mutates_args=())
    operator = torch.library.custom_op(f"lowbit::{name}", run, mutates_args=(), schema=schema)
    operator.register_fake(getattr(outputs, name))

    def call(*args: Any) -> Any:
        args = tuple(a.detach() if isinstance(a, Tensor) and a.requires_grad else a for a in args)
        # An operator's first eager call imports torch._dynamo, and each later one adds host time.
        return operator(*args) if torch.compiler.is_compiling() else run(*args)

    return cast("Callable[P, R]", call)


@functools.cache
def _launcher(name: str, device_index: int) -> Any:
    capability = torch.cuda.get_device_capability(device_index)
    if torch.version.hip or capability < _OLDEST_GPU:
        raise ValueError(
            "lowbit's kernels need an NVIDIA GPU of compute capability 9.0 or newer, but the "
            f"tensor is on {torch.cuda.get_device_name(device_index)}. Move it to the CPU."
        )
    # Imported late, so that the CPU path needs no Triton.
    from lowbit.casts import kernels

    return getattr(kernels, name)
