"""The times that a script is told. Each is measured once in a run, and all workers read that."""

from __future__ import annotations

import math
import pickle
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelwatch.files import write_atomically
from kernelwatch.suites.script.calls import SHAPES, TimingCall, digest
from kernelwatch.suites.script.takeover import Timed
from kernelwatch.timing.gpu_clock import time_on_device
from kernelwatch.timing.hardware import gpu_available
from kernelwatch.timing.host import as_timed
from kernelwatch.worker.case_scope import CaseScope
from kernelwatch.worker.turns import ALONE

# They steer the script and judge nothing, so a few calls are enough.
_FEWEST_CALLS, _MOST_CALLS = 3, 15
_ENOUGH_SECONDS, _LONGEST_SECONDS = 0.02, 1.0


class Figure(NamedTuple):
    seconds: tuple[float, ...] = ()  # of each call; none if the closure failed
    runs: frozenset[str] = frozenset()  # the project's functions

    @property
    def samples(self) -> list[float]:
        return list(self.seconds) or [math.nan]


class Figures:
    def __init__(self, script: str, side: str, scope: CaseScope) -> None:
        self._script, self._side, self._tuning = script, side, scope.tuning
        self._folder = scope.shared_dir / "figures"
        self._folder.mkdir(exist_ok=True)
        self._made: Counter[str] = Counter()
        self._made_in_point: Counter[str] = Counter()

    def begin_point(self) -> None:
        """A point gets the same figures whichever others were run, and however often it is."""
        self._made_in_point.clear()

    def of(
        self, call: TimingCall, measure: Callable[[], Figure], is_shared: bool
    ) -> tuple[Figure, Exception | None]:
        """A shared figure is the same on both sides, and is not a number if `measure` raises.

        Any other is the side's own, and comes with that error, which a tuner expects to get.
        """
        identity = call.identity(call.stable_facts | {SHAPES: call.facts.get(SHAPES)})
        made = self._made_in_point if call.is_point else self._made
        made[identity] += 1
        key = self._script, identity, made[identity]
        own = self._folder / digest(*key, self._side)
        file = self._folder / digest(*key) if is_shared else own
        if figure := _read(file):
            return figure, None
        with self._tuning.turns.holding(ALONE):
            if figure := _read(file) or _read(own):
                return figure, None
            if is_shared:  # so that a closure which crashes or hangs costs this side one worker
                write_atomically(own, pickle.dumps(Figure()))
            try:
                figure = measure()
            except Exception as error:
                return Figure(), None if is_shared else error
            write_atomically(file, pickle.dumps(figure))
        return figure, None


def time_calls(timed: Timed) -> tuple[float, ...]:
    """Of a closure that has been warmed up."""
    seconds: list[float] = []
    started = time.perf_counter()
    with as_timed():
        while len(seconds) < _MOST_CALLS:
            timed.forget_gradients()
            seconds.append(_time_call(timed.closure))
            limit = _LONGEST_SECONDS if len(seconds) < _FEWEST_CALLS else _ENOUGH_SECONDS
            if time.perf_counter() - started > limit:
                break
    return tuple(seconds)


def _time_call(closure: Callable[[], object]) -> float:
    if gpu_available():
        return time_on_device(closure, hold=0)
    started = time.perf_counter()
    closure()
    return time.perf_counter() - started


def _read(file: Path) -> Figure | None:
    with suppress(FileNotFoundError):
        return Figure(*pickle.loads(file.read_bytes()))
    return None
