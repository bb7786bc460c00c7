"""Sends each call to its kernel or its reference, or makes it one node of a traced graph."""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from lowbit.common.device import gpu_of
from lowbit.common.replay import P, R, replayed

_LIBRARY = torch.library.Library("lowbit", "FRAGMENT")


def route(
    name: str,
    reference: Callable[P, R],
    launcher: str,
    fake: Callable[..., R],
    oldest: int = 90,
) -> Callable[P, R]:
    """Joins three functions of the same arguments, which are positional and start with a tensor.

    `reference` serves the CPU and empty tensors, and `fake` only allocates the results. `launcher`
    serves GPUs from the capability `oldest` on. It is given as "module:function" and imported on
    first use, because Triton is slow to load and CPU builds of torch come without it. It must
    keep the rules of `replay`.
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

    return cast("Callable[P, R]", replayed_operator(name, run, fake, reference))


def replayed_operator(
    name: str,
    run: Callable[P, R],
    fake: Callable[..., R],
    signature: Callable[..., R] | None = None,
) -> Callable[P, R]:
    """Both `replayed` and `as_operator`, with one look at the call."""
    return replayed(run, as_operator(name, replayed(run), fake, signature or run))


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
    # Not `custom_op`, whose layers of Python take longer than a small layer's kernels do.
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lowbit::{name}", fake, lib=_LIBRARY)
    operator = getattr(torch.ops.lowbit, name).default

    def call(*args: Any) -> Any:
        return operator(*args) if _is_traced(args[0]) else direct(*args)

    return cast("Callable[P, R]", call)


def once_differentiable(backward: Callable[P, R]) -> Callable[P, R]:
    """As torch's, without its cost in the usual pass, which builds no graph."""
    guarded: Callable[..., R] = torch.autograd.function.once_differentiable(cast("Any", backward))

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return (guarded if torch.is_grad_enabled() else backward)(*args, **kwargs)

    return call


def refusing_gradients(function: Callable[P, R]) -> Callable[P, R]:
    """Makes backward() fail, where an operator would drop a gradient with only a warning."""
    apply: Callable[..., Any] = _WithoutGradient.apply
    direct: Callable[..., Any] = function

    def call(*args: Any) -> Any:
        tracked = any(isinstance(x, Tensor) and x.requires_grad for x in args)
        return apply(direct, *args) if tracked and torch.is_grad_enabled() else direct(*args)

    return cast("Callable[P, R]", call)


class _WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Callable[..., Tensor], *args: Any) -> Tensor:
        return function(*args).detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise RuntimeError(
            "lowbit's GEMMs have no autograd formula. Train with grouped_linear or Linear."
        )


def _is_traced(x: Tensor) -> bool:
    return torch.compiler.is_compiling() or x.is_meta or type(x) not in (Tensor, torch.nn.Parameter)
