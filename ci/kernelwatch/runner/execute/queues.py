"""Handing work to lanes as the GPU's memory allows."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Generic, TypeVar

from kernelwatch.runner.execute.processes import in_background

_Item = TypeVar("_Item")


class MemoryQueue(Generic[_Item]):
    def __init__(self, needs: Mapping[_Item, float], room: float) -> None:
        """`needs` has them in the order in which they are wanted."""
        self._needs, self._room, self._waiting = dict(needs), room, list(needs)
        self._running: dict[_Item, bool] = {}  # whether each went before its turn
        self._changed = threading.Condition()

    def fills_gpu(self, item: _Item) -> bool:
        return self._needs[item] > self._room

    def take(self, is_unwanted: Callable[[_Item], bool] = lambda _: False) -> _Item | None:
        """Waits for room. None once nothing is left. What this lane does not want goes last."""
        with self._changed:
            while line := sorted(self._waiting, key=is_unwanted):
                if item := self.next_of(line):
                    self._running[item] = item is not line[0]
                    self._waiting.remove(item)
                    return item
                self._changed.wait()
            return None

    def next_of(self, line: list[_Item]) -> _Item | None:
        """The first, or else a later one that would not keep that waiting."""
        first, needs = line[0], self._needs
        free = self._room - sum(needs[each] for each in self._running)
        if needs[first] <= free or not self._running:
            return first
        early = sum(needs[each] for each, is_early in self._running.items() if is_early)
        spare = min(free, self._room - needs[first] - early)
        return next((each for each in line if needs[each] <= spare), None)

    def finish(self, item: _Item, *, was_crowded: bool = False) -> None:
        with self._changed:
            del self._running[item]
            if was_crowded:
                self._needs[item] = 1
                self._waiting.append(item)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._waiting.clear()
            self._changed.notify_all()


def run_lanes(lanes: Sequence[tuple[MemoryQueue[_Item], Callable[[], None]]]) -> None:
    """Each takes from its queue until that is empty. A failure or an interrupt ends them all."""

    def run(queue: MemoryQueue[_Item], lane: Callable[[], None]) -> None:
        try:
            lane()
        except BaseException:
            queue.close()
            raise

    with ExitStack() as stack:
        for queue, _ in lanes:
            stack.callback(queue.close)
        for future in [in_background(run, *lane) for lane in lanes]:
            future.result()
