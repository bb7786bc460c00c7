"""A wave of one process a side, in which several pairs of workers take different cases.

Setting a case up is mostly the host's work, so the lanes do that together. As in any wave, all
else stands still while one worker is timed.
"""

from __future__ import annotations

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kernelwatch.runner.context import Run
from kernelwatch.runner.extras import measure_ceilings
from kernelwatch.runner.footprints import Footprints, remembered_footprints
from kernelwatch.runner.measurement import Measurement
from kernelwatch.runner.pacing import share_for_cases
from kernelwatch.runner.pool import Pool, renew_together
from kernelwatch.runner.processes import core_count, in_background
from kernelwatch.runner.sampling import sample_case
from kernelwatch.runner.waves import finish_wave, run_once
from kernelwatch.suites.source import Source
from kernelwatch.worker.protocol import GetFingerprint, Sample, TimeLaunches

_MOST_LANES = 5
_CORES_A_LANE = 3
_CASES_A_LANE = 4  # fewer would not repay the start of two workers
_GUESSED_FOOTPRINT = 0.075


def run_in_lanes(run: Run, measurements: list[Measurement], title: str) -> None:
    """The cases that cannot run beside others go afterwards."""
    sources = list(statistics.mode(tuple(side.source for side in m.sides) for m in measurements))
    sociable = [m for m in measurements if _can_run_beside_others(m, sources)]
    limits = core_count() // _CORES_A_LANE, len(sociable) // _CASES_A_LANE
    lanes = min(*limits, _MOST_LANES, run.config.settings.workers)
    with remembered_footprints(run, measurements) as footprints:
        if lanes > 1:
            queue = CaseQueue(sociable, footprints, share_for_cases(2 * lanes))
            floor = Floor()
            pools = [_LanePool(run, sources, floor) for _ in range(lanes)]
            with run.progress.stage(title, len(sociable)) as step:
                _run_lanes(pools, queue, step)
            measure_ceilings(pools[0], sociable)
            renew_together(pools)
        if rest := [m for m in measurements if lanes <= 1 or m not in sociable]:
            run_once(run, rest, 1, title if lanes <= 1 else f"  and of {len(rest):,} more alone")


class Floor:
    """A lock that many may share, or one may hold alone. One who waits for it alone goes first."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._sharing = self._wanting = 0
        self._is_taken = False

    @contextmanager
    def shared(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._wanting)
            self._sharing += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharing -= 1
                self._changed.notify_all()

    def take(self) -> None:
        with self._changed:
            self._wanting += 1
            self._changed.wait_for(lambda: not (self._sharing or self._is_taken))
            self._is_taken = True

    def leave(self) -> None:
        with self._changed:
            self._wanting, self._is_taken = self._wanting - 1, False
            self._changed.notify_all()


class _LanePool(Pool):
    """It has the floor to itself from a case's first sample until its last."""

    def __init__(self, run: Run, slots: Sequence[Source], floor: Floor) -> None:
        super().__init__(run, slots)
        self._floor, self._has_floor = floor, False

    def ask(self, requests: dict[int, Any], timeout: float) -> dict[int, Any]:
        if not any(
            isinstance(r, GetFingerprint | Sample | TimeLaunches) for r in requests.values()
        ):
            self.leave_floor()
            with self._floor.shared():
                return super().ask(requests, timeout)
        if not self._has_floor:
            self._floor.take()
            self._has_floor = True
        return super().ask(requests, timeout)

    def renew(self) -> None:
        self.leave_floor()
        with self._floor.shared():
            super().renew()

    def leave_floor(self) -> None:
        if self._has_floor:
            self._floor.leave()
            self._has_floor = False


class CaseQueue:
    """Hands out cases as the GPU's memory allows.

    Every timing waits for the slowest lane, and a worker's first case of a module is slow, because
    it loads that module's kernels. So the modules go one by one, each with its smallest cases
    first: all lanes then load together.
    """

    def __init__(self, measurements: list[Measurement], known: Footprints, room: float) -> None:
        self._room = room
        self._needs = {m: 2 * known.get(m.label, _GUESSED_FOOTPRINT) for m in measurements}
        modules: dict[str, list[Measurement]] = {}
        for measurement in sorted(measurements, key=self._needs.__getitem__):
            modules.setdefault(measurement.name.rsplit(".", 2)[0], []).append(measurement)
        # Small cases can fill the gaps beside large ones only if they are left for later.
        largest_first = sorted(modules.values(), key=lambda cases: -self._needs[cases[-1]])
        self._waiting = [measurement for cases in largest_first for measurement in cases]
        self._running: dict[Measurement, bool] = {}  # whether each went before its turn
        self._changed = threading.Condition()

    def fills_gpu(self, measurement: Measurement) -> bool:
        return self._needs[measurement] > self._room

    def take(self) -> Measurement | None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting or self.next_case())
            if measurement := self.next_case():
                self._running[measurement] = measurement is not self._waiting[0]
                self._waiting.remove(measurement)
            return measurement

    def next_case(self) -> Measurement | None:
        """The first in line, or else a later one that would not keep that waiting."""
        if not self._waiting:
            return None
        first, needs = self._waiting[0], self._needs
        free = self._room - sum(needs[each] for each in self._running)
        if needs[first] <= free or not self._running:
            return first
        early = sum(needs[each] for each, is_early in self._running.items() if is_early)
        spare = min(free, self._room - needs[first] - early)
        return next((each for each in self._waiting if needs[each] <= spare), None)

    def finish(self, measurement: Measurement, *, was_crowded: bool) -> None:
        with self._changed:
            del self._running[measurement]
            if was_crowded:
                self._needs[measurement] = 1
                self._waiting.append(measurement)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._waiting.clear()
            self._changed.notify_all()


def _run_lanes(pools: list[_LanePool], queue: CaseQueue, step: Callable[[int], None]) -> None:
    try:
        for lane in [in_background(_run_lane, pool, queue, step) for pool in pools]:
            lane.result()
    finally:
        queue.close()


def _run_lane(pool: _LanePool, queue: CaseQueue, step: Callable[[int], None]) -> None:
    try:
        while measurement := queue.take():
            started = time.monotonic()
            pool.has_neighbours = not queue.fills_gpu(measurement)
            # With a limit one side goes ahead, so that the sides' peaks do not meet.
            measurement.footprint, measurement.at_once = None, None if pool.has_neighbours else 2
            is_done = sample_case(pool, measurement)
            queue.finish(measurement, was_crowded=not is_done)
            if is_done:
                finish_wave(measurement)
                measurement.seconds_spent = time.monotonic() - started
                step(1)
    except BaseException:
        queue.close()
        raise
    finally:
        pool.leave_floor()


def _can_run_beside_others(measurement: Measurement, sources: list[Source]) -> bool:
    case = measurement.case
    if case is None or [side.source for side in measurement.sides] != sources:
        return False
    info = case.benchmark
    return info.is_kernel and case.order is None and not (info.own_process or info.setup_cache_key)
