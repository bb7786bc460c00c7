"""Telling apart values that a label only numbers, such as lambdas or pytest's `shape0`.

Their order may differ between revisions, and between processes if they come from a set. So a case
carries a digest of what each such value holds, and is found again by that.
"""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from kernelwatch.closures import variables_of
from kernelwatch.worker.protocol import LookAlike

_DEEPEST = 4
_MOST_ITEMS = 32


class LookAlikes:
    """One process's numbered labels, in groups of those that differ only in their numbers."""

    def __init__(self, values: Mapping[str, Any], stem: Callable[[str], str]) -> None:
        """`values` goes by label, and `stem` takes a label's numbers out."""
        self._stem = stem
        self._groups: dict[str, dict[str, str]] = defaultdict(dict)
        for label, value in values.items():
            if stem(label) != label:
                self._groups[stem(label)][label] = digest(value)
        self.by_label: dict[str, LookAlike] = {}
        for group in self._groups.values():
            digests = tuple(group.values())
            self.by_label |= {label: LookAlike(digests, at) for at, label in enumerate(group)}

    def as_named_here(self, label: str, wanted: LookAlike | None) -> str:
        """The label that this process has for the wanted value. It is empty if there is none."""
        group = self._groups.get(self._stem(label))
        if wanted is None or group is None:
            return label
        position = find(wanted, list(group.values()))
        return "" if position is None else list(group)[position]


def digest(value: Any) -> str:
    return hashlib.sha256(ascii(_content(value, _DEEPEST)).encode()).hexdigest()[:10]


def find(wanted: LookAlike, digests: Sequence[str]) -> int | None:
    """The position among `digests` of the wanted value, or None if it is not there.

    Values that have no equal were edited, and are paired in their order.
    """
    old, new = dict(enumerate(wanted.digests)), dict(enumerate(digests))
    if new.get(wanted.position) == old[wanted.position]:
        return wanted.position
    free = defaultdict(list)
    for position, each in new.items():
        if old.get(position) != each:
            free[each].append(position)
    edited = []
    for position, each in old.items():
        if new.get(position) == each:
            continue
        if not free[each]:
            edited.append(position)
        elif position == wanted.position:
            return free[each][0]
        else:
            free[each].pop(0)
    left = sorted(position for positions in free.values() for position in positions)
    return dict(zip(edited, left, strict=False)).get(wanted.position)


def _content(value: Any, depth: int) -> Any:
    """What a value holds, without addresses, paths or line numbers."""
    if isinstance(value, str | bytes | int | float | complex | None):
        return value
    if isinstance(value, type | ModuleType):
        return value.__name__
    if depth == 0:
        return type(value).__name__
    if isinstance(value, set | frozenset):
        return sorted(ascii(_content(item, depth - 1)) for item in value)
    try:
        parts = _parts(value)
    except Exception:  # a user's object may do anything when it is looked at
        parts = []
    return [type(value).__name__, *(_content(part, depth - 1) for part in parts[:_MOST_ITEMS])]


def _parts(value: Any) -> Sequence[Any]:
    match value:
        case FunctionType():
            cells, defaults, _ = variables_of(value)
            return [value.__qualname__, value.__code__, [*defaults.values()], *cells.values()]
        case CodeType():
            return [value.co_code, value.co_names, *value.co_consts]
        case MethodType():
            return [value.__name__, value.__self__]
        case partial():
            return [value.func, value.args, value.keywords]
        case tuple() | list():
            return value
        case Mapping():
            return [part for pair in value.items() for part in pair]
    if hasattr(value, "shape") and hasattr(value, "dtype"):  # its elements are often random
        return [str(value.shape), str(value.dtype)]
    if fields := getattr(value, "__dict__", None):
        return _parts(fields)
    return [re.sub(r"0x[0-9a-f]+", "", repr(value))]
