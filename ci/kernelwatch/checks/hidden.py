"""The results that a call does not return: dropped ones, gradients, and its objects' tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

import torch

from kernelwatch.checks.dropped import dropped_results
from kernelwatch.internals.torch import versions_of
from kernelwatch.observations import GRADIENT, OUTPUT, Observation, TensorPath
from kernelwatch.tensors.contents import MOST_COPIED_BYTES, Copies, checksum, smallest
from kernelwatch.tensors.walking import (
    Named,
    Roots,
    arrays_in,
    is_nothing,
    leaves_behind,
    named_tensors,
    walk,
)
from kernelwatch.timing.workload import Inputs, Workload

# A last digit of the 16-bit types. The others get what many roundings add up to.
ROUNDINGS = {
    torch.float64: 2**-36,
    torch.float32: 2**-16,
    torch.float16: 2**-10,
    torch.bfloat16: 2**-7,
}


@dataclass
class Before:
    """How things stood as a call began."""

    gradients: dict[int, tuple[torch.Tensor, object]]  # by leaf, each with a mark of its content
    weights: Named
    state: str | None  # a checksum of the objects' tensors, if they are its only results
    is_watched: bool


class HiddenResults:
    """It learns from a workload's first two calls where to look."""

    def __init__(self, workload: Workload, seen: Observation) -> None:
        self._objects, self._is_benchmark = workload.objects, workload.is_benchmark
        self._seen, self._kept = seen, Copies()
        self._gradients: list[tuple[torch.Tensor, torch.Tensor | None]] = []  # as they were found
        self._given: set[int] | None = None  # the leaves whose gradients are inputs of the call
        self._written: list[torch.Tensor] = []  # of the present call's inputs
        self._unused: Named = {}
        self._returns_nothing = self._shows_nothing = self._has_moved = False

    def keep_gradients(self, inputs: Inputs, tensors: Named) -> None:
        tensors = tensors | self._in_objects(inputs)
        reached = (tensors | leaves_behind(tensors)).values()
        self._gradients = [(leaf, leaf.grad) for leaf in reached if leaf.is_leaf]

    def put_back(self, *, for_call: bool) -> None:
        """A call gets zeros in place of the gradients that it adds to."""
        self._kept.put_back()
        for leaf, gradient in self._gradients:
            is_kept = not for_call or id(leaf) in (self._given or ())
            leaf.grad = gradient if gradient is None or is_kept else torch.zeros_like(gradient)

    def before(self, inputs: Inputs, tensors: Named) -> Before:
        self._written = [tensor for name, tensor in tensors.items() if name in self._seen.written]
        held = self._in_objects(inputs)
        if self._shows_nothing:
            weights = {name: t.detach().clone() for name, t in held.items() if t.requires_grad}
            return Before({}, weights, checksum(held.values()), self._returns_nothing)
        leaves = leaves_behind(tensors | held).values()
        gradients = {id(t): (t.grad, _mark(t.grad)) for t in leaves if t.grad is not None}
        return Before(gradients, {}, None, self._returns_nothing)

    def call(self, function: Callable[..., Any], *inputs: Any) -> Any:
        """The first call is not watched, as that would slow its compiling severalfold."""
        if self._is_benchmark and self._returns_nothing:
            call = partial(function, *inputs)
            dropped = dropped_results(call, self._is_benchmark, inputs, self._written)
            self._seen.is_partial |= dropped.is_cut
            self._seen.unclear_calls = dropped.unclear_calls
            self._unused = named_tensors({TensorPath([OUTPUT, ".unused"]): dropped.unused})
            return dropped.results
        returned = function(*inputs)
        if self._given is None:
            self._returns_nothing = is_nothing(returned) and self._is_benchmark is not None
        return None if is_nothing(returned) else returned

    def after(self, before: Before, inputs: Inputs, tensors: Named) -> Named:
        """The gradients that the call made, or with no other result its objects' tensors."""
        held, unused, self._unused, self._written = self._in_objects(inputs), self._unused, {}, []
        self._seen.in_objects |= dict.fromkeys(unused, False)
        if self._shows_nothing:
            return unused | self._state(before, inputs, held)
        # Only rounded inputs can show which gradients are nothing but noise.
        can_vary = any(tensor.dtype in ROUNDINGS for tensor in tensors.values())
        self._seen.in_objects |= {TensorPath([GRADIENT, *name]): can_vary for name in held}
        leaves = leaves_behind(tensors | held)
        untouched = {id(t) for t in leaves.values() if _is_as(t.grad, before.gradients.get(id(t)))}
        if self._given is None:
            self._given = untouched
            given = [g for t, g in self._gradients if g is not None and id(t) in untouched]
            self._kept = Copies(named_tensors({"": given}).values(), MOST_COPIED_BYTES)
        made = {name: t.grad for name, t in leaves.items() if id(t) not in untouched}
        return unused | named_tensors({TensorPath([GRADIENT, *name]): made[name] for name in made})

    def turn_to_objects(self, inputs: Inputs) -> None:
        """For a call that has shown no other result."""
        if not self._shows_nothing:
            self._shows_nothing = True
            # Only now, as a flag beside a tensor may say that a first call has filled it.
            self._kept.pairs += Copies(self._in_objects(inputs).values()).pairs

    def _state(self, before: Before, inputs: Inputs, held: Named) -> Named:
        self._has_moved = self._has_moved or checksum(held.values()) != before.state
        is_cut = len(in_objects(self._objects(), inputs, inf)) > len(held)
        self._seen.is_partial = is_cut or not self._has_moved
        self._seen.in_objects |= dict.fromkeys(held, False)
        # A step is far smaller than the weights, and does not depend on how many went before.
        weights = before.weights.items()
        return held | {n: held[n].detach() - old for n, old in weights if _fits(old, held.get(n))}

    def _in_objects(self, inputs: Inputs) -> Named:
        return in_objects(self._objects(), inputs)


def in_objects(objects: Roots, inputs: Inputs, most_bytes: float = MOST_COPIED_BYTES) -> Named:
    """Their public tensors that are no inputs, from the smallest up to a limit."""
    if not objects:
        return {}
    plain = {
        TensorPath([*path, f".{name}.{key}".replace("..", ".")]): value
        for path, part in walk(objects)
        if isinstance(part, torch.nn.Module)
        for name, layer in part.named_modules()
        for key, value in vars(layer).items()
        if isinstance(value, torch.Tensor)
    }
    given = set(map(id, arrays_in(*inputs)))
    found = (named_tensors(objects) | named_tensors(plain)).items()
    public = {id(t): (name, t) for name, t in reversed(found) if "._" not in str(name)}
    others = (tensor for _, tensor in public.values() if id(tensor) not in given)
    return dict(public[id(tensor)] for tensor in smallest(others, most_bytes))


def _mark(gradient: torch.Tensor) -> object:
    """A kernel may write to it without raising its version."""
    return versions_of([gradient]), checksum(named_tensors({"": gradient}).values())


def _is_as(gradient: torch.Tensor | None, before: tuple[torch.Tensor, object] | None) -> bool:
    return before is not None and gradient is before[0] and _mark(gradient) == before[1]


def _fits(old: torch.Tensor, new: torch.Tensor | None) -> bool:
    return new is not None and new.shape == old.shape and new.dtype in ROUNDINGS
