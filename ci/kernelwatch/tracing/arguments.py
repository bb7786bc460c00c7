"""What a traced function was handed, which shows how large its task is."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from types import FrameType, FunctionType, ModuleType
from typing import Any
from zlib import crc32

from kernelwatch.internals.torch import elements_of, layout_of
from kernelwatch.tracing.trace import Handed

Sizes = Callable[[list[Any]], tuple[int, int]]

_MOST_ITEMS = 32  # of a list or a dict
_MOST_VALUES = 256
_MOST_CALLS = 64  # of one function. A compiler that is written in Python makes millions
_LARGEST_SIZE = 2**40  # a larger number is an address or a hash
_CONTAINERS: tuple[Any, ...] = (dict, list, tuple, str, bytes, range)
_CODE = (type, ModuleType, FunctionType)  # these lead to all that the process holds


@dataclass
class Tally:
    """One function's calls. Later ones are taken to be like the first."""

    calls: int = 0
    elements: int = 0
    forms: int = 0

    def add(self, sizes_of: Sizes, frame: FrameType, skipped: object = None) -> None:
        """For a frame that is starting."""
        self.calls += 1
        if self.calls <= _MOST_CALLS:
            elements, forms = sizes_of([x for x in frame.f_locals.values() if x is not skipped])
            self.elements, self.forms = self.elements + elements, self.forms + forms

    def handed(self) -> Handed:
        share = max(self.calls / _MOST_CALLS, 1)
        return Handed(self.calls, self.elements * share, self.forms * share)


def sizes_of(values: list[Any]) -> tuple[int, int]:
    tensor, dtype = (getattr(sys.modules.get("torch"), name, ()) for name in ("Tensor", "dtype"))
    array: Any = getattr(sys.modules.get("numpy"), "ndarray", ())
    elements, forms = 0, list[object]()
    # Only types are asked, since any attribute may run the project's code.
    for value in islice(values, _MOST_VALUES):
        if (kind := type(value)) is int or kind is float:
            forms.append(value if abs(value) < _LARGEST_SIZE else 0)
        elif kind is bool or kind is dtype:
            forms.append(value)
        elif issubclass(kind, tensor):
            with suppress(Exception):  # a subclass may answer from what it has yet to set
                elements += elements_of(value)
                forms.append(layout_of(value))
        elif issubclass(kind, array):
            elements += array.size.__get__(value)
            forms += [each.__get__(value) for each in (array.shape, array.strides)]
        elif issubclass(kind, _CONTAINERS):
            base = next(each for each in _CONTAINERS if issubclass(kind, each))
            with suppress(OverflowError):  # a range may have no length
                forms.append(base.__len__(value))
            if kind is str:
                forms.append(value[:_MOST_ITEMS])
            elif base in (dict, list, tuple):
                values += islice(getattr(base, "values", base.__iter__)(value), _MOST_ITEMS)
        elif not issubclass(kind, _CODE):
            values += gc.get_referents(value)
    return elements, crc32(ascii(forms).encode())
