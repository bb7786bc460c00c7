"""Finding which of a call's numbers must grow with its rows. This imports torch.

A number that equals the rows may do so by chance, so the call is tried on doubled rows.
"""

from __future__ import annotations

import itertools
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import torch

from kernelwatch.internals import replacing
from kernelwatch.measuring.calls import Call
from kernelwatch.tensors.axes import Size, place_of
from kernelwatch.tensors.contents import same_bits
from kernelwatch.tensors.counts import Count, possible_counts
from kernelwatch.tensors.resizing import leading, row_axes
from kernelwatch.tensors.walking import named_tensors

_MOST_AN_AXIS = 4
_ALLOCATORS = ((torch, "empty"), (torch, "empty_like"), (torch.Tensor, "new_empty"))


def doubts_about(call: Call) -> dict[int, int]:
    """Each axis but the width that a number may count, with twice its length."""
    lead = leading(call.inputs)
    sizes = [size for size, _ in row_axes(call.inputs)]
    sizes += enumerate(lead.shape[:-1] if lead is not None else ())
    return {axis: 2 * length for axis, length in sizes if possible_counts(call.inputs, axis)}


def counts_of(call: Call, size: Size) -> tuple[Count, ...]:
    """The fewest with which most results are doubled too, or else depend on the added rows."""
    possible = [(size[0], path) for path in possible_counts(call.inputs, size[0])[:_MOST_AN_AXIS]]
    sets = (itertools.combinations(possible, n) for n in range(len(possible) + 1))
    scores: dict[tuple[Count, ...], tuple[int, bool]] = {}
    with ExitStack() as stack:
        for owner, name in _ALLOCATORS:  # rows that it leaves unwritten must not vary
            stack.enter_context(replacing(owner, name, _zeroing(getattr(owner, name))))
        outputs, inputs = _results(call, None)
        for counts in itertools.chain(*sets):
            with suppress(Exception):
                new, given = _results(trial := replace(call, counts=counts), size)
                doubled = list(map(_is_repeated, [*new, *given], [*outputs, *inputs]))
                others = _results(trial, size, spoil=True)[0]
                scores[counts] = sum(doubled), not all(map(same_bits, new, others))
                if new and all(doubled[: len(new)]):
                    break
    return max(scores, key=scores.__getitem__, default=())


def _results(call: Call, size: Size | None, *, spoil: bool = False) -> list[list[torch.Tensor]]:
    """Its outputs, and its inputs as it leaves them. To `spoil` gives added rows other values."""
    workload = call.workload(size, backward=False)
    inputs = workload.first_inputs()
    if spoil and size and (lead := leading(inputs)) is not None:
        added = lead.data.chunk(2, place_of(size[0]))[1]
        added.copy_(added.float() == 0)
    values = workload.run(inputs), inputs
    return [[t.detach() for t in named_tensors({"": v}, results=True).values()] for v in values]


def _is_repeated(new: torch.Tensor, old: torch.Tensor) -> bool:
    if new.dim() != old.dim() or not 0 < old.numel() < new.numel():
        return False
    old = old.float().repeat([a // b for a, b in zip(new.shape, old.shape, strict=True)])
    return old.shape == new.shape and torch.allclose(new.float(), old, 0.01, 1e-4, equal_nan=True)


def _zeroing(allocate: Any) -> Any:
    def zeros(*args: Any, **kwargs: Any) -> Any:
        (tensor := allocate(*args, **kwargs)).data.zero_()
        return tensor

    return zeros
