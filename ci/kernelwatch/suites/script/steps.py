"""How often a script makes a call in a step: one turn of the outermost loop that repeats it."""

from __future__ import annotations

import statistics
from collections import Counter
from itertools import count
from types import FrameType

from kernelwatch.suites.script.callers import line_facts

# For each frame and each loop around a call, from the outside: its turn, and whether it is a loop.
Position = tuple[tuple[int, bool], ...]


class Steps:
    def __init__(self) -> None:
        self._last: list[tuple[object, int]] = []  # holding them keeps their ids from being reused
        self._turns = count()

    def position(self, stack: list[FrameType]) -> Position:
        marks: list[object] = []
        for frame in stack:
            loops = line_facts(frame.f_code.co_filename, frame.f_lineno).loop_variables
            marks += [frame, *map(frame.f_locals.get, loops)]
        pairs = zip(marks, self._last, strict=False)
        same = next((n for n, (new, (old, _)) in enumerate(pairs) if new is not old), len(marks))
        del self._last[same:]
        self._last += [(mark, next(self._turns)) for mark in marks[len(self._last) :]]
        return tuple((turn, not isinstance(mark, FrameType)) for mark, turn in self._last)


def calls_a_step(positions: list[Position]) -> int:
    for depth in range(max(map(len, positions))):
        turns = Counter(position[depth] for position in positions if position[depth:])
        # A function that is called twice may only warm up and then measure.
        if sum(1 + is_loop for _, is_loop in turns) > 2:
            return statistics.median_low(turns.values())
    return 1
