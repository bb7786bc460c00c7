"""What a probe is given."""

from __future__ import annotations

import linecache
import math
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernelwatch.timing.workload import Inputs, Workload

Cause = tuple[str, str]  # what it is known by on both sides, and its name in a sentence
Around = Callable[[], AbstractContextManager[None]]

_LONGEST_LINE, _ENOUGH_SECONDS = 70, 20.0
# Rows for a run of new sizes. Each run lies between two powers of two, which are fair buckets.
_RUN, _FAR, _MOST_BYTES = range(1, 8), 1024, 128 << 20


@dataclass
class Subject:
    workload: Workload
    name_of: Callable[[str], str | None]  # a file's path within the project, if it is there
    at_size: Callable[[tuple[int, int]], Workload]
    alone: Around = nullcontext  # has the other workers stand still
    # Hides all that was compiled and tuned before. It gives the seconds that the call was spared.
    from_scratch: Callable[[], AbstractContextManager[list[float]]] = lambda: nullcontext([])
    explains: bool = True  # False spares a probe the search for causes
    is_proof: bool = True  # a screen only chooses what is tested, so it may cut its work short
    is_brief: bool = False  # whether another case shows what this one's code does only seldom

    @property
    def enough_seconds(self) -> float:
        """After these, a probe tries no further sizes or values."""
        return math.inf if self.is_proof else _ENOUGH_SECONDS

    @cached_property
    def inputs(self) -> Inputs:
        """A set on which whatever is done only once has been done."""
        inputs = self.workload.first_inputs()
        for _ in range(2):
            self.workload.run(inputs)
        return inputs

    def call(self) -> None:
        self.workload.launch(self.inputs)

    def line(self, stack: Iterable[tuple[str, int | None]] | None = None) -> Cause | None:
        """The first of the project's among these files and lines, or else among the callers."""
        if stack is None:
            stack = ((f.f_code.co_filename, n) for f, n in traceback.walk_stack(sys._getframe()))
        for file, number in stack:
            if name := self.name_of(file):
                text = linecache.getline(file, number or 0).replace("`", "'")
                text = textwrap.shorten(text, _LONGEST_LINE, placeholder=" …")
                return f"{name} {text}", f"`{name}:{number}` (`{text}`)"
        return None

    def new_sizes(self) -> Iterator[list[list[tuple[int, int]]]]:
        """Two runs along each axis that may count rows, the longest first.

        Odd sizes go last, since a kernel without masks may fault on them.
        """
        from kernelwatch.tensors.resizing import row_axes

        for (axis, rows), size in sorted(row_axes(self.inputs), key=lambda found: -found[0][1]):
            near = far = max(1 << (rows - 1).bit_length(), 8)
            while far < _FAR and 2 * far * size <= _MOST_BYTES * rows:
                far *= 2
            yield [[(axis, far + far // 8 * n) for n in _RUN], [(axis, near + n) for n in _RUN]]

    def call_at(self, size: tuple[int, int], around: Callable[[Workload], Workload]) -> None:
        from kernelwatch.tensors.contents import swapped
        from kernelwatch.tensors.resizing import remade
        from kernelwatch.tensors.walking import named_tensors

        if not self.workload.fixed_inputs:
            workload = self.at_size(size)
            around(workload).run(workload.first_inputs())
            return
        old, new = (named_tensors({"": x}) for x in (self.inputs, remade(self.inputs, size)))
        if any(tensor.grad_fn for tensor in old.values()):
            raise ValueError("A backward pass has the sizes of its forward pass.")
        with swapped([(tensor, new[name]) for name, tensor in old.items()]):
            around(self.workload).run(self.inputs)
