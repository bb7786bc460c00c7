"""Copies of a call's inputs, at their own size or with more or fewer rows.

Rows are repeated rather than drawn anew, which keeps labels, masks and probabilities valid.
"""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from kernelwatch.tensors.axes import ALL_ROWS, LAST_AXIS, ROWS_ALONE, Size, place_of
from kernelwatch.tensors.contents import size_of, storage_bytes
from kernelwatch.tensors.walking import named_tensors, walk


def leading(inputs: Sequence[Any]) -> torch.Tensor | None:
    """The input whose shape stands for the call's size."""
    return next(iter(sorted(_data_in(inputs), key=lambda t: not t.is_floating_point())), None)


def row_axes(inputs: Sequence[Any]) -> list[tuple[Size, int]]:
    """The axes that may count rows or tokens, likeliest first, each with the bytes along it."""
    if (lead := leading(inputs)) is None:
        return []
    data, axes = _data_in(inputs), range(2 if lead.dim() > 2 else 1)
    # Offsets of sequences show which axis holds them.
    order = sorted(axes, key=lambda axis: not offsets_in(data, lead.shape[axis]))
    if lead.dim() == 2 and [t.dim() for t in data if _follows(t, lead, 0)] == [2, 2]:
        order.append(ROWS_ALONE)  # tests like square matrices
    has_offsets = any(offsets_in(data, rows) for rows in lead.shape)
    if not (has_offsets or all(_follows(t, lead, 0) for t in data)):
        order.append(ALL_ROWS)
    return [
        (
            (axis, lead.shape[place_of(axis)]),
            sum(size_of(t) for t in data if _follows(t, lead, axis)),
        )
        for axis in order
    ]


def offsets_in(inputs: Sequence[Any], rows: int) -> list[torch.Tensor]:
    return [tensor for tensor in _data_in(inputs) if _are_offsets(tensor, rows)]


