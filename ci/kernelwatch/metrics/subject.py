"""What a probe is given."""

from __future__ import annotations

import linecache
import math
import sys
import textwrap
import time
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

_LONGEST_LINE = 70
# Rows for a run of new sizes. Each run lies between two powers of two, which are fair buckets.
_RUN, _FAR, _MOST_BYTES = range(1, 8), 1024, 128 << 20


@dataclass
class Subject:
    workload: Workload
    name_of: Callable[[str], str | None]  # a file's path within the project, if it is there
    at_size: Callable[[tuple[int, int]], Workload]
    alone: Around = nullcontext  # has the other workers stand still
    # Hides all that was compiled and tuned before. It gives the seconds that tuners were spared.
    from_scratch: Callable[[], AbstractContextManager[list[float]]] = lambda: nullcontext([])
    explains: bool = True  # False spares a probe the search for causes
    enough_seconds: float = math.inf  # after which a probe tries no further sizes or values

    @cached_property
    def inputs(self) -> Inputs:
        """A set on which whatever is done only once has been done."""
        inputs = self.workload.first_inputs()
        for _ in range(2):
            self.workload.run(inputs)
        return inputs

    def call(self) -> None:
        self.workload.restore(self.inputs)
        self.workload.call(*self.inputs)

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

    def at_new_sizes(self, around: Callable[[Workload], Workload]) -> Iterator[tuple[int, bool]]:
        """Calls at each, and yields those that worked, with whether it was the first of its run.

        A first one may rightly need another build, for a larger block or an odd length.
        """
        from kernelwatch.checks.trials import unless_refused
        from kernelwatch.tensors.resizing import row_axes

        if not (axes := row_axes(self.inputs)):
            return
        (axis, rows), size = max(axes, key=lambda found: found[0][1])
        near = far = max(1 << (rows - 1).bit_length(), 8)
        while far < _FAR and 2 * far * size <= _MOST_BYTES * rows:
            far *= 2
        deadline = time.perf_counter() + self.enough_seconds
        # Odd sizes go last, since a kernel without masks may fault on them.
        for run in ([far + far // 8 * n for n in _RUN], [near + n for n in _RUN]):
            for length in run:
                if time.perf_counter() > deadline:
                    return
                with unless_refused():
                    self._call_at((axis, length), around)
                    yield length, length == run[0]

    def _call_at(self, size: tuple[int, int], around: Callable[[Workload], Workload]) -> None:
        from kernelwatch.tensors.contents import swapped
        from kernelwatch.tensors.resizing import remade
        from kernelwatch.tensors.walking import named_tensors

        if not self.workload.fixed_inputs:
            workload = self.at_size(size)
            around(workload).run(workload.first_inputs())
            return
        old, new = (named_tensors({"": x}) for x in (self.inputs, remade(self.inputs, size)))
        if not any(tensor.grad_fn for tensor in old.values()):  # a backward pass has its sizes
            with swapped([(tensor, new[name]) for name, tensor in old.items()]):
                around(self.workload).run(self.inputs)
