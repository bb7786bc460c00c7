"""Sends each call to its kernel or its reference, or makes it one node of a traced graph."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from lowbit.common.device import gpu_of
from lowbit.common.replay import P, R, replayed


def route(
    name: str,
    reference: Callable[P, R],
    launcher: str,
    fake: Callable[..., R],
    oldest: int = 90,
    *,
    replay: bool = True,
) -> Callable[P, R]:
    """Joins three functions of the same arguments, which are positional and start with a tensor.

    `reference` serves the CPU and empty tensors, and `fake` only allocates the results. `launcher`
    serves GPUs from the capability `oldest` on. It is given as "module:function" and imported on
    first use, because Triton is slow to load and CPU builds of torch come without it. With
    `replay`, the launcher must keep the rules of that module.
    """
    plain: Callable[..., Any] = reference
    load_launcher = functools.cache(functools.partial(pkgutil.resolve_name, launcher))

    def run(*args: Any) -> Any:
        if not args[0].is_cuda:
            return plain(*args)
        gpu = gpu_of(args[0].device)
        if any(isinstance(x, Tensor) and x.numel() == 0 for x in args[:2]):
            return plain(*args)
        gpu.require(oldest, name)
        with torch.cuda.device(args[0].get_device()):
            return load_launcher()(*args)

    call = as_operator(name, replayed(run) if replay else run, fake, reference)
    return cast("Callable[P, R]", call)


def as_operator(
    name: str,
    run: Callable[P, R],
    fake: Callable[..., R],
    signature: Callable[..., R] | None = None,
) -> Callable[P, R]:
    """`run`, as one node of a traced graph. `signature` stands in if it has no annotations."""
    # Opaque to Inductor, which would otherwise trade the references' exact divisions for speed.
    schema = torch.library.infer_schema(signature or run, mutates_args=())
    direct: Callable[..., Any] = run
    operator = torch.library.custom_op(f"lowbit::{name}", run, mutates_args=(), schema=schema)
    operator.register_fake(fake)

    def call(*args: Any) -> Any:
        # An operator's first eager call imports torch._dynamo, and each later one adds host time.
        # Autograd gets it too, so that backward() fails instead of dropping a gradient in silence.
        return operator(*args) if _is_traced(args[0]) or _wants_gradient(args) else direct(*args)

    return cast("Callable[P, R]", call)


def _is_traced(x: Tensor) -> bool:
    return torch.compiler.is_compiling() or x.is_meta or type(x) not in (Tensor, torch.nn.Parameter)


def _wants_gradient(args: tuple[object, ...]) -> bool:
    return torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in args)