def remade(inputs: Sequence[Any], size: Size | None = None) -> tuple[Any, ...]:
    """New tensors in new modules and containers. What holds no tensor is shared."""
    lead, data = leading(inputs), {id(tensor) for tensor in _data_in(inputs)}
    storages: dict[int, torch.Tensor] = {}

    def remake(tensor: torch.Tensor) -> torch.Tensor:
        if size and lead is not None and size[0] == LAST_AXIS:
            # Weights follow the width too, but an index into it could not.
            if size[1] < lead.shape[-1] and any(map(_holds_indices, _data_in(inputs))):
                raise ValueError("Its inputs hold indices, so they cannot be made narrower.")
            for axis in (a for a in range(tensor.dim()) if tensor.shape[a] == lead.shape[-1]):
                if id(tensor) not in data or axis == tensor.dim() - 1:
                    tensor = _with_length(tensor, axis, size[1])
        elif size and lead is not None and id(tensor) in data:
            axis, old, new = size[0], lead.shape[place_of(size[0])], size[1]
            if tensor is not lead and _are_offsets(tensor, old):
                return (tensor.long() * new // old).to(tensor.dtype)
            if _follows(tensor, lead, axis):
                at = place_of(axis)
                return _with_length(tensor, at, -(-tensor.shape[at] * new // old))
        return _copied(tensor, storages)

    twins: dict[int, Any] = {}
    with torch.no_grad():
        for tensor in _tensors_in(inputs):
            if id(tensor) not in twins:
                twins[id(tensor)] = _like(tensor, remake)
    return tuple(_rebuilt(value, twins) for value in inputs)


def _rebuilt(value: Any, twins: dict[int, Any]) -> Any:
    if any(isinstance(part, torch.Tensor) for _, part in walk({"": value})):
        with suppress(TypeError, RuntimeError):  # it holds a handle, or a part of a graph
            return copy.deepcopy(value, twins)
    return value


def _like(old: torch.Tensor, remake: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    new = remake(old).detach()
    if isinstance(old, torch.nn.Parameter):
        new = torch.Tensor.as_subclass(new, type(old))
    vars(new).update(vars(old))
    if old.is_leaf and old.grad is not None:  # an optimizer's step does nothing without it
        grad = old.grad.clone()
        for axis in (a for a in range(old.dim()) if new.shape[a] != old.shape[a]):
            grad = _with_length(grad, axis, new.shape[axis])
        new.grad = grad
    return new.requires_grad_(old.requires_grad)


def _copied(tensor: torch.Tensor, storages: dict[int, torch.Tensor]) -> torch.Tensor:
    """With its strides and alignment, and still sharing memory with the inputs that it did."""
    storage = tensor.untyped_storage()
    if (whole := storages.get(storage.data_ptr())) is None:
        whole = storages[storage.data_ptr()] = torch.empty_like(old := storage_bytes(storage))
        whole.copy_(old)
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.new_empty(0).set_(whole.untyped_storage(), *layout)


def _with_length(tensor: torch.Tensor, axis: int, length: int) -> torch.Tensor:
    """Its axes keep their order in memory, and a slice its gaps, as kernels choose by those."""
    shape, repeats, strides = list(tensor.shape), [1] * tensor.dim(), [0] * tensor.dim()
    shape[axis], repeats[axis] = length, -(-length // shape[axis])
    order = range(tensor.dim()) if tensor.is_contiguous() else tensor.dim_order()
    old_end = new_end = 1  # of the axes so far
    for each in reversed(order):
        stride = tensor.stride(each) if tensor.shape[each] > 1 else old_end
        if stride:  # or it was expanded
            strides[each] = new_end + max(stride - old_end, 0)
            old_end, new_end = stride * tensor.shape[each], strides[each] * shape[each]
    new = torch.empty_strided(shape, strides, dtype=tensor.dtype, device=tensor.device)
    once = tuple(slice(n if stride else 1) for n, stride in zip(shape, strides, strict=True))
    new[once].copy_(tensor.repeat(repeats)[once])
    return new.as_subclass(type(tensor)) if type(tensor) is not torch.nn.Parameter else new


def _follows(tensor: torch.Tensor, lead: torch.Tensor, axis: int) -> bool:
    """Whether it has the same rows, perhaps flattened as labels are."""
    if axis < 0:
        return tensor is lead or axis == ALL_ROWS
    if tensor.shape[: axis + 1] == lead.shape[: axis + 1]:
        return True
    return axis == 0 and lead.dim() > 2 and len(tensor) == math.prod(lead.shape[:-1]) > 1


def _are_offsets(tensor: torch.Tensor, rows: int) -> bool:
    """Such as `cu_seqlens`, which must be stretched, as repeating them would break their order."""
    if tensor.dim() != 1 or not _holds_indices(tensor) or len(tensor) == rows:
        return False
    return int(tensor[-1]) == rows and bool((tensor.diff() >= 0).all())


def _holds_indices(tensor: torch.Tensor) -> bool:
    return tensor.dtype in (torch.int32, torch.int64)


def _data_in(inputs: Sequence[Any]) -> list[torch.Tensor]:
    """Without weights, as far as those can be told. An optimizer has nothing else."""
    weights = (
        () if any(isinstance(x, torch.optim.Optimizer) for x in inputs) else torch.nn.Parameter
    )
    given = _tensors_in([value for value in inputs if not isinstance(value, torch.nn.Module)])
    return [t for t in given if t.dim() and t.numel() and not isinstance(t, weights)]


def _tensors_in(inputs: Sequence[Any]) -> list[torch.Tensor]:
    found = named_tensors({str(place): value for place, value in enumerate(inputs)})
    # An array's tensor is only a view, and a subclass may keep more than its elements.
    own = {id(part) for _, part in walk({"": list(inputs)}, whole=True)}
    plain = (torch.Tensor, torch.nn.Parameter)
    return [t for t in found.values() if id(t) in own and (type(t) in plain or t.is_leaf)]
