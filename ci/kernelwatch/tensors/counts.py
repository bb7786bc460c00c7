"""The whole numbers among a call's inputs that give its size, as in `op(x, rows)`."""

import copy
import math
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from kernelwatch.tensors.axes import ALL_ROWS, LAST_AXIS, Size, place_of
from kernelwatch.tensors.resizing import leading, offsets_in
from kernelwatch.tensors.walking import ARRAYS, members_of

Path = tuple[str, ...]
Count = tuple[int, Path]  # an axis of the leading input, and a number that grows with it
_DEEPEST = 4
_LARGEST_OPTION = 4  # a width so small is as likely to equal an axis or a stride by chance


def possible_counts(inputs: Sequence[Any], axis: int) -> list[Path]:
    """Those that equal its length, alone or times its neighbours', or its longest sequence's."""
    if (lead := leading(inputs)) is None:
        return []
    found: dict[Path, int] = {}
    _mapped(tuple(inputs), found.setdefault)
    if axis == LAST_AXIS:
        values = {n for n in (lead.shape[-1], lead.numel()) if n > _LARGEST_OPTION}
    elif axis == ALL_ROWS:  # packed values do not show their shape
        values = {n for n in found.values() if n > 1}
    else:
        ends = range((at := place_of(axis)) + 1, lead.dim() + 1)
        values = {math.prod(lead.shape[start:end]) for start in range(at + 1) for end in ends}
        values |= {int(t.diff().max()) for t in offsets_in(inputs, lead.shape[at]) if len(t) > 1}
    paths = (path for path in found if found[path] in values)
    return sorted(paths, key=lambda path: isinstance(inputs[int(path[0])], torch.nn.Module))


def recounted(inputs: Sequence[Any], size: Size, counts: Collection[Count]) -> tuple[Any, ...]:
    """With the same tensors. What equals the width follows it, unless it counts rows."""
    lead, (axis, length) = leading(inputs), size
    assert lead is not None
    paths, old = {path for each, path in counts if each == axis}, lead.shape[place_of(axis)]
    widths = set(possible_counts(inputs, axis)) if axis == LAST_AXIS else set()
    of_rows = {path for _, path in counts}

    def change(path: Path, number: int) -> int:
        follows = path in paths or (path in widths and not (path in of_rows and number == old))
        return max(number * length // old, 1) if follows else number

    return tuple(_mapped(tuple(inputs), change))


def _mapped(value: Any, change: Callable[[Path, int], int], path: Path = ()) -> Any:
    """Only what holds a number that changes is copied."""
    if type(value) is int:
        return change(path, value)
    if len(path) >= _DEEPEST or isinstance(value, ARRAYS):
        return value
    members = vars(value) if isinstance(value, torch.nn.Module) else members_of(value) or {}
    mapped = {key: _mapped(part, change, (*path, str(key))) for key, part in members.items()}
    if not (new := {key: part for key, part in mapped.items() if part is not members[key]}):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(list(mapped.values()))
    twin = copy.copy(value)
    for key, part in new.items():
        (operator.setitem if isinstance(value, list | dict) else object.__setattr__)(
            twin, key, part
        )
    return twin
