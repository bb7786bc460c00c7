"""A call that a test or a script made, as a workload at any size. This imports torch."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from types import GeneratorType
from typing import Any

import torch

from kernelwatch.tensors.axes import Size
from kernelwatch.tensors.counts import Count, recounted
from kernelwatch.tensors.resizing import remade
from kernelwatch.tensors.walking import map_tensors, walk
from kernelwatch.timing.workload import Workload

# Not the inputs' seed: a gradient that equals the input cancels in a norm's backward pass.
_GRADIENTS_SEED = 7919
_PERIOD = 8191  # too few for torch to wake its threads, which would fight those of other workers
_MOST_CALLS = 32  # in a graph. Each needs a copy of the module, which is slow to make
_MOST_YIELDS = 64  # a generator does its work only when asked, and may never end


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    inputs: tuple[Any, ...]  # a module or a method's object, then the arguments
    keywords: tuple[str, ...]  # of the last inputs
    has_self: bool = False
    counts: tuple[Count, ...] = ()

    @classmethod
    def of(cls, callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
        while isinstance(callee, partial):
            callee, args, kwargs = callee.func, (*callee.args, *args), callee.keywords | kwargs
        given = *args, *kwargs.values()
        if isinstance(callee, torch.nn.Module):
            return cls(_call_module, (callee, *given), tuple(kwargs), has_self=True)
        owner = getattr(callee, "__self__", None)
        if inspect.ismethod(callee) and not inspect.isclass(owner):
            return cls(callee.__func__, (owner, *given), tuple(kwargs), has_self=True)
        if isinstance(owner, torch.Tensor):
            method = getattr(type(owner), callee.__name__)
            return cls(method, (owner, *given), tuple(kwargs), has_self=True)
        return cls(callee, given, tuple(kwargs))

    @property
    def names(self) -> tuple[str, ...]:
        """They are the same on both sides, whatever the parameters are called."""
        count = len(self.inputs) - len(self.keywords) - self.has_self
        return (*["self"] * self.has_self, *(f"args[{n}]" for n in range(count)), *self.keywords)

    def workload(self, size: Size | None = None, *, backward: bool) -> Workload:
        """Each input set is a fresh copy. With `backward`, its last input holds the gradients."""
        again = partial(self.workload, backward=backward)
        inputs = partial(
            remade, recounted(self.inputs, size, self.counts) if size else self.inputs, size
        )
        of = partial(Workload, at_size=again, most_calls=_MOST_CALLS)
        if not backward:
            return of(inputs, self._forward, input_names=self.names)

        @cache
        def gradients() -> list[torch.Tensor]:
            source = torch.Generator().manual_seed(_GRADIENTS_SEED)
            outputs = wanting_gradients([self._with_graph(inputs())])
            return [_gradient_like(output, source) for output in outputs]

        return of(
            lambda: (*inputs(), list(remade(gradients()))),
            self._both_passes,
            input_names=(*self.names, "gradients"),
            decorated=self._decorated,
        )

    def _decorated(self, decorator: Callable[..., Any]) -> Callable[..., Any]:
        function = self.function  # which may be one that a decorator cannot take, such as `apply`
        wrapped = decorator(lambda *args, **kwargs: function(*args, **kwargs))
        # A compiler refuses writes to a leaf that autograd misses, and a model passes no leaves.
        inputs = tuple(_as_computed(x) if _is_plain_leaf(x) else x for x in self.inputs)
        return replace(self, function=wrapped, inputs=inputs)._both_passes

    def _forward(self, *inputs: Any) -> Any:
        split = len(inputs) - len(self.keywords)
        keywords = dict(zip(self.keywords, inputs[split:], strict=True))
        returned = self.function(*inputs[:split], **keywords)
        return list(islice(returned, _MOST_YIELDS)) if type(returned) is GeneratorType else returned

    def _with_graph(self, inputs: Sequence[Any]) -> Any:
        """Copies are leaves, to which autograd lets no call write."""
        pairs = zip(inputs, self.inputs, strict=True)
        return self._forward(*(_as_computed(x) if _is_computed(old) else x for x, old in pairs))

    def _both_passes(self, *given: Any) -> Any:
        *inputs, gradients = given
        returned, leaves = self._with_graph(inputs), wanting_gradients(inputs)
        outputs = wanting_gradients([returned])
        found = torch.autograd.grad(outputs, leaves, gradients, allow_unused=True)
        return {"forward": map_tensors(torch.Tensor.detach, returned), "gradients": found}


class _Computed(torch.autograd.Function):
    """The same memory, as the result of an operation."""

    @staticmethod
    def forward(_: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.data

    @staticmethod
    def backward(_: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0]


_as_computed: Callable[[torch.Tensor], torch.Tensor] = _Computed.apply


def _is_plain_leaf(value: Any) -> bool:
    return type(value) is torch.Tensor and value.is_leaf and value.requires_grad


def _is_computed(value: Any) -> bool:
    return type(value) is torch.Tensor and not value.is_leaf


def at_size(workload: Workload, size: Size) -> Workload:
    """Any workload but a closure's, whose tensors cannot be replaced. It may fail at that size."""
    if workload.at_size:
        return replace(workload.at_size(size), capture=workload.capture)
    return replace(workload, make_inputs=lambda: remade(workload.next_inputs(), size))


def wanting_gradients(values: Iterable[Any]) -> list[torch.Tensor]:
    found: dict[int, torch.Tensor] = {}
    for value in values:
        # This runs within the timed call, so the usual kinds go without a walk.
        if isinstance(value, torch.Tensor | int | float | str | None):
            parts: Iterable[Any] = [value]
        else:
            parts = (part for _, part in walk({"": value}, into_tensors=False))
        found |= {id(p): p for p in parts if isinstance(p, torch.Tensor) and p.requires_grad}
    return list(found.values())


def _call_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **kwargs)


def _gradient_like(output: torch.Tensor, source: torch.Generator) -> torch.Tensor:
    """A loss gets 1, as from `backward()`, for which libraries have paths of their own."""
    if not output.dim():
        return output.new_ones(())
    # Drawing them all on the host would be slow, and a GPU's generator is the inputs'.
    period = torch.randn(min(output.numel(), _PERIOD), generator=source, device="cpu")
    period = period.to(output.device).to(output.dtype)
    repeats = -(-output.numel() // max(len(period), 1))
    return period.repeat(repeats)[: output.numel()].view(output.shape)
