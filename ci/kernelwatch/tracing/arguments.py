"""What a traced function was handed, which shows how large its task is."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from types import FrameType
from typing import Any

from kernelwatch.internals.torch import elements_of

_MOST_ITEMS = 16  # of a list or a dict


def sizes_handed_to(frame: FrameType) -> tuple[int, int]:
    """As it starts: its tensors' elements, and the sum of its whole numbers."""
    torch, elements, numbers = sys.modules.get("torch"), 0, 0
    # Only types are asked, since any attribute may run the project's code.
    for value in (item for each in frame.f_locals.values() for item in _items(each)):
        if type(value) is int:
            numbers += abs(value)
        elif issubclass(type(value), getattr(torch, "Tensor", ())):
            with suppress(Exception):  # a subclass may answer from what it has yet to set
                elements += elements_of(value)
    return elements, numbers


def _items(value: Any) -> Iterable[object]:
    items = value.values() if type(value) is dict else value
    return islice(items, _MOST_ITEMS) if type(value) in (dict, list, tuple) else [value]
